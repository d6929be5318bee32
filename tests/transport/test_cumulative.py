import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from skmanifoldot import CumulativeTransport1D

seeds = st.integers(0, 10_000)
TARGETS = ["uniform", "normal", stats.gamma(2), np.linspace(0, 3, 500) ** 2]


def column(values):
    return np.reshape(values, (-1, 1)).astype(float)


@given(seeds, st.sampled_from([0, 1, 8]))
def test_values_go_to_the_middle_of_their_mass(seed, decimals):
    X = np.random.default_rng(seed).normal(size=(90, 2)).round(decimals)
    assert_allclose(CumulativeTransport1D().fit_transform(X), (stats.rankdata(X, axis=0) - 0.5) / 90)


@given(seeds, st.booleans())
def test_equal_samples_are_paired_in_order_atoms_included(seed, increasing):
    rng = np.random.default_rng(seed)
    x, y = np.sort(rng.normal(size=70)), rng.poisson(2, 70)
    model = CumulativeTransport1D(y, increasing=increasing)
    paired = np.sort(y)[:: 1 if increasing else -1]
    assert_allclose(model.fit_transform(column(x))[:, 0], paired, atol=1e-12)
    assert model.cost_ == pytest.approx(np.mean((x - paired) ** 2))


@given(seeds, st.sampled_from(TARGETS))
def test_weights_equal_repeated_rows_in_any_order_and_scale(seed, target):
    rng = np.random.default_rng(seed)
    X, counts, new = rng.normal(size=(40, 2)).round(1), rng.integers(4, size=40), rng.normal(size=(50, 2))
    repeated = CumulativeTransport1D(target).fit(rng.permutation(np.repeat(X, counts, axis=0)))
    weighted = CumulativeTransport1D(target).fit(X, sample_weight=counts * 1e-7)
    assert_allclose(weighted.transform(new), repeated.transform(new), atol=1e-10)
    assert weighted.cost_ == pytest.approx(repeated.cost_)


@given(seeds, st.sampled_from(TARGETS), st.booleans())
def test_extrapolated_maps_are_strictly_monotone_and_come_back(seed, target, increasing):
    x = column(np.random.default_rng(seed).normal(size=80).round(1))
    model = CumulativeTransport1D(target, increasing=increasing, out_of_bounds="extrapolate").fit(x)
    new = column(np.linspace(-9, 9, 400))
    moved = model.transform(new)
    assert (np.sign(np.diff(moved[:, 0])) == (1 if increasing else -1)).all()
    assert_allclose(model.inverse_transform(moved), new, atol=1e-9)
    assert_allclose(model.transform(x), model.set_params(out_of_bounds="clip").fit_transform(x), atol=1e-12)


@given(seeds, st.sampled_from([1e-9, 1.0, 1e9]))
def test_units_and_batches_do_not_matter(seed, scale):
    X = np.random.default_rng(seed).normal(size=(60, 2))
    moved = CumulativeTransport1D("normal").fit_transform(X)
    model = CumulativeTransport1D("normal").fit((X + 1000) * scale)
    assert_allclose(model.transform((X[7:9] + 1000) * scale), moved[7:9])


@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("offset", [0, 1e13])
def test_a_large_batch_of_ties_maps_like_small_ones(n_columns, offset):
    X = offset + np.random.default_rng(0).normal(size=(6000, n_columns)).round(1)
    X[::7, 0] = np.nan
    model = CumulativeTransport1D(NORMAL.round(1)).fit(X[:300])
    for method in (model.transform, model.inverse_transform):
        assert_array_equal(method(X), np.concatenate([method(rows) for rows in np.split(X, 6)]))


def test_weights_equal_repeated_rows_on_the_way_back_from_a_trend():
    rng = np.random.default_rng(0)
    observed, past, X, new = rng.normal(size=(4, 60, 1)) * np.c_[[1, 4, 1, 3]][..., None]
    model, counts = (
        CumulativeTransport1D(observed, source=past, preserve="difference"),
        rng.integers(4, size=60),
    )
    expected = model.fit(np.repeat(X, counts, axis=0)).inverse_transform(new)
    assert_allclose(model.fit(X, sample_weight=counts).inverse_transform(new), expected)


def test_out_of_bounds():
    x = column(np.random.default_rng(0).normal(size=100))
    clipped = CumulativeTransport1D(2 * x + 3, out_of_bounds="clip").fit(x)
    assert_allclose(clipped.transform([[-50], [1e300]]), [[2 * x.min() + 3], [2 * x.max() + 3]])
    for rule in ("auto", "extrapolate"):
        model = CumulativeTransport1D(2 * x + 3, out_of_bounds=rule).fit(x)
        assert_allclose(model.transform([[-50], [9]]), [[-97], [21]])
        assert_allclose(model.inverse_transform([[-97], [21]]), [[-50], [9]])


NORMAL = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)


@pytest.mark.parametrize("increasing", [True, False])
@pytest.mark.parametrize(
    ("target", "is_open"),
    [
        ("normal", [True, True]),
        (stats.Normal(), [True, True]),
        ("uniform", [False, False]),
        (stats.expon(), [False, True]),
        (stats.poisson(3), [False, False]),
        (NORMAL.clip(0), [False, True]),
        (NORMAL.clip(max=2.6), [True, False]),
        ((2 * NORMAL.clip(-3.2, 3.2)).round(), [True, True]),
        (stats.poisson(3).ppf(stats.norm.cdf(NORMAL)), [False, True]),
    ],
)
def test_far_readings_stay_apart_unless_the_target_ends(target, is_open, increasing):
    model = CumulativeTransport1D(target, increasing=increasing).fit(column(NORMAL))
    moved = np.sort(model.transform(column([-7, -6, 6, 7]))[:, 0])
    assert (np.diff(moved)[::2] > 0).tolist() == is_open


def test_the_way_back_does_not_cross_an_atom_of_the_source():
    assert CumulativeTransport1D("normal").fit(column(NORMAL.clip(0))).inverse_transform([[-3]]) == 0


@given(seeds)
def test_delta_mapping_carries_the_change_of_each_quantile_over(seed):
    rng = np.random.default_rng(seed)
    past, observed = np.sort(rng.gamma(3, size=(2, 200, 2)), axis=1)
    change = np.linspace(1, 1.8, 200)
    future, order = np.c_[past[:, 0] + change, past[:, 1] * change], rng.permutation(200)
    model = CumulativeTransport1D(observed, source=past, preserve=["difference", "ratio"]).fit(future[order])
    expected = np.c_[observed[:, 0] + change, observed[:, 1] * change]
    assert_allclose(model.transform(future), expected)
    assert_allclose(model.transform(future[5:7]), expected[5:7])
    assert_allclose(model.inverse_transform(expected), future)
    assert_allclose(model.transform(future[-1:] + 5)[0, 0], expected[-1, 0] + 5)


@pytest.mark.parametrize("drizzle", [0, 1e-9, 1e-3])
def test_a_ratio_keeps_dry_days_and_does_not_blow_up(drizzle):
    rng = np.random.default_rng(0)
    amounts, chances = rng.exponential(5, (3, 3000)), rng.random((3, 3000))
    observed = amounts[0] * (chances[0] < 0.5)
    past, future = amounts[1:] * np.where(chances[1:] < [[0.1], [0.6]], 1, drizzle) - 1e-20
    moved = CumulativeTransport1D(observed, source=past, preserve="ratio").fit_transform(column(future))
    assert moved.min() == 0
    # Days on which both pasts are dry, and the future is not, are new wet days.
    assert np.mean(moved < 1e-6) == pytest.approx(
        np.mean(observed == 0 if drizzle > 1e-6 else future < 1e-6), abs=0.005
    )
    assert moved.max() < 3 * observed.max()


def rain(seed, wet, n=4000):
    rng = np.random.default_rng(seed)
    return column(rng.gamma(0.8, 5, n) * (rng.random(n) < wet))


@pytest.mark.parametrize("ties", ["keep", "split"])
@pytest.mark.parametrize("unit", [1, 1e-8, 1e4])
def test_a_model_that_is_perfect_but_for_its_unit_and_rounding_keeps_its_future(unit, ties):
    past, future = rain(0, 0.1), 3 * rain(1, 0.3)
    noise = 1e-9 * np.random.default_rng(0).uniform(-1, 1, (2, 4000, 1))
    source, X = (
        np.where(days > 0, days, own) * unit for days, own in zip((past, future), noise, strict=True)
    )
    moved = CumulativeTransport1D(past, source=source, preserve="ratio", ties=ties).fit_transform(X)
    assert_allclose(moved, future, rtol=1e-6, atol=1e-6)
    assert_array_equal(moved == 0, future == 0)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("increasing", [True, False])
def test_amounts_keep_their_sign_and_order_and_come_back(sign, increasing):
    amounts, new = np.random.default_rng(0).lognormal(0, 1.5, (2, 200)), column(np.linspace(-30, 30, 601))
    model = CumulativeTransport1D(sign * amounts[0], increasing=increasing).fit(column(np.log(amounts[1])))
    moved = model.transform(new)
    assert (sign * moved > 0).all()
    assert (np.sign(np.diff(moved[:, 0])) == (1 if increasing else -1)).all()
    assert_allclose(model.inverse_transform(moved), new, atol=1e-9)
    assert np.isfinite(model.inverse_transform([[0], [-sign]])).all()


def test_a_straight_calibration_stays_straight_until_it_nears_zero():
    x = column(np.linspace(0, 1, 50))
    assert_allclose(CumulativeTransport1D(10 + 10 * x).fit(x).transform([[-0.5], [9]]), [[5], [100]])


def test_scores_grow_slowly_and_come_back_but_not_below_zero():
    model = CumulativeTransport1D("normal").fit(np.random.default_rng(0).pareto(1, (1000, 1)))
    new = column([1e-9, *np.logspace(3, 15, 30)])
    scores = model.transform(new)
    assert (np.diff(scores[:, 0]) > 0).all()
    assert scores.max() < 10
    assert_allclose(model.inverse_transform(scores), new, rtol=1e-6)
    assert model.inverse_transform([[-6]]) == 0
    assert np.isfinite(model.inverse_transform([[1e3]]))


@pytest.mark.parametrize("target", [stats.lognorm(1), stats.t(3), np.r_[0, np.exp(NORMAL)]])
def test_fresh_draws_of_the_target_return_to_moderate_rows(target):
    draws = target.rvs(10_000, random_state=0) if hasattr(target, "rvs") else target
    model = CumulativeTransport1D(target).fit(column(NORMAL[5::10]))
    assert abs(model.inverse_transform(column(draws))).max() < 50


def test_a_shared_atom_stays_both_ways():
    for X, target in ((rain(0, 0.1), rain(1, 0.7)), (rain(0, 0.7), rain(1, 0.1))):
        model = CumulativeTransport1D(target).fit(np.r_[X, [[-1e-12]]])
        assert (model.transform([[0], [-1]]) == 0).all()
        assert model.inverse_transform([[0]]) == 0


@pytest.mark.parametrize("target", [rain(1, 0.6), stats.bernoulli(0.6)])
def test_split_ties_give_the_dry_days_of_the_target_in_any_form_of_the_source(target):
    X = rain(0, 0.1)
    values, counts = np.unique(X, return_counts=True)
    model = CumulativeTransport1D(target, ties="split", random_state=None)
    for fitted in (
        clone(model).fit(X),
        clone(model).fit(column(values), sample_weight=counts / 7),
        clone(model).set_params(source=stats.bernoulli(0.1)).fit(X),
    ):
        moved = fitted.transform(np.sign(X) if fitted.source else X)
        assert np.mean(moved == 0) == pytest.approx(0.4, abs=0.05)
        assert moved[X == 0].max() <= moved[X > 0].min()
        assert_array_equal(fitted.transform(np.sign(X) if fitted.source else X), moved)


def test_split_ties_come_back_and_differ_between_columns_and_blocks():
    X = np.hstack([rain(0, 0.1), rain(1, 0.1)])
    model = CumulativeTransport1D("normal", ties="split").fit(X)
    scores = model.transform(da.from_array(X, chunks=(2000, 2))).compute()
    assert_allclose(model.inverse_transform(scores), X, atol=1e-9)
    assert stats.kstest(scores[:, 0], "norm").statistic < 0.03
    assert abs(np.corrcoef(np.hstack([scores[:2000], scores[2000:]]).T) - np.eye(4)).max() < 0.1


@pytest.mark.parametrize("preserve", [None, "difference", "ratio"])
def test_bounds_limit_each_column(preserve):
    past = 10 + np.random.default_rng(0).normal(size=(200, 3))
    model = CumulativeTransport1D(past + 1, source=past, preserve=preserve)
    free = model.fit_transform(1.1 * past)
    moved = model.set_params(bounds=[(11, 13), None, (None, 12)]).fit_transform(1.1 * past)
    assert_array_equal(moved, free.clip([11, 0, 0], [13, 99, 12]))
    assert_array_equal(model.inverse_transform([[99, 12, 99]]), model.inverse_transform([[13, 12, 12]]))
    assert_array_equal(model.set_params(bounds=[11, None]).fit_transform(1.1 * past), free.clip(11))


def test_atoms_limit_a_trend_and_a_constant_only_on_one_side():
    ice = column(0.5 + NORMAL / 2).clip(0, 1)
    past = np.tile(column(0.7 + NORMAL / 2).clip(0, 1), 3)
    future = np.tile(column(0.4 + NORMAL / 2).clip(0, 1), 3)
    moved = CumulativeTransport1D(
        np.c_[ice, 0 * ice, 0 * ice + 1], source=past, preserve="difference"
    ).fit_transform(future)
    assert moved.min(axis=0)[:2].tolist() == [0, 0]
    assert moved.max(axis=0).tolist() == [1, 0, 1]
    assert np.median(moved, axis=0) == pytest.approx([0.2, 0, 0.7], abs=0.01)


@pytest.mark.parametrize(("n_rows", "step"), [(30, 1), (100, 0.5), (930, 1), (930, 0.1)])
def test_rounded_readings_do_not_limit_a_trend(n_rows, step):
    observed = (np.random.default_rng(0).normal(-9, 3, (n_rows, 500)) / step).round() * step
    moved = CumulativeTransport1D(observed, source=observed, preserve="difference").fit_transform(
        observed + 20
    )
    assert_allclose(moved, observed + 20)


def test_a_fit_on_the_past_maps_the_past_and_refuses_the_future():
    observed, past = np.random.default_rng(0).normal(size=(2, 100, 2))
    model = CumulativeTransport1D(observed, source=past, preserve="difference").fit(past[::-1])
    assert_allclose(
        np.sort(model.transform(da.from_array(past)).compute(), axis=0), np.sort(observed, axis=0)
    )
    with pytest.raises(ValueError, match="fit_transform"):
        model.transform(past + 4)


@pytest.mark.parametrize("decimals", [1, 12])
def test_a_fit_on_part_of_the_past_maps_the_rest_and_refuses_the_future(decimals):
    observed, past, future = np.random.default_rng(0).normal(0, 5, (3, 4000, 2)).round(decimals)
    model = CumulativeTransport1D(observed + 3, source=past, preserve="difference")
    assert model.fit(past[:2000]).transform(past[2000:]).mean() == pytest.approx(3, abs=0.3)
    with pytest.raises(ValueError, match="fit_transform"):
        model.transform(future + 4)
    # The source has all of a few rounded readings, by chance.
    assert model.fit(future[:20]).transform(future).mean() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(("out_of_bounds", "expected"), [("auto", 0), ("clip", 1), ("extrapolate", -7)])
def test_out_of_bounds_holds_under_preserve(out_of_bounds, expected):
    past = np.r_[np.zeros(5), np.arange(1, 50)]
    model = CumulativeTransport1D(past, source=past + 2, preserve="difference", out_of_bounds=out_of_bounds)
    assert model.fit(column(past + 3)).transform([[-5]]).item() == expected


def test_a_future_whose_every_value_the_past_has_is_refused_too():
    observed, past, future = np.random.default_rng(0).binomial(8, [[[0.5]], [[0.5]], [[0.7]]], (3, 4000, 1))
    assert set(future.ravel()) <= set(past.ravel())
    with pytest.raises(ValueError, match="fit_transform"):
        CumulativeTransport1D(observed, source=past, preserve="difference").fit(past).transform(future)


def test_an_empty_column_gives_nan_and_refuses_values():
    X = np.c_[[1, 2], [np.nan] * 2]
    model = CumulativeTransport1D(10 * X).fit(X)
    assert_array_equal(model.transform(da.from_array(X)).compute(), 10 * X)
    assert model.cost_ == (9**2 + 18**2) / 2
    for method in (model.transform, model.inverse_transform):
        with pytest.raises(ValueError, match="no values in column 1"):
            method([[1, 1]])


def test_columns_without_preserve_are_mapped_from_the_source():
    past, observed, future = np.random.default_rng(0).normal(size=(3, 100, 2))
    mixed = CumulativeTransport1D(observed, source=past, preserve=[None, "difference"], n_jobs=2)
    plain = CumulativeTransport1D(observed, source=past)
    assert_array_equal(mixed.fit_transform(future)[:, 0], plain.fit_transform(future)[:, 0])


@pytest.mark.parametrize("target", [stats.norm(3, 2), stats.Normal(mu=3, sigma=2), 2 * stats.Normal() + 3])
def test_distributions_keep_their_digits_in_both_tails(target):
    x = column(np.linspace(-10, 10, 41))
    model = CumulativeTransport1D(target, source="normal")
    assert_allclose(model.fit_transform(x), 2 * x + 3, atol=1e-9)
    assert_allclose(model.inverse_transform(2 * x + 3), x, atol=1e-9)
    assert model.cost_ == pytest.approx(3**2 + 1)


@pytest.mark.parametrize(
    "target",
    [
        stats.norm,
        stats.cauchy(),
        stats.poisson(3),
        stats.rv_histogram(([1, 3], [0, 1, 2])),
        stats.rv_discrete(values=([1, 5], [0.2, 0.8])),
        stats.Mixture([stats.Normal(), stats.Normal(mu=4)]),
    ],
)
def test_rows_outside_the_source_stay_finite_and_in_order(target):
    moved = CumulativeTransport1D(target, source="uniform").fit_transform(column([-5, 0, 0.1, 0.9, 1, 5]))[
        :, 0
    ]
    assert np.isfinite(moved).all()
    assert (np.diff(moved) >= 0).all()
    assert_allclose(moved[2:4], (getattr(target, "ppf", None) or target.icdf)([0.1, 0.9]))


def test_a_discrete_source_goes_to_the_middle_of_its_atoms():
    model = CumulativeTransport1D(source=stats.binom(2, 0.5))
    assert_allclose(model.fit_transform(column([0, 1, 2])), column([1 / 8, 1 / 2, 7 / 8]))
    assert_allclose(model.inverse_transform(column([0.2, 0.3, 0.8])), column([0, 1, 2]))


def test_an_atom_of_the_target_returns_to_the_middle_of_what_it_received():
    model = CumulativeTransport1D([0, 0, 0, 1, 5, 5, 7], source="uniform").fit([[0.5]])
    assert_allclose(model.inverse_transform(column([0, 1, 5, 6])), column([1.5, 3.5, 5, 6]) / 7)


def test_each_column_may_have_its_own_distribution():
    moved = CumulativeTransport1D(["uniform", stats.expon()]).fit_transform([[1, 1], [2, 2]])
    assert_allclose(moved, [[0.25, -np.log(0.75)], [0.75, -np.log(0.25)]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    X = frame({"a": [1, 2], "cdf": [4, 3]})
    other = frame({"site": ["x", "y"], "cdf": [30, 40], "a": [10, 20]})
    assert_allclose(CumulativeTransport1D(other).fit_transform(X), [[10, 40], [20, 30]])
    assert_allclose(
        CumulativeTransport1D(X, source=other).fit(X).transform(other[["a", "cdf"]]), [[1, 3], [2, 4]]
    )
    assert_allclose(
        CumulativeTransport1D(frame({"u": [5, 6], "v": [7, 8]})).fit_transform(X), [[5, 8], [6, 7]]
    )
    with pytest.raises(ValueError, match=r"no single column for \['a'\]"):
        CumulativeTransport1D(frame({"cdf": [5, 6], "b": [7, 8]})).fit(X)


def test_missing_values_pass_through_and_count_for_nothing():
    X = pd.DataFrame({"a": pd.array([3, None, 1], dtype="Int64"), "b": np.float32([np.nan, 1, 2])})
    model = CumulativeTransport1D([10, np.nan, 20])
    assert_array_equal(model.fit_transform(X), [[20, np.nan], [np.nan, 10], [10, 20]])
    assert np.isnan(model.inverse_transform([[np.nan, np.nan]])).all()


def test_two_known_values_set_each_direction():
    x, y = np.arange(10.0), np.full(10, np.nan)
    y[[7, 9]] = 5, 1
    model = CumulativeTransport1D(increasing="auto").fit(np.c_[x, -x, 0 * x], y)
    assert model.increasing_.tolist() == [False, True, True]
    assert_allclose(model.transform([[0, 0, 0]]), [[0.95, 0.95, 0.5]])


def test_dask_rows_stay_lazy():
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = CumulativeTransport1D().fit(X)
    lazy = model.inverse_transform(model.transform(da.from_array(X, chunks=(20, 1))))
    assert_allclose(lazy.compute(), X)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"target": "gaussian"}, None, "'uniform', 'normal'"),
        ({"target": None}, None, "must be a sample"),
        ({"target": stats.gamma}, None, "lacks its parameters"),
        ({"target": stats.norm(0, -1)}, None, "does not allow"),
        ({"target": stats.norm([0, 1])}, None, "a list"),
        ({"target": stats.multivariate_normal([0, 0])}, None, "one variable"),
        ({"target": ["normal"] * 3}, None, "3 distributions"),
        ({"source": np.ones((4, 3))}, None, "source has 3 features"),
        ({"target": [[1, np.nan]]}, None, "no values in column 1"),
        ({"target": [1, np.inf]}, None, "infinity"),
        ({"out_of_bounds": "nan"}, None, "out_of_bounds"),
        ({"ties": "random"}, None, "'keep', 'split'"),
        ({"bounds": 100}, None, "must be a pair"),
        ({"bounds": (1, 0)}, None, "low < high"),
        ({"bounds": (0, np.nan)}, None, "low < high"),
        ({"bounds": [(0, 1), 5]}, None, "got 5"),
        ({"bounds": [(0, 1)] * 3}, None, "3 entries"),
        ({"preserve": "ratio"}, None, "past as source"),
        ({"preserve": "ratio", "source": "normal"}, None, "source has negative"),
        ({"preserve": "trend", "source": "normal"}, None, "'difference', 'ratio'"),
        ({"preserve": ["ratio"] * 3, "source": "normal"}, None, "3 entries"),
        ({"increasing": "auto"}, None, "requires y"),
        ({"increasing": "auto"}, [1, 2], "3 rows"),
        ({"increasing": "auto"}, [1, np.nan, np.nan], "two rows"),
    ],
)
def test_bad_input_is_named(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        CumulativeTransport1D(**parameters).fit([[0, 1], [1, 2], [2, 0]], y)
