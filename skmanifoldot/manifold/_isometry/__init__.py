"""From a field of Mahalanobis metrics to flat coordinates."""
