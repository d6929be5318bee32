"""Maps between distributions of one variable."""
