"""A smooth, folded transport onto a density with a jump."""

from typing import Any, Self

import numpy as np

from skmanifoldot._fitting import fitting
from skmanifoldot._typing import Floats
from skmanifoldot._validation import Columns, check_number
from skmanifoldot.density._samples import Samples
from skmanifoldot.transport._base import Transport
from skmanifoldot.transport._folding import FoldedMap, Step, find_step, fold_map, step_at
from skmanifoldot.transport._monotone import moving_cost
from skmanifoldot.transport.cumulative import CumulativeTransport1D


class FoldedTransport1D(Transport):
    """Transport onto a density with an upward jump, by a map that folds once and has no kink.

    The monotone map has a kink where the target's density jumps. This one trades it for a fold: it rises
    through the jump to the top of the target, and returns to the jump. It needs no histories, and is in
    general not the map that made the data. Without a jump it is the monotone map. Each column is treated
    alone. NaN passes through, and values beyond the source's range map like its ends.

    Parameters
    ----------
    target : array-like or SciPy distribution
        The distribution that the output shall have, in any form that `CumulativeTransport1D` takes.
    source : {"uniform", "normal"}, array-like or SciPy distribution, default=None
        The distribution of the input; by default that of the training rows. The map is C¹ when the
        source has a continuous density, and as rough as a sample's ranks when it is a sample.
    jump : float or "auto", default="auto"
        Where the target's density jumps. `"auto"` asks `find_singularities` and, if that sees only a pole
        at an end, looks for the jump that a fold there would make. That second test is more lenient than the
        first: it takes up to 3% of small samples with a pole and no jump for a fold.

    Attributes
    ----------
    jump_ : float
        The location of the jump, b; NaN without one. With several columns, this and the next four
        attributes are arrays with an entry for each.
    density_below_, density_above_ : float
        The target's density on each side of the jump, ρ₁(b) and ρ₂(b).
    junction_ : float
        The input at which the map rises through the jump, β.
    fold_ : float
        The input at which it turns, γ; without a jump, the upper end of the source.
    cost_ : float
        The mean squared distance that the source moves, summed over the columns.
    maps_ : list
        The map of each column.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had names.

    See Also
    --------
    CumulativeTransport1D : The monotone map, which costs less.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, appendix A. arXiv:1907.08260.

    Chan and Walther (2013). Detection with the scan and the average likelihood ratio. arXiv:1107.4344.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import FoldedTransport1D
    >>> from skmanifoldot.datasets import fold
    >>> x = np.linspace(0, 1, 100_000)[:, None]
    >>> model = FoldedTransport1D(target=fold(x), source="uniform").fit(x)
    >>> np.round([model.jump_, model.junction_, model.fold_], 2)
    array([0.5 , 0.13, 0.42])
    """

    _is_by_column = True

    def __init__(self, target: Any, *, source: Any = None, jump: float | str = "auto") -> None:
        self.target = target
        self.source = source
        self.jump = jump

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the target's jump, and build the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows from the source. NaNs are ignored.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the target's density jumps downward or several times, or shows more than one fold.
        """
        check_number(self.jump, "jump", auto=True)
        X = self._read(X, reset=True)
        columns = Columns.of(self)
        monotone = CumulativeTransport1D(self.target, source=self.source, out_of_bounds="clip", n_jobs=1)
        self._monotone = monotone._fit_maps(X, None, sample_weight, columns, {})
        self.maps_: list[Any] = list(self._monotone)
        readings = None
        if isinstance(self.maps_[0].target, Samples):
            # The search for a jump needs the rows in their own order, to allow for autocorrelation.
            readings = columns.match(self.target, "target", broadcast=True, allow_nan=True)

        figures, self.cost_ = np.full((columns.count, 5), np.nan), 0.0
        for column in self._monotone.mapped_columns():
            source, target = self.maps_[column].source, self.maps_[column].target
            rows = target.rows() if readings is None else readings[~np.isnan(readings[:, column]), column]
            name = "target" if columns.count == 1 else f"target for column {columns.label(column)}"
            if (step := self._step(rows, name)) is None:
                figures[column, -1:] = source.quantiles(np.ones(1))
            else:
                self.maps_[column] = folded = fold_map(source, rows, step)
                junction, fold = source.quantiles(np.array([folded.junction, folded.fold]))
                figures[column] = step.location, step.below, step.above, junction, fold
            self.cost_ += moving_cost(self.maps_[column].forward, source)
        self.jump_, self.density_below_, self.density_above_, self.junction_, self.fold_ = (
            figures.T if len(figures) > 1 else figures[0].tolist()
        )
        return self

    def _forward(self, X: Floats) -> Floats:
        moved = self._monotone.move(X, n_jobs=1)
        for transport, values, images in zip(self.maps_, X.T, moved.T, strict=True):
            if isinstance(transport, FoldedMap):
                present = ~np.isnan(values)
                images[present] = transport.forward(values[present])
        return moved

    def _step(self, rows: Floats, name: str) -> Step | None:
        if self.jump != "auto":
            return step_at(rows, float(self.jump), name)
        # The named distributions are smooth.
        return None if isinstance(self.target, str) else find_step(rows, name)
