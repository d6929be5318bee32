"""Jumps and poles of a density, from a sample."""

from typing import Any

import numpy as np
import pandas as pd

from skmanifoldot._validation import check_number, check_sample
from skmanifoldot.density._scan import scan
from skmanifoldot.density._shapes import JUMP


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
        The accepted chance of reporting anything for a smooth density.

    Returns
    -------
    pandas.DataFrame
        One row for each singularity, sorted by `location`, with its `kind` (`"jump"` or `"pole"`) and a
        `p_value` that allows for the search over all places and scales.

    Notes
    -----
    A finite step at an edge of the support, or of a gap in it, is not reported; nor is an atom. A feature
    that the sample shows to be blurred, by noise for instance, counts as smooth. In a slowly varying
    series, a feature must recur to be reported.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis, "A geometric approach to the transport of discontinuous densities",
    arXiv:1907.08260 (2019).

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
    rows = check_sample(sample, "sample", ensure_all_finite="allow-nan")
    if rows.shape[1] != 1:
        raise ValueError(f"sample has {rows.shape[1]} columns. Pass one column at a time.")
    values = rows[~np.isnan(rows)]
    if not len(values):
        raise ValueError("sample holds nothing but NaN. Pass a column that has readings.")
    found = scan(values, significance)
    return pd.DataFrame(
        {
            "location": np.array([finding.location for finding in found], dtype=np.float64),
            "kind": np.array(["jump" if finding.kind == JUMP else "pole" for finding in found], dtype=str),
            "p_value": np.array([finding.p_value for finding in found], dtype=np.float64),
        }
    )
