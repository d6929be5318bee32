"""Handing weights and a target to the steps of an adapter, as far as they take them."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skmanifoldot._typing import Floats
from skmanifoldot._validation import warn_user


def declines_weights(step: Any, method: str) -> bool:
    """Tell whether metadata routing is on, and the step has asked not to get `sample_weight`."""
    if not get_config()["enable_metadata_routing"]:
        return False
    requests = getattr(getattr(get_routing_for_object(step), method, None), "requests", {})
    return requests.get("sample_weight") not in (None, True, "sample_weight")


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


def set_target(transport: Any, target: Floats, weights: Floats) -> None:
    """Make these rows the transport's target."""
    parameters, is_weighted = transport.get_params(deep=False), bool(np.ptp(weights))
    if "target" not in parameters:
        raise ValueError(
            f"target_rows needs a transport with a `target`, and {type(transport).__name__} has none. "
            "Pass a single transport, and put any other steps before the DomainAdapter."
        )
    if "target_weight" in parameters:
        transport.set_params(target_weight=weights if is_weighted else None)
    elif is_weighted:
        raise ValueError(
            f"{type(transport).__name__} cannot weight its target. Give the target rows equal weights."
        )
    transport.set_params(target=target)
