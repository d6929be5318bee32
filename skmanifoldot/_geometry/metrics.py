"""One name for each metric, the parameters that some need, and the rows on which some are undefined."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.spatial import distance
from sklearn.metrics import pairwise

from skmanifoldot._geometry.moments import about_mean, correlation_axes, squared_norms
from skmanifoldot._typing import Floats, Mask

Metric = str | Callable[..., float]

# The metrics of `scipy.spatial.distance.cdist`, and their other spellings in SciPy and scikit-learn.
# Minkowski's distance is the Euclidean one in both, as no estimator here passes it an order.
_SPELLINGS = {
    "braycurtis": (),
    "canberra": (),
    "chebyshev": ("chebychev", "cheby", "cheb", "ch", "infinity"),
    "cityblock": ("cblock", "cb", "c", "manhattan", "l1"),
    "correlation": ("co",),
    "cosine": ("cos",),
    "dice": (),
    "euclidean": ("euclid", "eu", "e", "l2", "nan_euclidean"),
    "hamming": ("matching", "hamm", "ha", "h"),
    "jaccard": ("jacc", "ja", "j"),
    "jensenshannon": ("js",),
    "mahalanobis": ("mahal", "mah"),
    "minkowski": ("mi", "m", "pnorm", "p"),
    "rogerstanimoto": ("sokalmichener",),
    "russellrao": (),
    "seuclidean": ("se", "s"),
    "sokalsneath": (),
    "sqeuclidean": ("sqe", "sqeuclid"),
    "yule": (),
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_FUNCTIONS = [
    *((getattr(distance, name), name) for name in _SPELLINGS),
    (pairwise.euclidean_distances, "euclidean"),
    (pairwise.manhattan_distances, "cityblock"),
    (pairwise.cosine_distances, "cosine"),
    (pairwise.haversine_distances, "haversine"),
]

SCIPY_METRICS = tuple(_SPELLINGS)
# SciPy estimates the scales of these from each batch, unless `fix_scales` has fixed them.
BATCH_DEPENDENT = ("seuclidean", "mahalanobis")
# These are the squared Euclidean distance between the directions that `polar` gives.
ANGULAR = ("cosine", "correlation")
# These grow as the square of a short step's length.
SQUARED = ("sqeuclidean", *ANGULAR)
# These divide by a row's norm or sum.
_UNDEFINED_AT_ZERO = ("cosine", "braycurtis", "dice", "sokalsneath", "jensenshannon")


def resolve_metric(metric: Any, allowed: Collection[str] = SCIPY_METRICS) -> Metric:
    """Return the name in `allowed` that `metric` spells, or the caller's own function of two rows.

    Letter case does not count, and a distance function of SciPy or scikit-learn stands for its name.
    Names are SciPy's, so "manhattan" gives "cityblock". `allowed` may add others, such as "precomputed".
    "minkowski" gives "euclidean" unless it is allowed itself.
    """
    name = None
    if callable(metric):
        name = next((name for function, name in _FUNCTIONS if function is metric), None)
        if name is None:
            return metric
    elif isinstance(metric, str):
        name = _NAMES.get(metric.lower(), metric.lower())
    if name == "minkowski" and name not in allowed:
        name = "euclidean"
    if name in allowed:
        return str(name)
    if name in BATCH_DEPENDENT:
        raise ValueError(
            f"metric={name!r} takes its scales from each batch, so a row's result would depend on the other "
            "rows. Put StandardScaler() or PCA(whiten=True) before this step, and use metric='euclidean'."
        )
    raise ValueError(
        f"metric must be a function of two rows, or one of {', '.join(map(repr, sorted(allowed)))}; "
        f"got {metric!r}."
    )


def fix_scales(metric: Metric, points: Floats, mass: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit a batch-dependent metric: return a centre, a map that makes it Euclidean, and the map's inverse.

    The maps are a factor for each column under "seuclidean", and matrices under "mahalanobis".
    """
    points, mass = points[mass > 0], mass[mass > 0] / mass.sum()
    centre, steps = about_mean(points, mass)
    if metric == "seuclidean":
        units = np.sqrt(mass @ steps**2)
        units[units == 0] = 1
        return centre, 1 / units, units
    units, deviations, axes = correlation_axes(steps, mass)
    return centre, (axes.T / deviations) @ axes / units[:, None], (axes.T * deviations) @ axes * units


def polar(metric: Metric, rows: Floats) -> tuple[Floats, Floats | float]:
    """Split rows into directions of length √½ and their factors. A metric that is not angular keeps them."""
    if metric not in ANGULAR:
        return rows, 1.0
    if metric == "correlation":
        rows = rows - rows.mean(axis=1, keepdims=True)
    # Squares of the rows themselves could overflow or vanish.
    largest = np.abs(rows).max(axis=1, initial=np.finfo(float).tiny)
    radii = np.sqrt(2 * squared_norms(rows / largest[:, None])) * largest
    return rows / np.where(radii > 0, radii, 1)[:, None], radii


def check_metric_defined(metric: Metric, rows: Any, name: str = "X") -> None:
    """Refuse rows, dense or sparse, that have no distance under a resolved `metric`."""
    if metric not in (*_UNDEFINED_AT_ZERO, "correlation"):
        return
    if issparse(rows):
        rows = csr_array(rows, copy=True)
        low, high = rows.min(axis=1).toarray().ravel(), rows.max(axis=1).toarray().ravel()
    else:
        low, high = rows.min(axis=1), rows.max(axis=1)
    if metric == "correlation":
        _refuse(low == high, metric, "a constant row", name)
        return
    _refuse((low == 0) & (high == 0), metric, "a row of zeros", name)
    if metric == "jensenshannon":
        _refuse(low < 0, metric, "a row with negative values", name)


def _refuse(undefined: Mask, metric: Metric, kind: str, name: str) -> None:
    if undefined.any():
        raise ValueError(
            f"metric={metric!r} is undefined for {kind}, and {name} has {undefined.sum():,}, the first at "
            f"position {undefined.argmax()}. Drop those rows, or choose another metric."
        )
