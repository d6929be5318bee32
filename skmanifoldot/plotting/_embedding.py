"""Display of rows in their new coordinates."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_length, check_number
from skmanifoldot.plotting._common import axes_or_new, scatter_style, transform


class EmbeddingDisplay:
    """Rows in two or three coordinates, or one coordinate against the colour or the row number.

    Parameters
    ----------
    coordinates : ndarray of shape (n_samples, 1 to 3)
        What to draw.
    names : sequence of str, default=None
        The label of each coordinate.
    color : array-like of shape (n_samples,), default=None
        A number for each row, shown with a colour bar, or a label, shown with a legend.

    Attributes
    ----------
    scatter_ : matplotlib PathCollection
        The points.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from skmanifoldot import DiffusionMap
    >>> from skmanifoldot.datasets import make_closed_curve
    >>> from skmanifoldot.plotting import EmbeddingDisplay
    >>> histories, state = make_closed_curve(random_state=0)
    >>> display = EmbeddingDisplay.from_estimator(DiffusionMap().fit(histories), histories, color=state)
    >>> display.ax_.get_xlabel()
    'diffusionmap0'
    """

    def __init__(self, coordinates: Floats, *, names: Sequence[str] | None = None, color: Any = None) -> None:
        self.coordinates = coordinates
        self.names = names
        self.color = color

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        color: Any = None,
        components: Sequence[int] | None = None,
        colorbar: bool = True,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Transform rows and draw them.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer, pipeline or search. A final predictor is left out.
        X : array-like
            The rows, as the estimator takes them.
        color : array-like of shape (n_samples,), default=None
            A number or a label for each row.
        components : sequence of int, default=None
            One to three output columns; by default the first two. Three need 3-D axes.
        colorbar : bool, default=True
            Whether to explain the colours, with a bar or a legend.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        **style
            Passed to matplotlib's `scatter`.

        Returns
        -------
        EmbeddingDisplay
        """
        rows, step = transform(estimator, X)
        columns = list(range(rows.shape[1])[:2] if components is None else components)
        for column in columns:
            check_number(column, "Each of components", integer=True, at_least=0, at_most=rows.shape[1] - 1)
        names = step.get_feature_names_out()[columns] if hasattr(step, "get_feature_names_out") else None
        return cls(rows[:, columns], names=names, color=color).plot(ax, colorbar=colorbar, **style)

    def plot(self, ax: Any = None, *, colorbar: bool = True, **style: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        colorbar : bool, default=True
            Whether to explain the colours, with a bar or a legend.
        **style
            Passed to matplotlib's `scatter`.

        Returns
        -------
        self
        """
        columns = list(np.atleast_2d(np.asarray(self.coordinates).T))
        if not 1 <= len(columns) <= 3:
            raise ValueError(f"{len(columns)} coordinates cannot be drawn. Choose one to three components.")
        names = [f"coordinate {k}" for k in range(len(columns))] if self.names is None else list(self.names)
        n_rows, color_name = len(columns[0]), str(getattr(self.color, "name", None) or "")
        values, labels = _read_color(self.color, n_rows)
        if len(columns) == 1:
            by_color = values is not None and labels is None
            columns.insert(0, values if by_color else np.arange(n_rows))
            names.insert(0, (color_name or "colour") if by_color else "row")

        ax = axes_or_new(ax, subplot_kw={"projection": "3d" if len(columns) == 3 else None})
        if len(columns) == 3 and ax.name != "3d":
            raise ValueError("Three components need 3-D axes. Make ax with projection='3d'.")
        palette = {} if labels is None else _palette(len(labels))
        self.scatter_ = ax.scatter(*columns, c=values, **scatter_style(n_rows) | palette | style)
        ax.set(**{f"{axis}label": name for axis, name in zip("xyz", names, strict=False)})
        if colorbar and labels is not None:
            ax.legend(self.scatter_.legend_elements(num=None)[0], labels, title=color_name, frameon=False)
        elif colorbar and values is not None:
            ax.figure.colorbar(self.scatter_, ax=ax, label=color_name)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _read_color(color: Any, n_rows: int) -> tuple[Any, list[str] | None]:
    """Return a number for each row and, if the colours are labels, the label that each number stands for."""
    if color is None:
        return None, None
    check_length(color, n_rows, "color")
    series = color if isinstance(color, pd.Series) else pd.Series(np.asarray(color).reshape(n_rows))
    if series.dtype.kind in "iuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan), None
    codes, labels = pd.factorize(series, sort=True, use_na_sentinel=False)
    return codes, [str(label) for label in labels]


def _palette(n_labels: int) -> dict[str, Any]:
    return {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if n_labels <= 10 else {"cmap": "turbo"}
