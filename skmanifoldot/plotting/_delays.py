"""Display of the curves behind a delay embedding's automatic choices."""

from typing import Any, Self

from matplotlib.ticker import MaxNLocator

from skmanifoldot._typing import Floats
from skmanifoldot.plotting._common import ACCENT, Display, last_step_with, panel_axes


class DelaySelectionDisplay(Display):
    """The mutual information that chose `delay`, and the false neighbours that chose `n_delays`.

    Parameters
    ----------
    mutual_information : ndarray or None
        The information at the lags 0, 1, 2, ...; `None` leaves the curve out.
    false_neighbors : ndarray or None
        The fraction of false neighbours with 0, 1, 2, ... delays; `None` leaves the curve out.
    delay, n_delays : int
        The values in use.

    Attributes
    ----------
    lines_, choices_ : list of matplotlib Line2D
        Each curve, and the mark at its choice.
    ax_ : ndarray of matplotlib Axes
        The axes of each curve.
    figure_ : matplotlib Figure
        Their figure.

    References
    ----------
    Fraser and Swinney (1986). Independent coordinates for strange attractors from mutual information.
    Physical Review A 33, 1134.

    Kennel, Brown and Abarbanel (1992). Determining embedding dimension for phase-space reconstruction using
    a geometrical construction. Physical Review A 45, 3403.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import DelayEmbedder
    >>> from skmanifoldot.plotting import DelaySelectionDisplay
    >>> series = np.sin(np.arange(1000) / 7.3)[:, None]
    >>> display = DelaySelectionDisplay.from_estimator(DelayEmbedder("auto", "auto").fit(series))
    >>> len(display.ax_)
    2
    """

    def __init__(
        self, mutual_information: Floats | None, false_neighbors: Floats | None, delay: int, n_delays: int
    ) -> None:
        self.mutual_information = mutual_information
        self.false_neighbors = false_neighbors
        self.delay = delay
        self.n_delays = n_delays

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw a curve for each parameter that a fitted `DelayEmbedder` chose itself.

        Parameters
        ----------
        estimator : estimator
            A fitted `DelayEmbedder`, or a pipeline or search that holds one.
        ax : matplotlib Axes or sequence of them, default=None
            Where to draw, one for each curve; by default in a new figure. A single Axes is split for two.

        Returns
        -------
        DelaySelectionDisplay
        """
        model = last_step_with(estimator, "mutual_information_", "DelayEmbedder")
        return cls(model.mutual_information_, model.false_neighbors_, model.delay_, model.n_delays_).plot(ax)

    def _draw(self, ax: Any) -> Any:
        both = [
            (self.mutual_information, "mutual information (nats)", "delay", self.delay),
            (self.false_neighbors, "fraction of false neighbours", "n_delays", self.n_delays),
        ]
        panels = [(curve, *rest) for curve, *rest in both if curve is not None]
        if not panels:
            raise ValueError(
                "There is no curve to draw. Fit the DelayEmbedder with delay or n_delays 'auto'."
            )
        ax, self.lines_, self.choices_ = panel_axes(ax, len(panels)), [], []
        for axes, (curve, measure, parameter, choice) in zip(ax, panels, strict=True):
            self.lines_ += axes.plot(curve, ".-")
            self.choices_.append(axes.axvline(choice, color=ACCENT, ls="--", label=f"{parameter} = {choice}"))
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
            axes.set(xlabel=parameter, ylabel=measure)
            axes.legend(loc="upper right", framealpha=1)
        return ax
