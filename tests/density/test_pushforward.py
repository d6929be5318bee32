import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skmanifoldot import pushforward_density
from skmanifoldot.datasets import fold


@pytest.mark.parametrize(
    ("T", "source", "image"),
    [
        (np.square, "normal", stats.chi2(1)),
        (np.exp, stats.Normal(), stats.lognorm(1)),
        (lambda x: -np.log(x), "uniform", stats.expon()),
        (np.sqrt, stats.expon(scale=2), stats.rayleigh()),
        (np.arctan, stats.cauchy(), stats.uniform(-np.pi / 2, np.pi)),
        (lambda x: np.sin(200 * np.pi * x) ** 2, "uniform", stats.arcsine()),
        (lambda x: (1 - np.cos(x)) / 2, stats.uniform(-np.pi, 2 * np.pi), stats.arcsine()),
        (lambda x: x**3, stats.uniform(), stats.powerlaw(1 / 3)),
    ],
)
def test_known_images(T, source, image):
    y = image.ppf(np.linspace(0.001, 0.999, 57))
    assert_allclose(pushforward_density(T, source, y), image.pdf(y), rtol=1e-6)


def test_the_papers_cubic_jumps_from_a_third_to_one_and_has_a_pole():
    y = np.array([[-1, 0, 0.5 - 1e-9, 0.5 + 1e-9], [1 - 1e-10, 1, np.inf, np.nan]])
    expected = [[0, 1 / 4.5, 1 / 3, 1], [1 / np.sqrt(3e-10), np.inf, 0, np.nan]]
    assert_allclose(pushforward_density(fold, "uniform", y), expected, rtol=1e-4)
    assert pushforward_density(fold, "uniform", 0) == pytest.approx(1 / 4.5)


@given(st.integers(0, 1000), st.sampled_from([1e-9, 1.0, 1e9]))
def test_polynomials_sum_over_their_real_roots_in_any_unit(seed, unit):
    polynomial = np.polynomial.Polynomial(np.random.default_rng(seed).normal(size=6))
    y = polynomial(0.3)
    roots = (polynomial - y).roots()
    roots = roots[roots.imag == 0].real
    expected = (stats.norm.pdf(roots) / np.abs(polynomial.deriv()(roots))).sum()
    density = pushforward_density(
        lambda x: polynomial(x / unit - 100) / unit, stats.norm(100 * unit, unit), y / unit
    )
    assert density / unit == pytest.approx(expected, rel=1e-6)


def test_a_histogram_with_an_empty_bin_as_source():
    source = stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]))
    assert_allclose(pushforward_density(lambda x: 2 * x, source, [1, 3, 5]), [1 / 8, 0, 3 / 8])


@pytest.mark.parametrize(
    ("T", "source", "message"),
    [
        (3, "normal", "function"),
        (np.sin, [0.1, 0.2], "rv_histogram"),
        (np.sin, stats.poisson(2), "density"),
        (np.sum, "normal", "one value for each"),
        (np.zeros_like, "normal", "constant"),
        (lambda x: np.where(x < 0, np.nan, x), "normal", "not finite"),
        (np.sin, stats.cauchy(), "folds too often"),
    ],
)
def test_bad_input_is_named(T, source, message):
    with pytest.raises(ValueError, match=message):
        pushforward_density(T, source, [0.5])


def test_light_tails_are_followed_far_out():
    y = np.array([1e-8, 1e-4, 1e4, 1e8])
    assert_allclose(pushforward_density(np.exp, "normal", y), stats.lognorm(1).pdf(y), rtol=1e-6)
