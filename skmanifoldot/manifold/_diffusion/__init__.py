"""The machinery of diffusion maps: graphs of a sample, their bandwidth and their spectrum."""
