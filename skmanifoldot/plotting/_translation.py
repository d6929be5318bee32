"""Display of one sensor translated into another."""

from typing import Any, Self

import numpy as np

from skmanifoldot._composites import steps
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_length, check_sample, select_by_name
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._rate import resampled
from skmanifoldot.plotting._common import ACCENT, MUTED, Display, last_step_with, panel_axes, scatter_style

# Enough windows to show an attractor, and enough steps to follow by eye.
MAX_WINDOWS, N_CYCLES, FEWEST_STEPS = 5000, 6, 100
# In cycles: the lag at which a spike still overlaps itself, and a wave's delay plot already forms a loop.
LAG = 0.1


class TranslationDisplay(Display):
    """The windows of a translation over those of its target, and its time series over the true one.

    Where the map exists, the two clouds in the first panel cover each other, unless anchors have
    changed the gain or the waveform, or the target drifts. Histories are translated at their last step
    alone, so they show two histograms, and the output against the source's last reading.

    Parameters
    ----------
    target, translation : ndarray of shape (n_windows, 2) or (n_histories, 1)
        Each reading, and the one `lag` steps earlier.
    trace : ndarray of shape (n_steps, 2) or (n_steps, 3)
        Some steps or source readings, the translation at them, and perhaps the truth.
    lag : int
        The steps between the two readings of a window; 0 for histories.
    name : str
        The name of the channel.

    Attributes
    ----------
    ax_ : ndarray of matplotlib Axes
        The two panels.
    figure_ : matplotlib Figure
        Their figure.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot import DelayTransport
    >>> from skmanifoldot.datasets import make_lorenz
    >>> from skmanifoldot.plotting import TranslationDisplay
    >>> readings, _ = make_lorenz(10_000, random_state=0)
    >>> early, late = readings[:5000], readings[5000:]
    >>> model = DelayTransport(late[["z"]]).fit(early[["x"]])
    >>> TranslationDisplay.from_estimator(model, late[["x"]], truth=late[["z"]]).name
    'z'
    """

    def __init__(self, target: Floats, translation: Floats, trace: Floats, lag: int, name: str) -> None:
        self.target = target
        self.translation = translation
        self.trace = trace
        self.lag = lag
        self.name = name

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, truth: Any = None, channel: int | str = 0, ax: Any = None
    ) -> Self:
        """Translate `X` and draw the result.

        Parameters
        ----------
        estimator : estimator
            A fitted `DelayTransport`, or a pipeline or search that holds one.
        X : array-like or data frame
            A recording of the source's sensor.
        truth : array-like or data frame, optional
            The target sensor's readings at the rows of `X`.
        channel : int or str, default=0
            The position or name of the target's channel to draw.
        ax : matplotlib Axes or two of them, default=None
            Where to draw; by default in a new figure. A single Axes is split in two.

        Returns
        -------
        TranslationDisplay
        """
        model = last_step_with(estimator, "mismatch_", "DelayTransport")
        chain = steps(estimator)
        for step in chain[: chain.index(model)]:
            X = step.transform(X)
        names = list(model.get_feature_names_out())
        if channel not in names and channel not in range(len(names)):
            raise ValueError(f"channel must be one of {names}, or its position; got {channel!r}.")
        column = names.index(channel) if isinstance(channel, str) else channel
        curves = np.asarray(model.transform(X))[:, [column]]
        if truth is not None:
            truth = check_sample(
                select_by_name(truth, names, "truth", "target"), "truth", ensure_all_finite="allow-nan"
            )
            check_length(truth, len(curves), "truth")
            curves = np.column_stack([curves, truth[:, column]])

        recording, target = model._read(X), model._read_other(model.target, "target")
        if model.layout == "histories":
            source = recording.values[recording.places]
            trace = np.column_stack([source[:, 0], curves])[subsample(len(curves), MAX_WINDOWS)]
            return cls(
                target.values[target.places][:, [column]], curves[:, :1], trace, 0, names[column]
            ).plot(ax)
        curves, lag = recording.at_places(curves), max(1, round(LAG * model.cycle_))
        # The end of the longest run, where no window had to be completed.
        last = recording.age.argmax()
        shown = np.arange(
            last - min(recording.age[last], max(N_CYCLES * model.cycle_, FEWEST_STEPS)), last + 1
        )
        return cls(
            _delay_pairs(resampled(target, model.rate_), column, lag),
            _delay_pairs(recording.with_values(curves), 0, lag),
            np.column_stack([recording.age[shown], curves[shown]]),
            lag,
            names[column],
        ).plot(ax)

    def _draw(self, ax: Any) -> Any:
        windows, course = ax = panel_axes(ax, 2)
        for points, colour, label in (
            (self.target, MUTED, "target"),
            (self.translation, ACCENT, "translation"),
        ):
            if self.lag:
                windows.scatter(*points.T, color=colour, alpha=0.6, label=label, **scatter_style(len(points)))
            else:
                windows.hist(points[:, 0], 50, density=True, histtype="step", color=colour, label=label)
        style = {} if self.lag else {"linestyle": "", "marker": "."}
        if self.trace.shape[1] > 2:
            course.plot(*self.trace[:, ::2].T, color=MUTED, linewidth=3, label="truth", **style)
        course.plot(*self.trace[:, :2].T, color=ACCENT, markersize=2, label="translation", **style)
        windows.set(xlabel=self.name, ylabel=f"{self.name} at lag {self.lag}" if self.lag else "density")
        course.set(xlabel="step" if self.lag else "last reading of the source", ylabel=self.name)
        for axes in ax:
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, markerscale=3)
        return ax


def _delay_pairs(recording: Recording, column: int, lag: int) -> Floats:
    ends = thin(np.flatnonzero(recording.age >= lag), MAX_WINDOWS)
    return recording.windows(ends, np.array([0, lag]))[:, :, column]
