"""Optimal transport of a sample onto a target distribution."""

from dataclasses import replace
from typing import Any, Self

from scipy.sparse import csr_array
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import ENTROPIC_PLAN_ROWS, PLAN_ROWS, Sampling, fitting
from skmanifoldot._geometry.metrics import SCIPY_METRICS, check_metric_defined, resolve_metric
from skmanifoldot._parallel import thread_count
from skmanifoldot._typing import Floats
from skmanifoldot._validation import (
    Columns,
    check_labels,
    check_number,
    check_option,
    check_rows,
    check_weights,
    require_y,
    warn_user,
)
from skmanifoldot.transport._base import InvertibleTransport, read_target
from skmanifoldot.transport._ground_metric import GroundMetric
from skmanifoldot.transport._plan import Measure
from skmanifoldot.transport._problem import Problem

# An unbalanced plan that rests on less than this fraction of the target has found no overlap.
_LEAST_OVERLAP = 0.02
# Up to this many rows make one block of work, and counting the cores would add a tenth to their time.
_FEW_ROWS = 256


class WassersteinTransport(InvertibleTransport):
    """Move the rows onto a target distribution at the least total cost.

    Each training row goes to its barycentre: the mean of the target points that the optimal plan sends
    its mass to. New rows follow a continuous map that stays in the bounding box of the target.
    `inverse_transform` follows the same plan back, and is exact where that pairs the rows one to one.

    Read more in the :doc:`guide </guide/wasserstein>`.

    Parameters
    ----------
    target : array-like, {"uniform", "normal"} or SciPy distribution, default="uniform"
        The distribution that the output shall have. A sample has the columns of `X`; a frame that has
        their names is matched by name. "uniform" is the unit cube. A distribution of one variable serves
        for every column, and a list gives one for each. A distribution is drawn at low discrepancy, with
        one point for each distinct row of `X`, and at least 512.
    target_weight : array-like of shape (n_targets,), default=None
        The mass of each row of a sample given as `target`.
    reg : float, default=0.0
        0 gives the exact plan. Otherwise the weight of the plan's entropy, relative to the standard
        deviation of the doubly centred cost: 0.001 is nearly exact, and 1 is very smooth.
    reg_mass : float, default=None
        Makes the plan unbalanced: the weight of a Kullback-Leibler penalty on both marginals, in the unit of
        `reg`, which must be positive. Rows with no counterpart nearby then move little mass. The samples must
        overlap.
    class_reg : float, default=0.0
        The strength of a penalty that draws each target point toward a single class of `y`. At 1, the
        penalty varies as much as the cost, plus `reg_`.
    metric : str or callable, default="euclidean"
        A metric of `scipy.spatial.distance.cdist`, in SciPy's or scikit-learn's spelling, or
        "geodesic": the distance along the curve or surface that both samples lie on.
    p : float, default=2
        The cost of a move is its distance to this power. It is also the order of "minkowski". With 1,
        `cost_` is the earth mover's distance.
    solver : {"auto", "dense", "multiscale"}, default="auto"
        The exact solver. "dense" takes any cost, in memory that grows with the number of pairs.
        "multiscale" needs linear memory, and takes any `p` and any named metric but "geodesic". "auto"
        chooses by size. One column is solved by sorting.
        With `reg > 0`, "dense" stores the costs of all pairs, which pays for a slow metric.
    n_jobs : int, default=None
        The number of threads. `None` is every core that the process may use, but at most `OMP_NUM_THREADS`
        if that is set: under `OMP_NUM_THREADS=1` it is one thread.
    random_state : int, RandomState or None, default=0
        Seeds the points drawn from a distribution given as `target`.
    verbose : bool, default=False
        Show the progress of long solves.

    Attributes
    ----------
    target_ : ndarray of shape (n_targets, n_features)
        The target's rows.
    coupling_ : sparse array or ndarray of shape (n_samples, n_targets)
        The plan.
    cost_ : float
        The plan's mean cost of a move, without the entropy and the class penalty.
    source_potential_ : ndarray of shape (n_samples,)
        The dual variable of each row. When exact, it and a target's sum to at most the cost of that pair.
        Otherwise the plan is the product of the masses and of `exp((source + target - cost) / reg_)`.
    target_potential_ : ndarray of shape (n_targets,)
        The dual variable of each target row.
    duality_gap_ : float
        The plan's objective less that of the potentials, and so a bound on what a better plan could save.
    reg_ : float
        `reg` in the units of the cost.
    reg_mass_ : float or None
        `reg_mass` in the units of the cost.
    source_mass_ : ndarray of shape (n_samples,)
        The fraction of each row's mass that moves: 1 without `reg_mass`, and 0 for a row of weight 0.
    target_mass_ : ndarray of shape (n_targets,)
        The fraction of each target row's mass that arrives.
    solver_ : {"sorting", "multiscale", "dense", "entropic"}
        The route that was taken.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had any.

    See Also
    --------
    GaussianTransport : The linear map that matches the mean and the covariance.
    CumulativeTransport1D : Transport of each column alone.
    OrthogonalTransport : A rigid motion onto the target.
    DomainAdapter : A predictor that is trained on transported rows.

    References
    ----------
    Peyré and Cuturi (2019). Computational optimal transport, chapters 3 (exact plans) and 4 (entropic) and
    section 10.2 (unbalanced). Foundations and Trends in Machine Learning 11, 355.

    Chizat, Peyré, Schmitzer and Vialard (2018). Scaling algorithms for unbalanced optimal transport problems.
    Mathematics of Computation 87, 2563.

    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, appendix C (geodesics). arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot import WassersteinTransport
    >>> model = WassersteinTransport(target=[[9, 1], [5, 0], [7, 4]])
    >>> model.fit_transform([[0, 0], [1, 3], [2, 0]])
    array([[5., 0.],
           [7., 4.],
           [9., 1.]])
    >>> round(model.cost_, 2)
    37.33
    """

    def __init__(
        self,
        target: Any = "uniform",
        *,
        target_weight: Any = None,
        reg: float = 0.0,
        reg_mass: float | None = None,
        class_reg: float = 0.0,
        metric: Any = "euclidean",
        p: float = 2,
        solver: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.target = target
        self.target_weight = target_weight
        self.reg = reg
        self.reg_mass = reg_mass
        self.class_reg = class_reg
        self.metric = metric
        self.p = p
        self.solver = solver
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the optimal plan from the rows of `X` to the target.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The source sample.
        y : array-like of shape (n_samples,), default=None
            Class labels of any type. Used only with `class_reg`.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row.

        Returns
        -------
        self : WassersteinTransport
            The fitted transport.
        """
        self._check_parameters()
        metric = resolve_metric(self.metric, (*SCIPY_METRICS, "geodesic"))
        X = check_rows(self, X, reset=True)
        labels = None
        if self.class_reg:
            require_y(y, "class_reg", "Call fit(X, y).")
            labels = check_labels(y, len(X), "y", sort=True)
        source = Measure.of(X, check_weights(sample_weight, len(X)), labels, self._threads(len(X)))

        self.target_ = read_target(
            self.target, self.target_weight, Columns.of(self), len(source), self.random_state
        )
        target_weight = check_weights(self.target_weight, len(self.target_), "target_weight")
        n_threads = self._threads(max(len(X), len(self.target_)))
        target = Measure.of(self.target_, target_weight, None, n_threads)

        check_metric_defined(metric, X)
        check_metric_defined(metric, self.target_, "target")
        ground = GroundMetric.of(metric, self.p, source, target)
        problem = Problem(
            source,
            target,
            ground,
            self.solver,
            self.reg,
            self.reg_mass,
            self.class_reg,
            n_threads,
            self.verbose,
        )
        self.solver_, plan = problem.route, problem.solve()
        self._map, self._inverse_map = problem.maps(plan)
        if self.reg:
            plan = replace(plan, coupling=plan.coupling.without_table())
        self._plan, self._source, self._target, self._metric = plan, source, target, metric

        self.cost_, self.duality_gap_ = plan.cost, plan.duality_gap
        # A row of weight 0 gets a potential that is low enough for any cost.
        self.source_potential_ = source.at_rows(plan.source_potential, -plan.target_potential.max())
        self.target_potential_ = target.at_rows(plan.target_potential, -self.source_potential_.max())
        self.reg_ = self.reg * problem.spread if self.reg else 0.0
        self.reg_mass_ = None if self.reg_mass is None else self.reg_mass * problem.spread
        self.source_mass_, self.target_mass_ = self._moved_fractions()
        return self

    @property
    def coupling_(self) -> csr_array | Floats:
        """The mass that the plan moves from each training row to each row of `target_`.

        It sums to 1 unless `reg_mass` is set, and is sparse when exact. It is computed on each access, up to
        10⁸ entries.
        """
        check_is_fitted(self)
        return self._plan.between_rows(self._source, self._target)

    def _forward(self, X: Floats) -> Floats:
        check_metric_defined(self._metric, X)
        return self._map(X, self._threads(len(X)))

    def _backward(self, X: Floats) -> Floats:
        check_metric_defined(self._metric, X)
        return self._inverse_map(X, self._threads(len(X)))

    def _moved_fractions(self) -> tuple[Floats, Floats]:
        source, target, coupling = self._source, self._target, self._plan.coupling
        if self.reg_mass is None:
            return (source.place >= 0).astype(float), (target.place >= 0).astype(float)
        sent, arrived = coupling.sent / source.mass, coupling.arrived / target.mass
        if (overlap := 1 / (coupling.arrived @ arrived)) < _LEAST_OVERLAP:
            warn_user(
                f"The unbalanced plan uses only about {overlap:.1%} of the target, so all rows move to a "
                "small part of it. Raise reg_mass. If the samples lie apart, centre them first."
            )
        return source.at_rows(coupling.mass * sent, 0), target.at_rows(coupling.mass * arrived, 0)

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling(PLAN_ROWS if self.reg == 0 else ENTROPIC_PLAN_ROWS)

    def _threads(self, n_rows: int) -> int:
        return 1 if self.n_jobs is None and n_rows <= _FEW_ROWS else thread_count(self.n_jobs)

    def _check_parameters(self) -> None:
        check_number(self.reg, "reg", at_least=0)
        check_number(self.class_reg, "class_reg", at_least=0)
        check_number(self.p, "p", above=0)
        check_option(self.solver, "solver", ("auto", "dense", "multiscale"))
        if self.reg_mass is not None:
            check_number(self.reg_mass, "reg_mass", above=0)
            if not self.reg:
                raise ValueError("reg_mass needs an entropic plan. Set reg above 0 too, such as reg=0.05.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.class_reg)
        return tags
