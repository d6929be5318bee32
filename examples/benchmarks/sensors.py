"""DelayTransport beside ridge and DiffusionRegressor on the same anchors, and its speed beside POT.

With a folder, measured recordings are translated too. It holds these files, with an array for each channel:

- icu_records.npz, as r06_II: the BIDMC recordings of PhysioNet, at 125 Hz
- body_sensors.npz, as flat_p1_rleg_gz: Daily and Sports Activities, from the UCI repository
- silverbox.npz, as u and y: the input and the output of the Silverbox circuit

and these tables of slow sensors:

- air_quality_uci.csv: the Air Quality data of the UCI repository, as distributed
- purpleair_daily.csv, with the columns sensor, date, reference and purpleair: daily PM2.5, by Mathieu et al.
- gas_furnace.csv, with the gas feed and the CO2 output: series J of Box and Jenkins
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import ot
import pandas as pd
from scipy.integrate import odeint
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import best_time, print_table

from skmanifoldot import DelayTransport, DiffusionRegressor, to_histories
from skmanifoldot.datasets import make_lorenz

N_ANCHORS, N_DRAWS = 30, 3
# Two records of one patient.
VISITS = [(6, 8), (7, 6), (8, 9), (9, 7), (20, 21), (21, 23), (22, 23), (23, 20), (38, 39), (39, 38)]
CHANNELS = {
    "ECG to finger pulse": ("II", "PLETH"),
    "ECG to blood pressure": ("II", "ABP"),
    "Finger pulse to ECG": ("PLETH", "II"),
}
ACTIVITIES = ["flat", "incline", "run", "crosstrainer", "cycle"]
LIMBS = {"Leg to leg": ("rleg_gz", "lleg_gz"), "Leg to torso": ("rleg_gz", "torso_ax")}
# Gas sensors and their reference analysers.
GASES = [("S1", "CO"), ("S2", "C6H6"), ("S3", "NOx"), ("S4", "NO2"), ("S5", "NOx"), ("S2", "CO")]
GASES += [("S5", "NO2"), ("S1", "C6H6"), ("S3", "CO"), ("S1", "NOx"), ("S5", "CO"), ("S3", "C6H6")]


def simulated(rng):
    """Yield a name, and cases: two sensors together, the second on another day, and the steps in a cycle."""

    def flow(field, step):
        return odeint(lambda state, _: field(*state), 1 + rng.random(3), step * np.arange(31_000))[1000:].T

    def case(*readings, cycle):
        return [(*(rng.normal(x, 0.02 * x.std()) for x in readings), cycle)]

    today, other = (
        make_lorenz(30_000, step=step, random_state=rng)[0].to_numpy().T for step in (0.02, 0.025)
    )
    yield "Lorenz x to z, 25% faster", case(today[0], today[2], other[2], cycle=38)
    today, other = (flow(lambda x, y, z: (-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)), h) for h in (0.15, 0.12))
    yield (
        "Rössler x to a folded y, 20% slower",
        case(today[0], np.cos(today[1] / 4), np.cos(other[1] / 4), cycle=40),
    )


def measured(folder):
    icu, body, circuit = (
        np.load(folder / f"{name}.npz") for name in ("icu_records", "body_sensors", "silverbox")
    )
    for name, (ours, theirs) in CHANNELS.items():
        keys = [(f"r{a:02}_{ours}", f"r{a:02}_{theirs}", f"r{b:02}_{theirs}") for a, b in VISITS]
        yield (
            f"{name}, two visits",
            [(*(icu[key] for key in case), 125) for case in keys if set(case) <= set(icu)],
        )
    for name, (ours, theirs) in LIMBS.items():
        keys = [
            (f"{activity}_p{a}_{ours}", f"{activity}_p{a}_{theirs}", f"{activity}_p{b}_{theirs}")
            for activity, (a, b) in product(ACTIVITIES, [(2, 3), (3, 1)])
        ]
        yield f"{name}, two people", [(*(body[key] for key in case), 30) for case in keys]
    (force, _), (response, later) = (np.array_split(circuit[key], 2) for key in "uy")
    yield "Forced circuit", [(force, response, later, 40)]


def r2(guess, truth, shifts=0):
    """Away from the ends, at the best shift."""
    errors = [
        np.square(np.roll(guess.ravel(), k) - truth)[200:-200].mean() for k in range(-shifts, shifts + 1)
    ]
    return 1 - min(errors) / truth.var()


def slow(folder):
    """Yield a name, and cases: the target, two sensors together, both again later, and the lags for peers."""

    def thirds(frame, ours, theirs, n_lags):
        first, second, last = (frame.iloc[rows] for rows in np.array_split(range(len(frame)), 3))
        return first[[theirs]], second[ours], second[theirs], last[ours], last[theirs], n_lags

    air = (
        pd.read_csv(folder / "air_quality_uci.csv", sep=";", decimal=",").dropna(subset="Date").iloc[:, 2:15]
    )
    air = air.replace(-200, np.nan).rename(columns=lambda name: name.removeprefix("PT08.").split("(")[0])
    yield "One gas sensor", [thirds(air, [ours], theirs, 3) for ours, theirs in GASES]
    array = ["S1", "S2", "S3", "S4", "S5", "T", "RH"]
    yield "Seven sensors of air", [thirds(air, array, gas, 3) for gas in ("CO", "NOx", "C6H6")]
    dust = pd.read_csv(folder / "purpleair_daily.csv", parse_dates=["date"])
    days = [rows.groupby("date").mean().asfreq("D") for _, rows in dust.groupby("sensor")]
    yield "Dust", [thirds(rows, ["purpleair"], "reference", 2) for rows in days]
    furnace = pd.read_csv(folder / "gas_furnace.csv", header=0, names=["gas", "co2"])
    first, last = furnace[:148], furnace[148:]
    yield "Gas furnace", [(last[["co2"]], first[["gas"]], first["co2"], last[["gas"]], last["co2"], 10)]


def forecasts(target, source, new, windows, new_windows, draws):
    """Return those of DelayTransport, ridge and DiffusionRegressor, for each draw of anchors."""
    is_read, is_new = (~np.isnan(each).any(axis=1) for each in (windows, new_windows))
    results = np.full((len(draws), 3, len(new)), np.nan)
    diffusion = make_pipeline(StandardScaler(), DiffusionRegressor())
    diffusion.fit(windows[is_read], np.transpose(draws)[is_read])
    results[:, 2, is_new] = diffusion.predict(new_windows[is_new]).T
    for result, anchors in zip(results, draws, strict=True):
        result[0] = DelayTransport(target).fit(source, anchors=anchors).transform(new)[:, 0]
        ridge, known = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))), ~np.isnan(anchors)
        result[1, is_new] = ridge.fit(windows[known], anchors[known]).predict(new_windows[is_new])
    return results


def at_rows(readings, rows):
    return np.where(np.isin(np.arange(len(readings)), rows), readings, np.nan)


def accuracy(ours, theirs, target, cycle, rng):
    """Fit on the first 60% of the simultaneous recording, and judge on the rest."""
    ours, theirs, target = (np.asarray(x, float) for x in (ours, theirs, target))
    n = int(0.6 * len(ours))
    source, new, truth = ours[:n, None], ours[n:, None], theirs[n:]
    lags = np.linspace(0, cycle - 1, 24).round().astype(int)
    windows = ours[(np.arange(len(ours))[:, None] - lags).clip(0)]
    draws = [
        at_rows(theirs[:n], rng.choice(np.arange(200, n), N_ANCHORS, replace=False)) for _ in range(N_DRAWS)
    ]
    results = forecasts(target[:, None], source, new, windows[:n], windows[n:], draws)
    anchored = np.median(np.apply_along_axis(r2, 2, results, truth), axis=0)
    plain = DelayTransport(target[:, None]).fit(source).transform(new)
    models = RidgeCV(np.logspace(-3, 3, 13)), KNeighborsRegressor(10, weights="distance")
    paired = max(r2(model.fit(windows[:n], theirs[:n]).predict(windows[n:]), truth) for model in models)
    return r2(plain, truth), r2(plain, truth, cycle), *anchored, paired


def slow_accuracy(target, source, beside, new, truth, n_lags, rng):
    """With scattered anchors, and with consecutive ones."""
    windows, new_windows = (
        np.hstack([frame.shift(lag).fillna(frame) for lag in range(n_lags)]) for frame in (source, new)
    )
    usable, draws = np.flatnonzero(source.notna().all(axis=1) & beside.notna()), []
    for first in rng.integers(len(usable) - N_ANCHORS, size=2 * N_DRAWS + 1):
        scattered, in_a_row = rng.choice(usable, N_ANCHORS, replace=False), usable[first:][:N_ANCHORS]
        draws += [at_rows(beside, scattered), at_rows(beside, in_a_row)]
    results = forecasts(target, source, new, windows, new_windows, draws).reshape(-1, len(new))
    is_judged = new.notna().all(axis=1) & truth.notna()
    return np.median(
        np.reshape([r2_score(truth[is_judged], each[is_judged]) for each in results], (-1, 6)), axis=0
    )


def print_medians(columns, scores):
    rows = (
        (name, str(len(rows)), *(f"{x:.2f}" for x in np.median(rows, axis=0)))
        for name, rows in scores.items()
    )
    print_table(["Sensors", "Pairs", *columns], rows)


def speeds(rng):
    """Lorenz x to z, with the target 20% faster."""
    today, other = (make_lorenz(1_000_000, step=step, random_state=0)[0].to_numpy() for step in (0.02, 0.024))
    first, second = (to_histories(half, 24)[:4000] for half in np.split(today[:200_000, 2], 2))
    peer = best_time(lambda: ot.emd([], [], ot.dist(first, second), numItermax=10**9), 1)[0]
    for n_rows in (20_000, 1_000_000):
        anchors = pd.Series(today[:n_rows, 2]).sample(N_ANCHORS, random_state=rng).reindex(range(n_rows))
        yield speed(today[:n_rows, :1], other[-n_rows:, 2:], anchors.to_numpy(), peer)


def speed(source, target, anchors, peer):
    seconds, model = best_time(lambda: DelayTransport(target).fit(source, anchors=anchors))
    return f"{len(source):,}", seconds, peer / seconds, best_time(lambda: model.transform(source))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="where the measured recordings are")
    folder, rng = parser.parse_args().folder, np.random.default_rng(0)
    warnings.filterwarnings("ignore", message="The translation")
    kinds = [*simulated(rng), *(measured(folder) if folder else [])]
    scores = {name: [accuracy(*case, rng) for case in cases] for name, cases in kinds}
    if folder:
        scores["All visits and people"] = [row for name in scores if ", two " in name for row in scores[name]]
    models = ["30 anchors", "Ridge", "`DiffusionRegressor`"]
    print_medians(["No anchors", "At the best shift", *models, "All rows paired"], scores)
    if folder:
        scores = {name: [slow_accuracy(*case, rng) for case in cases] for name, cases in slow(folder)}
        scores["All slow sensors"] = [row for rows in scores.values() for row in rows]
        print_medians([*models, "30 in a row", *models[1:]], scores)
    print_table(["Rows a side", "`fit`, s", "`ot.emd` / `fit`", "`transform`, s"], speeds(rng))
