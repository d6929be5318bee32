"""Scorers and a refit rule for searches without labels.

The scorers judge an embedding against the raw input of the whole pipeline, so that every candidate
faces the same task. Pass them as ``scoring=`` to any scikit-learn search.
"""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.utils.metadata_routing import MetadataRequest

from skmanifoldot._composites import nested_steps, transform_steps
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_number, check_sample, check_weights
from skmanifoldot.delay._base import SeriesTransformer
from skmanifoldot.delay._frames import read_series
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._selection import max_search_points, neighbours_apart_in_time
from skmanifoldot.delay._time_scale import standardise, time_scale

__all__ = ["make_forecast_scorer", "reconstruction_scorer", "simplest_best"]

# The parameters that make a model larger. `k` is the number of columns that a selector keeps.
SIZE_PARAMETERS = "n_delays", "n_components", "k"
# Enough to average out noise, and few enough to stay local in a small fold.
N_NEIGHBOURS = 5
# All candidates predict the same rows, so this many are enough to rank them, however large the fold.
MAX_SCORED_ROWS = 2_000
# The Theiler window spans at most this fraction of the rows each way, so that a trend leaves some neighbours.
MAX_THEILER_FRACTION = 0.05
# Relative to the size of the embedding: far below any real distance, and well above rounding.
TIE_JITTER = 1e-12
# Neighbours forecast shuffled rows with an R² of -1 / N_NEIGHBOURS, which chance seldom lifts above this.
CHANCE_R2 = 0.2
# A splitter that draws half of the rows or fewer breaks at least half of the steps, and real gaps far fewer.
MAX_BROKEN_STEPS = 1 / 3
# A step skips a reading if it is about twice as long as the short steps, which are those at this quantile.
SKIPPING_STEP, SHORT_STEP_QUANTILE = 1.9, 0.1
# The test of serial dependence: its lags, the bins of each reading, and the chance that shuffled rows pass.
DEPENDENCE_LAGS, DEPENDENCE_BINS, DEPENDENCE_LEVEL = 3, 4, 1e-3
# In fewer rows, that test would miss a dependence that is strong enough to forecast by.
FEWEST_TESTED_ROWS = 200
KEEP_ROWS_TOGETHER = (
    "Halving searches and shuffled folds break up a series. Use GridSearchCV with TimeSeriesSplit or "
    "GroupKFold, or cut the series with to_histories first."
)


def _weight_request() -> MetadataRequest:
    request = MetadataRequest(owner="scorer")
    request.score.add_request(param="sample_weight", alias=True)
    return request


def _accepts_weights() -> bool:
    return True


def _requesting_weights(scorer: Any) -> Callable[..., float]:
    """A search passes weights only to a scorer that asks for them."""
    scorer.get_metadata_routing = _weight_request
    # Without routing, scikit-learn calls this on each scorer in a dict, and has no public way to answer.
    scorer._accept_sample_weight = _accepts_weights
    return scorer


@_requesting_weights
def reconstruction_scorer(estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
    """Score how well neighbours in the embedding reproduce the raw rows of `X`.

    Each row is predicted by the mean of its five nearest other rows. In a series, rows within a
    correlation time of it are left out too (a Theiler window). Use this scorer for histories and point
    clouds: a row of a series is reproduced best without any delays, so use `make_forecast_scorer` there.

    Parameters
    ----------
    estimator : fitted transformer or pipeline
        A final predictor is left out.
    X : array-like or data frame
        Held-out input of `estimator`. Rows with a NaN in their readings or embedding are left out.
    y : ignored
    sample_weight : array-like of shape (n_rows,), optional
        Weight of each row's error. It is requested by default under metadata routing.

    Returns
    -------
    float
        R², averaged over the columns that vary. The best is 1.

    References
    ----------
    Theiler (1986). Spurious dimension from correlation algorithms applied to limited time-series data.
    Physical Review A 34, 2427.

    Examples
    --------
    A circle needs two coordinates.

    >>> import numpy as np
    >>> from sklearn.decomposition import PCA
    >>> from skmanifoldot.metrics import reconstruction_scorer
    >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 1000)
    >>> X = np.c_[2 * np.cos(angle), np.sin(angle)]
    >>> [round(reconstruction_scorer(PCA(n).fit(X), X), 1) for n in (1, 2)]
    [0.4, 1.0]
    """
    return _score(estimator, X, sample_weight=sample_weight, horizon=0)


def make_forecast_scorer(horizon: int = 1) -> Callable[..., float]:
    """Make a scorer of how well neighbours in the embedding predict the raw series `horizon` steps ahead.

    It works like `reconstruction_scorer`. Groups, times and gaps are those of the pipeline's `DelayEmbedder`
    or other series step, and a forecast never crosses the end of a run. Rows that a splitter has shuffled or
    drawn at random are refused, where their times, index or readings show it.

    Parameters
    ----------
    horizon : int, default=1
        Steps ahead. Choose enough of them for the series to change, such as a quarter of its period.

    Returns
    -------
    callable
        ``scorer(estimator, X, y=None, *, sample_weight=None)``, which returns R² averaged over the channels.

    References
    ----------
    Sugihara and May (1990). Nonlinear forecasting as a way of distinguishing chaos from measurement error in
    time series. Nature 344, 734.

    Theiler (1986). Spurious dimension from correlation algorithms applied to limited time-series data.
    Physical Review A 34, 2427.

    Examples
    --------
    One reading of a wave does not tell whether it is rising.

    >>> import numpy as np
    >>> from skmanifoldot import DelayEmbedder
    >>> from skmanifoldot.metrics import make_forecast_scorer
    >>> wave = np.sin(0.3 * np.arange(1000))[:, None]
    >>> scorer = make_forecast_scorer(horizon=5)
    >>> [scorer(DelayEmbedder(n, 5).fit(wave), wave) > 0.9 for n in (0, 1)]
    [False, True]
    """
    check_number(horizon, "horizon", integer=True, at_least=1)
    return _requesting_weights(partial(_score, horizon=horizon))


def simplest_best(cv_results: Mapping[str, Any], metric: str = "score") -> int:
    """Pick the fewest delays and components within one standard error of the best score.

    Pass it as ``refit=`` to a search. The size of a candidate is the sum of its `n_delays`, `n_components`
    and `k`, in any step; "auto" counts as larger than any number. The better score settles ties. In a
    halving search, only the last round counts.

    Parameters
    ----------
    cv_results : dict
        The search's ``cv_results_``.
    metric : str, default="score"
        Which scorer to go by, if the search has several. Set it with `functools.partial`.

    Returns
    -------
    int
        The index of the chosen candidate.

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984). Classification and regression trees. Wadsworth.

    Examples
    --------
    >>> from skmanifoldot.metrics import simplest_best
    >>> simplest_best({
    ...     "params": [{"delayembedder__n_delays": n} for n in (0, 1, 2)],
    ...     "mean_test_score": [0.50, 0.90, 0.91],
    ...     "std_test_score": [0.02, 0.02, 0.02],
    ...     "split0_test_score": [0.48, 0.88, 0.89],
    ...     "split1_test_score": [0.52, 0.92, 0.93],
    ... })
    1
    """
    if f"mean_test_{metric}" not in cv_results:
        raise ValueError(
            f"The search has no scorer named {metric!r}. With several scorers, name one: "
            "refit=functools.partial(simplest_best, metric=name)."
        )
    scores = np.array(cv_results[f"mean_test_{metric}"], dtype=np.float64)
    if "iter" in cv_results:
        scores[np.asarray(cv_results["iter"]) < max(cv_results["iter"])] = np.nan
    if np.isnan(scores).all():
        raise ValueError("No candidate has a score. Search with error_score='raise' to see why.")
    best = np.nanargmax(scores)
    n_splits = sum(f"split{split}_test_{metric}" in cv_results for split in range(len(cv_results)))
    # A search reports the deviation of the folds as a population, not as a sample.
    standard_error = np.asarray(cv_results[f"std_test_{metric}"])[best] / np.sqrt(max(n_splits - 1, 1))
    as_good = np.flatnonzero(scores >= scores[best] - standard_error)
    return int(min(as_good, key=lambda index: (_size(cv_results["params"][index]), -scores[index])))


def _size(parameters: Mapping[str, Any]) -> tuple[int, int]:
    """How many sizes are left to the data, and the sum of the others."""
    sizes = [size for name, size in parameters.items() if name.split("__")[-1] in SIZE_PARAMETERS]
    stated = [int(size) for size in sizes if isinstance(size, Integral)]
    return len(sizes) - len(stated), sum(stated)


def _score(estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None, horizon: int) -> float:
    recording = _read_raw(estimator, X, horizon)
    raw = recording.values
    embedding = check_sample(transform_steps(estimator, X), "the embedding", ensure_all_finite="allow-nan")
    embedding = recording.at_places(embedding)
    weights = recording.at_places(check_weights(sample_weight, len(raw)))

    rows = np.flatnonzero(recording.age >= horizon) - horizon
    rows = rows[np.isfinite(embedding[rows]).all(axis=1) & np.isfinite(raw[rows + horizon]).all(axis=1)]
    rows = rows[weights[rows] > 0]
    # From the raw rows and not from the lags, so that it is the same for every candidate.
    exclusion = max(horizon, _theiler_window(recording))
    rows = thin(rows, max_search_points(len(rows), exclusion))
    score = _neighbour_r2(
        embedding[rows], raw[rows + horizon], weights[rows], recording.clock()[rows], exclusion
    )
    if horizon and recording.rule is None and score < CHANCE_R2 and len(raw) >= FEWEST_TESTED_ROWS:
        _refuse_shuffled(raw, recording.age, horizon)
    return score


def _read_raw(estimator: Any, X: Any, horizon: int) -> Recording:
    """Read `X` as the estimator's first series step would. Independent rows are runs of one."""
    reader = next((step for step in nested_steps(estimator) if isinstance(step, SeriesTransformer)), None)
    is_series = reader.layout == "series" if reader else horizon > 0
    if is_series:
        recording = reader._read_raw(X) if reader else read_series(X, "X", None, None)
        _refuse_subsampled(X, recording)
        return recording
    if horizon:
        raise ValueError("Histories end at the present, so they have no future. Use reconstruction_scorer.")
    raw = check_sample(X, "X", allow_nd=True, ensure_all_finite="allow-nan")
    return Recording.of_runs(raw.reshape(len(raw), -1), np.ones(len(raw), dtype=np.intp))


def _theiler_window(recording: Recording) -> int:
    longest = min(recording.age.max(), int(MAX_THEILER_FRACTION * len(recording.age)))
    return longest and min(time_scale(standardise(recording.values), recording.age).correlation_time, longest)


def _neighbour_r2(
    embedding: Floats, wanted: Floats, weights: Floats, clock: Integers, exclusion: int
) -> float:
    # Jitter equal rows apart. A tree cannot split them, and would give them all the same neighbours.
    shifted = embedding - embedding[:1]
    embedding = np.random.default_rng(0).normal(shifted, TIE_JITTER * (np.abs(shifted).max(initial=0) or 1))
    queries = subsample(len(embedding), MAX_SCORED_ROWS)
    neighbours, found = neighbours_apart_in_time(embedding, clock, queries, N_NEIGHBOURS, exclusion)
    if found.sum() < 2:
        raise ValueError(
            f"Only {len(embedding)} held-out rows can be scored, too few for each to have {N_NEIGHBOURS} "
            "neighbours at other times. Use larger folds or a shorter horizon."
        )
    queries, wanted = queries[found], wanted[:, np.ptp(wanted, axis=0) > 0]
    if not wanted.size:
        raise ValueError("The held-out readings are constant, so R² is undefined. Use larger folds.")
    predicted = wanted[neighbours[found]].mean(axis=1)
    return float(r2_score(wanted[queries], predicted, sample_weight=weights[queries]))


def _refuse_subsampled(X: Any, recording: Recording) -> None:
    """Refuse rows that a splitter has drawn at random, as their times or else their integer index show."""
    if recording.intervals is not None:
        steps = recording.intervals[~np.isnan(recording.intervals)]
        source, remedy = "times", "set DelayEmbedder's max_gap"
    elif recording.rule is None and isinstance(X, pd.DataFrame | pd.Series) and X.index.dtype.kind in "iu":
        adjacent = (recording.age[recording.places[1:]] > 0) & (np.diff(recording.places) == 1)
        steps = np.diff(X.index.to_numpy(np.float64))[adjacent]
        source, remedy = "index", "call reset_index(drop=True)"
    else:
        return
    # An index that does not always rise holds mere labels.
    if not len(steps) or (source == "index" and steps.min() <= 0):
        return
    broken = np.mean(steps >= SKIPPING_STEP * np.quantile(steps, SHORT_STEP_QUANTILE))
    if broken > MAX_BROKEN_STEPS:
        raise ValueError(
            f"By their {source}, {broken:.0%} of the held-out rows do not follow the row before. "
            f"{KEEP_ROWS_TOGETHER} If the rows are consecutive steps, {remedy}."
        )


def _refuse_shuffled(raw: Floats, age: Integers, horizon: int) -> None:
    """Refuse readings that do not depend on their recent past. Pearson's χ² sees any kind of dependence."""
    series = standardise(raw)
    edges = np.nanquantile(series, np.arange(1, DEPENDENCE_BINS) / DEPENDENCE_BINS, axis=0)
    bins = (series > edges[:, None]).sum(axis=0)
    p_values = []
    for lag in {*range(1, DEPENDENCE_LAGS + 1), horizon}:
        later = np.flatnonzero(age >= lag)
        for channel in bins.T if len(later) else ():
            counts = stats.contingency.crosstab(channel[later - lag], channel[later]).count
            p_values.append(stats.chi2_contingency(counts).pvalue)
    if min(p_values) >= DEPENDENCE_LEVEL / len(p_values):
        raise ValueError(
            "The held-out readings do not depend on those before them, so they are out of order or pure "
            f"noise, and no candidate can forecast them. {KEEP_ROWS_TOGETHER}"
        )
