"""The choice of the rows to label."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs

from skmanifoldot import DiffusionRegressor, rows_to_label
from skmanifoldot._geometry.gaussian_process import Covariance
from skmanifoldot.prediction import selection

X, CLUSTER = make_blobs([300, 150, 90, 60], centers=30 * np.eye(4), random_state=0)


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, csr_array, lambda X: da.from_array(X, chunks=250)]
)
def test_every_cluster_gets_a_label_before_any_gets_two(form):
    assert sorted(CLUSTER[rows_to_label(form(X), 4)]) == [0, 1, 2, 3]


def test_a_glitch_is_not_worth_a_label():
    rows = np.random.default_rng(0).random((1000, 2))
    rows[7] = 1000
    assert 7 not in rows_to_label(rows, 10)


def test_each_row_lowers_the_mean_variance_the_most(monkeypatch):
    monkeypatch.setattr(selection, "_MOST_VARIANCE", np.inf)
    rng = np.random.default_rng(0)
    views, mass = [rng.normal(size=(40, 2))], np.r_[0, 0, rng.random(38)]
    covariance, taken = Covariance.even(views, mass), [0, 1]
    table = covariance.between(*[covariance.centred(views)] * 2)

    def explained(rows):
        inner = table[np.ix_(rows, rows)] + selection._NOISE * np.eye(len(rows))
        return mass @ (table[rows] * np.linalg.solve(inner, table[rows])).sum(axis=0)

    for _ in range(6):
        taken.append(max(set(range(40)) - set(taken), key=lambda row: explained([*taken, row])))
    assert_array_equal(selection._most_informative(views, mass, 6), taken[2:])


def test_chosen_rows_predict_better_than_random_ones():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 800)
    rows, y = rng.normal(np.c_[np.cos(angle), np.sin(angle)], 0.01), np.sin(3 * angle)

    def error(some):
        return 1 - DiffusionRegressor().fit(rows, np.where(np.isin(range(800), some), y, np.nan)).score(
            rows, y
        )

    assert error(rows_to_label(rows, 14)) < np.mean([error(rng.choice(800, 14)) for _ in range(4)]) / 2


@pytest.mark.parametrize("form", [np.flatnonzero, np.asarray, pd.Series])
def test_new_rows_go_where_there_is_no_label_yet(form):
    is_labelled = (CLUSTER < 2) & (np.arange(600) < 20)
    assert sorted(CLUSTER[rows_to_label(X, 2, labelled=form(is_labelled))]) == [2, 3]


def test_all_rows_of_positive_weight_can_be_asked_for_even_copies(monkeypatch):
    monkeypatch.setattr(selection, "SAMPLED_ROWS", 50)
    chosen = rows_to_label(np.repeat(X[:40], 3, axis=0), 100, sample_weight=np.arange(120) < 100)
    assert sorted(chosen) == list(range(100))


@pytest.mark.parametrize(
    ("n_rows", "labelled", "message"),
    [(0, None, "n_rows"), (600, [3], "599 unlabelled"), (2, [600], "positions"), (2, 5, "positions")],
)
def test_impossible_requests_are_refused(n_rows, labelled, message):
    with pytest.raises(ValueError, match=message):
        rows_to_label(X, n_rows, labelled=labelled)
