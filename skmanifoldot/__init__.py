"""Delay embedding, diffusion maps and optimal transport as scikit-learn estimators."""

from importlib import import_module
from typing import Any

_MODULES = {
    "ArcLength": "manifold.arclength",
    "CumulativeTransport1D": "transport.cumulative",
    "DelayEmbedder": "delay.embedder",
    "DiffusionMap": "manifold.diffusion_map",
    "DomainAdapter": "transport.adapter",
    "FoldedTransport1D": "transport.folded",
    "MahalanobisDiffusionMap": "manifold.mahalanobis",
    "OrthogonalTransport": "transport.orthogonal",
    "WassersteinTransport": "transport.wasserstein",
    "find_singularities": "density.singularities",
    "intrinsic_dimension": "manifold.dimension",
    "polar_factorization": "transport.polar",
    "pushforward_density": "density.pushforward",
    "to_histories": "delay.histories",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
