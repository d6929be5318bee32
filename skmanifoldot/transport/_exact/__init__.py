"""Exact transport: by sorting, on a table of costs, or from coarse cells to points."""
