"""Jumps and poles of a density, from a sample."""

from typing import Any

import numpy as np
import pandas as pd

from skmanifoldot._validation import check_column, check_number
from skmanifoldot.density._regression import JUMP, POLE
from skmanifoldot.density._scan import scan

KIND_NAMES = {JUMP: "jump", POLE: "pole"}


def find_singularities(sample: Any, *, significance: float = 0.002) -> pd.DataFrame:
    """Find where a sample's density jumps or grows without bound.

    These are the two singularities in definition 1 of Moosmüller et al. A pole is the mark of a fold,
    and a jump that of a branch that ends.

    Parameters
    ----------
    sample : array-like of shape (n_samples,) or (n_samples, 1)
        Independent readings in any order, or a series in the order of time. They may be rounded. NaNs are
        ignored.
    significance : float, default=0.002
        The accepted chance of reporting anything for a density that is smooth; the notes say how smooth.

    Returns
    -------
    pandas.DataFrame
        One row for each singularity, sorted by `location`, with its `kind` (`"jump"` or `"pole"`) and a
        `p_value` against a smooth trend, which allows for the search over all places and scales.

    Notes
    -----
    A finite step at an edge of the support, or of a gap in it, is not reported; nor is an atom or a kink.

    Every singular density is a limit of smooth ones, so no test keeps its level for all of them (Donoho).
    `significance` covers densities that change slowly from row to row, and their tails. It also covers a
    normal peak of any width inside the support, though a very tall one is reported in up to 1% of samples.
    It does not cover a steep flank, a deep valley, a peak of another shape or a peak at an end, if that spans
    fewer than a few hundred rows.

    In an autocorrelated series, a feature must recur to be reported. But rows that change direction at most
    eight times are read as a function on a grid, whose turns are poles and whose ends may be jumps. A short
    stretch of a very smooth random series is such a function.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, section 3. arXiv:1907.08260.

    Donoho (1988). One-sided inference about functionals of a density. The Annals of Statistics 16, 1390.

    Examples
    --------
    >>> from skmanifoldot import find_singularities
    >>> from skmanifoldot.datasets import make_fold
    >>> readings, _ = make_fold(20_000, length=1, random_state=0)
    >>> find_singularities(readings)[["location", "kind"]].round(2)
       location  kind
    0       0.5  jump
    1       1.0  pole
    """
    check_number(significance, "significance", above=0, at_most=1)
    values = check_column(sample, "sample")
    values = values[~np.isnan(values)]
    if not len(values):
        raise ValueError("sample holds nothing but NaN. Pass a column that has readings.")
    found = [(each.location, KIND_NAMES[each.kind], each.p_value) for each in scan(values, significance)]
    types = {"location": float, "kind": str, "p_value": float}
    return pd.DataFrame(found, columns=list(types)).astype(types)
