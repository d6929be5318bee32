"""Coordinates on the manifold behind a sample."""
