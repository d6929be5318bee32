import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from skmanifoldot import find_singularities
from skmanifoldot.datasets import fold, many_folds


def uniform(n, seed=0):
    return np.random.default_rng(seed).random(n)


def normal(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def autoregressive(n, seed, correlation=0.99):
    return np.sqrt(1 - correlation**2) * signal.lfilter([1], [1, -correlation], normal(n + 500, seed))[500:]


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (fold(uniform(5000)), {0.5: "jump", 1: "pole"}),
        (fold(uniform(30_000)).round(2), {0.5: "jump", 1: "pole"}),
        (np.r_[fold(uniform(20_000)), np.full(3000, 0.8), np.nan, 1e9], {0.5: "jump", 1: "pole"}),
        (np.repeat(fold(uniform(10_000)), 3), {0.5: "jump", 1: "pole"}),
        (np.sin(0.02 * np.arange(5000)), {-1: "pole", 1: "pole"}),
        (fold(stats.norm.cdf(autoregressive(20_000, 0, 0.8))), {0.5: "jump", 1: "pole"}),
        (fold(np.linspace(0, 1, 5000)), {0.5: "jump", 1: "pole"}),
        ((2 * uniform(5000) - 1) ** 21, {0: "pole"}),
        (np.r_[uniform(5000), 3 + normal(5000) ** 2], {3: "pole"}),
        (np.r_[3 * uniform(20_000), 1 + uniform(10_000, 1)], {1: "jump", 2: "jump"}),
        (
            many_folds(uniform(50_000)),
            dict.fromkeys([0.09, 0.31, 0.49, 0.71], "pole") | {1: "jump", 1.11: "pole"},
        ),
    ],
)
def test_singularities_are_located_and_named(sample, expected):
    found = find_singularities(sample)
    assert found["kind"].tolist() == list(expected.values())
    assert_allclose(found["location"], list(expected), atol=0.011)
    assert (found["p_value"] < 1e-4).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_jump_onto_a_falling_slope_is_no_pole(seed):
    rng = np.random.default_rng(seed)
    sample = np.r_[rng.normal(size=1000), np.abs(rng.normal(0, 0.3, 1000))]
    assert find_singularities(sample)["kind"].tolist() == ["jump"]


def cusp(n, seed):
    """A cubic that turns at ±0.2095, where its density has a pole on one side only."""
    x = 2 * uniform(n, seed) - 1
    return x**3 - 2 / 3 * x


def test_coarser_bins_show_that_a_seeming_jump_is_a_one_sided_pole():
    assert find_singularities(cusp(5000, 2))["kind"].tolist() == ["pole", "pole"]


@pytest.mark.parametrize("seed", range(2))
def test_a_bin_across_a_pole_does_not_hide_it_in_a_large_rounded_sample(seed):
    assert_allclose(
        find_singularities(cusp(40_000, seed).round(3))["location"], [-0.2095, 0.2095], atol=0.005
    )


def narrow_peak(n, seed):
    return np.where(uniform(n, seed) < 0.2, 0.02 * normal(n, seed + 1000) + 0.8, normal(n, seed + 2000))


def slow_noise(n, seed):
    return np.convolve(normal(n + 99, seed), np.hanning(100), "valid") + 0.1 * normal(n, seed + 1000)


def alternating(n, seed):
    return autoregressive(n, seed, -0.999)


def rounded_tail(n, seed):
    return np.exp(normal(n, seed)).round(1)


def textbook(n, seed):
    laws = [stats.uniform(), stats.norm(), stats.expon(), stats.cauchy(), stats.pareto(1), stats.laplace()]
    sample = laws[seed % 6].rvs(n, random_state=seed)
    return [sample, sample.round(2), np.maximum(sample, 0.3)][seed // 6 % 3]


@pytest.mark.parametrize(
    ("draw", "n_rows"),
    [
        (textbook, 1000),
        (rounded_tail, 3000),
        (narrow_peak, 200),
        (narrow_peak, 1000),
        (autoregressive, 1000),
        (slow_noise, 300),
        (alternating, 300),
    ],
)
def test_false_alarms_keep_to_the_significance(draw, n_rows):
    # A loose significance shows an excess in few samples. Over 3 of 60 has a chance of 0.3% at this one.
    alarms = sum(len(find_singularities(draw(n_rows, seed), significance=0.01)) > 0 for seed in range(60))
    assert alarms <= 3


@pytest.mark.parametrize(
    "sample",
    [
        fold(uniform(50_000)) + 0.03 * normal(50_000, 1),
        np.r_[uniform(3000), 2 + uniform(9000, 1)],
        np.random.default_rng(0).poisson(300, 50_000),
        np.random.default_rng(0).choice(normal(10_000), 10_000),
        np.ones(100),
        [1.0],
    ],
)
def test_blurs_gaps_counts_and_copies_are_not_singular(sample):
    found = find_singularities(sample)
    assert found.empty
    assert list(found.columns) == ["location", "kind", "p_value"]


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 1000), (-1e9, 0)])
def test_order_and_units_do_not_matter(scale, shift):
    sample = fold(uniform(4000))
    found = find_singularities(pd.Series((sample[::-1] + shift) * scale)).sort_values("kind")
    assert_allclose(found["location"] / scale - shift, find_singularities(sample)["location"], atol=2e-3)


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (np.ones((9, 2)), {}, "one column"),
        ([np.nan], {}, "NaN"),
        ([1, np.inf], {}, "infinity"),
        ([1, 2], {"significance": 0}, "significance"),
    ],
)
def test_bad_input_is_named(sample, options, message):
    with pytest.raises(ValueError, match=message):
        find_singularities(sample, **options)
