"""What the displays share: their axes, their accent colour, and finding a step in a pipeline."""

from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._composites import steps, transform_steps, transformers
from skmanifoldot._typing import Floats

# Marks what was chosen or found.
ACCENT = "C3"
MUTED = "0.6"


class Display:
    """A display without options, which `_draw` fills in."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of them, default=None
            Where to draw, one for each panel; by default in a new figure. A single Axes is split for two.

        Returns
        -------
        self
        """
        self.ax_ = self._draw(ax)
        self.figure_ = np.ravel(self.ax_)[0].figure
        return self

    def _draw(self, ax: Any) -> Any:
        raise NotImplementedError


def axes_or_new(ax: Any, **options: Any) -> Any:
    """Return `ax`, or the axes of a new figure made with `options`."""
    return plt.subplots(layout="constrained", **options)[1] if ax is None else ax


def panel_axes(ax: Any, n_panels: int) -> Any:
    """Return one Axes for each panel: new ones, those in `ax`, or the parts of a single one."""
    axes = np.ravel(axes_or_new(ax, ncols=n_panels, figsize=(4.5 * n_panels, 3.5)))
    if len(axes) == 1 < n_panels:
        axes[0].set_axis_off()
        grid = axes[0].get_subplotspec().subgridspec(1, n_panels)
        return np.array([axes[0].figure.add_subplot(place) for place in grid])
    if len(axes) != n_panels:
        raise ValueError(f"ax holds {len(axes)} Axes, but there are {n_panels} panels. Pass one for each.")
    return axes


def scatter_style(n_points: int) -> dict[str, Any]:
    """Return scatter options that keep any number of points legible, and the saved file small."""
    return {"s": float(np.clip(20_000 / n_points, 0.5, 25)), "linewidths": 0, "rasterized": n_points > 5000}


def last_step_with(estimator: Any, attribute: str, wanted: str) -> Any:
    """Return the last step that has a fitted `attribute`; `wanted` names its class."""
    check_is_fitted(estimator)
    for step in reversed(steps(estimator)):
        if hasattr(step, attribute):
            return step
    raise ValueError(
        f"{type(estimator).__name__} has no {attribute}. Pass a fitted {wanted}, or a pipeline with one."
    )


def transform(estimator: Any, X: Any) -> tuple[Floats, Any]:
    """Pass `X` through the steps that come before any final predictor. Return the rows and the last step."""
    check_is_fitted(estimator)
    rows = np.asarray(transform_steps(estimator, X), dtype=np.float64)
    return rows, next(reversed(transformers(estimator)), None)
