"""Rigid motions between unpaired samples."""
