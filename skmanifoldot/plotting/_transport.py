"""Display of a map of one variable between its two densities."""

from typing import Any, Self

import numpy as np

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_column, check_length, check_number, check_sample
from skmanifoldot.density.singularities import find_singularities
from skmanifoldot.plotting._common import ACCENT, MUTED, axes_or_new, scatter_style, transform

# The depth of a marginal panel, and its distance from the map, as fractions of the map's axes.
_DEPTH, _GAP = 0.22, 0.02


class TransportDisplay:
    """A transport map, with the source's density above it, the target's beside it, and their singularities.

    Parameters
    ----------
    inputs, outputs : array-like of shape (n_samples,)
        Points of the source and their images. Pairs with a NaN are left out.
    target : array-like, default=None
        A sample of the target; by default `outputs`.
    line : bool, default=False
        Whether to join the points, which suits outputs that are an exact function of the inputs.

    Attributes
    ----------
    map_ : matplotlib Line2D or PathCollection
        The map.
    source_singularities_, target_singularities_ : pandas.DataFrame or None
        What was marked, as `find_singularities` returns it.
    ax_, source_ax_, target_ax_ : matplotlib Axes
        The axes of the map and of the two densities. A title belongs on `source_ax_`, the top one.
    figure_ : matplotlib Figure
        Their figure.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot import CumulativeTransport1D
    >>> from skmanifoldot.datasets import make_fold
    >>> from skmanifoldot.plotting import TransportDisplay
    >>> readings, state = make_fold(20_000, length=1, random_state=0)
    >>> model = CumulativeTransport1D(target=readings).fit(state[:, None])
    >>> display = TransportDisplay.from_estimator(model, state[:, None])
    >>> display.target_singularities_["kind"].tolist()
    ['jump', 'pole']
    """

    def __init__(self, inputs: Any, outputs: Any, *, target: Any = None, line: bool = False) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.target = target
        self.line = line

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        column: int = 0,
        ax: Any = None,
        bins: int = 80,
        singularities: bool = True,
        **style: Any,
    ) -> Self:
        """Transport rows, and draw one column's images against its values.

        Parameters
        ----------
        estimator : estimator
            A fitted transport, or a pipeline or search that ends in one.
        X : array-like of shape (n_samples, n_features)
            Rows from the source.
        column : int, default=0
            The column to draw, of both the input and the output.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        bins : int, default=80
            The number of bins in each marginal density.
        singularities : bool, default=True
            Whether to mark the jumps and poles that `find_singularities` sees in the marginals.
        **style
            Passed to matplotlib's `plot` for a line, and to `scatter` otherwise.

        Returns
        -------
        TransportDisplay
        """
        outputs, step = transform(estimator, X)
        inputs = check_sample(X, "X", ensure_all_finite="allow-nan")
        check_number(
            column, "column", integer=True, at_least=0, at_most=min(inputs.shape[1], outputs.shape[1]) - 1
        )
        # Draw the target's own sample. Many rows mapped onto a small target would have a stepped density.
        target = None
        if hasattr(step, "maps_"):
            target = step.maps_[column].target.rows()
        elif hasattr(step, "target_") and getattr(step, "target_weight", None) is None:
            target = step.target_[:, column]
        line = inputs.shape[1] == 1 or (step is estimator and hasattr(step, "maps_"))
        display = cls(inputs[:, column], outputs[:, column], target=target, line=line)
        display.plot(ax, bins=bins, singularities=singularities, **style)
        if hasattr(estimator, "feature_names_in_"):
            display.ax_.set_xlabel(estimator.feature_names_in_[column])
        return display

    def plot(self, ax: Any = None, *, bins: int = 80, singularities: bool = True, **style: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        bins : int, default=80
            The number of bins in each marginal density.
        singularities : bool, default=True
            Whether to mark the jumps and poles that `find_singularities` sees in the marginals.
        **style
            Passed to matplotlib's `plot` for a line, and to `scatter` otherwise.

        Returns
        -------
        self
        """
        check_number(bins, "bins", integer=True, at_least=1)
        inputs, outputs = check_column(self.inputs, "inputs"), check_column(self.outputs, "outputs")
        check_length(outputs, len(inputs), "outputs")
        target = outputs if self.target is None else check_column(self.target, "target")

        ax = axes_or_new(ax, figsize=(5.5, 5))
        if self.line:
            order = np.argsort(inputs)
            (self.map_,) = ax.plot(inputs[order], outputs[order], **style)
        else:
            self.map_ = ax.scatter(inputs, outputs, **scatter_style(len(inputs)) | style)
        ax.set(xlabel="source", ylabel="target")
        self.source_ax_ = ax.inset_axes((0, 1 + _GAP, 1, _DEPTH), sharex=ax)
        self.target_ax_ = ax.inset_axes((1 + _GAP, 0, _DEPTH, 1), sharey=ax)
        _draw_density(self.source_ax_, inputs, inputs, bins, "vertical")
        _draw_density(self.target_ax_, target, outputs, bins, "horizontal")

        self.source_singularities_ = self.target_singularities_ = None
        if singularities:
            self.source_singularities_ = _mark(ax, self.source_ax_, inputs, "vertical")
            self.target_singularities_ = _mark(ax, self.target_ax_, target, "horizontal")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _draw_density(ax: Any, sample: Floats, shown: Floats, bins: int, orientation: str) -> None:
    """Draw a sample's histogram over the range of `shown`."""
    counts, edges = np.histogram(sample, bins, range=(np.nanmin(shown), np.nanmax(shown)))
    density = counts / np.diff(edges) / np.count_nonzero(~np.isnan(sample))
    ax.stairs(density, edges, orientation=orientation, fill=True, color=MUTED, alpha=0.7)
    ax.set_axis_off()


def _mark(ax: Any, marginal: Any, sample: Floats, orientation: str) -> Any:
    """Draw a line through both axes at each singularity, and label it in the marginal panel."""
    found, is_vertical = find_singularities(sample), orientation == "vertical"
    for location, kind in zip(found["location"], found["kind"], strict=True):
        for axes in (ax, marginal):
            rule = axes.axvline if is_vertical else axes.axhline
            line = rule(location, color=ACCENT, lw=0.8, ls="--" if kind == "pole" else ":")
        alignment = {"ha": "left", "va": "top"} if is_vertical else {"ha": "right", "va": "bottom"}
        style = {"color": ACCENT, "size": "small", **alignment}
        marginal.annotate(kind, line.get_xydata()[-1], (2, 2), line.get_transform(), "offset points", **style)
    return found
