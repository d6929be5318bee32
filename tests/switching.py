"""Run a case on either side of a constant that switches by size. The cases are in `tests/switches/`."""

import inspect
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import dask
import numpy as np
import pytest
from numba.extending import is_jitted
from sklearn.base import BaseEstimator, clone

import skmanifoldot

PACKAGE = Path(skmanifoldot.__file__).parent
# A size that no case reaches.
NEVER = 10**9
# What scikit-learn gives every estimator, besides `set_*`. None of it reads rows.
PLUMBING = {"get_params", "get_metadata_routing", "get_feature_names_out"}


def relative_error(result, answer):
    """Root mean square error, over the spread of the answer. For a single number, the plain error."""
    answer = np.asarray(answer, float)
    spread = np.sqrt(answer.var(axis=0).mean()) if answer.size > 1 else 1
    return np.sqrt(np.mean((np.reshape(result, answer.shape) - answer) ** 2)) / spread


@dataclass(eq=False)
class Case:
    """An estimator or a function of `X`, a small problem with a known answer, and the switches that it meets.

    A switch is a constant's path in the package, with a value that puts this problem on its other side.
    """

    model: BaseEstimator | Callable
    X: object
    new: object = None
    """The rows that each method is called on. `inverse_transform` gets the result of `transform`."""
    answers: dict = field(default_factory=dict)
    """What some methods should return: "call" for a function, and by default `new` for the inverse."""
    tolerance: float = 0.1
    """The largest error from an answer, and between the two sides of a `close` switch."""
    errors: dict = field(default_factory=dict)
    """The measure of a method's error, where `relative_error` does not suit."""
    fit: dict = field(default_factory=dict)
    """Further arguments of `fit`."""
    arguments: dict = field(default_factory=dict)
    """The arguments of a method that needs others, or more, than `new`."""
    given: dict = field(default_factory=dict)
    """Constants that are moved on both sides, to reach the route that holds the switches."""
    same: dict = field(default_factory=dict)
    """Switches that may change the results by rounding only: blocks, threads and exact solvers."""
    close: dict = field(default_factory=dict)
    """Switches that may change them within the tolerance: subsamples and approximations."""

    def error(self, method, result, answer):
        return self.errors.get(method, relative_error)(np.asarray(result), np.asarray(answer))

    def known_answers(self, results):
        return ({"inverse_transform": self.new} if "inverse_transform" in results else {}) | self.answers

    def run(self, constants):
        """Return the result of every method under some moved constants, and the route that led to them."""
        with moved(self.given | constants), traced() as route, warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            if isinstance(self.model, BaseEstimator):
                return self._call_methods(), route
            return {"call": np.asarray(self.model(self.X))}, route

    def _call_methods(self):
        model = clone(self.model)
        results = {}
        if hasattr(model, "fit_transform"):
            results["fit_transform"] = np.asarray(model.fit_transform(self.X, **self.fit))
        else:
            model.fit(self.X, **self.fit)
        model = pickle.loads(pickle.dumps(model))
        for name in sorted(public_methods(model), key=lambda name: name != "transform"):
            rows = results["transform"] if name == "inverse_transform" else self.new
            results[name] = np.asarray(getattr(model, name)(*self.arguments.get(name, [rows])))
        if hasattr(model, "get_feature_names_out"):
            assert len(model.get_feature_names_out()) == results["transform"].shape[1]
        return results


def public_methods(model):
    """The methods of a fitted model that read rows. Looking for them also reads each of its properties."""
    names = {name for name in dir(model) if not name.startswith(("_", "set_", "fit"))} - PLUMBING
    return {name for name in names if inspect.ismethod(getattr(model, name, None))}


def package_modules():
    return [module for name, module in sys.modules.items() if name.startswith("skmanifoldot.")]


def locate(path):
    module, _, name = path.rpartition(".")
    return import_module(f"skmanifoldot.{module}"), name


def real_value(path):
    return getattr(*locate(path))


@contextmanager
def moved(constants):
    """Set constants in their own modules and wherever they are imported, in a process with two cores."""
    # Dask's own threads outlive a trace, and would be missing from the next.
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setenv("OMP_NUM_THREADS", "2")
        patch.setattr("skmanifoldot._parallel.cpu_count", lambda: 2)
        for path, value in constants.items():
            name, real = locate(path)[1], real_value(path)
            for module in (module for module in package_modules() if vars(module).get(name) is real):
                # numba would compile the moved value in, and cache that kernel as if it held the real one.
                kernels = [each.py_func for each in vars(module).values() if is_jitted(each)]
                assert all(name not in kernel.__code__.co_names for kernel in kernels), (
                    f"A kernel reads {path}. Pass it as an argument, or list it in NOT_MOVED."
                )
                patch.setattr(module, name, value)
        yield


@contextmanager
def traced():
    """Collect the route through the package: the lines that ran, the sizes that they held, and new threads.

    Plain numbers are left out, so a constant that is only passed along does not count as a change of route.
    """
    route, package, compiler = set(), str(PACKAGE), str(PACKAGE / "_compiled.py")

    def size(value):
        if isinstance(value, slice):
            return value.start, value.stop
        return len(value) if isinstance(value, list) else value.shape

    def within(frame, event, result):
        if event == "line":
            route.add((frame.f_code.co_filename, frame.f_lineno))
        elif event == "return":
            held = [result, *frame.f_locals.values()]
            sizes = tuple(size(value) for value in held if isinstance(value, np.ndarray | list | slice))
            route.add((frame.f_code.co_qualname, sizes))
        return within

    def on_call(frame, event, _):
        code = frame.f_code
        if code is threading.Thread.start.__code__:
            route.add(("thread", frame.f_back.f_code.co_qualname))
        return within if code.co_filename.startswith(package) and code.co_filename != compiler else None

    # What is cached would run in the first trace only.
    for module in package_modules():
        for value in vars(module).values():
            if hasattr(value, "cache_clear") and value.__module__ == module.__name__:
                value.cache_clear()
    before = sys.gettrace(), threading.gettrace()
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield route
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])
