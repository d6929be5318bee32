"""Long frames against pandas' groupby.shift, and marginals against QuantileTransformer."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.preprocessing import QuantileTransformer
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import CumulativeTransport1D, DelayEmbedder

N_DELAYS = 3
SIZES = (100_000, 1_000_000)


def shuffled_frame(n_rows, run_length, named):
    """Noisy waves in runs of equal length, with integer ids and times, or else names and dates."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(n_rows)
    ids, times = np.divmod(rows, run_length)
    if named:
        ids, times = np.char.add("sensor", ids.astype(str)), pd.to_datetime(times, unit="m", utc=True)
    return pd.DataFrame({"id": ids, "t": times, "y": rng.normal(np.sin(0.3 * rows), 0.05)})


def lags_in_pandas(frame):
    readings = frame.sort_values(["id", "t"]).groupby("id")["y"]
    return (
        pd.DataFrame({lag: readings.shift(lag) for lag in range(N_DELAYS + 1)})
        .reindex(frame.index)
        .to_numpy()
    )


def compare(ours, peer):
    """Both times, the speed-up, our memory and the largest difference where the peer has a value."""
    (our_seconds, result), (peer_seconds, expected) = best_time(ours), best_time(peer)
    difference = np.nanmax(np.abs(result - expected))
    return our_seconds, peer_seconds, peer_seconds / our_seconds, peak_megabytes(ours), difference


def embeddings():
    cases = [(10, False, "nan"), (1000, True, "nan"), (10, False, "nearest"), (1000, True, "nearest")]
    for run_length, named, incomplete in cases:
        embedder = DelayEmbedder(N_DELAYS, group="id", time="t", incomplete=incomplete)
        for n_rows in SIZES:
            frame = shuffled_frame(n_rows, run_length, named)
            figures = compare(partial(embedder.fit_transform, frame), partial(lags_in_pandas, frame))
            yield n_rows, run_length, "names, dates" if named else "integers", incomplete, *figures


def marginals():
    for n_rows in SIZES:
        X = np.random.default_rng(0).lognormal(size=(n_rows, 3))
        ours, peer = CumulativeTransport1D(), QuantileTransformer(subsample=None)
        yield n_rows, *compare(partial(ours.fit_transform, X), partial(peer.fit_transform, X))


if __name__ == "__main__":
    figures = ["Speed-up", "Peak MB", "Largest difference"]
    print_table(
        [
            "Shuffled rows",
            "Run length",
            "Keys",
            "incomplete",
            "DelayEmbedder, s",
            "groupby.shift, s",
            *figures,
        ],
        embeddings(),
    )
    print_table(
        ["Rows of 3 columns", "CumulativeTransport1D, s", "QuantileTransformer, s", *figures], marginals()
    )
