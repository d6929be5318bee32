"""The diffusion map, as in appendix B of Moosmüller et al. (2019)."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import Tags

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._geometry.metrics import BATCH_DEPENDENT, SCIPY_METRICS, resolve_metric
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_rows, check_weights, is_lazy
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.manifold._diffusion.metrics import (
    SPARSE_METRICS,
    GivenAffinities,
    GivenDistances,
    Metric,
    NamedMetric,
)

_PAIRWISE = {"precomputed": GivenDistances, "affinity": GivenAffinities}
_METRICS = {*SCIPY_METRICS, "haversine", *_PAIRWISE} - {*BATCH_DEPENDENT, "minkowski"}
_TAKE_SPARSE = (*SPARSE_METRICS, *_PAIRWISE, "manhattan", "l1", "l2", "minkowski")


class DiffusionMap(BaseDiffusionMap):
    """Coordinates on the manifold behind a sample, from the eigenvectors of a diffusion on it.

    The kernel is ``exp(-d² / epsilon)``. Each coordinate is a non-trivial eigenvector of the Markov
    matrix, of unit variance, times ``eigenvalue ** diffusion_time``.

    Read more in the :doc:`guide </guide/diffusion_maps>`.

    Parameters
    ----------
    n_components : int or "auto", default=2
        Number of coordinates. "auto" keeps every eigenvector that is not a harmonic. Asking for more can move
        the first ones a little.
    epsilon : float or "auto", default="auto"
        Bandwidth, in squared units of the distance. A number is used as it is at every row. "auto" takes one
        at which the eigenvalues stop depending on it and the kernel joins no separate sheets, and widens it
        where rows are sparse. Beyond about three intrinsic dimensions it uses a neighbour graph.
    epsilon_factor : float, default=1.0
        Multiplies the bandwidth. It has no unit, so it is the one to search over.
    alpha : float in [0, 1] or "auto", default="auto"
        How much of the sampling density to divide out. With 1 the coordinates depend on the manifold's
        shape alone. "auto" is 1, but 0 for a network under ``metric="affinity"``, whose degrees are no
        density. That is a matrix in which most diagonal entries are no larger than their row's mean link.
    diffusion_time : float or "multiscale", default=1.0
        Power of the eigenvalues that scales the coordinates. "multiscale" sums over all times, which gives
        ``eigenvalue / (1 - eigenvalue)``, kept finite on separate clusters. The distance from a root row is
        then a pseudotime.
    drop_harmonics : bool or "auto", default="auto"
        Move eigenvectors that are functions of earlier ones to the back, where they only fill up
        `n_components`. "auto" does so on a manifold of few dimensions or a long graph, and keeps the order
        of the eigenvalues on clustered or high-dimensional data.
    metric : str or callable, default="euclidean"
        A metric of `scipy.spatial.distance.cdist` that needs no parameters, "haversine", or a function
        of two rows. Sparse rows take "euclidean", "cosine" and "manhattan". With "precomputed", a row holds
        its distances to the training rows, or to its neighbours among them if it is sparse. With "affinity",
        it holds its affinities to them, which take the kernel's place: `fit` needs a symmetric, non-negative
        matrix, dense or sparse.
    solver : {"auto", "exact", "cells"}, default="auto"
        How the rows become nodes. "exact" makes every distinct row a node and finds its exact neighbours; in
        many dimensions it still gives a neighbour graph, unless `epsilon` is a number. "cells" merges rows
        that a Gaussian kernel cannot tell apart, and needs dense rows and the Euclidean metric. "auto" takes
        cells beyond 500 distinct rows, or 1500 if `epsilon` is a number, and approximate neighbours beyond
        20,000.
    n_jobs : int, default=None
        Number of threads. None uses every core that the process may use, up to `OMP_NUM_THREADS`.
    random_state : int, RandomState or None, default=0
        Seeds the eigensolver's starting vectors.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    epsilon_ : float
        The bandwidth used, `epsilon_factor` included. For a neighbour graph, the median over the nodes.
        NaN for a given affinity, as are `laplacian_eigenvalues_`.
    alpha_ : float
        The `alpha` used.
    solver_ : {"exact", "cells", "subsample", "neighbors"}
        The route taken. The nodes of the Gaussian kernel are all distinct rows, cells of them, or 20,000 of
        them. "neighbors" is a neighbour graph.
    outlier_mask_ : ndarray of bool, shape (n_samples,)
        The training rows that were left out of the eigenproblem as outliers. They get the coordinates of the
        nearest rows in it. Where a subsample stands for all, only those and a few far out are examined.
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
        Which of their eigenvectors were examined, and found to be functions of earlier ones.
    ladder_epsilons_ : ndarray of shape (n_candidates,)
        The bandwidths that "auto" solved for, ascending. Empty for a number or a neighbour graph.
    ladder_eigenvalues_ : ndarray of shape (n_candidates, 2)
        The first two Laplacian eigenvalues at each.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    See Also
    --------
    MahalanobisDiffusionMap : Coordinates that do not depend on the instrument that took the readings.
    DelayEmbedder : Turns a series into rows that lie on a manifold.
    ArcLength : The position along a curve.
    sklearn.manifold.SpectralEmbedding : Laplacian eigenmaps of the training rows.

    References
    ----------
    Coifman and Lafon (2006). Diffusion maps. Applied and Computational Harmonic Analysis 21, 5.

    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, appendix B. arXiv:1907.08260.

    Dsilva, Talmon, Coifman and Kevrekidis (2018). Parsimonious representation of nonlinear dynamical systems
    through manifold learning: a chemotaxis case study. Applied and Computational Harmonic Analysis 44, 759.

    Haghverdi, Büttner, Wolf, Buettner and Theis (2016). Diffusion pseudotime robustly reconstructs lineage
    branching. Nature Methods 13, 845.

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
        alpha: float | str = "auto",
        diffusion_time: float | str = 1.0,
        drop_harmonics: bool | str = "auto",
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
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows, or their square matrix if `metric` is "precomputed" or "affinity".
        y : ignored
            Accepted for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. An integer acts as that many copies.

        Returns
        -------
        self
        """
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """Return ``fit(X).transform(X)``, without converting `X` twice. The parameters are those of `fit`."""
        rows = self._fit(X, sample_weight)
        return self.transform(X) if is_lazy(X) else self._coordinates(rows)

    @fitting
    def _fit(self, X: Any, sample_weight: Any) -> Any:
        """Learn the coordinates, and return the validated rows."""
        self._check_parameters()
        name = resolve_metric(self.metric, _METRICS)
        rows = check_rows(self, X, reset=True, accept_sparse="csr", keeps_single=name == "euclidean")
        metric = self._choose_metric(name, issparse(rows))
        self._fit_diffusion(metric, rows := metric.check(rows), check_weights(sample_weight, rows.shape[0]))
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = not self._has_rows
        tags.input_tags.sparse = self.metric in _TAKE_SPARSE
        return tags

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling() if self._has_rows else Sampling(np.inf)

    @property
    def _has_rows(self) -> bool:
        return not (isinstance(self.metric, str) and self.metric.lower() in _PAIRWISE)

    def _choose_metric(self, name: Any, is_sparse: bool) -> Metric:
        if name == "euclidean" and not is_sparse:
            return Metric()
        if self.solver == "cells":
            raise ValueError("solver='cells' needs metric='euclidean' and dense rows. Use solver='auto'.")
        if name == "affinity" and (self.epsilon != "auto" or self.epsilon_factor != 1):
            raise ValueError("metric='affinity' has no bandwidth. Leave out epsilon and epsilon_factor.")
        return NamedMetric(name, is_sparse) if self._has_rows else _PAIRWISE[str(name)]()
