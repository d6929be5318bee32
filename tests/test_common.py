"""The rules that every estimator follows: scikit-learn's checks, and this package's own."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import estimator_checks, get_tags

import skmanifoldot as sm

# scikit-learn's random clouds are no time series and often symmetric, and these estimators say so.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TRANSFORMERS = [
    sm.DelayEmbedder(),
    sm.DelayTransport(np.random.default_rng(0).normal(size=(400, 2))),
    sm.DiffusionMap(),
    sm.DiffusionMap(metric="manhattan"),
    sm.MahalanobisDiffusionMap(),
    sm.MahalanobisDiffusionMap(coordinates="isometric"),
    sm.CumulativeTransport1D(),
    sm.CumulativeTransport1D("normal", source="uniform", preserve="difference"),
    sm.GroupTransport(sm.CumulativeTransport1D(), None),
    sm.FoldedTransport1D("normal"),
    sm.GaussianTransport("normal"),
    sm.WassersteinTransport(),
    sm.WassersteinTransport(reg=0.1),
    sm.WassersteinTransport(reg=0.1, reg_mass=10),
    sm.OrthogonalTransport("uniform"),
]
OTHERS = [
    sm.DiffusionMap(metric="precomputed"),
    sm.DomainAdapter(sm.CumulativeTransport1D("normal"), LogisticRegression()),
    sm.DomainAdapter(sm.CumulativeTransport1D("normal"), Ridge()),
    sm.DiffusionRegressor(),
    sm.DiffusionClassifier(),
]
# ArcLength and Phase refuse random clouds, so they take only the tests whose data lie on a curve.
ALL_TRANSFORMERS = [*TRANSFORMERS, sm.ArcLength(), sm.Phase()]


def label(model):
    return "DelayTransport" if isinstance(model, sm.DelayTransport) else repr(model)


every_transformer = pytest.mark.parametrize("model", ALL_TRANSFORMERS, ids=label)


def exceptions(estimator):
    if isinstance(estimator, sm.DelayEmbedder | sm.DelayTransport):
        checks = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
        reasons = dict.fromkeys(checks, "rows are time steps, so their order matters")
        if isinstance(estimator, sm.DelayTransport):
            checks = ["check_estimators_nan_inf", "check_fit2d_1feature"]
            reasons |= dict.fromkeys(checks, "ten time steps are too few cycles")
        return reasons
    if isinstance(estimator, sm.MahalanobisDiffusionMap):
        return {"check_sample_weight_equivalence_on_dense_data": "a repeated row is a step of length zero"}
    if isinstance(estimator, sm.DiffusionClassifier):
        return {"check_classifiers_classes": "-1 is unlabelled; scikit-learn exempts its own by name"}
    return {}


@estimator_checks.parametrize_with_checks(TRANSFORMERS + OTHERS, expected_failed_checks=exceptions)
def test_common_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", TRANSFORMERS, ids=label)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_checks_of_names_and_output(model, check):
    getattr(estimator_checks, check)(type(model).__name__, clone(model))


def walk_along_a_curve():
    """Whole numbers, which every type holds exactly."""
    rng = np.random.default_rng(0)
    t = np.abs(np.cumsum(rng.normal(0.04, 0.03, 400)) % 2 - 1)
    return np.round(np.c_[1000 * t, 800 * t**2] + rng.normal(0, 3, (400, 2)))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = [
    read_only,
    np.asfortranarray,
    np.ndarray.tolist,
    lambda X: X.astype(np.int16),
    lambda X: X.astype(np.float32),
    lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]).astype({0: "Int64", 1: "Float32"}),
    lambda X: pd.DataFrame(X).astype("int32[pyarrow]"),
    lambda X: pl.DataFrame(X.astype(np.int32)),
]


@every_transformer
def test_every_form_of_the_input_gives_the_float64_answer_and_stays_untouched(model):
    X = walk_along_a_curve()
    expected = clone(model).fit(X).transform(X)
    assert_array_equal(X, walk_along_a_curve())
    for form in FORMS:
        assert_allclose(
            clone(model).fit_transform(form(X)), expected, atol=1e-9, equal_nan=False, strict=True
        )


@every_transformer
def test_a_model_survives_pickling_and_later_changes_to_its_input(model):
    X = walk_along_a_curve()
    model = clone(model).fit(X)
    expected = model.transform(X)
    X[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(walk_along_a_curve()), expected)


@every_transformer
def test_the_error_for_a_text_column_names_it(model):
    with pytest.raises(ValueError, match="site"):
        clone(model).fit(pd.DataFrame({"level": walk_along_a_curve()[:, 0], "site": "north"}))


def test_only_delay_transport_has_a_score():
    """It is judged against a fixed target. A step that scored its own input would always prefer no delays."""
    assert [label(model) for model in ALL_TRANSFORMERS if hasattr(model, "score")] == ["DelayTransport"]


@every_transformer
def test_an_infinite_value_is_refused_and_the_failed_fit_leaves_no_model(model):
    X = walk_along_a_curve()
    model = clone(model).set_output(transform="pandas").fit(X)
    with_infinity = X.copy()
    with_infinity[5, 1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.fit(with_infinity)
    assert not [name for name in vars(model) if name.endswith("_")]
    with pytest.raises(NotFittedError):
        model.transform(X)
    assert isinstance(model.fit_transform(X), pd.DataFrame)


@every_transformer
def test_masked_entries_and_pandas_na_are_read_as_nan(model):
    X = walk_along_a_curve()
    X[[50, 301], [0, 1]] = np.nan
    masked = np.ma.array(np.nan_to_num(X, nan=-9999).astype(int), mask=np.isnan(X))
    objects = pd.DataFrame(X).astype(object).where(~np.isnan(X), pd.NA)
    forms = masked, list(masked), objects, objects.to_numpy(), pd.DataFrame(X).astype("Int64")
    if get_tags(model).input_tags.allow_nan:
        expected = clone(model).fit_transform(X)
        assert np.isfinite(expected).mean() > 0.95
        for form in forms:
            assert_allclose(clone(model).fit_transform(form), expected)
    else:
        for form in forms:
            with pytest.raises(ValueError, match="NaN"):
                clone(model).fit(form)
