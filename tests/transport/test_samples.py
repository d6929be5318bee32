"""The compiled segments, against NumPy on one sample at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skmanifoldot._splits import Partition
from skmanifoldot.density._samples import Samples


@pytest.mark.parametrize("keeps_atoms", [True, False])
@pytest.mark.parametrize("most", [1, 3])
@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_pooled_segments_are_broken_lines_through_their_repeated_rows(decimals, most, keeps_atoms):
    rng = np.random.default_rng(decimals)
    rows, parts = rng.normal(size=900).round(decimals), rng.geometric(0.3, 900).clip(max=12) - 1
    rows[::17], counts = np.nan, rng.integers(1 if most == 1 else 0, most + 1, 900)
    windows = [[0], [12], [3, 1, 12], [9, 10, 11], [2, 4]]
    samples = Samples.of(rows[:, None], counts * 1.0, Partition(parts, np.bincount(parts, minlength=13)))
    samples = samples.take(np.concatenate(windows)).pooled(np.array([len(window) for window in windows]))
    samples = Samples(**vars(samples) | {"keeps_atoms": keeps_atoms})
    assert samples.sizes[1] == 0
    for segment in (0, 2, 3, 4):
        own = np.isin(parts, windows[segment]) & ~np.isnan(rows)
        values = np.sort(np.repeat(rows[own], counts[own]))
        ranks, (distinct, tie) = (
            (np.arange(len(values)) + 0.5) / len(values),
            np.unique(values, return_inverse=True),
        )
        middles = np.bincount(tie, ranks) / np.bincount(tie)
        line = (values, ranks) if keeps_atoms else (distinct, middles)
        new, levels, segments = (
            rng.uniform(*distinct[[0, -1]], 99),
            np.linspace(0, 1, 99),
            np.full(99, segment),
        )
        for wanted in (new, np.sort(new)):
            assert_allclose(samples.levels(wanted, segments)[0], np.interp(wanted, *line))
        assert_allclose(samples.quantiles(levels, None, segments), np.interp(levels, *line[::-1]), atol=1e-12)
        assert_allclose(samples.levels(distinct, np.full(len(distinct), segment))[0], middles)
        assert_array_equal(samples.quantiles(line[1], None, np.full(len(line[1]), segment)), line[0])
