"""A Gaussian process whose kernels are weighted by the evidence.

A *view* is one set of features of the rows, dense or sparse. The covariance is a constant, plus a linear and
a Gaussian kernel on each view, plus noise. Equation numbers are those of Rasmussen and Williams (2006),
Gaussian Processes for Machine Learning.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dpotri, dpstrf, dtrtri
from scipy.optimize import minimize
from scipy.sparse import issparse

from skmanifoldot._geometry.moments import about_mean, deviation, squared_norms
from skmanifoldot._geometry.robust import evenly_spaced
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# The evidence is that of this many rows at most: each step of its search takes their cube.
EVIDENCE_ROWS = 300
# Beyond this many rows, the process is spanned by so many inducing rows, which keeps the time linear.
INDUCING_ROWS = 1000
# An inducing row is needless if the others leave less than this fraction of the noise in it unexplained.
_NEGLIGIBLE = 1e-3
# The bounds of each variance, as a multiple of the labels' own, and of each width, as one of its view's.
_VARIANCES, _WIDTHS = (1e-6, 1e3), (1e-4, 1e2)
# Under wide kernels fine detail looks like noise, so the search starts from narrow ones too.
_FIRST_WIDTHS = 1.0, 0.05
# A block's table of covariances stays in the cache.
_BLOCK_ROWS = 256
# Threads share the rows in this many parts, each of which holds a table of all inducing rows.
_N_PARTS = 16


class Prior(NamedTuple):
    """Each variance is gamma distributed with scale 2 and these shapes. Each log width is standard normal.

    A small shape lets the evidence switch a kernel off.
    """

    kernel_shape: float | Floats  # One, or one for each view.
    noise_shape: float


# Chosen on real recordings with 20 labels.
REGRESSION = Prior(kernel_shape=0.1, noise_shape=0.7)


class Regressors(NamedTuple):
    """Candidates, of which one adds to the labels. Each column has its own gain, with one of a few priors."""

    values: Floats  # Shape (columns, rows, candidates).
    log_chances: Floats  # Shape (priors, candidates).
    means: Floats  # Of the normal priors. Both broadcast to (priors, columns, candidates).
    variances: Floats


class Evidence(NamedTuple):
    """What some labels tell, given their covariance."""

    log: float
    slope: Floats  # The derivative of `log` by each entry of the covariance.
    chances: Floats  # Of each candidate regressor.
    gains: Floats  # Shape (columns, candidates): the posterior mean, with 0 where another is the regressor.

    @classmethod
    def of(cls, matrix: Floats, y: Floats, regressors: Regressors | None = None) -> Self:
        """Apply 5.8 and 5.9, and integrate the gains out as in 2.44. The columns of `y` count as one."""
        factor, n_columns = np.linalg.cholesky(matrix), y.shape[1]
        precision = dpotri(factor, lower=True)[0]
        precision += np.tril(precision, -1).T
        solved = precision @ y
        log = -np.vdot(solved, y) / (2 * n_columns) - np.log(factor.diagonal()).sum()
        scatter = solved @ solved.T
        if regressors is None:
            return cls(log, (scatter / n_columns - precision) / 2, np.empty(0), np.empty((n_columns, 0)))

        values, log_chances, prior_means, prior_variances = regressors
        solved_values = precision @ values
        variances = 1 / (1 / prior_variances + np.einsum("cnr,cnr->cr", values, solved_values))
        means = variances * (prior_means / prior_variances + np.einsum("nc,cnr->cr", solved, values))
        rises = means**2 / variances - prior_means**2 / prior_variances + np.log(variances / prior_variances)
        logs = log_chances + rises.mean(axis=1) / 2
        total = np.logaddexp.reduce(logs, axis=None)
        chances = np.exp(logs - total)[:, None]
        gains, squares = (chances * means).sum(axis=0), (chances * (means**2 + variances)).sum(axis=0)
        cross = solved @ np.einsum("cnr,cr->cn", solved_values, gains)
        scatter += ((solved_values * squares[:, None]) @ solved_values.mT).sum(axis=0) - cross - cross.T
        return cls(log + total, (scatter / n_columns - precision) / 2, chances.sum(axis=(0, 1)), gains)


@dataclass(frozen=True)
class _Centred:
    """A view, about a centre and in a unit. Sparse rows stay sparse, and their products are centred."""

    rows: Any
    shifts: Floats
    norms: Floats

    @classmethod
    def of(cls, rows: Any, centre: Floats, unit: float) -> Self:
        if not issparse(rows):
            rows = (rows - centre) / unit
            return cls(rows, np.zeros(len(rows)), squared_norms(rows))
        rows, centre = rows / unit, centre / unit
        shifts = rows @ centre - centre @ centre / 2
        return cls(rows, shifts, rows.power(2).sum(axis=1) - 2 * shifts)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.rows[rows], self.shifts[rows], self.norms[rows])

    def tables(self, other: Self) -> tuple[Floats, Floats]:
        """Return the products with the rows of `other`, and minus half the squared distances to them."""
        products = self.rows @ other.rows.T
        if issparse(products):
            products = products.toarray() - self.shifts[:, None] - other.shifts
        closeness = products - self.norms[:, None] / 2
        closeness -= other.norms / 2
        return products, np.minimum(closeness, 0, out=closeness)


@dataclass(frozen=True)
class Covariance:
    """The prior covariance of standardised labels. `linear`, `gaussian` and `widths` are by view."""

    scales: list[tuple[Floats, float]]  # The centre and the unit of each view.
    linear: Floats
    gaussian: Floats
    widths: Floats
    noise: float  # At a row of weight 1.
    log_prior: float = 0.0  # Of the variances and widths, if they were fitted.

    @classmethod
    def even(cls, views: Sequence[Any], weights: Floats) -> Self:
        """Return the covariance that gives each kernel, and the noise, an equal part of a unit variance."""
        ones, part = np.ones(len(views)), 1 / (2 * len(views) + 1)
        return cls([_scale(view, weights) for view in views], part * ones, part * ones, ones, part)

    def centred(self, views: Sequence[Any]) -> list[_Centred]:
        """Prepare the views of some rows."""
        return [_Centred.of(view, *scale) for view, scale in zip(views, self.scales, strict=True)]

    def between(self, rows: list[_Centred], others: list[_Centred]) -> Floats:
        """Return the table of covariances, without the noise."""
        total = np.ones((len(rows[0].norms), len(others[0].norms)))
        for view, (own, other) in enumerate(zip(rows, others, strict=True)):
            products, closeness = own.tables(other)
            products *= self.linear[view]
            closeness *= 2 / self.widths[view]
            closeness += np.log(self.gaussian[view])
            total += products
            total += np.exp(closeness, out=closeness)
        return total

    def variances(self, rows: list[_Centred]) -> Floats:
        """Return the diagonal of `between(rows, rows)`."""
        return 1 + self.gaussian.sum() + self.linear @ [view.norms for view in rows]

    def likeliest(
        self,
        rows: list[_Centred],
        y: Floats,
        weights: Floats,
        prior: Prior,
        regressors: Regressors | None = None,
    ) -> Self:
        """Return the variances and widths of greatest evidence times prior.

        Several columns of `y` count as one, since the indicators of classes are not independent.
        """
        products, closeness = map(np.array, zip(*(view.tables(view) for view in rows), strict=True))
        n_views, n_variances = len(rows), 2 * len(rows) + 1
        shapes = np.r_[np.resize(prior.kernel_shape, 2 * n_views), prior.noise_shape]

        def log_prior(logs: Floats) -> float:
            log_variances, log_widths = logs[:n_variances], logs[n_variances:]
            return shapes @ log_variances - (np.exp(log_variances).sum() + log_widths @ log_widths) / 2

        def loss(logs: Floats) -> tuple[float, Floats]:
            variances, log_widths = np.exp(logs[:n_variances]), logs[n_variances:]
            exponents = closeness * (2 / np.exp(log_widths))[:, None, None]
            bells, gaussian = np.exp(exponents), variances[n_views:-1]
            matrix = 1 + np.tensordot(variances[:n_views], products, 1) + np.tensordot(gaussian, bells, 1)
            evidence = Evidence.of(matrix + np.diag(variances[-1] / weights), y, regressors)
            slope = -evidence.slope
            slopes = (
                np.tensordot(products, slope),
                np.tensordot(bells, slope),
                [slope.diagonal() @ (1 / weights)],
            )
            by_variance = variances * (np.concatenate(slopes) + 0.5) - shapes
            by_width = log_widths - gaussian * np.tensordot(bells * exponents, slope)
            return -log_prior(logs) - evidence.log, np.r_[by_variance, by_width]

        bounds = np.log([_VARIANCES] * n_variances + [_WIDTHS] * n_views)
        starts = [np.r_[self.linear, self.gaussian, self.noise, self.widths * each] for each in _FIRST_WIDTHS]
        searches = [minimize(loss, np.log(start), jac=True, bounds=bounds, tol=1e-5) for start in starts]
        best = min(searches, key=lambda search: search.fun)
        linear, gaussian, noise, widths = np.split(np.exp(best.x), [n_views, 2 * n_views, n_variances])
        return type(self)(self.scales, linear, gaussian, widths, noise.item(), log_prior(best.x))


def _scale(view: Any, weights: Floats) -> tuple[Floats, float]:
    """Return the mean of the rows, and their root mean square distance from it."""
    mass = weights / weights.sum()
    centre = mass @ view if issparse(view) else about_mean(view, mass)[0]
    return centre, float(np.sqrt(max(mass @ _Centred.of(view, centre, 1.0).norms, 0))) or 1.0


@dataclass(frozen=True)
class GaussianProcess:
    """The posterior, as a projected process (8.26 and 8.27). It is exact up to `INDUCING_ROWS` rows."""

    covariance: Covariance
    mean: Floats
    unit: float
    inducing: list[_Centred]
    whitening: Floats  # Takes the covariances with the inducing rows to features that have a unit prior.
    uncertainty: Floats  # A root of the posterior covariance of the coefficients of those features.
    coefficients: Floats  # Of the covariances with the inducing rows.

    @classmethod
    def fit(
        cls,
        views: Sequence[Any],
        y: Floats,
        weights: Floats,
        prior: Prior = REGRESSION,
        strata: Integers | None = None,
        n_threads: int = 1,
    ) -> Self:
        """Fit the columns of `y` with one covariance. A row's noise is the common one over its weight.

        Of many rows, the evidence and the inducing rows take as many from each of the `strata`.
        """
        few, (mean, steps) = _balanced(len(y), EVIDENCE_ROWS, strata), about_mean(y, weights)
        # A rare stratum varies more among the few rows than among all.
        unit = max(deviation(y, weights), deviation(y[few], weights[few])) / np.sqrt(y.shape[1])
        y, covariance = steps / (unit or 1.0), Covariance.even(views, weights)
        rows = covariance.centred(views)
        covariance = covariance.likeliest(_at(rows, few), y[few], weights[few], prior)
        inducing = _balanced(len(y), INDUCING_ROWS, strata)
        process = cls.given(covariance, rows, y, weights, inducing, n_threads)
        return replace(process, mean=mean, unit=unit)

    @classmethod
    def given(
        cls,
        covariance: Covariance,
        rows: list[_Centred],
        y: Floats,
        weights: Floats,
        candidates: Integers,
        n_threads: int = 1,
    ) -> Self:
        """Condition on standardised labels. The inducing rows are taken from among the `candidates`."""
        inducing, whitening = _span(covariance, _at(rows, candidates))
        roots, rank = np.sqrt(weights / covariance.noise)[:, None], len(whitening)

        def normal_equations(part: list[slice]) -> Floats:
            total = np.zeros((rank + y.shape[1],) * 2)
            for block in part:
                features = covariance.between(_at(rows, block), inducing) @ whitening
                both = np.hstack([features, y[block]]) * roots[block]
                total += both.T @ both
            return total

        all_blocks = blocks(len(y), _BLOCK_ROWS)
        parts = [all_blocks[first::_N_PARTS] for first in range(min(_N_PARTS, len(all_blocks)))]
        sums = np.sum(thread_map(normal_equations, parts, n_threads), axis=0)
        uncertainty = _inverse_root(np.linalg.cholesky(sums[:rank, :rank] + np.eye(rank)))
        coefficients = whitening @ (uncertainty @ (uncertainty.T @ sums[:rank, rank:]))
        return cls(covariance, np.zeros(y.shape[1]), 1.0, inducing, whitening, uncertainty, coefficients)

    def predict(self, views: Sequence[Any], n_threads: int = 1) -> Floats:
        """Return the posterior mean at some rows."""
        return self._by_blocks(views, n_threads, lambda table, _: self._mean_at(table))

    def predict_with_variance(self, views: Sequence[Any], n_threads: int = 1) -> tuple[Floats, Floats]:
        """Return the mean, and the variance of a new label of weight 1."""
        means, explained, unexplained = self._moments(views, n_threads)
        return means, self.unit**2 * (explained + unexplained + self.covariance.noise)

    def left_out(self, views: Sequence[Any], y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the same for some of the fitted rows, each as if its label had been left out."""
        means, explained, unexplained = self._moments(views, 1)
        # One less the row's leverage: how much of its error is left after fitting it.
        kept = (1 - explained * weights / self.covariance.noise).clip(1e-12)
        variances = self.unit**2 * (explained / kept + unexplained + self.covariance.noise)
        return y - (y - means) / kept[:, None], variances

    def _mean_at(self, table: Floats) -> Floats:
        return self.mean + self.unit * (table @ self.coefficients)

    def _moments(self, views: Sequence[Any], n_threads: int) -> tuple[Floats, Floats, Floats]:
        """Return the mean, and the variances within the span of the inducing rows and outside it."""

        def moments(table: Floats, rows: list[_Centred]) -> Floats:
            features = table @ self.whitening
            outside = (self.covariance.variances(rows) - squared_norms(features)).clip(0)
            return np.c_[self._mean_at(table), squared_norms(features @ self.uncertainty), outside]

        columns = self._by_blocks(views, n_threads, moments)
        return columns[:, :-2], columns[:, -2], columns[:, -1]

    def _by_blocks(self, views: Sequence[Any], n_threads: int, job: Callable[..., Floats]) -> Floats:
        def at(block: slice) -> Floats:
            rows = self.covariance.centred(_at(views, block))
            return job(self.covariance.between(rows, self.inducing), rows)

        size = _BLOCK_ROWS * max(1, INDUCING_ROWS // (2 * len(self.whitening)))
        return np.vstack(thread_map(at, blocks(views[0].shape[0], size), n_threads))


def _at(views: Sequence[Any], rows: Any) -> list[Any]:
    return [view[rows] for view in views]


def _balanced(n_rows: int, size: int, strata: Integers | None) -> Integers:
    """Return up to `size` rows, evenly spaced. The strata take turns, so a rare one is not missed."""
    if strata is None or n_rows <= size:
        return evenly_spaced(n_rows, size)
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    taken = np.minimum.outer(np.arange(1, size + 1), [len(rows) for rows in members]).sum(axis=1)
    each = max(1, int(taken.searchsorted(size, side="right")))
    return np.concatenate([rows[evenly_spaced(len(rows), each)] for rows in members])


def _span(covariance: Covariance, rows: list[_Centred]) -> tuple[list[_Centred], Floats]:
    """Return the rows that a pivoted Cholesky factor needs to span the others, and their whitening."""
    factor, pivots, rank, _ = dpstrf(
        covariance.between(rows, rows), _NEGLIGIBLE * covariance.noise, lower=True
    )
    return _at(rows, pivots[:rank] - 1), _inverse_root(np.tril(factor[:rank, :rank]))


def _inverse_root(factor: Floats) -> Floats:
    """Return R, for which R R' is the inverse of the matrix with this lower Cholesky factor."""
    return dtrtri(factor, lower=True)[0].T
