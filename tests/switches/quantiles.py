"""Switches of the maps between quantiles, and of `GroupTransport`."""

from dataclasses import replace

import numpy as np
import pandas as pd

import skmanifoldot as sm
from skmanifoldot.datasets import fold
from tests.oracles import even_cube
from tests.switching import NEVER, Case

X, Y, new = (even_cube(2000, seed=seed) for seed in range(3))

columns = Case(
    sm.CumulativeTransport1D(3 * Y + 1),
    X,
    new,
    {"transform": 3 * new + 1},
    same={
        "transport._quantile_maps.BLOCK_VALUES": 100,
        "transport._quantile_maps._FEWEST_SORTED": 100,
        "density._samples._SORTED_AT_ONCE": 100,
    },
)
strips = replace(
    columns, given={"density._samples._SORTED_AT_ONCE": 100}, same={"density._samples._COLUMNS_AT_ONCE": 1}
)
rounded = replace(
    columns, X=X.round(2), new=new.round(2), same={"transport._quantile_maps._FEWEST_SORTED": 100}
)
folded = Case(
    sm.FoldedTransport1D(fold(Y[:, :1])),
    X[:, :1],
    new[:, :1],
    {"transform": fold(new[:, :1])},
    close={"transport._folding._FEWEST_ROWS": NEVER},
)


def by_site(rows, offset):
    site = np.arange(len(rows)) % 5
    return pd.DataFrame(rows + offset * site[:, None], columns=["a", "b"]).assign(site=site)


groups = Case(
    sm.GroupTransport(sm.GaussianTransport(by_site(Y, 2)), "site"),
    by_site(X, -1),
    by_site(new, -1),
    {"transform": by_site(new, 2)[["a", "b"]], "inverse_transform": by_site(new, -1)[["a", "b"]]},
    arguments={"inverse_transform": [by_site(new, 2)]},
    given={"transport.group._THREADED_SECONDS": NEVER},
    same={"transport.group._THREADED_SECONDS": 0},
)
windows = replace(
    groups,
    model=sm.GroupTransport(
        sm.CumulativeTransport1D(by_site(Y + 2, 0), source=by_site(X[::-1] - 1, 0), preserve="difference"),
        "site",
        window=3,
        period=5,
    ),
    X=by_site(X, 0),
    new=by_site(new, 0),
    answers={"transform": new + 3, "inverse_transform": new},
    arguments={"inverse_transform": [by_site(new + 3, 0)]},
    given={},
    same={"transport._quantile_maps.BLOCK_VALUES": 100},
)

NOT_MOVED = {
    "transport._base._FEWEST_DRAWS": "a floor on the points that stand in for a named target",
}
