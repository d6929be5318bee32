"""What the Euclidean and the Mahalanobis diffusion map share: everything but the distance."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._geometry.cells import centroids
from skmanifoldot._geometry.points import Points
from skmanifoldot._geometry.regression import regress
from skmanifoldot._lazy import rowwise
from skmanifoldot._parallel import thread_count
from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import check_number, check_option, check_rows, check_sample
from skmanifoldot.manifold._diffusion.extension import Extension, orientation
from skmanifoldot.manifold._diffusion.harmonics import find_directions, mark_independent
from skmanifoldot.manifold._diffusion.routes import Route, Sample, automatic_route, given_route
from skmanifoldot.manifold._diffusion.sample import PointSample
from skmanifoldot.manifold._diffusion.spectrum import Solver, Spectrum

# Accuracy of the eigenvectors. Cells and neighbour graphs differ from the textbook by more than theirs.
_TOLERANCE = {"exact": 1e-6, "cells": 1e-3, "neighbors": 5e-3}
# Squared distances between larger values would overflow.
_LARGEST = 1e100


class BaseDiffusionMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A subclass validates its input, learns its distance and calls `_fit_diffusion`."""

    n_components: int | str
    epsilon: float | str
    epsilon_factor: float
    alpha: float
    diffusion_time: float
    drop_harmonics: bool
    solver: str
    n_jobs: int | None
    random_state: Any
    verbose: bool

    @rowwise
    def transform(self, X: Any) -> Floats:
        """Return the coordinates of rows, old or new.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows. Those far from the training data get the coordinates of its nearest part.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        return self._coordinates(self._check_rows(X, reset=False))

    @available_if(lambda self: self._has_rows)
    @rowwise
    def inverse_transform(self, X: Any) -> Floats:
        """Return the points of the manifold that have the given coordinates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Coordinates. Those that no point has go to the nearest part of the manifold.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        X = check_sample(X, "X").clip(-_LARGEST, _LARGEST)
        if X.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {X.shape[1]} columns. Pass the {self._n_features_out} that transform returns."
            )
        nodes = self._coordinates(self._node_rows)
        # A long diffusion time shrinks later coordinates, which tell no less about the place for that.
        spread = nodes.std(axis=0).clip(1e-50)
        return regress(X / spread, nodes / spread, self._node_rows, thread_count(self.n_jobs))

    @rowwise
    def score_samples(self, X: Any) -> Floats:
        """Return the logarithm of the sample's density at each row, per unit of the manifold's volume.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows. The score falls steeply off the manifold.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        queries = self._queries(self._check_rows(X, reset=False))
        return self._extension.log_density(queries, thread_count(self.n_jobs))

    def _fit_diffusion(self, X: Any, weights: Floats) -> None:
        """Learn the diffusion coordinates of validated rows."""
        self._check_parameters()
        sample = self._sample(X, weights)
        self._require_nodes(
            len(sample), f"X has {len(sample)} distinct rows of positive weight (n_samples={X.shape[0]})"
        )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        route = self._route(sample, X.shape[1], rng)
        spectrum, independent = self._spectrum(route, rng)
        columns = (
            np.argsort(~independent, kind="stable") if self._drops_harmonics else np.arange(len(independent))
        )
        columns = columns[: independent.sum() if self.n_components == "auto" else self.n_components]

        if self._has_rows:
            self._node_rows = centroids(
                X.take(sample.rows, axis=0), sample.masses.capped, route.graph.starts
            )[spectrum.kept]
        signs = orientation(
            spectrum.vectors[:, columns], spectrum.actual_mass, self._node_rows if self._has_rows else None
        )
        self._extension = Extension.of(spectrum, columns, signs, self.diffusion_time, route.dimension)

        self.solver_, self.epsilon_ = route.name, route.graph.epsilon
        self.ladder_epsilons_ = np.array(sorted(route.ladder))
        self.ladder_eigenvalues_ = np.reshape(
            [route.ladder[epsilon] for epsilon in self.ladder_epsilons_], (-1, 2)
        )
        self.spectrum_, self.is_harmonic_ = spectrum.eigenvalues, ~independent
        self.eigenvector_indices_, self.n_independent_ = columns, int(independent[columns].sum())
        self.eigenvalues_ = spectrum.eigenvalues[columns]
        self.laplacian_eigenvalues_ = spectrum.laplacian_eigenvalues[columns]
        self.n_components_ = self._n_features_out = len(columns)

    # The distance enters through these.

    def _positions(self, X: Floats) -> Floats:
        """Return rows in the coordinates in which cells are formed."""
        return X

    def _local_metric(self, positions: Floats) -> Points:
        return Points.euclidean(positions)

    def _queries(self, X: Any) -> Any:
        """Return validated rows in the form that the fitted kernel takes."""
        return self._local_metric(self._positions(X))

    def _sample(self, X: Any, weights: Floats) -> Sample:
        return PointSample(self._positions(X), weights, self._local_metric, thread_count(self.n_jobs))

    def _coordinates(self, X: Any) -> Floats:
        progress = "Extending to rows" if self.verbose else None
        return self._extension.coordinates(self._queries(X), thread_count(self.n_jobs), progress)

    @property
    def _has_rows(self) -> bool:
        """Whether X holds the rows themselves, not their distances."""
        return True

    def _check_rows(self, X: Any, *, reset: bool) -> Any:
        X = check_rows(self, X, reset=reset)
        if max(X.max(), -X.min()) > _LARGEST:
            raise ValueError(
                f"X has values beyond {_LARGEST:g}, whose squared distances overflow. Rescale it."
            )
        return X

    # Steps of the fit.

    def _check_parameters(self) -> None:
        check_number(self.n_components, "n_components", integer=True, at_least=1, auto=True)
        check_number(self.epsilon, "epsilon", above=0, auto=True)
        check_number(self.epsilon_factor, "epsilon_factor", above=0)
        check_number(self.alpha, "alpha", at_least=0, at_most=1)
        check_number(self.diffusion_time, "diffusion_time", at_least=0)
        check_option(self.drop_harmonics, "drop_harmonics", (True, False))
        check_option(self.solver, "solver", ("auto", "exact", "cells"))

    @property
    def _wanted(self) -> int | None:
        return None if isinstance(self.n_components, str) else int(self.n_components)

    @property
    def _drops_harmonics(self) -> bool:
        return self.drop_harmonics or self._wanted is None

    def _require_nodes(self, n_nodes: int, cause: str) -> None:
        if n_nodes <= (self._wanted or 1):
            raise ValueError(
                f"{cause}, but n_components={self.n_components!r} needs at least {(self._wanted or 1) + 1}. "
                "Pass more distinct rows, or lower n_components."
            )

    def _route(self, sample: Sample, n_columns: int, rng: np.random.Generator) -> Route:
        n_vectors = self._wanted or 1
        if not isinstance(self.epsilon, str):
            return given_route(sample, float(self.epsilon * self.epsilon_factor), self.solver, n_vectors)
        # The ladder judges the geometry alone, so it divides the density out whatever alpha is.
        solve = Solver(alpha=1.0, robust=True, rng=rng)
        return automatic_route(
            sample, n_columns, self.epsilon_factor, self.solver, n_vectors, solve, self.verbose
        )

    def _spectrum(self, route: Route, rng: np.random.Generator) -> tuple[Spectrum, Mask]:
        """Solve for enough eigenvectors, and mark the independent ones."""
        solve, tolerance = Solver(self.alpha, self.epsilon == "auto", rng), _TOLERANCE[route.name]
        # One more than wanted shows whether the last ones separate clusters.
        spectrum = solve(
            route.graph, self._wanted + (self._wanted > 1) if self._wanted else 6, tolerance, route.near
        )
        if spectrum is None:
            raise ValueError(
                f"epsilon={route.graph.epsilon:.3g} cuts the data into dust: the kernel links too few rows. "
                "Raise epsilon_factor."
            )
        n_nodes = int(spectrum.kept.sum())
        self._require_nodes(n_nodes, f"Only {n_nodes} distinct rows are not strays")
        if self._drops_harmonics:
            # A given bandwidth promises the textbook's vectors, and many dimensions have no plain waves.
            unmixed = solve.robust and route.name != "neighbors"
            return find_directions(spectrum, solve, tolerance, self._wanted, unmixed)
        return spectrum, mark_independent(spectrum)[0]
