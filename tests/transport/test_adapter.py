import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmanifoldot import (
    CumulativeTransport1D,
    DomainAdapter,
    GaussianTransport,
    GroupTransport,
    OrthogonalTransport,
    WassersteinTransport,
)

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
LABELS = np.arange(150) % 3
SOURCE, HELD_OUT, HIDDEN = rng.normal(size=(3, 150, 2)) + np.array([[0, 0], [6, 0], [1, 9]])[LABELS]
TARGET = HIDDEN * [2, 3] + 50
BOTH, IS_TARGET = np.r_[SOURCE, TARGET], np.arange(300) >= 150


@pytest.mark.parametrize("transport", [WassersteinTransport, CumulativeTransport1D])
def test_a_classifier_carries_over_to_the_target(transport):
    model = DomainAdapter(transport(TARGET), LogisticRegression(max_iter=1000)).fit(SOURCE, LABELS)
    assert is_classifier(model)
    assert model.score(TARGET, LABELS) > 0.95
    assert model.score_source(HELD_OUT, LABELS) > 0.95
    assert (model.classes_[model.predict_proba(TARGET).argmax(axis=1)] == model.predict(TARGET)).all()


def test_without_routing_the_estimator_is_not_asked_for_its_requests():
    """Those of this classifier recurse without end in scikit-learn 1.9."""
    assert (
        DomainAdapter(GaussianTransport(TARGET), RidgeClassifierCV())
        .fit(SOURCE, LABELS)
        .score(TARGET, LABELS)
        > 0.9
    )


def test_a_regressor_carries_over_and_has_no_probabilities():
    model = DomainAdapter(WassersteinTransport(TARGET), LinearRegression()).fit(SOURCE, SOURCE @ [1, -2])
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")
    assert model.score(TARGET, HIDDEN @ [1, -2]) > 0.99


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("blank", [-1, np.nan, None])
def test_target_rows_take_the_earlier_steps_and_their_labels_are_ignored(routing, blank):
    adapter = DomainAdapter(WassersteinTransport(class_reg=0.1), KNeighborsClassifier())
    name = "target_rows" if routing else "domainadapter__target_rows"
    with config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), adapter).fit(
            BOTH, [*LABELS, *[blank] * 150], **{name: IS_TARGET}
        )
        assert pipeline.score(TARGET, LABELS) > 0.95
    assert pipeline.classes_.tolist() == [0, 1, 2]
    assert adapter.transport.target == "uniform"


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_can_score_on_the_source(routing):
    adapter = DomainAdapter(WassersteinTransport(TARGET), KNeighborsClassifier())
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            adapter,
            {"estimator__n_neighbors": [100, 3]},
            scoring=lambda model, X, y: model.score_source(X, y),
            cv=3,
        ).fit(SOURCE, LABELS)
    assert search.best_params_ == {"estimator__n_neighbors": 3}


@pytest.mark.parametrize("routing", [False, True])
def test_integer_weights_are_repeated_rows_on_both_sides(routing):
    counts, y = np.arange(300) % 4, BOTH @ [1, 2]
    with config_context(enable_metadata_routing=routing):
        inner = (
            make_pipeline(LinearRegression().set_fit_request(sample_weight=True))
            if routing
            else LinearRegression()
        )
        model = DomainAdapter(WassersteinTransport(), inner)
        weighted = model.fit(BOTH, y, sample_weight=counts, target_rows=IS_TARGET).predict(TARGET)
        model.fit(BOTH.repeat(counts, axis=0), y.repeat(counts), target_rows=IS_TARGET.repeat(counts))
        assert_allclose(weighted, model.predict(TARGET))


def test_weights_that_the_estimator_cannot_take_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        DomainAdapter(WassersteinTransport(TARGET), KNeighborsClassifier()).fit(SOURCE, LABELS, 1 + LABELS)


def test_anchors_reach_the_transport():
    X, Y = np.random.default_rng(0).random((2, 300, 2))
    anchors = np.where(np.arange(600)[:, None] < 5, 1 - np.r_[X, Y], np.nan)
    model = DomainAdapter(OrthogonalTransport(None), LinearRegression())
    model.fit(np.r_[X, Y], np.r_[X, Y][:, 0], target_rows=np.arange(600) >= 300, anchors=anchors)
    assert_allclose(model.predict(Y), 1 - Y[:, 0], atol=1e-5)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_reach_both_steps(frame):
    source, target = (frame({"a": Z[:, 0], "b": Z[:, 1]}) for Z in (SOURCE, TARGET))
    by_name = make_pipeline(make_column_transformer(("passthrough", ["b"])), LinearRegression())
    model = DomainAdapter(WassersteinTransport(target[["b", "a"]]), by_name).fit(source, SOURCE[:, 1])
    assert model.score(target, HIDDEN[:, 1]) > 0.99
    assert model.score_source(source, SOURCE[:, 1]) > 0.99


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"target_rows": IS_TARGET[:9]}, "one entry"),
        ({"target_rows": np.arange(300)}, "flat mask"),
        ({"target_rows": np.ones(300, bool)}, "leave some"),
        ({"target_rows": np.zeros(300, bool)}, "mark some"),
        ({"anchors": BOTH}, "takes no anchors"),
    ],
)
def test_bad_metadata_is_refused(metadata, cause):
    with pytest.raises(ValueError, match=cause):
        DomainAdapter(WassersteinTransport(), LinearRegression()).fit(BOTH, BOTH[:, 0], **metadata)


def unlike_make_up(shares, n=300):
    """Overlapping classes in four columns, which a second instrument sees in other shares and units."""
    rng, centres = np.random.default_rng(1), np.array([[0, 0, 0, 0], [5, 0, 1, 0], [1, 6, 0, 2]])
    here, there = np.arange(n) % 3, np.repeat([0, 1, 2], (n * np.array(shares)).astype(int))
    X, Y = (rng.normal(size=(len(labels), 4)) + centres[labels] for labels in (here, there))
    return X, np.array(list("abc"))[here], Y * [0.5, 1, 2, 1] + 9, np.array(list("abc"))[there]


@pytest.mark.parametrize("transport", [WassersteinTransport, GaussianTransport, CumulativeTransport1D])
@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), LogisticRegression(max_iter=1000)], ids=repr)
@pytest.mark.parametrize("shares", [[0.7, 0.2, 0.1], [0.4, 0.6, 0]], ids=str)
def test_other_class_shares_are_found_and_allowed_for(transport, estimator, shares):
    X, y, Y, truth = unlike_make_up(shares)
    model = DomainAdapter(transport(Y), estimator, class_shares="auto").fit(X, y)
    assert_allclose(model.class_shares_, shares, atol=0.05)
    assert model.classes_.tolist() == list("abc")
    assert model.score(Y, truth) > 0.94
    assert model.set_params(class_shares="source").fit(X, y).score(Y, truth) < 0.9
    assert_allclose(model.class_shares_, 1 / 3)


def test_a_class_that_the_target_lacks_keeps_rows_for_inner_folds():
    X, y, Y, truth = unlike_make_up([0.4, 0.6, 0])
    estimator = make_pipeline(CalibratedClassifierCV(KNeighborsClassifier()))
    model = DomainAdapter(WassersteinTransport(Y), estimator, class_shares="auto")
    assert model.fit(X, y).score(Y, truth) > 0.94


def test_equal_class_shares_are_left_alone():
    X, y, Y, _ = unlike_make_up([1 / 3] * 3)
    model = DomainAdapter(
        WassersteinTransport(Y + 0.02 * Y**2), KNeighborsClassifier(), class_shares="auto"
    ).fit(X, y)
    assert_allclose(model.class_shares_, 1 / 3, atol=0.01)


def test_class_shares_are_found_through_a_falling_response():
    X, y, Y, _ = unlike_make_up([0.7, 0.2, 0.1])
    model = DomainAdapter(
        CumulativeTransport1D(-Y, increasing=False), KNeighborsClassifier(), class_shares="auto"
    ).fit(X, y)
    assert_allclose(model.class_shares_, [0.7, 0.2, 0.1], atol=0.05)


@pytest.mark.parametrize("mapping", [dict, pd.Series])
def test_given_class_shares_weight_the_source(mapping):
    X, y, Y, _ = unlike_make_up([0.7, 0.2, 0.1])
    model = DomainAdapter(WassersteinTransport(Y), LogisticRegression(max_iter=1000))
    model.set_params(class_shares=mapping({"c": 1, "a": 7, "b": 2})).fit(X, y)
    sent = model.transport_.coupling_.sum(axis=1)
    assert_allclose([sent[y == label].sum() for label in "abc"], [0.7, 0.2, 0.1])
    assert_allclose(model.class_shares_, [0.7, 0.2, 0.1])


@pytest.mark.parametrize(
    ("estimator", "shares", "cause"),
    [
        (KNeighborsClassifier(), "target", "class_shares must"),
        (KNeighborsClassifier(), {0: 1, 1: 1}, r"each of \[0, 1, 2\]"),
        (KNeighborsClassifier(), {0: 1, 1: 1, 2: -1}, r"class_shares\[2\] must"),
        (LinearRegression(), {0: 1, 1: 1, 2: 1}, "needs a classifier"),
    ],
)
def test_bad_class_shares_are_refused(estimator, shares, cause):
    with pytest.raises(ValueError, match=cause):
        DomainAdapter(WassersteinTransport(TARGET), estimator, class_shares=shares).fit(SOURCE, LABELS)


def test_a_step_that_declines_weights_gets_none():
    counts, y = np.arange(150) % 4, SOURCE[:, 0] ** 2
    with config_context(enable_metadata_routing=True):
        inner = LinearRegression().set_fit_request(sample_weight=False).set_score_request(sample_weight=False)
        model = DomainAdapter(GaussianTransport(TARGET), inner).fit(SOURCE, y, sample_weight=counts)
        moved = GaussianTransport(TARGET).fit_transform(SOURCE, sample_weight=counts)
        assert_allclose(model.estimator_.coef_, LinearRegression().fit(moved, y).coef_)
        assert model.score(TARGET, y, sample_weight=counts) == model.score(TARGET, y)

        model.transport.set_fit_request(sample_weight=False)
        expected = model.fit(SOURCE, y).predict(TARGET)
        assert_allclose(model.fit(SOURCE, y, sample_weight=counts).predict(TARGET), expected)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([*LABELS, *[None] * 150], dtype="Int64"),
        pl.Series([*LABELS.tolist(), *[None] * 150]),
        np.ma.array(np.tile(LABELS, 2), mask=IS_TARGET),
    ],
    ids=["pandas", "polars", "masked"],
)
def test_blanks_on_the_target_leave_whole_labels_whole(y):
    model = DomainAdapter(WassersteinTransport(), KNeighborsClassifier()).fit(BOTH, y, target_rows=IS_TARGET)
    assert model.classes_.dtype.kind == "i"


def test_missing_labels_are_refused_in_fit_and_in_score():
    model = DomainAdapter(GaussianTransport(TARGET), KNeighborsClassifier())
    with pytest.raises(ValueError, match="missing"):
        model.fit(SOURCE, pd.Series([None, *"ab" * 74, "a"]))
    with pytest.raises(ValueError, match="NaN"):
        model.set_params(estimator=LinearRegression()).fit(SOURCE, LABELS).score(
            TARGET, np.ma.masked_equal(LABELS, 2)
        )


def test_target_rows_need_a_transport_with_a_target():
    model = DomainAdapter(make_pipeline(WassersteinTransport()), KNeighborsClassifier())
    with pytest.raises(ValueError, match="single transport"):
        model.fit(BOTH, np.tile(LABELS, 2), target_rows=IS_TARGET)


def test_a_distortion_is_not_taken_for_other_class_shares():
    y = np.arange(1000) % 2
    X, Y = np.random.default_rng(0).normal(size=(2, 1000, 2)) + 2 * y[:, None]
    model = DomainAdapter(CumulativeTransport1D(np.exp(Y / 3)), LogisticRegression(C=100)).fit(X, y)
    assert model.score(np.exp(Y / 3), y) > 0.9


def test_rows_that_have_drifted_from_the_target_are_predicted_in_any_batch():
    model = DomainAdapter(GaussianTransport(TARGET), LinearRegression()).fit(SOURCE, LABELS)
    assert_allclose(model.predict(TARGET + 100)[:3], model.predict(TARGET[:3] + 100))


@pytest.mark.parametrize("nested", [False, True])
def test_weights_under_an_alias_reach_their_step_alone(nested):
    counts, y = np.arange(300) % 4, BOTH[:, 0] ** 2
    moved = GaussianTransport(TARGET).fit_transform(SOURCE)
    expected = LinearRegression().fit(moved, y[:150], counts[:150])
    with config_context(enable_metadata_routing=True):
        inner = LinearRegression().set_fit_request(sample_weight="own").set_score_request(sample_weight="own")
        adapter = DomainAdapter(GaussianTransport(None), make_pipeline(inner) if nested else inner)
        model = make_pipeline(adapter).fit(BOTH, y, own=counts, target_rows=IS_TARGET)
        assert_allclose(model.predict(TARGET), expected.predict(TARGET))
        # A Pipeline's own `score` fails under an alias.
        if not nested:
            assert_allclose(model.score(BOTH, y, own=counts), expected.score(BOTH, y, counts))


SITES = np.arange(150) // 3 % 2
TABLES = {
    "pandas": lambda table: table.assign(site=table["site"].map("site {}".format)),
    "categories": lambda table: table.astype({"site": "category"}),
    "index": lambda table: table.set_index("site"),
    "polars": lambda table: pl.from_pandas(table.assign(site=table["site"].map("site {}".format))),
    "array": pd.DataFrame.to_numpy,
}


def at_sites(rows, sites, offset=0):
    rows = rows + offset * sites[:, None]
    return pd.DataFrame({"a": rows[:, 0], "site": sites, "b": rows[:, 1]})


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("target_sites", [SITES, np.full(150, 7)], ids=["same sites", "new site"])
@pytest.mark.parametrize("kind", TABLES)
def test_each_group_is_moved_on_its_own_and_the_estimator_sees_only_readings(kind, target_sites, routing):
    """Where the target has the same sites, they differ a little, and each is its group's target."""
    form, target = TABLES[kind], at_sites(TARGET, target_sites, 0.5)
    both = form(pd.concat([at_sites(SOURCE, SITES, 30), target]))
    transport = GroupTransport(GaussianTransport(None), 1 if kind == "array" else "site")
    model = DomainAdapter(transport, LogisticRegression(max_iter=1000), class_shares={0: 1, 1: 1, 2: 1.01})
    with config_context(enable_metadata_routing=routing):
        model.fit(both, np.r_[LABELS, LABELS], target_rows=IS_TARGET)
    assert model.estimator_.n_features_in_ == 2
    assert model.score(form(target), LABELS) > 0.95
    assert model.score_source(form(at_sites(HELD_OUT, SITES, 30)), LABELS) > 0.95
    for method in (model.predict_proba, model.predict_log_proba, model.decision_function):
        assert (method(form(target)).argmax(axis=1) == model.predict(form(target))).all()
    moved = model.transport_.transform(form(at_sites(SOURCE, SITES, 30)))
    own = target[target_sites == target_sites[0]]
    assert_allclose(moved[SITES == 0].mean(axis=0), own[["a", "b"]].mean(), atol=0.15)


def test_groups_can_share_a_target_that_has_no_labels():
    target = pd.DataFrame(TARGET, columns=["a", "b"])
    transport = make_pipeline(GroupTransport(CumulativeTransport1D(), "site"), GaussianTransport(target))
    model = DomainAdapter(transport, KNeighborsClassifier()).fit(at_sites(SOURCE, SITES, 30), LABELS)
    assert model.score(target, LABELS) > 0.9


def test_anchors_reach_the_transport_of_each_group():
    source = at_sites(np.where(SITES[:, None], -SOURCE, SOURCE[:, ::-1]), SITES)
    anchors = np.where(np.arange(150)[:, None] < 12, SOURCE, np.nan)
    model = DomainAdapter(GroupTransport(OrthogonalTransport(HIDDEN), "site"), KNeighborsClassifier())
    assert model.fit(source, LABELS, anchors=anchors).score(at_sites(HIDDEN, SITES), LABELS) > 0.95


def test_compositions_that_cannot_work_are_refused():
    by_site = GroupTransport(GaussianTransport(TARGET), "site")
    with pytest.raises(ValueError, match="not groups"):
        DomainAdapter(by_site, LogisticRegression(), class_shares="auto").fit(at_sites(SOURCE, SITES), LABELS)
    with pytest.raises(ValueError, match="turns 2 columns into 1"):
        DomainAdapter(make_pipeline(GaussianTransport(TARGET), PCA(1)), LogisticRegression()).fit(
            SOURCE, LABELS
        )
