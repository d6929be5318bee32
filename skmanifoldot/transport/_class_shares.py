"""The shares of the source's classes in an unlabelled target, as those that make transport cheapest.

A change of shares moves the mean and the spread, but so does a change of instrument. So each column of the
source is first given the target's mean and deviation, under the shares being tried, and only the shape
of the samples counts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from skmanifoldot._geometry.distances import squared_distances
from skmanifoldot._geometry.moments import about_mean, deviation
from skmanifoldot._geometry.robust import systematic_sample
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_number, check_weights
from skmanifoldot.transport._exact.any_cost import solve_table
from skmanifoldot.transport._exact.tables import StoredTable
from skmanifoldot.transport._plan import Measure

# Points kept of each sample, which fix a share to about 2% at some 10 ms a solve, and the fewest kept of a
# class.
_POINTS, _POINTS_PER_CLASS = 600, 12
# Solves in the descent, and the most that it may change the logarithm of a share.
_MAX_SOLVES, _MAX_LOG_CHANGE = 30, 4.0
# Wrong class shares can lower the cost too: by up to 2% where they imitate a smooth distortion, and by chance
# by a fraction of about 0.5 * (classes - 1) / points.
_SAVED_BY_DISTORTION, _SAVED_BY_CHANCE = 0.02, 0.5
# If they could save this fraction of the cost, the points are too few to estimate so many shares.
_MOST_NEEDED = 0.5
# Rows that thinning leaves of a class, so that an estimator with five inner folds has one for each.
_FEWEST_KEPT = 5


@dataclass(frozen=True)
class _Mixture:
    """The source's classes, and a target that is centred and of radius 1."""

    points: Floats
    labels: Integers
    within: Floats  # Each point's share of its class.
    target: Floats
    target_mass: Floats

    def cost(self, shares: Floats) -> tuple[float, Floats]:
        """Return the transport cost under these shares, and its gradient along the simplex."""
        mass = shares[self.labels] * self.within
        centred = about_mean(self.points, mass)[1]
        squares = centred**2
        variances = mass @ squares
        variances[variances == 0] = np.inf
        moved = centred * np.sqrt(self.target_mass @ self.target**2 / variances)
        plan = solve_table(StoredTable(squared_distances(moved, self.target)), mass, self.target_mass)
        # The second moments are fixed, so the cost varies only through the products x·y. A point's mass acts
        # on them directly, through its potential, and through the variances that scale the columns.
        products = (moved * (plan.coupling.matrix() @ self.target)).sum(axis=0)
        slopes = plan.source_potential - (moved**2).sum(axis=1) + squares @ (products / variances)
        gradient = np.bincount(self.labels, self.within * slopes)
        return plan.cost, gradient - shares @ gradient


def estimate_class_shares(X: Floats, labels: Integers, a: Floats, Y: Floats, b: Floats) -> Floats:
    """Return the target's class shares, shrunk toward the source's where they save little of the cost."""
    prior = np.bincount(labels, a) / a.sum()
    classes = [
        _representatives(X[labels == label], a[labels == label], max(int(_POINTS * share), _POINTS_PER_CLASS))
        for label, share in enumerate(prior)
    ]
    points, within = map(np.concatenate, zip(*classes, strict=True))
    target, target_mass = _representatives(Y, b, _POINTS)
    radius = deviation(target, target_mass)
    needed = _SAVED_BY_DISTORTION + _SAVED_BY_CHANCE * (len(prior) - 1) / min(len(points), len(target))
    if len(prior) == 1 or radius == 0 or needed >= _MOST_NEEDED:
        return prior

    point_labels = np.repeat(np.arange(len(prior)), [len(mass) for _, mass in classes])
    mixture = _Mixture(points, point_labels, within, about_mean(target, target_mass)[1] / radius, target_mass)
    saved, shares = _cheapest_shares(mixture, prior)
    return prior + (shares - prior) * (1 - (needed / saved) ** 2) if saved > needed else prior


def thin_classes(labels: Integers, factors: Floats) -> Mask:
    """Mark evenly spaced rows of each class, as many as its factor asks for, and at least a few."""
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels))
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    factors = np.maximum(factors, _FEWEST_KEPT / np.bincount(labels)[labels])
    return np.ceil((rank + 1) * factors) > np.ceil(rank * factors)


def _cheapest_shares(mixture: _Mixture, prior: Floats) -> tuple[float, Floats]:
    """Return the fraction of the cost at the `prior` that the best shares found save, and those shares."""
    first = mixture.cost(prior)[0]
    if first < np.finfo(float).eps:
        return 0.0, prior
    # In these units of the logits, the cost has about the same curvature for rare and common classes.
    units, tried = np.sqrt(prior), [(1.0, np.zeros(len(prior)))]

    def relative_cost(change: Floats) -> tuple[float, Floats]:
        shares = softmax(np.log(prior) + change / units)
        cost, gradient = mixture.cost(shares)
        tried.append((cost / first, change.copy()))
        return cost / first, shares * gradient / (first * units)

    bounds = np.outer(units, [-_MAX_LOG_CHANGE, _MAX_LOG_CHANGE])
    # The cost has kinks, where a line search can stall, so every point that it visits is a candidate.
    options = {"maxfun": _MAX_SOLVES, "ftol": 1e-4, "maxls": 8}
    minimize(relative_cost, np.zeros(len(prior)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    cost, change = min(tried, key=lambda trial: trial[0])
    return 1 - cost, softmax(np.log(prior) + change / units)


def _representatives(rows: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    """Return at most `count` weighted points that stand for the rows."""
    measure = Measure.of(rows, weights)
    if len(measure) <= count:
        return measure.points, measure.mass
    chosen, repeats = np.unique(systematic_sample(measure.mass, count), return_counts=True)
    return measure.points[chosen], repeats / count


def given_shares(class_shares: Any) -> dict[Any, Any] | None:
    """Return the shares that the parameter `class_shares` states, or None if it names a rule."""
    if isinstance(class_shares, Mapping | pd.Series):
        return dict(class_shares.items())
    if isinstance(class_shares, str) and class_shares in ("auto", "source"):
        return None
    raise ValueError(
        "class_shares must be 'auto', 'source' or a mapping from each label to its share; "
        f"got {class_shares!r}."
    )


def read_shares(shares: dict[Any, Any], classes: list[Any]) -> Floats:
    """Return the shares of the `classes`, in that order, with the sum 1."""
    if set(shares) != set(classes):
        raise ValueError(
            f"class_shares has the labels {list(shares)}, but needs a share for each of {classes}."
        )
    for label in classes:
        check_number(shares[label], f"class_shares[{label!r}]", at_least=0)
    values = check_weights([shares[label] for label in classes], len(classes), "class_shares")
    return values / values.sum()
