"""Smooth curves through rows, for ArcLength."""
