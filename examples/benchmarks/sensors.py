"""DelayTransport beside the monotone map and training on true pairs, and its speed beside POT.

With a folder, measured recordings are translated too. It holds CSV files from PhysioNet and the Santa Fe
competition, with the names and columns in MEASURED.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import ot
import pandas as pd
from scipy.integrate import odeint
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import CumulativeTransport1D, DelayEmbedder, DelayTransport, Phase, to_histories
from skmanifoldot.datasets import make_lorenz

# Name, file, the source's columns, the target's, and the steps of the running median that is subtracted.
MEASURED = [
    ("ECG to arterial pressure", "icu_ecg_pressure.csv", ["MCL1"], ["ABP"], 375),
    ("Arterial pressure to ECG", "icu_ecg_pressure.csv", ["ABP"], ["MCL1"], 375),
    ("One ECG lead to three", "ecg_ptb_15_leads.csv", ["i"], ["v1", "v4", "vz"], 375),
    ("ECG lead V2 to II", "ecg_ptb_15_leads.csv", ["v2"], ["ii"], 375),
    ("ECG lead MLII to V5, 360 Hz", "ecg_mitbih100_two_lead.csv", ["MLII"], ["V5"], 1081),
    ("ECG to a noisy finger pulse", "icu_ecg_pleth.csv", ["II"], ["PLETH"], 375),
]


def flow(field, start, step, n_rows):
    return odeint(lambda state, _: field(*state), start, step * np.arange(n_rows + 1000))[1000:].T


def iterate(step, state, n_rows):
    return np.array([state := step(*state) for _ in range(n_rows + 100)][100:]).T


def simulated(rng):
    """Yield names, and simultaneous readings of two sensors."""
    x, y, z = make_lorenz(60_000, random_state=rng)[0].to_numpy().T
    yield "Lorenz x to z", x, z
    yield "Lorenz z to x, which has no map", z, x
    x, y, z = flow(lambda x, y, z: (-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)), rng.random(3), 0.15, 60_000)
    yield "Rössler x to a folded y", x, np.cos(y / 4)
    yield "Rössler y to x and z", y, np.c_[x, z]
    x, y = flow(lambda x, y: (y, 3 * (1 - x * x) * y - x), rng.random(2), 0.11, 30_000)
    yield "Van der Pol x to y² + x", x, y**2 + x
    x, y = iterate(lambda x, y: (1 - 1.4 * x * x + y, 0.3 * x), rng.random(2) / 10, 15_000)
    yield "Hénon x to x² + 2y", x, x**2 + 2 * y
    (z,) = iterate(lambda z: (z + 0.03 * (z - z**3 + 0.15) + 0.13 * rng.normal(),), [0.0], 600_000)
    yield "Double well, driven by noise", np.exp(z / 2), np.sin(1.8 * z + 0.8)


def measured(folder):
    intensity = pd.read_csv(folder / "santafe_laser.csv")["intensity"].to_numpy(float)
    yield "Laser to a fold of it", intensity, np.abs(np.log(intensity + 5) - 4)
    for name, file, ours, theirs, width in MEASURED:
        table = pd.read_csv(folder / file)[ours + theirs]
        table = table - table.rolling(width, center=True, min_periods=1).median()
        yield name, table[ours].to_numpy(), table[theirs].to_numpy()


def r2(guess, truth, shifts=0):
    """Averaged over the channels and away from the ends, at the best shift."""
    inner = slice(max(shifts, 200), -max(shifts, 200))
    errors = [np.square(np.roll(guess, shift, axis=0) - truth)[inner] for shift in range(-shifts, shifts + 1)]
    return max(1 - np.mean(error.mean(axis=0) / truth.var(axis=0)) for error in errors)


def accuracy(name, ours, theirs, noise, rng):
    """The source is one sensor's first third, the target the other's second, and the last third judges."""
    clean = [readings.reshape(len(readings), -1) for readings in (ours, theirs)]
    (source, _, new), (beside, target, _) = (
        np.array_split(rng.normal(x, noise * x.std(0)), 3) for x in clean
    )
    truth, anchors = np.array_split(clean[1], 3)[2], np.full_like(beside, np.nan)
    rows = rng.choice(len(anchors), 30, replace=False)
    anchors[rows] = beside[rows]

    model, anchored = DelayTransport(target).fit(source), DelayTransport(target).fit(source, anchors=anchors)
    repeated = new.repeat(target.shape[1], axis=1)
    monotone = [CumulativeTransport1D(target, increasing=up).fit(repeated) for up in (True, False)]
    embedders = [DelayEmbedder(n_delays, max(1, model.cycle_ // 16)) for n_delays in (0, 2, 5, 12)]
    paired = [
        make_pipeline(StandardScaler(), step, KNeighborsRegressor(10)).fit(source, beside)
        for step in embedders
    ]
    scores = (
        r2(model.transform(new), truth, model.cycle_),
        r2(anchored.transform(new), truth),
        max(r2(fitted.transform(repeated), truth, model.cycle_) for fitted in monotone),
        max(r2(fitted.predict(new), truth) for fitted in paired),
    )
    return name, *(f"{score:.3f}" for score in scores), f"{model.mismatch_:.2f}"


def speeds():
    readings = make_lorenz(2_000_000, random_state=0)[0].to_numpy()
    first, second = (to_histories(half, 24)[:4000] for half in np.split(readings[:200_000, 2], 2))
    peer = best_time(lambda: ot.emd([], [], ot.dist(first, second), numItermax=10**9), 1)[0]
    for n_rows in (2000, 20_000, 200_000, 1_000_000):
        yield speed(readings[:n_rows, :1], readings[-n_rows:, 2:], peer)


def speed(source, target, peer):
    seconds, model = best_time(lambda: DelayTransport(target).fit(source))
    memory = peak_megabytes(lambda: model.fit(source))
    others = (lambda: model.transform(source), lambda: Phase().fit_transform(target))
    return f"{len(source):,}", seconds, peer / seconds, memory, *(best_time(job)[0] for job in others)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where the measured recordings are")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    warnings.filterwarnings("ignore", message=".*mismatch")
    pairs = [(*pair, 0.02) for pair in simulated(rng)]
    pairs += [(*pair, 0.0) for pair in measured(folder)] if folder else []
    header = ["Pair", "No anchors", "30 anchors", "Monotone map", "True pairs", "`mismatch_`"]
    print_table(header, (accuracy(*pair, rng) for pair in pairs))
    print_table(
        ["Rows a side", "`fit`, s", "`ot.emd` / `fit`", "MB", "`transform`, s", "`Phase`, s"], speeds()
    )
