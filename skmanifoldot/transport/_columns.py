"""Lining up the columns of a second sample with those of the training rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample, select_by_name


@dataclass(frozen=True)
class Columns:
    """The number of columns of `X`, their names if it had any, and the estimator to name in a message."""

    count: int
    names: list[str] | None
    owner: str

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Return the columns that `check_rows` recorded on an estimator."""
        names = getattr(estimator, "feature_names_in_", None)
        return cls(estimator.n_features_in_, None if names is None else list(names), type(estimator).__name__)

    def match(self, sample: Any, name: str, *, broadcast: bool = False, allow_nan: bool = False) -> Floats:
        """Return `sample` as float64 rows with these columns, in this order.

        A frame that shares any of the names, in any letter case, must have them all, and is matched by name.
        It may have more columns. Anything else is matched by position. With `broadcast`, one column that has
        none of the names serves for all.
        """
        if self.names is not None:
            sample = select_by_name(sample, self.names, name)
        if sample is None or np.isscalar(sample):
            raise ValueError(f"{name} must be a sample, with one row for each point; got {sample!r}.")
        rows = check_sample(sample, name, ensure_all_finite="allow-nan" if allow_nan else True)
        if rows.shape[1] == self.count:
            return rows
        if broadcast and rows.shape[1] == 1:
            return np.broadcast_to(rows, (len(rows), self.count))
        raise ValueError(
            f"{name} has {rows.shape[1]} features, but {self.owner} is expecting {self.count} "
            "features, as many as it was fitted on. Pass one column for each."
        )

    def label(self, column: int) -> str:
        """Name a column for a message."""
        return repr(column if self.names is None else self.names[column])
