"""Entropic transport, balanced or not."""
