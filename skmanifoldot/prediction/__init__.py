"""Prediction from few labels, on the manifold that all rows show."""
