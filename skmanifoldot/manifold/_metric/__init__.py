"""From samples of the local noise to a field of Mahalanobis metrics."""
