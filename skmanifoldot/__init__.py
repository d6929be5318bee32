"""Delay embedding, diffusion maps and optimal transport as scikit-learn estimators."""

from skmanifoldot.delay.embedder import DelayEmbedder, to_histories
from skmanifoldot.density.pushforward import pushforward_density
from skmanifoldot.density.singularities import find_singularities
from skmanifoldot.dynamics.delay_transport import DelayTransport
from skmanifoldot.dynamics.phase import Phase
from skmanifoldot.manifold.arclength import ArcLength
from skmanifoldot.manifold.diffusion_map import DiffusionMap
from skmanifoldot.manifold.dimension import intrinsic_dimension
from skmanifoldot.manifold.mahalanobis import MahalanobisDiffusionMap
from skmanifoldot.prediction.classifier import DiffusionClassifier
from skmanifoldot.prediction.regressor import DiffusionRegressor
from skmanifoldot.prediction.selection import rows_to_label
from skmanifoldot.transport.adapter import DomainAdapter
from skmanifoldot.transport.cumulative import CumulativeTransport1D
from skmanifoldot.transport.folded import FoldedTransport1D
from skmanifoldot.transport.gaussian import GaussianTransport
from skmanifoldot.transport.group import GroupTransport
from skmanifoldot.transport.orthogonal import OrthogonalTransport
from skmanifoldot.transport.polar import polar_factorization
from skmanifoldot.transport.wasserstein import WassersteinTransport

__version__ = "0.4.0"

__all__ = [
    "ArcLength",
    "CumulativeTransport1D",
    "DelayEmbedder",
    "DelayTransport",
    "DiffusionClassifier",
    "DiffusionMap",
    "DiffusionRegressor",
    "DomainAdapter",
    "FoldedTransport1D",
    "GaussianTransport",
    "GroupTransport",
    "MahalanobisDiffusionMap",
    "OrthogonalTransport",
    "Phase",
    "WassersteinTransport",
    "find_singularities",
    "intrinsic_dimension",
    "polar_factorization",
    "pushforward_density",
    "rows_to_label",
    "to_histories",
]
