"""Classification from few labels."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles

from skmanifoldot import DiffusionClassifier, DiffusionMap
from skmanifoldot.prediction import classifier

RINGS, RING = make_circles(600, noise=0.04, factor=0.5, random_state=0)


def few_of_each(y, count, seed=0):
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.permutation(np.flatnonzero(y == each))[:count] for each in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), rows), y, -1)


@pytest.mark.parametrize("seed", range(3))
def test_two_labels_of_each_ring_fill_it(seed):
    new, truth = make_circles(200, noise=0.04, factor=0.5, random_state=1)
    assert DiffusionClassifier().fit(RINGS, few_of_each(RING, 2, seed)).score(new, truth) > 0.97


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("count", "form"), [(3, np.asarray), (3, csr_array), (12, np.asarray)])
def test_new_digits_get_calibrated_probabilities(count, form):
    X, y = load_digits(return_X_y=True)
    model = DiffusionClassifier().fit(form(X[::2]), few_of_each(y[::2], count))
    accuracy = model.score(form(X[1::2]), y[1::2])
    assert accuracy > 0.85
    assert model.predict_proba(form(X[1::2])).max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


def test_labels_that_the_rows_cannot_tell_get_even_chances():
    coins = np.random.default_rng(0).integers(0, 2, 600)
    assert DiffusionClassifier().fit(RINGS, coins).predict_proba(RINGS).max(axis=1).mean() < 0.58


def test_unlabelled_rows_find_a_direction_that_few_labels_cannot(monkeypatch):
    """Two overlapping clouds, 3.5 deviations apart along one of 60 columns, with five wider ones."""
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    X = rng.normal(size=(1000, 60)) * np.r_[1, np.full(5, 1.6), np.ones(54)] + 3.5 * np.outer(
        y, np.eye(60)[0]
    )

    def accuracy():
        return np.mean(
            [DiffusionClassifier().fit(X, few_of_each(y, 5, seed)).score(X, y) for seed in range(3)]
        )

    self_trained = accuracy()
    monkeypatch.setattr(classifier, "INDUCING_ROWS", 0)
    assert self_trained > accuracy() + 0.015


NAMES = np.array(["outer", "inner"])[RING]
IS_BLANK = few_of_each(RING, 3) < 0


@pytest.mark.parametrize(
    ("y", "truth"),
    [
        (np.where(IS_BLANK, np.nan, RING), RING),
        (np.ma.array(RING.astype(np.uint8), mask=IS_BLANK), RING),
        (pd.Series(RING, dtype="Int64").mask(IS_BLANK), RING),
        (pd.Series(RING, dtype="boolean").mask(IS_BLANK), RING > 0),
        (pl.Series(np.where(IS_BLANK, None, RING).tolist()), RING),
        (da.from_array(np.where(IS_BLANK, -1, RING), chunks=250), RING),
        (np.where(IS_BLANK, None, NAMES), NAMES),
        (np.where(IS_BLANK, "", NAMES), NAMES),
        (np.where(IS_BLANK, np.nan, NAMES.astype(object)).astype(str), NAMES),
        (np.where(IS_BLANK, "-1", NAMES), NAMES),
        (np.where(IS_BLANK, -1, NAMES.astype(object)), NAMES),
        (np.where(IS_BLANK, np.nan, NAMES.astype(object)).tolist(), NAMES),
        (pd.Series(NAMES, dtype="category").mask(IS_BLANK), NAMES),
        (pl.Series(np.where(IS_BLANK, None, NAMES).tolist()), NAMES),
    ],
)
def test_every_form_of_a_blank_is_unlabelled(y, truth):
    model = DiffusionClassifier().fit(RINGS, y)
    assert_array_equal(model.classes_, np.unique(truth))
    assert_array_equal(model.predict(RINGS), truth)
    assert model.score(RINGS, y) == 1


def test_a_dask_array_gets_its_names_lazily():
    lazy = da.from_array(RINGS, chunks=(250, 1))
    assert_array_equal(
        DiffusionClassifier().fit(lazy, np.where(IS_BLANK, None, NAMES)).predict(lazy).compute(), NAMES
    )


def test_a_given_graph_serves_without_rows():
    links = np.exp(-cdist(RINGS, RINGS, "sqeuclidean") / 0.02)
    model = DiffusionClassifier(DiffusionMap(10, metric="affinity")).fit(links, few_of_each(RING, 1))
    assert model.score(links, RING) > 0.99


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(600, -1), "0 labels"),
        (2 * RING - 1, "If -1 is a class"),
        (RINGS[:, 0], "DiffusionRegressor"),
        (np.where(IS_BLANK, -1, RING).astype(np.uint8), "astype"),
    ],
)
def test_labels_that_give_no_classes_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        DiffusionClassifier().fit(RINGS, y)
