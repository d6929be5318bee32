"""The Gaussian process, against scikit-learn's and against the textbook's formulas."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

from skmanifoldot._geometry import gaussian_process
from skmanifoldot._geometry.gaussian_process import REGRESSION, Evidence, GaussianProcess, Regressors


def sample(n_rows, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    return X, rng.normal(np.sin(2 * X[:, :1]) + X[:, 1:], noise)


def oracle(process, X, y, weights, covariance=None):
    """scikit-learn's process with the same kernel, and the function that scales its rows."""
    own = covariance or process.covariance
    (centre, unit), linear = own.scales[0], own.linear[0]
    kernel = linear * DotProduct(linear**-0.5) + own.gaussian[0] * RBF(np.sqrt(own.widths[0] / 2))
    model = GaussianProcessRegressor(kernel, alpha=own.noise / weights, optimizer=None)
    return model.fit((X - centre) / unit, (y - process.mean) / process.unit), lambda Z: (Z - centre) / unit


def test_the_posterior_is_that_of_scikit_learn():
    (X, y), new, weights = sample(40), sample(30, 1)[0], np.linspace(0.5, 1.5, 40)
    process = GaussianProcess.fit([X], y, weights)
    model, scaled = oracle(process, X, y, weights)
    mean, deviation = model.predict(scaled(new), return_std=True)
    ours, variance = process.predict_with_variance([new])
    assert_allclose(ours[:, 0], process.mean + process.unit * mean, atol=5e-3)
    assert_allclose(variance, process.unit**2 * (deviation**2 + process.covariance.noise), rtol=0.02)
    assert_allclose(process.predict([new]), ours)


@pytest.mark.parametrize("name", ["linear", "gaussian", "widths", "noise"])
def test_no_other_variance_or_width_is_likelier(name):
    (X, y), weights = sample(40), np.linspace(0.5, 1.5, 40)
    process = GaussianProcess.fit([X], y, weights)

    def log_posterior(factor):
        own = replace(process.covariance, **{name: factor * getattr(process.covariance, name)})
        variances = np.r_[own.linear, own.gaussian, own.noise]
        shapes = [REGRESSION.kernel_shape, REGRESSION.kernel_shape, REGRESSION.noise_shape]
        prior = np.log(variances) @ shapes - (variances.sum() + np.log(own.widths[0]) ** 2) / 2
        return oracle(process, X, y, weights, own)[0].log_marginal_likelihood_value_ + prior

    assert log_posterior(1) > max(log_posterior(0.8), log_posterior(1.25))
    evidence = oracle(process, X, y, weights)[0].log_marginal_likelihood_value_
    assert process.covariance.log_prior == pytest.approx(log_posterior(1) - evidence)


def test_a_left_out_row_is_forecast_as_by_a_fit_without_it():
    (X, y), weights = sample(25), np.linspace(0.5, 1.5, 25)
    process = GaussianProcess.fit([X], y, weights)
    means, variances = process.left_out([X], y, weights)
    for row in (0, 7, 24):
        model, scaled = oracle(process, *(np.delete(each, row, axis=0) for each in (X, y, weights)))
        mean, deviation = model.predict(scaled(X[[row]]), return_std=True)
        assert means[row] == pytest.approx(process.mean + process.unit * mean, abs=5e-3)
        assert variances[row] == pytest.approx(
            process.unit**2 * (deviation**2 + process.covariance.noise), rel=0.02
        )


def test_sparse_rows_give_the_result_of_dense_ones():
    X, y = sample(60)
    X = X.clip(0)
    dense, sparse = (GaussianProcess.fit([rows], y, np.ones(60)) for rows in (X, csr_array(X)))
    assert_allclose(sparse.predict([csr_array(X[:9])]), dense.predict([X[:9]]), atol=1e-6)


def test_inducing_rows_use_every_label_whatever_the_threads(monkeypatch):
    for name, value in {"EVIDENCE_ROWS": 60, "INDUCING_ROWS": 120}.items():
        monkeypatch.setattr(gaussian_process, name, value)
    (X, y), (new, truth) = sample(6000, noise=0.3), sample(300, 1, noise=0)
    one, two = (GaussianProcess.fit([X], y, np.ones(6000), n_threads=n).predict([new], n) for n in (1, 2))
    assert_allclose(one, two, atol=0)
    assert np.median(np.abs(one - truth)) < 0.025


def test_detail_far_finer_than_the_sample_is_found():
    x = np.random.default_rng(0).random((400, 1))
    process = GaussianProcess.fit([x[:200]], np.sin(60 * x[:200]), np.ones(200))
    assert np.median(np.abs(process.predict([x[200:]]) - np.sin(60 * x[200:]))) < 0.01


def test_a_rare_stratum_is_among_the_inducing_rows(monkeypatch):
    monkeypatch.setattr(gaussian_process, "INDUCING_ROWS", 20)
    rng, strata = np.random.default_rng(0), np.zeros(3000, int)
    strata[[5, 6, 7]] = 1
    X = rng.normal(size=(3000, 50)) + 12 * strata[:, None]
    process = GaussianProcess.fit([X], np.eye(2)[strata], np.ones(3000), strata=strata)
    assert (process.inducing[0].rows.mean(axis=1) > 0.5).sum() == 3
    assert (process.predict([X]).argmax(axis=1) == strata).all()


def candidates(rng, n_rows, n_columns):
    """Three candidates, each with a gain near 1 or a free one."""
    chances, means, variances = rng.dirichlet(np.ones(6)).reshape(2, 3), [1.0, 0.0], [0.02, 1.0]
    values = rng.normal(size=(n_columns, n_rows, 3))
    return Regressors(values, np.log(chances), *np.reshape([means, variances], (2, 2, 1, 1)))


def test_the_evidence_of_regressors_is_that_of_a_mixture_of_normal_distributions():
    rng = np.random.default_rng(0)
    regressors, matrix = candidates(rng, 8, 1), np.cov(rng.normal(size=(8, 30)))
    y, masses, gains = rng.normal(regressors.values[0, :, 1], 0.8), np.zeros((2, 3)), np.zeros((2, 3))
    for prior, candidate in np.ndindex(2, 3):
        x, mean, variance = (
            regressors.values[0, :, candidate],
            *(each[prior].item() for each in regressors[2:]),
        )
        total = matrix + variance * np.outer(x, x)
        masses[prior, candidate] = multivariate_normal.pdf(y, mean * x, total)
        gains[prior, candidate] = mean + variance * x @ np.linalg.solve(total, y - mean * x)
    masses *= np.exp(regressors.log_chances)
    evidence = Evidence.of(matrix, y[:, None], regressors)
    assert evidence.log == pytest.approx(np.log(masses.sum()) + 4 * np.log(2 * np.pi))
    assert_allclose(evidence.chances, masses.sum(axis=0) / masses.sum())
    assert_allclose(evidence.gains[0], (masses * gains).sum(axis=0) / masses.sum())


def test_the_slope_of_the_evidence_of_regressors_agrees_with_finite_differences():
    rng = np.random.default_rng(0)
    regressors, y = candidates(rng, 8, 2), rng.normal(size=(8, 2))
    matrix, change = (np.cov(rng.normal(size=(8, 30))) for _ in range(2))
    before, after = (Evidence.of(matrix + step * change, y, regressors) for step in (0, 1e-7))
    assert np.vdot(before.slope, change) == pytest.approx((after.log - before.log) / 1e-7, rel=1e-4)
