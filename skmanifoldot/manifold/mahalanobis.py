"""The diffusion map with the Mahalanobis kernel, equation (15) of Moosmüller et al. (2019)."""

from collections.abc import Callable
from math import ceil
from typing import Any, Self

import numpy as np

from skmanifoldot._fitting import Sampling, Stretches, fitting
from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.robust import thin
from skmanifoldot._parallel import thread_count
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import (
    check_covariances,
    check_labels,
    check_number,
    check_option,
    check_rows,
    check_weights,
    warn_user,
)
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.manifold._diffusion.metrics import within_range
from skmanifoldot.manifold._isometry.flatten import FlatMap, flatten
from skmanifoldot.manifold._metric.covariances import MAX_PATCHES, learn_patches, working_frame
from skmanifoldot.manifold._metric.field import LocalCovariances, local_metric
from skmanifoldot.manifold._metric.sources import (
    NoiseSamples,
    Readings,
    burst_noise,
    covariance_noise,
    evaluate_jacobian,
    jacobian_noise,
    whitening,
)
from skmanifoldot.manifold._metric.steps import order_steps, step_noise

# This stress is an error of about 15% in short lengths, more than sampling noise explains.
_MAX_STRESS = 0.02
# Isometric coordinates keep this many rows for `inverse_transform` and `score_samples`.
_KEPT_ROWS = 30_000
# A dask array is sampled in this many contiguous stretches: long enough for steps and bursts, and spread out.
_N_STRETCHES = 1000


class MahalanobisDiffusionMap(BaseDiffusionMap):
    """Coordinates of a hidden process, whatever smooth instrument it is seen through.

    Noise that is isotropic in the hidden coordinates is stretched by the instrument. Measuring steps against
    the local covariance of that noise undoes the stretch. The covariances come from `bursts`,
    `covariances` or `jacobian`, or else from consecutive rows. `transform` needs none of them.

    Read more in the :doc:`guide </guide/mahalanobis>`.

    Parameters
    ----------
    n_components : int or "auto", default=2
        Number of coordinates. Isometric ones come longest first, and those past `intrinsic_dim_` are zero.
    intrinsic_dim : int or "auto", default="auto"
        Number of hidden coordinates. Directions normal to the manifold get the smallest tangent variance.
    jacobian : callable, default=None
        Takes rows of shape (n, n_features) and returns the derivative of the hidden coordinates with
        respect to the columns, of shape (n, n_hidden, n_features). A function of one row also serves.
    coordinates : {"diffusion", "isometric"}, default="diffusion"
        "diffusion" gives eigenvectors. "isometric" gives the hidden coordinates themselves, up to a shift
        and an orthogonal map, in units of the noise's standard deviation. They use no kernel, and ignore
        `epsilon`, `epsilon_factor`, `alpha`, `diffusion_time` and `drop_harmonics`.
    epsilon : float or "auto", default="auto"
        Bandwidth, in units of the noise's variance. "auto" chooses it as `DiffusionMap` does.
    epsilon_factor : float, default=1.0
        Multiplies the bandwidth. It has no unit, so it is the one to search over.
    alpha : float in [0, 1] or "auto", default="auto"
        How much of the sampling density to divide out. "auto" is 1, with which the coordinates depend on the
        hidden manifold's shape alone.
    diffusion_time : float or "multiscale", default=1.0
        Power of the eigenvalues that scales the coordinates. "multiscale" sums over all times.
    drop_harmonics : bool or "auto", default="auto"
        Move eigenvectors that are functions of earlier ones to the back. "auto" does so on a manifold of few
        dimensions, and keeps the order of the eigenvalues on clustered or high-dimensional data.
    solver : {"auto", "exact", "cells"}, default="auto"
        How the rows become nodes, as in `DiffusionMap`. It does not fix the kind of kernel. With "exact",
        covariances are pooled only where they have too few samples, and not to save time.
    n_jobs : int, default=None
        Number of threads. None uses every core that the process may use, up to `OMP_NUM_THREADS`.
    random_state : int, RandomState or None, default=0
        Seeds the eigensolver's starting vectors.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    intrinsic_dim_ : int
        Number of hidden coordinates.
    horizon_ : int or None
        The lag, in rows, of the steps that gave the covariances, if they came from consecutive rows.
    stress_ : float or None
        For isometric coordinates, the mean squared relative error of short lengths. It is about 1e-3 or
        less on a flat domain.
    n_components_ : int
        Number of coordinates.
    epsilon_, eigenvalues_, laplacian_eigenvalues_, solver_, outlier_mask_
        For diffusion coordinates, these and the other attributes of `DiffusionMap`.

    See Also
    --------
    DiffusionMap : The same map under a distance that you choose.
    ArcLength : The position along a curve, in the unit of the readings.
    OrthogonalTransport : Aligns the isometric coordinates of two instruments.

    References
    ----------
    Singer and Coifman (2008). Non-linear independent component analysis with diffusion maps. Applied and
    Computational Harmonic Analysis 25, 226.

    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, equation (15). arXiv:1907.08260.

    Examples
    --------
    Bursts around the points of a unit square, seen through a map that bends it:

    >>> import numpy as np
    >>> from skmanifoldot import MahalanobisDiffusionMap
    >>> rng = np.random.default_rng(0)
    >>> bursts = np.repeat(np.arange(500), 100)
    >>> hidden = rng.random((500, 2))[bursts] + 0.01 * rng.normal(size=(50_000, 2))
    >>> def observe(z):
    ...     return z + z[:, ::-1] ** 3 * [1, -1]
    >>> model = MahalanobisDiffusionMap(coordinates="isometric").fit(observe(hidden), bursts=bursts)
    >>> start, end = 0.01 * model.transform(observe(np.array([[0.2, 0.1], [0.5, 0.5]])))
    >>> print(f"{np.linalg.norm(end - start):.1f}")
    0.5
    """

    stress_: float | None
    horizon_: int | None
    _flat_map: FlatMap | None
    _kernel_map: BaseDiffusionMap | None

    __metadata_request__fit = dict.fromkeys(
        ("sample_weight", "bursts", "covariances", "trajectories", "times"), True
    )

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        intrinsic_dim: int | str = "auto",
        jacobian: Callable[[Floats], Any] | None = None,
        coordinates: str = "diffusion",
        epsilon: float | str = "auto",
        epsilon_factor: float = 1.0,
        alpha: float | str = "auto",
        diffusion_time: float | str = 1.0,
        drop_harmonics: bool | str = "auto",
        solver: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.intrinsic_dim = intrinsic_dim
        self.jacobian = jacobian
        self.coordinates = coordinates
        self.epsilon = epsilon
        self.epsilon_factor = epsilon_factor
        self.alpha = alpha
        self.diffusion_time = diffusion_time
        self.drop_harmonics = drop_harmonics
        self.solver = solver
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        bursts: Any = None,
        covariances: Any = None,
        trajectories: Any = None,
        times: Any = None,
    ) -> Self:
        """Learn the metric, and the coordinates under it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Readings. Without `bursts`, `covariances` or `jacobian`, they are steps in time.
        y : ignored
            Accepted for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row, and of the step that starts there.
        bursts : array-like of shape (n_samples,), default=None
            Rows with one label are noisy readings of one hidden state.
        covariances : array-like of shape (n_samples, n_features, n_features), default=None
            Covariance of the noise at each row, not its inverse. It may be singular.
        trajectories : array-like of shape (n_samples,), default=None
            Rows with one label are the consecutive steps of one run.
        times : array-like of shape (n_samples,), default=None
            Numbers or dates that put the rows of each run in order. A step over a gap is left out.

        Returns
        -------
        self
        """
        self._check_parameters()
        steps = {"trajectories": trajectories} if times is None else {"times": times}
        _require_one_source(jacobian=self.jacobian, bursts=bursts, covariances=covariances, **steps)
        rows, stretches = (X.rows, X.labels) if isinstance(X, Stretches) else (X, None)
        rows = within_range(check_rows(self, rows, reset=True))
        weights = check_weights(sample_weight, len(rows))
        readings, states, self.horizon_ = Readings.of(rows, weights), rows, None

        if bursts is None:
            noise, self.horizon_ = self._noise_at_rows(readings, covariances, trajectories, times, stretches)
        else:
            # A burst is one state, so the diffusion runs between the bursts' means.
            bursts = check_labels(bursts, len(rows), "bursts")
            noise, states, weights = burst_noise(readings, bursts)
        patches, frame = self._local_covariances(readings, noise)
        self.intrinsic_dim_ = patches.variances.shape[1]
        if noise is not None and bursts is not None:
            _require_large_bursts(noise, self.intrinsic_dim_)
        self._metric = local_metric(readings, frame, patches, self.solver == "cells")

        self._flat_map = self.stress_ = None
        if self.coordinates == "isometric":
            self._fit_flat(patches, states, weights)
        else:
            self._fit_diffusion(self._metric, states, weights, bursts)
        return self

    def _fit_flat(self, patches: LocalCovariances, states: Floats, weights: Floats) -> None:
        self._flat_map, self.stress_ = flatten(patches)
        if self.stress_ > _MAX_STRESS:
            warn_user(
                f"No flat coordinates fit these data (stress_={self.stress_:.2g}): the hidden manifold "
                "is curved, closed or sampled too thinly. Use coordinates='diffusion'."
            )
        kept = thin(np.flatnonzero(weights), _KEPT_ROWS)
        self._kept, self._kernel_map, self._inverse = (states[kept], weights[kept]), None, None
        self.n_components_ = self._n_features_out = self._wanted or self.intrinsic_dim_

    def _coordinates(self, X: Any) -> Floats:
        if self._flat_map is None:
            return super()._coordinates(X)
        hidden = self._flat_map.at(self._metric.positions(X), thread_count(self.n_jobs))
        return hidden @ np.eye(self.intrinsic_dim_, self.n_components_)

    def _diffusion(self) -> BaseDiffusionMap:
        """Beside isometric coordinates, an automatic kernel is fitted when a method first needs one."""
        if self._flat_map is None:
            return self
        if self._kernel_map is None:
            kernel_map = MahalanobisDiffusionMap(drop_harmonics=False, n_jobs=self.n_jobs)
            kernel_map._fit_diffusion(self._metric, *self._kept)
            self._kernel_map = kernel_map
        return self._kernel_map

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        is_rowwise = self.jacobian is not None or "covariances" in arguments
        return Sampling(n_stretches=None if is_rowwise else _N_STRETCHES)

    def _noise_at_rows(
        self, readings: Readings, covariances: Any, trajectories: Any, times: Any, stretches: Integers | None
    ) -> tuple[NoiseSamples | None, int | None]:
        """Return the noise of the scaled rows, or None if they show none, and the lag of the steps read."""
        rows, weights, width = readings.rows, readings.weights, readings.width
        if covariances is not None:
            covariances = check_covariances(covariances, rows) / np.outer(width, width)
            return covariance_noise(readings.scaled, covariances, weights), None
        if self.jacobian is not None:
            sites, mass, _ = distinct_rows(rows, weights)
            # Exact derivatives gain nothing from pooling. In spatial order, every k-th row misses no region.
            chosen = slice(None, None, 1 if self.solver == "exact" else ceil(len(sites) / MAX_PATCHES))
            jacobians = evaluate_jacobian(self.jacobian, sites[chosen]) * width
            return jacobian_noise((sites[chosen] - readings.middle) / width, jacobians, mass[chosen]), None

        order, runs = order_steps(readings.scaled, trajectories, times, stretches)
        return step_noise(readings.scaled, order, runs, weights, self._given_dim)

    def _local_covariances(
        self, readings: Readings, noise: NoiseSamples | None
    ) -> tuple[LocalCovariances, Floats]:
        """Return the covariances in working coordinates, and the linear map of scaled rows to those."""
        if noise is not None:
            frame = working_frame(noise, self._given_dim)
            return learn_patches(noise, frame, self._given_dim, keep_sites=self.solver == "exact"), frame
        frame = whitening(readings.scaled, readings.weights)
        warn_user(
            "The rows look unordered, too few or free of noise, so the metric is the global "
            "covariance. Pass times, bursts, covariances or a jacobian."
        )
        return LocalCovariances.constant(readings.scaled[readings.weights > 0] @ frame), frame

    @property
    def _given_dim(self) -> int | None:
        return None if isinstance(self.intrinsic_dim, str) else int(self.intrinsic_dim)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self.intrinsic_dim, "intrinsic_dim", integer=True, at_least=1, auto=True)
        check_option(self.coordinates, "coordinates", ("diffusion", "isometric"))
        if not (self.jacobian is None or callable(self.jacobian)):
            raise ValueError(
                "jacobian must be a function of the rows. Pass fixed matrices to fit as covariances."
            )


def _require_one_source(**sources: Any) -> None:
    given = [name for name, source in sources.items() if source is not None]
    if len(given) > 1:
        raise ValueError(f"The metric comes from one source, but {' and '.join(given)} were given. Pass one.")


def _require_large_bursts(samples: NoiseSamples, n_hidden: int) -> None:
    if np.average(samples.dof < n_hidden - 0.5, weights=samples.weights) > 0.5:
        raise ValueError(
            f"Most bursts are too small to give a covariance in {n_hidden} dimensions. "
            f"Pass at least {n_hidden + 1} readings for each label in bursts."
        )
