"""The automatic bandwidth: climb a ladder of epsilon to the first plateau of the Laplacian's eigenvalues.

Below the plateau the kernel covers too few rows, and the eigenvalues depend on the luck of the sample.
Above it the kernel bridges gaps between sheets of the manifold. A second, false plateau lies beyond.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from skmanifoldot._typing import Floats
from skmanifoldot.manifold._diffusion.graph import Graph
from skmanifoldot.manifold._diffusion.listed import ListedSample
from skmanifoldot.manifold._diffusion.rung import Rung, slopes, watched_eigenvalues
from skmanifoldot.manifold._diffusion.sample import PointSample
from skmanifoldot.manifold._diffusion.shortcuts import Geodesics
from skmanifoldot.manifold._diffusion.spectrum import Solver

# Each rung is this many times the last. The usable range of a rolled sheet can be as narrow as that.
_STEP = np.sqrt(2)
# So many rungs span widths of nineteen orders of magnitude, which is more than a float can hold.
_TOP = 256
# Accuracy of a rung's eigenvectors; its eigenvalues are good to the square of this.
_TOLERANCE = 0.03
# The climb starts where the bulk has this many cells, plus one for this many rows.
_CELLS, _ROWS_PER_CELL = 1500, 400
# Past a rung with less doubt than this, no other is worth the time.
_SETTLED = 0.03
# Rungs climbed past the best of a plateau before giving up on a better one.
_PATIENCE = 5
# Slopes of the eigenvalues that can mean a gap. Below rung 0 they rise anyway, so it takes a steeper one.
_RISING, _REOPENING = 0.25, 1.1
# With less than this share of the eigenvectors' energy on widened nodes, the geometry is the true one.
_BARELY_WIDENED = 0.05
# With more than this share there, no plateau is near, and the climb takes two rungs at a time.
_STILL_WIDENED = 0.15
# Heavy tails keep the rate low even when a typical kernel covers this share of the sample.
_BULK_BLURRED = 0.3
# The lowest rungs tried, at which a kernel covers about three rows of a sheet or six of a curve.
_LOWEST, _LOWEST_ON_CURVE = -2, -5


@dataclass
class Ladder:
    """The search for one sample. `tried` maps each epsilon solved to its two eigenvalues."""

    sample: PointSample | ListedSample
    solve: Solver
    verbose: bool = False
    tried: dict[float, Floats] = field(default_factory=dict)

    def choose(self) -> Rung | None:
        """Return the rung to use, or `None` if every kernel leaves the sample as dust."""
        start = self._first_affordable()
        graph = self._graph(start)
        if start > 0 and (finer := self._below_hidden_gap(start, graph)) < start:
            return self._climb(finer, self._graph(finer))
        if start == 0 and (lower := self._below_first_rung(graph)):
            return lower
        return self._climb(start, graph)

    def _climb(self, start: int, graph: Graph) -> Rung | None:
        """Return the best rung of the first plateau or, without one, the best that there is."""
        best = fallback = last = thread = None
        # Once the sample has shown itself as dust or strands, gaps have to be bridged to find the manifold.
        in_pieces, waited = False, 0
        rungs = self._rungs(start, graph)
        for rung in tqdm(rungs, desc="Choosing epsilon", unit=" rungs") if self.verbose else rungs:
            if rung is None or rung.is_tangled:
                if best:
                    break
                in_pieces, last = True, rung or last
                continue
            if last and (best or not in_pieces) and rung.bridges_gap(last, _RISING):
                break
            if not in_pieces and rung.is_plain_thread:
                # A kernel wider than a tight bend cuts the corner, with no jump in the eigenvalues.
                thread = thread or rung
                if rung.reorders(thread):
                    break
            if rung.is_on_plateau and (not best or rung.doubt < best.doubt):
                best, waited = rung, 0
            # While widening bends the geometry, a higher rung may yet straighten it.
            waited += rung is not best and rung.widened < _BARELY_WIDENED
            if not fallback or _is_better_fallback(rung, fallback):
                fallback = rung
            if best and (best.doubt < _SETTLED or waited >= _PATIENCE):
                break
            if rung.is_too_wide and not (in_pieces and rung.spectrum.n_clusters > 1):
                break
            last = rung
        return best or fallback or last

    def _rungs(self, index: int, graph: Graph) -> Iterator[Rung | None]:
        """Yield rungs upward from the one whose graph is given; `None` stands for dust."""
        last = None
        while index < _TOP:
            rung = self._rung(index, graph, last)
            yield rung
            last = rung or last
            index += 2 if rung and index > 1 and rung.widened > _STILL_WIDENED else 1
            if isinstance(self.sample, ListedSample) and self.sample.is_cut_short(self._epsilon(index)):
                return
            graph = self._graph(index)

    def _below_first_rung(self, graph: Graph) -> Rung | None:
        """Return a narrower kernel if the sample is so small that rung 0 already bridges a gap."""
        first = self._rung(0, graph, None)
        if first is None:
            return None
        return self._narrow_on_curve(first) if self.sample.spacing.is_curve else self._narrow_on_sheet(first)

    def _narrow_on_sheet(self, first: Rung) -> Rung | None:
        """Go down while the eigenvalues fall as they do when a gap opens."""
        upper = first
        for lower in self._rungs_below(first, _LOWEST):
            if not upper.bridges_gap(lower, _REOPENING):
                break
            upper = lower
        # A gap in the sampling of a thin sheet opens in the same way, but leaves the order along it.
        return upper if upper.reorders(first) else None

    def _narrow_on_curve(self, first: Rung) -> Rung | None:
        """Return a rung that shows a plain curve, if rung 0 shows another order along it or a knot."""
        if first.is_plain_loop:
            # Any loop opens under a narrow enough kernel, at the largest gap in its sampling.
            return None
        rungs = [first, *self._rungs_below(first, _LOWEST_ON_CURVE)]
        if loops := [rung for rung in rungs if rung.is_plain_loop]:
            return loops[0]
        threads = [rung for rung in rungs if rung.is_plain_thread]
        if not threads or not first.reorders(threads[-1]):
            return None
        agreeing = [rung for rung in rungs if not rung.reorders(threads[-1])]
        return agreeing[len(agreeing) // 2]

    def _rungs_below(self, upper: Rung, lowest: int) -> Iterator[Rung]:
        """Yield rungs downward, until the graph falls into more pieces."""
        for index in range(upper.index - 1, lowest - 1, -1):
            lower = self._rung(index, self._graph(index), upper)
            if not lower or lower.spectrum.n_clusters > upper.spectrum.n_clusters:
                return
            yield lower
            upper = lower

    def _below_hidden_gap(self, index: int, graph: Graph) -> int:
        """Return a rung under any gap that the graph of rung `index` bridges; that rung if there is none."""
        # Beyond three dimensions the finest affordable cells are barely finer than the ladder's own.
        if not isinstance(self.sample, PointSample) or self.sample.dimension > 3.2:
            return index
        geodesics = Geodesics(self.sample)
        if not geodesics.are_cut_by(graph):
            return index
        while index > 0 and len(graph.starts) < len(geodesics.starts):
            index = max(0, index - 2)
            graph = self._graph(index)
            if not geodesics.are_cut_by(graph):
                break
        return max(0, index - 1)

    def _first_affordable(self) -> int:
        sample = self.sample
        if not isinstance(sample, PointSample):
            return 0
        cells = _CELLS + len(sample) // _ROWS_PER_CELL
        index = bisect_left(range(_TOP - 1), True, key=lambda i: sample.bulk_cells(self._epsilon(i)) <= cells)
        # So close to the bottom, starting there costs no more than looking for hidden gaps.
        return 0 if index <= 3 and sample.dimension < 2.5 else index

    def _epsilon(self, index: int) -> float:
        return float(self.sample.spacing.epsilon * _STEP**index)

    def _graph(self, index: int) -> Graph:
        return self.sample.graph(self._epsilon(index), widening=widening_at(index))

    def _rung(self, index: int, graph: Graph, last: Rung | None) -> Rung | None:
        spectrum = self.solve(graph, 2, _TOLERANCE, last.spectrum if last else None)
        if spectrum is None:
            return None
        self.tried[graph.epsilon] = watched_eigenvalues(spectrum)
        slope = np.inf
        if last and last.spectrum.n_clusters == spectrum.n_clusters:
            slope = float(np.abs(slopes(last.spectrum, spectrum)).max())
            # Over a double step, a fall as the widening ends can hide a rise that follows it.
            slope += last.widened * (index - last.index > 1)
        has_local_metric = isinstance(self.sample, PointSample) and not self.sample.is_euclidean
        return Rung(index, spectrum, self.sample.spacing, slope, has_local_metric)


def _is_better_fallback(rung: Rung, lower: Rung) -> bool:
    """Without a plateau, go up while that undoes the widening of tails, and then while the doubt falls."""
    shows_bulk = not rung.is_too_wide and rung.spectrum.graph.share_covered < _BULK_BLURRED
    return shows_bulk and (lower.widened > _STILL_WIDENED or rung.doubt < lower.doubt)


def widening_at(index: int) -> float:
    """Return the share of its full widening that a rung has: the rungs below 0 narrow the whole kernel."""
    return min(1.0, _STEP**index)
