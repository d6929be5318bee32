"""The diffusion map of appendix B."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import VALID_METRICS
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from skmanifoldot._parallel import thread_count
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_option, check_rows, check_weights
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.manifold._diffusion.graph import Masses
from skmanifoldot.manifold._diffusion.listed import ListedSample
from skmanifoldot.manifold._diffusion.lookups import MetricLookup, PrecomputedLookup
from skmanifoldot.manifold._diffusion.routes import Sample, listed_starts

# These need parameters, or make distances of missing values.
_METRICS = sorted(set(VALID_METRICS["brute"]) - {"mahalanobis", "seuclidean", "nan_euclidean"})
_EUCLIDEAN = ("euclidean", "l2", "minkowski")


class DiffusionMap(BaseDiffusionMap):
    """Coordinates on the manifold behind a sample, from the eigenvectors of a diffusion on it.

    The kernel is ``exp(-d² / epsilon)``. Each coordinate is a non-trivial eigenvector of the Markov
    matrix, of unit variance, times ``eigenvalue ** diffusion_time``.

    Parameters
    ----------
    n_components : int or "auto", default=2
        Number of coordinates. "auto" keeps every eigenvector that is not a harmonic.
    epsilon : float or "auto", default="auto"
        Bandwidth, in squared units of the distance. A number gives the textbook kernel. "auto" takes the
        first range over which the eigenvalues stop depending on it, widens the kernel where rows are
        sparse, and uses a neighbour graph beyond about five intrinsic dimensions.
    epsilon_factor : float, default=1.0
        Multiplies the bandwidth. It has no unit, so it is the one to search over.
    alpha : float in [0, 1], default=1.0
        How much of the sampling density to divide out. With 1 the coordinates depend on the manifold's
        shape alone.
    diffusion_time : float, default=1.0
        Power of the eigenvalues that scales the coordinates.
    drop_harmonics : bool, default=True
        Move eigenvectors that are functions of earlier ones to the back, where they only fill up
        `n_components`.
    metric : str or callable, default="euclidean"
        A metric of :class:`~sklearn.neighbors.NearestNeighbors`, or "precomputed" for distances to the
        training rows. In a sparse matrix, pairs that are not stored are out of reach.
    solver : {"auto", "exact", "cells"}, default="auto"
        "exact" makes every distinct row a node. "cells" merges rows that the kernel cannot tell apart,
        and needs the Euclidean metric. "auto" takes cells beyond 1500 distinct rows.
    n_jobs : int, default=None
        Number of threads. None uses every core that the process may use.
    random_state : int, RandomState or None, default=0
        Seeds the eigensolver's starting vectors.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    epsilon_ : float
        The bandwidth used, `epsilon_factor` included. For a neighbour graph, the median over the nodes.
    solver_ : {"exact", "cells", "neighbors"}
        The route taken.
    n_components_ : int
        Number of coordinates.
    eigenvalues_ : ndarray of shape (n_components,)
        The Markov matrix's eigenvalue for each coordinate.
    laplacian_eigenvalues_ : ndarray of shape (n_components,)
        ``-4 log(eigenvalues_) / epsilon_``, which estimate those of the Laplace-Beltrami operator.
    eigenvector_indices_ : ndarray of shape (n_components,)
        Each coordinate's place in `spectrum_`.
    n_independent_ : int
        How many of the coordinates are not harmonics.
    spectrum_ : ndarray of shape (n_solved,)
        Every non-trivial eigenvalue that was solved for, descending.
    is_harmonic_ : ndarray of shape (n_solved,)
        Which of their eigenvectors are functions of earlier ones.
    ladder_epsilons_ : ndarray of shape (n_rungs,)
        The bandwidths that "auto" tried, ascending. Empty for a number or a neighbour graph.
    ladder_eigenvalues_ : ndarray of shape (n_rungs, 2)
        The first two Laplacian eigenvalues at each.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Examples
    --------
    On a unit circle, however it is sampled, the Laplacian's eigenvalues are 1, 1, 4, 4.

    >>> import numpy as np
    >>> from skmanifoldot import DiffusionMap
    >>> angle = 2 * np.pi * np.random.default_rng(0).beta(1, 1.2, 20_000)
    >>> model = DiffusionMap(4).fit(np.c_[np.cos(angle), np.sin(angle)])
    >>> model.laplacian_eigenvalues_.round()
    array([1., 1., 4., 4.])
    >>> model.n_independent_
    2
    """

    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        epsilon: float | str = "auto",
        epsilon_factor: float = 1.0,
        alpha: float = 1.0,
        diffusion_time: float = 1.0,
        drop_harmonics: bool = True,
        metric: Any = "euclidean",
        solver: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.epsilon_factor = epsilon_factor
        self.alpha = alpha
        self.diffusion_time = diffusion_time
        self.drop_harmonics = drop_harmonics
        self.metric = metric
        self.solver = solver
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the coordinates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, or their square matrix of distances if `metric` is "precomputed".
        y : ignored
            Accepted for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. An integer acts as that many copies.

        Returns
        -------
        self
        """
        if not callable(self.metric):
            check_option(self.metric, "metric", _METRICS)
        if self.solver == "cells" and self.metric not in _EUCLIDEAN:
            raise ValueError(
                f"solver='cells' needs metric='euclidean', not {self.metric!r}. Use solver='auto'."
            )
        X = self._check_rows(X, reset=True)
        self._fit_diffusion(X, check_weights(sample_weight, X.shape[0]))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = tags.input_tags.positive_only = not self._has_rows
        return tags

    @property
    def _has_rows(self) -> bool:
        return bool(self.metric != "precomputed")

    def _check_rows(self, X: Any, *, reset: bool) -> Any:
        if self._has_rows:
            return super()._check_rows(X, reset=reset)
        X = check_rows(self, X, reset=reset, accept_sparse="csr")
        check_non_negative(X, "DiffusionMap(metric='precomputed'), which takes distances")
        if reset and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"metric='precomputed' needs a square matrix of distances; X has shape {X.shape}."
            )
        if reset and X.diagonal().max() > 1e-3 * X.max():
            raise ValueError(
                "metric='precomputed' needs distances, with zeros on the diagonal, not similarities."
            )
        return X

    def _queries(self, X: Any) -> Any:
        return super()._queries(X) if self.metric in _EUCLIDEAN else X

    def _sample(self, X: Any, weights: Floats) -> Sample:
        if self.metric in _EUCLIDEAN:
            return super()._sample(X, weights)
        n_threads = thread_count(self.n_jobs)
        if self._has_rows:
            distinct = super()._sample(X, weights)
            starts = listed_starts(len(distinct), self.solver if self.epsilon == "auto" else "exact")
            nodes = X[distinct.rows[starts]]
            return ListedSample(
                MetricLookup(nodes, self.metric), nodes, distinct.rows, starts, distinct.masses, n_threads
            )
        if not issparse(X):
            # Equal rows hand their weight to the first of them.
            firsts = np.argmax((X == 0) | np.eye(len(X), dtype=bool), axis=1)
            weights = np.bincount(firsts, weights, len(X)).astype(np.float64)
        rows = np.flatnonzero(weights)
        queries = X if len(rows) == len(weights) else X[rows]
        masses = Masses.of(weights[rows])
        return ListedSample(PrecomputedLookup(rows), queries, rows, np.arange(len(rows)), masses, n_threads)
