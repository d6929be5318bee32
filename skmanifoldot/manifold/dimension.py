"""The dimension of the manifold behind a sample."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import trim_mean

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample

# More rows would only add finer scales, which is where the noise is.
MAX_ROWS = 20_000
N_CENTRES = 150
# A neighbourhood shows a dimension only with this many rows for each; with fewer, chance thins some out.
ROWS_PER_DIMENSION = 5
MIN_NEIGHBOURS, MAX_NEIGHBOURS = 6, 128
# The widest neighbourhood holds this share of the sample; a wider one sees the outline instead.
WIDEST_SHARE = 0.2
# A direction is thin below this share of the wider ones' variance. A half disc, at an edge, has 0.28.
THIN = 0.18
# Scales, each twice the next, that make a plateau.
PLATEAU = 3
# A column with fewer values than this is a label, not a rounded reading.
MIN_LEVELS = 5


def intrinsic_dimension(X: Any) -> float:
    """Estimate how many coordinates the rows of a sample need.

    This is the mean number of principal directions in which a neighbourhood is not thin. Noise raises
    it in small neighbourhoods and curvature in large ones, so it is read on the lowest plateau between.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The sample, with columns in comparable units. Repeated rows count once.

    Returns
    -------
    float
        The estimate, which is 0 if all rows are equal.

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
    rng = np.random.default_rng(0)
    rows = check_sample(X, "X")
    if len(rows) > 5 * MAX_ROWS:
        rows = rows[rng.choice(len(rows), 5 * MAX_ROWS, replace=False)]
    rows = rng.permutation(np.unique(rows, axis=0))[:MAX_ROWS]
    if len(rows) < 3:
        return len(rows) - 1.0
    rows = _undo_rounding(rows - rows[0], rng)

    widest = max(WIDEST_SHARE * len(rows), min(len(rows), 2 * MIN_NEIGHBOURS))
    sizes = widest / 2.0 ** np.arange(1 + max(0, int(np.log2(widest / MIN_NEIGHBOURS))))
    estimates = np.array([count_wide_directions(rows, size) for size in sizes])
    supported = estimates[ROWS_PER_DIMENSION * estimates <= sizes]
    return _lowest_plateau(supported) if len(supported) else float(estimates[0])


def _undo_rounding(rows: Floats, rng: np.random.Generator) -> Floats:
    """Spread each reading over its rounding step, since a coarse column cuts a surface into curves."""
    gaps = (np.diff(np.unique(column)) for column in rows.T)
    steps = [gap.min() if len(gap) + 1 >= MIN_LEVELS else 0.0 for gap in gaps]
    return rows + rng.random(rows.shape) * steps


def count_wide_directions(rows: Floats, size: float) -> float:
    """Return the typical number of wide directions in a neighbourhood that holds `size` shuffled rows."""
    # Thinning the sample widens a neighbourhood at no extra cost.
    n_neighbours = int(min(size, MAX_NEIGHBOURS))
    candidates = rows[: int(len(rows) * MAX_NEIGHBOURS / max(size, MAX_NEIGHBOURS))]
    patches = rows[KDTree(candidates).query(rows[:N_CENTRES], n_neighbours)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    scatters = patches.mT @ patches if rows.shape[1] < n_neighbours else patches @ patches.mT
    variances = np.linalg.eigvalsh(scatters)[:, ::-1]
    mean_of_wider = variances.cumsum(axis=1)[:, :-1] / np.arange(1, variances.shape[1])
    counts = 1 + (variances[:, 1:] > THIN * mean_of_wider).cumprod(axis=1).sum(axis=1)
    return float(trim_mean(counts, 0.2))


def _lowest_plateau(estimates: Floats) -> float:
    """Return the median of the estimates, widest scale first, that lie near the lowest lasting one."""
    lowest, settled = np.inf, False
    for scale in range(len(estimates)):
        run = estimates[max(0, scale + 1 - PLATEAU) : scale + 1]
        # Past a plateau, a brief dip comes from clumps of rows: only another plateau counts.
        lowest = min(lowest, run.max() if settled else run[-1])
        settled |= len(run) == PLATEAU and run.max() - run.min() < 0.1
    return float(np.median(estimates[np.abs(estimates - lowest) < 0.5]))
