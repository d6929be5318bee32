"""Densities of one variable, and their singularities."""
