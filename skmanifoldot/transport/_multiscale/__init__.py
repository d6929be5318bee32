"""The exact solver for squared Euclidean cost, in linear memory."""
