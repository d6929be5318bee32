"""The dimension of the manifold behind a sample."""

from typing import Any

import numpy as np
from scipy.stats import trim_mean

from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample

# More rows would only add finer scales, which is where the noise is.
MAX_ROWS = 20_000
# Neighbourhoods examined at each scale.
N_CENTRES = 150
# Local PCA needs this many rows for each dimension; with fewer, some eigenvalues are small by chance.
ROWS_PER_DIMENSION = 5
MIN_NEIGHBOURS, MAX_NEIGHBOURS = 6, 128
# The widest neighbourhood holds this fraction of the sample; a wider one measures its global shape.
WIDEST_FRACTION = 0.2
# An eigenvalue counts if it is above this part of the larger ones' mean. A half disc, at an edge, has 0.28.
EIGENVALUE_RATIO = 0.18
# Bimodality coefficient, (skewness² + 1) / kurtosis, above which a neighbourhood is split. Uniform is 5/9.
BIMODAL = 0.63
# A plateau is this many consecutive scales, a factor of 2 apart, with the same estimate.
PLATEAU = 3
# A column with fewer distinct values than this is categorical, not a rounded measurement.
MIN_LEVELS = 5


def intrinsic_dimension(X: Any) -> float:
    """Estimate how many coordinates the rows of a sample need.

    This is multiscale local PCA: the mean number of significant principal components of a neighbourhood.
    Noise raises it in small ones and curvature in large ones, so it is read on the lowest plateau between.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The sample, with columns in comparable units. Repeated rows count once.

    Returns
    -------
    float
        The estimate, which is 0 if all rows are equal.

    References
    ----------
    Fukunaga and Olsen (1971). An algorithm for finding intrinsic dimensionality of data. IEEE Transactions on
    Computers C-20, 176.

    Little, Maggioni and Rosasco (2017). Multiscale geometric methods for data sets I: multiscale SVD, noise
    and curvature. Applied and Computational Harmonic Analysis 43, 504.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import intrinsic_dimension
    >>> rng = np.random.default_rng(0)
    >>> t = 6 * rng.random(5000)
    >>> helix = np.c_[np.cos(t), np.sin(t), t] + 0.02 * rng.normal(size=(5000, 3))
    >>> round(intrinsic_dimension(helix))
    1
    """
    rng, rows = np.random.default_rng(0), check_sample(X, "X")
    rows = rng.permutation(distinct_rows(rows[subsample(len(rows), 5 * MAX_ROWS)])[0])[:MAX_ROWS]
    if len(rows) < 3:
        return len(rows) - 1.0
    rows = _dither(rows - rows[0], rng)

    widest = max(WIDEST_FRACTION * len(rows), min(len(rows), 2 * MIN_NEIGHBOURS))
    sizes = widest / 2.0 ** np.arange(1 + max(0, int(np.log2(widest / MIN_NEIGHBOURS))))
    estimates, mostly_unimodal = np.transpose([local_pca_dimension(rows, size) for size in sizes])
    # Across a few clusters, PCA sees their centres and hides their own dimensions. Keep the finer estimate.
    spans_clusters = np.convolve((mostly_unimodal == 0) & (sizes > 4 * MIN_NEIGHBOURS), [1, 1, 1])[2:] > 0
    for scale in np.flatnonzero(spans_clusters[:-1])[::-1]:
        estimates[scale] = max(estimates[scale], estimates[scale + 1])
    supported = estimates[ROWS_PER_DIMENSION * estimates <= sizes]
    return _lowest_plateau(supported) if len(supported) else float(estimates[0])


def _dither(rows: Floats, rng: np.random.Generator) -> Floats:
    """Dither each column by its rounding step, since coarse rounding cuts a surface into curves."""
    gaps = (np.diff(np.unique(column)) for column in rows.T)
    steps = [gap.min() if len(gap) + 1 >= MIN_LEVELS else 0.0 for gap in gaps]
    return rows + rng.random(rows.shape) * steps


def local_pca_dimension(rows: Floats, size: float) -> tuple[float, bool]:
    """Return the typical local PCA dimension of neighbourhoods of `size` rows. The rows must be shuffled.

    Also tells whether most neighbourhoods are unimodal along their first axis. If so, only those count.
    """
    # Thinning the sample widens a neighbourhood at no extra cost.
    n_neighbours = int(min(size, MAX_NEIGHBOURS))
    candidates = rows[: int(len(rows) * MAX_NEIGHBOURS / max(size, MAX_NEIGHBOURS))]
    patches = rows[nearest(rows[:N_CENTRES], candidates, n_neighbours)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    scatters = patches.mT @ patches if rows.shape[1] < n_neighbours else patches @ patches.mT
    variances, axes = np.linalg.eigh(scatters)
    along = (patches @ axes[..., -1:])[..., 0] if rows.shape[1] < n_neighbours else axes[..., -1]
    second, third, fourth = ((along**power).mean(axis=1) for power in (2, 3, 4))
    is_unimodal = third**2 + second**3 <= BIMODAL * fourth * second
    mostly_unimodal = bool(is_unimodal.mean() > 0.5)
    variances = variances[is_unimodal | (not mostly_unimodal), ::-1]
    mean_of_wider = variances.cumsum(axis=1)[:, :-1] / np.arange(1, variances.shape[1])
    counts = 1 + (variances[:, 1:] > EIGENVALUE_RATIO * mean_of_wider).cumprod(axis=1).sum(axis=1)
    return float(trim_mean(counts, 0.2)), mostly_unimodal


def _lowest_plateau(estimates: Floats) -> float:
    """Return the median of the estimates near the lowest plateau. They come widest scale first."""
    lowest, has_plateau = np.inf, False
    for scale in range(len(estimates)):
        run = estimates[max(0, scale + 1 - PLATEAU) : scale + 1]
        # Past a plateau, a brief dip comes from clumps of rows: only another plateau counts.
        lowest = min(lowest, run.max() if has_plateau else run[-1])
        has_plateau |= len(run) == PLATEAU and run.max() - run.min() < 0.1
    return float(np.median(estimates[np.abs(estimates - lowest) < 0.5]))
