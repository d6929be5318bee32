"""Handing weights and other metadata to the estimators inside a meta-estimator."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skmanifoldot._groups import Groups, listed, plain_labels
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import warn_user
from skmanifoldot.delay._placing import Keys, place


def take_rows(values: Any, rows: Integers) -> Any:
    """Take some rows of an array, a list or a frame."""
    return values[rows] if isinstance(values, np.ndarray) else _safe_indexing(values, rows)


def at_rows(metadata: dict[str, Any], rows: Integers, n_rows: int) -> dict[str, Any]:
    """Take some rows of each value that has one entry for each of `n_rows`, as scikit-learn's searches do."""
    return {
        name: take_rows(value, rows) if np.shape(value)[:1] == (n_rows,) else value
        for name, value in metadata.items()
    }


def place_short(groups: Groups, table: Any, name: str, time: Hashable) -> tuple[Any, Integers]:
    """Return a table about some of the rows without its labels, and the group of each of its rows.

    That is read from those labels, or else from its index or `time`.
    """
    own = groups.split_alike(table, name)
    readings = table if own is None else own.readings
    if not groups.keys:
        return readings, np.zeros(len(table), np.intp)
    if own is None or groups.lacks(own):
        remedy = f"Add the columns {groups.keys} to {name}."
        theirs, ours = Keys(table, time=time), Keys(groups.whole, time=time)
        return readings, place(theirs, ours, groups.parts.codes, name, remedy)
    found = groups.labels.get_indexer(own.labels)
    if (found < 0).any():
        raise ValueError(
            f"{own.parts.sizes[found < 0].sum()} of the {len(table)} rows of {name} are of groups that X "
            f"lacks: {listed(plain_labels(own.labels[found < 0]))}. Label them as in X, or drop them."
        )
    return readings, found[own.parts.codes]


def padded(groups: Groups, table: Any, name: str) -> Any:
    """Give a table that describes only some rows one for each, by its index, with NaN in the new ones."""
    remedy = f"Give {name} one row for each row of X, with NaN where nothing is known."
    rows = place(Keys(table), Keys(groups.whole), np.arange(groups.n_rows), name, remedy, reach=0)
    own = groups.split_alike(table, name)
    return (table if own is None else own.readings).groupby(rows).mean().reindex(range(groups.n_rows))


def step_weights(step: Any, method: str, routed: dict[str, Any], shared: Any) -> tuple[Any, bool]:
    """Return the weights meant for a step, and whether it wants any.

    A step gets the `shared` ones unless it has declined them, or has asked for others under an alias. Those
    are taken out of the metadata that was `routed` to it.
    """
    if "sample_weight" in routed:
        return routed.pop("sample_weight"), True
    if get_config()["enable_metadata_routing"]:
        requests = getattr(getattr(get_routing_for_object(step), method, None), "requests", {})
        if requests.get("sample_weight") not in (None, True, "sample_weight"):
            return None, False
    return shared, True


def takes_weights(step: Any) -> bool:
    """Tell whether the step's `fit` has `sample_weight`, or routes it to a step that has."""
    return has_fit_parameter(step, "sample_weight") or bool(
        get_config()["enable_metadata_routing"]
        and get_routing_for_object(step).consumes("fit", ["sample_weight"])
    )


def weights_for(step: Any, weights: Floats, factors: Floats) -> dict[str, Floats]:
    """Return the metadata that gives a step the caller's `weights`, times the `factors` of the classes."""
    if takes_weights(step):
        return {} if (weights * factors == 1).all() else {"sample_weight": weights * factors}
    if np.ptp(weights) or np.ptp(factors):
        warn_user(
            f"{type(step).__name__} takes no sample_weight, so it counts all source rows alike. "
            "To reach the steps of a pipeline, enable metadata routing and request the weights there."
        )
    return {}
