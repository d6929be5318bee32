"""False alarms and power of find_singularities, on generated samples. An argument sets the repeats."""

import sys

import numpy as np
from timing import print_table

from skmanifoldot import find_singularities
from skmanifoldot.datasets import fold, many_folds

SIZES = (200, 1000, 5000, 50_000)


def mixed(rng, share, first, second):
    return np.where(rng.random(len(first)) < share, first, second)


def cubic(x):
    return x**3 - 2 / 3 * x


SMOOTH = {
    "uniform": lambda rng, n: rng.random(n),
    "normal": lambda rng, n: rng.normal(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "beta(2, 5)": lambda rng, n: rng.beta(2, 5, n),
    "gamma(1.3)": lambda rng, n: rng.gamma(1.3, size=n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "Laplace": lambda rng, n: rng.laplace(size=n),
    "triangular": lambda rng, n: rng.triangular(0, 0.2, 1, n),
    "lognormal(1)": lambda rng, n: rng.lognormal(size=n),
    "lognormal(2)": lambda rng, n: rng.lognormal(0, 2, n),
    "Pareto(1)": lambda rng, n: rng.pareto(1, n),
    "two humps": lambda rng, n: rng.normal(size=n) + 4 * rng.integers(2, size=n),
    "far clusters": lambda rng, n: rng.normal(size=n) + 30 * rng.integers(3, size=n),
    "narrow peak on a normal": lambda rng, n: rng.normal(size=n) * np.where(rng.random(n) < 0.2, 0.05, 1),
    "fold with noise 0.05": lambda rng, n: rng.normal(fold(rng.random(n)), 0.05),
    "normal, rounded to 0.1": lambda rng, n: rng.normal(size=n).round(1),
    "normal, rounded to 0.001": lambda rng, n: rng.normal(size=n).round(3),
    "exponential, rounded to 0.1": lambda rng, n: rng.exponential(size=n).round(1),
    "lognormal, rounded to 0.1": lambda rng, n: rng.lognormal(size=n).round(1),
    "uniform, rounded to 0.01": lambda rng, n: rng.random(n).round(2),
    "normal, rounded in other units": lambda rng, n: (rng.normal(60, 15, n).round() / 1.8).round(1),
    "normal with an atom": lambda rng, n: mixed(rng, 0.2, np.zeros(n), rng.normal(size=n)),
    "clipped normal": lambda rng, n: rng.normal(size=n).clip(-0.5, 1),
    "resampled normal": lambda rng, n: rng.choice(rng.normal(size=n), n),
}

# Each sampler comes with the singularities that count: kind, location and tolerance.
SINGULAR = {
    "fold: jump": (lambda rng, n: fold(rng.random(n)), [("jump", 0.5, 0.03)]),
    "fold: pole": (lambda rng, n: fold(rng.random(n)), [("pole", 1, 0.01)]),
    "fold, rounded to 0.001: both": (
        lambda rng, n: fold(rng.random(n)).round(3),
        [("jump", 0.5, 0.03), ("pole", 1, 0.01)],
    ),
    "fold, rounded to 0.01: both": (
        lambda rng, n: fold(rng.random(n)).round(2),
        [("jump", 0.5, 0.03), ("pole", 1, 0.02)],
    ),
    "cusp slice: both inner poles": (
        lambda rng, n: cubic(rng.uniform(-1, 1, n)),
        [("pole", -0.2095, 0.01), ("pole", 0.2095, 0.01)],
    ),
    "cusp slice, rounded to 0.001: both": (
        lambda rng, n: cubic(rng.uniform(-1, 1, n)).round(3),
        [("pole", -0.2095, 0.01), ("pole", 0.2095, 0.01)],
    ),
    "many folds: all five poles": (
        lambda rng, n: many_folds(rng.random(n)),
        [("pole", location, 0.01) for location in (0.0898, 0.3102, 0.4898, 0.7102, 1.1102)],
    ),
    "arcsine: both poles": (lambda rng, n: rng.beta(0.5, 0.5, n), [("pole", 0, 0.01), ("pole", 1, 0.01)]),
    "cube of a uniform: pole": (lambda rng, n: rng.uniform(-1, 1, n) ** 3, [("pole", 0, 0.01)]),
    "gamma(0.8): weak pole": (lambda rng, n: rng.gamma(0.8, size=n), [("pole", 0, 0.01)]),
    "product of normals: log pole": (
        lambda rng, n: rng.normal(size=n) * rng.normal(size=n),
        [("pole", 0, 0.02)],
    ),
    "step by 3": (lambda rng, n: rng.random(n) + (rng.random(n) < 0.75), [("jump", 1, 0.05)]),
    "step by 1.5": (lambda rng, n: rng.random(n) + (rng.random(n) < 0.6), [("jump", 1, 0.05)]),
    "step by 2 in a normal": (
        lambda rng, n: np.abs(rng.normal(size=n)) * np.where(rng.random(n) < 2 / 3, 1, -1),
        [("jump", 0, 0.1)],
    ),
}


def share(draw, n, repeats, holds):
    tables = (
        find_singularities(draw(np.random.default_rng([n, seed, repeats]), n)) for seed in range(repeats)
    )
    return f"{np.mean([holds(table) for table in tables]):.0%}"


def has_all(expected):
    def holds(found):
        return all(
            ((found["kind"] == kind) & ((found["location"] - location).abs() < tolerance)).any()
            for kind, location, tolerance in expected
        )

    return holds


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 15
    columns = [f"{n:,} rows" for n in SIZES]
    print_table(
        ["False alarms", *columns],
        (
            [name, *(share(draw, n, repeats, lambda found: len(found) > 0) for n in SIZES)]
            for name, draw in SMOOTH.items()
        ),
    )
    print_table(
        ["Found", *columns],
        (
            [name, *(share(draw, n, repeats, has_all(expected)) for n in SIZES)]
            for name, (draw, expected) in SINGULAR.items()
        ),
    )
