"""Every method of every estimator, on both sides of every constant that switches by size."""

import ast
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import skmanifoldot
from tests.switching import PACKAGE, Case, real_value

TABLES = {
    path.stem: vars(import_module(f"tests.switches.{path.stem}"))
    for path in sorted(Path(__file__).with_name("switches").glob("*.py"))
}
CASES = {
    f"{area}.{name}": case
    for area, table in TABLES.items()
    for name, case in table.items()
    if isinstance(case, Case)
}
SWITCHES = [(name, path) for name, case in CASES.items() for path in case.same | case.close]
NOT_MOVED = {path for table in TABLES.values() for path in table.get("NOT_MOVED", ())}
# Code that reads a size, and the functions that take one.
A_SIZE = re.compile(r"\blen\(|\.shape\b|\.size\b|\bn_[a-z]|^[nm]$")
A_WIDTH = re.compile(r"shape\[1\]|n_columns|n_features|n_channels")
SIZED_CALLS = {"blocks", "evenly_spaced", "subsample", "systematic_sample", "thin", "Sampling"}
# Every test has more rows than this, so a smaller constant is not worth asking for.
FEW_ROWS = 100


@cache
def unmoved(name):
    return CASES[name].run({})


def check_answers(case, results):
    answers = case.known_answers(results)
    assert answers
    for method, answer in answers.items():
        assert case.error(method, results[method], answer) < case.tolerance, method


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_answers_and_lies_short_of_the_switches_that_it_lowers(name):
    """So a route that differs from this one has crossed a switch, and not moved along one side of it."""
    case, (results, route) = CASES[name], unmoved(name)
    check_answers(case, results)
    switches = case.same | case.close
    usual = {path: case.given.get(path, real_value(path)) for path in switches}
    raised = {path: 10 * usual[path] for path, value in switches.items() if value < usual[path]}
    if switches and case.run(raised)[1] != route:
        past = [path for path, value in raised.items() if case.run({path: value})[1] != route]
        pytest.fail(
            f"The case is past {past} already: raise them instead. If none is named, it does not repeat."
        )


@pytest.mark.parametrize(("name", "path"), SWITCHES)
def test_every_method_holds_across_a_switch(name, path):
    case, (expected, usual_route) = CASES[name], unmoved(name)
    results, route = case.run({path: (case.same | case.close)[path]})
    is_crossed = route != usual_route
    assert is_crossed, "The same lines ran on the same sizes. Is the constant a default argument?"
    check_answers(case, results)
    for method, result in results.items():
        if path in case.same:
            assert_allclose(result, expected[method], rtol=1e-5, atol=1e-5, err_msg=method)
        else:
            assert case.error(method, result, expected[method]) < case.tolerance, method


def test_every_public_estimator_has_a_case():
    estimators = {name for name in skmanifoldot.__all__ if hasattr(getattr(skmanifoldot, name), "fit")}
    assert not estimators - {type(case.model).__name__ for case in CASES.values()}


def constants_that_meet_a_size(file):
    """Those that are compared with a size, bound one, or set that of a subsample or a block."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    module = ".".join(file.relative_to(PACKAGE).with_suffix("").parts)
    homes = {
        alias.name: node.module.removeprefix("skmanifoldot.")
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for node in ast.walk(tree):
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else None
        if isinstance(node, ast.Compare) or called in ("min", "max"):
            is_sized = any(A_SIZE.search(ast.unparse(part)) for part in ast.iter_child_nodes(node))
        else:
            is_sized = called in SIZED_CALLS
        for part in ast.walk(node) if is_sized else ():
            if isinstance(part, ast.Name) and re.fullmatch(r"_?[A-Z][A-Z_]{2,}", part.id):
                path = f"{homes.get(part.id, module)}.{part.id}"
                least = 2 if A_WIDTH.search(ast.unparse(node)) else FEW_ROWS
                if isinstance(value := real_value(path), int) and value >= least:
                    yield path


def test_every_constant_that_meets_a_size_is_enrolled():
    found = {path for file in PACKAGE.rglob("*.py") for path in constants_that_meet_a_size(file)}
    enrolled = {path for _, path in SWITCHES}
    assert sorted(found - enrolled - NOT_MOVED) == []
    assert sorted(NOT_MOVED & enrolled) == []
    for path in NOT_MOVED:
        real_value(path)
