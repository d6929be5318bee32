"""What the Euclidean and the Mahalanobis diffusion map share: everything but the distance."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._geometry.eigensolver import check_blocks
from skmanifoldot._geometry.kernels import positions_of
from skmanifoldot._geometry.moments import centroids
from skmanifoldot._geometry.neighbors import NeighborIndex
from skmanifoldot._geometry.smoothing import regress
from skmanifoldot._lazy import rowwise
from skmanifoldot._parallel import single_threaded_blas, thread_count
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_coordinates, check_number, check_option, check_rows, warn_user
from skmanifoldot.manifold._diffusion.affinity import Affinity
from skmanifoldot.manifold._diffusion.coordinates import Extension, Selection, is_loop, select_coordinates
from skmanifoldot.manifold._diffusion.metrics import LARGEST, MAX_NODES, Metric
from skmanifoldot.manifold._diffusion.route import Router
from skmanifoldot.manifold._diffusion.spectrum import leading_spectrum


class BaseDiffusionMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A subclass validates its input, and passes a metric to `_fit_diffusion`."""

    n_components: int | str
    epsilon: float | str
    epsilon_factor: float
    alpha: float | str
    diffusion_time: float | str
    drop_harmonics: bool | str
    solver: str
    n_jobs: int | None
    random_state: Any
    verbose: bool
    _node_rows: Any
    _inverse: tuple[NeighborIndex, Floats, Any] | None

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
        return self._coordinates(self._check_new_rows(X))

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
        ndarray or sparse array of shape (n_samples, n_features)
            Sparse if the training rows were.
        """
        check_is_fitted(self)
        X = check_coordinates(X, self._n_features_out).clip(-LARGEST, LARGEST)
        if self._inverse is None:
            rows = self._diffusion()._node_rows.astype(float, copy=False)
            nodes = self._coordinates(rows)
            # Standardise: a long diffusion time shrinks later coordinates, but they locate a point as well.
            spread = nodes.std(axis=0).clip(1e-50)
            self._inverse = NeighborIndex.of(nodes / spread), spread, rows
        index, spread, rows = self._inverse
        return regress(X / spread, index, rows, thread_count(self.n_jobs))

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
        positions, n_threads = self._metric.positions(self._check_new_rows(X)), thread_count(self.n_jobs)
        return self._diffusion()._extension.log_density(self._metric.locate(positions, n_threads), n_threads)

    @property
    def outlier_mask_(self) -> Mask:
        # Kept as row numbers, so that a model of many rows stays small.
        check_is_fitted(self)
        rows, n_rows = self._outliers
        return np.bincount(rows, minlength=n_rows) > 0

    @single_threaded_blas()
    def _fit_diffusion(
        self, metric: Metric, X: Any, weights: Floats, sources: Integers | None = None
    ) -> None:
        """Learn the diffusion coordinates of validated rows.

        If `X` stands for other rows, `sources` gives each one's row in it.
        """
        wanted, seed = self._wanted, check_random_state(self.random_state).randint(2**31 - 1)
        # Refuse what is surely too large before the graph is built.
        check_blocks(min(wanted or 1, X.shape[0]), min(X.shape[0], max(4 * (wanted or 1), MAX_NODES)))

        affinity, self.solver_ = self._router().affinity(metric, X, weights)
        self.alpha_ = affinity.usual_alpha if isinstance(self.alpha, str) else float(self.alpha)
        spectrum = leading_spectrum(affinity, self.alpha_, wanted, seed, thread_count(self.n_jobs))
        selection = select_coordinates(spectrum, wanted, self.drop_harmonics)
        kept = spectrum.operator.kept
        kernel = affinity.kernel if kept.all() else affinity.kernel.restricted(kept)
        self._node_rows = None
        if self._has_rows:
            self._node_rows = (
                positions_of(kernel.nodes) if metric.keeps_rows else _mean_rows(affinity, X)[kept]
            )
        self._extension = Extension.of(selection, kernel, self._node_rows, self.diffusion_time)

        self._metric, self._inverse = metric, None
        self._describe(selection, sources)
        if wanted == 1 and is_loop(spectrum):
            warn_user(
                "The rows lie on a loop, and one diffusion coordinate is the same on both sides of it. Use "
                "ArcLength for the position along it, Phase for the cycle of a series, or n_components=2."
            )

    def _describe(self, selection: Selection, sources: Integers | None) -> None:
        """Set the public attributes."""
        spectrum, columns = selection.spectrum, selection.columns
        affinity, kept = spectrum.operator.affinity, spectrum.operator.kept
        self.epsilon_ = affinity.epsilon
        self.ladder_epsilons_, self.ladder_eigenvalues_ = affinity.scanned[:, 0], affinity.scanned[:, 1:]
        labels = affinity.distinct.labels if sources is None else affinity.distinct.labels[sources]
        is_outlier = np.append(np.repeat(~kept, affinity.counts), False)[labels]
        self._outliers = np.flatnonzero(is_outlier), len(labels)
        self.spectrum_, self.is_harmonic_ = 1 - spectrum.rates, selection.is_harmonic
        self.eigenvector_indices_, self.n_independent_ = columns, int((~self.is_harmonic_[columns]).sum())
        self.eigenvalues_ = self.spectrum_[columns]
        self.laplacian_eigenvalues_ = spectrum.laplacian_eigenvalues[columns]
        self.n_components_ = self._n_features_out = len(columns)

    def _coordinates(self, X: Any) -> Floats:
        positions, n_threads = self._metric.positions(X), thread_count(self.n_jobs)
        progress = "Extending to rows" if self.verbose else None
        return self._extension.coordinates(self._metric.locate(positions, n_threads), n_threads, progress)

    def _diffusion(self) -> "BaseDiffusionMap":
        """Return the map whose nodes and kernel serve `inverse_transform` and `score_samples`."""
        return self

    def _router(self) -> Router:
        epsilon = None if isinstance(self.epsilon, str) else float(self.epsilon)
        n_threads = thread_count(self.n_jobs)
        return Router(epsilon, self.epsilon_factor, self.solver, self._wanted or 1, n_threads, self.verbose)

    @property
    def _has_rows(self) -> bool:
        """Whether X holds the rows themselves, not their distances or affinities."""
        return True

    def _check_new_rows(self, X: Any) -> Any:
        return self._metric.check(check_rows(self, X, reset=False, accept_sparse=self._metric.accept_sparse))

    def _check_parameters(self) -> None:
        check_number(self.n_components, "n_components", integer=True, at_least=1, auto=True)
        check_number(self.epsilon, "epsilon", above=0, auto=True)
        check_number(self.epsilon_factor, "epsilon_factor", above=0)
        check_number(self.alpha, "alpha", at_least=0, at_most=1, auto=True)
        if isinstance(self.diffusion_time, str):
            check_option(self.diffusion_time, "diffusion_time", ("multiscale",))
        else:
            check_number(self.diffusion_time, "diffusion_time", at_least=0)
        check_option(self.drop_harmonics, "drop_harmonics", ("auto", True, False))
        check_option(self.solver, "solver", ("auto", "exact", "cells"))

    @property
    def _wanted(self) -> int | None:
        return None if isinstance(self.n_components, str) else int(self.n_components)


def _mean_rows(affinity: Affinity, X: Floats) -> Floats:
    return centroids(X, affinity.distinct.capped_mass, affinity.starts, affinity.distinct.rows)
