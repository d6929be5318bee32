"""Estimators that use the motion of a system: the map between two sensors, and the phase of a cycle."""
