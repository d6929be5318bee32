"""Transport problems of any cost, and the routes to their solution."""
