"""The barycentric projection of a plan, and its continuous extension to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.interpolator import Interpolator
from skmanifoldot._geometry.moments import deviation, group_means
from skmanifoldot._geometry.robust import outlyingness
from skmanifoldot._typing import Floats
from skmanifoldot.transport._costs import CostMatrix
from skmanifoldot.transport._gaussian import Moments, fit_gaussian_map
from skmanifoldot.transport._ground_metric import GroundMetric
from skmanifoldot.transport._plan import Measure, SparseCoupling
from skmanifoldot.transport._softmax import Softmax

# Neighbours that a new row is interpolated from. Fewer keep to one sheet of a folded manifold.
_NEIGHBOURS, _MANIFOLD_NEIGHBOURS = 24, 8
# The images of new rows keep this fraction of the target's spread. Only the nearest neighbour alone would
# keep all of it, and that is noisy.
_KEPT_SPREAD = 0.95

Map = Callable[[Floats, int], Floats]


@dataclass(frozen=True)
class InterpolatedMap:
    """A linear map plus interpolated residuals, clipped to the bounding box of the target.

    In many dimensions a mean of neighbours shrinks toward the centre, and the linear part restores the
    spread. Nothing is worked out before it is needed, since many callers want only the plan or the images of
    the training rows.
    """

    source: Measure
    target: Measure
    ground: GroundMetric
    # An exact plan, or each source point's barycentre and the mass that it sends.
    plan: SparseCoupling | tuple[Floats, Floats]

    def __call__(self, rows: Floats, n_threads: int) -> Floats:
        (nodes, images, _), place = self._barycentres, self.source.place
        # The interpolator would find each training row among its nodes, but is slow to set up.
        is_training = (
            len(nodes) == len(self.source) and len(rows) == len(place) and (rows == nodes[place]).all()
        )
        return (images[place] if is_training else self._interpolator(rows, n_threads)).clip(*self._box)

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        return self.target.points.min(axis=0), self.target.points.max(axis=0)

    @cached_property
    def _interpolator(self) -> Interpolator:
        (nodes, images, sent), ground = self._barycentres, self.ground
        return Interpolator(
            nodes,
            images,
            _MANIFOLD_NEIGHBOURS if ground.metric == "geodesic" else _NEIGHBOURS,
            chart=ground.chart,
            distances=None if ground.is_euclidean else ground.distances,
            fit_trend=(lambda Z: _linear_part(Z, images, sent, ground)) if ground.is_flat else None,
            spread=_KEPT_SPREAD * self._contraction(images, sent),
            mass=sent,
        )

    @cached_property
    def _barycentres(self) -> tuple[Floats, Floats, Floats]:
        """Distinct points of the source, their images, and the mass that they send."""
        plan, nodes = self.plan, self.source.points
        images, sent = plan.barycentres(self.target.points) if isinstance(plan, SparseCoupling) else plan
        if not sent.all():
            # A mass below the rounding of the others is lost from the plan.
            nodes, images, sent = nodes[sent > 0], images[sent > 0], sent[sent > 0]
        if self.source.labels is not None:
            # A map cannot tell equal rows apart by their labels.
            nodes, total, node = distinct_rows(nodes, sent)
            images, sent = group_means(images, node, sent), total
        return nodes, images, sent

    def _contraction(self, images: Floats, sent: Floats) -> float:
        """Return the target's spread over that of the images. An entropic plan is meant to contract."""
        if not isinstance(self.plan, SparseCoupling):
            return 1.0
        Y, b = self.target.points, self.target.mass
        whole, kept = (deviation(Z, w * (outlyingness(Z, w) <= 1)) for Z, w in ((Y, b), (images, sent)))
        return max(whole / kept, 1.0) if kept else 1.0

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _linear_part(
    coordinates: Floats, images: Floats, mass: Floats, ground: GroundMetric
) -> Callable[[Floats], Floats]:
    """Return the Gaussian map from the nodes' `coordinates` in the chart to their images, up to a shift."""
    image_coordinates = ground.chart(images)
    kept = (outlyingness(coordinates, mass) <= 1) & (outlyingness(image_coordinates, mass) <= 1)
    mass = mass * kept / (mass @ kept)
    gaussian = fit_gaussian_map(*Moments.of_pairs(coordinates, image_coordinates, mass), paired=True)
    unchart = ground.unchart(images)
    return lambda rows: unchart(gaussian.linear(rows - gaussian.source_mean))


@dataclass(frozen=True)
class EntropicMap:
    """The mean of `values` under the softmax that a new row would have had as a source."""

    softmax: Softmax
    ground: GroundMetric
    centre: Floats  # What was taken off the sources' coordinates before their costs were computed.
    values: Floats

    def __call__(self, rows: Floats, n_threads: int) -> Floats:
        fitted = self.softmax.costs
        costs = CostMatrix(fitted.between, self.ground.chart(rows) - self.centre, fitted.target)
        # Taken relative to one of the values, the mean loses no digits to a large offset.
        offsets = self.values - self.values[0]
        softmax = replace(self.softmax, costs=costs)
        return self.values[0] + softmax.collect(lambda weights: weights @ offsets, rows.shape[1], n_threads)
