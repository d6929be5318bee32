"""Displays of what a diffusion map chose: its eigenvectors and its bandwidth."""

from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.plotting._common import ACCENT, MUTED, Display, axes_or_new, last_step_with


class SpectrumDisplay(Display):
    """A diffusion map's eigenvalues, with its harmonics and its coordinates marked.

    A harmonic is an eigenvector that is a function of earlier ones. The others count the dimensions.

    Parameters
    ----------
    eigenvalues : ndarray of shape (n_solved,)
        The Markov matrix's non-trivial eigenvalues, descending.
    is_harmonic : ndarray of bool, shape (n_solved,)
        Which belong to harmonics.
    kept : ndarray of int
        The places of those that became coordinates.

    Attributes
    ----------
    independent_, harmonics_, kept_ : matplotlib Line2D
        The three sets of markers.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    References
    ----------
    Dsilva, Talmon, Coifman and Kevrekidis (2018). Parsimonious representation of nonlinear dynamical systems
    through manifold learning: a chemotaxis case study. Applied and Computational Harmonic Analysis 44, 759.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import DiffusionMap
    >>> from skmanifoldot.plotting import SpectrumDisplay
    >>> strip = np.random.default_rng(0).random((2000, 2)) * [2.5, 1]
    >>> display = SpectrumDisplay.from_estimator(DiffusionMap().fit(strip))
    >>> display.kept
    array([0, 2])
    """

    def __init__(self, eigenvalues: Floats, is_harmonic: Mask, kept: Integers) -> None:
        self.eigenvalues = eigenvalues
        self.is_harmonic = is_harmonic
        self.kept = kept

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the spectrum of a fitted diffusion map.

        Parameters
        ----------
        estimator : estimator
            A fitted `DiffusionMap` or `MahalanobisDiffusionMap`, or a pipeline or search that holds one.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        SpectrumDisplay
        """
        model = last_step_with(estimator, "spectrum_", "DiffusionMap")
        return cls(model.spectrum_, model.is_harmonic_, model.eigenvector_indices_).plot(ax)

    def _draw(self, ax: Any) -> Any:
        ax = axes_or_new(ax)
        values, harmonic = np.asarray(self.eigenvalues), np.asarray(self.is_harmonic, dtype=bool)
        places = np.arange(len(values))
        ax.plot(places, values, color="0.85", zorder=1)
        (self.independent_,) = ax.plot(places[~harmonic], values[~harmonic], "o", label="not harmonic")
        (self.harmonics_,) = ax.plot(places[harmonic], values[harmonic], "X", color=MUTED, label="harmonic")
        (self.kept_,) = ax.plot(
            self.kept, values[self.kept], "o", ms=13, mfc="none", color=ACCENT, label="coordinate"
        )
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.set(xlabel="eigenvector", ylabel="eigenvalue")
        ax.margins(0.08)
        ax.legend(frameon=False)
        return ax


class BandwidthDisplay(Display):
    """The bandwidths that `epsilon="auto"` solved for, with the one in use.

    The Laplacian eigenvalues level off where the kernel spans the spacing of the rows but not the folds of
    the manifold.

    Parameters
    ----------
    epsilons : ndarray of shape (n_candidates,)
        The bandwidths, ascending.
    eigenvalues : ndarray of shape (n_candidates, n_curves)
        The first Laplacian eigenvalues at each.
    epsilon : float
        The bandwidth in use.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One curve for each eigenvalue.
    choice_ : matplotlib Line2D
        The mark at `epsilon`.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, appendix B. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot import DiffusionMap
    >>> from skmanifoldot.datasets import make_fold
    >>> from skmanifoldot.plotting import BandwidthDisplay
    >>> histories, _ = make_fold(random_state=0)
    >>> display = BandwidthDisplay.from_estimator(DiffusionMap(1).fit(histories))
    """

    def __init__(self, epsilons: Floats, eigenvalues: Floats, epsilon: float) -> None:
        self.epsilons = epsilons
        self.eigenvalues = eigenvalues
        self.epsilon = epsilon

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the bandwidths of a fitted diffusion map.

        Parameters
        ----------
        estimator : estimator
            A fitted `DiffusionMap` or `MahalanobisDiffusionMap`, or a pipeline or search that holds one.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        BandwidthDisplay
        """
        model = last_step_with(estimator, "ladder_epsilons_", "DiffusionMap")
        if not len(model.ladder_epsilons_):
            raise ValueError(
                f"This {type(model).__name__} has no bandwidth search to draw (epsilon={model.epsilon!r}, "
                f"solver_={model.solver_!r}). Fit it with epsilon='auto' and solver='cells'."
            )
        return cls(model.ladder_epsilons_, model.ladder_eigenvalues_, model.epsilon_).plot(ax)

    def _draw(self, ax: Any) -> Any:
        ax = axes_or_new(ax)
        # A disconnected graph has an eigenvalue of zero, which a logarithmic axis cannot show.
        curves = np.ma.masked_less_equal(np.ma.masked_invalid(self.eigenvalues), 0).T
        self.lines_ = [
            ax.plot(self.epsilons, curve, "o-", ms=4, label=f"eigenvalue {number}")[0]
            for number, curve in enumerate(curves, start=1)
        ]
        self.choice_ = ax.axvline(self.epsilon, color=ACCENT, ls="--", label=f"ε = {self.epsilon:.3g}")
        ax.loglog(base=2)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:.2g}")
        ax.set(xlabel="bandwidth ε", ylabel="Laplacian eigenvalue")
        ax.legend(frameon=False)
        return ax
