"""The search for singularities, in windows of bins from the finest scale to the coarsest.

Whatever stands out is judged at the first scale that shows it, where a blur is still visible. The support
is then cut there, so that coarser windows neither find it again nor are misled by it.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.density._cells import Cells, connected_parts
from skmanifoldot.density._contest import screening_filters
from skmanifoldot.density._shapes import JUMP, MARGIN, POLE, SMOOTH
from skmanifoldot.density._verdict import Verdict, judge

# At the first scale that shows a step, a blur of one bin in this many is too small for any test to see.
_WINDOW = 64
# With fewer bins, a parabola and a shape leave too little to check them against.
_SMALLEST_WINDOW = 20
# Windows overlap by three quarters, so that every place is near the middle of one.
_STRIDE = 16
# The screen is cruder than the test, and lets through what is this many standard deviations short.
_SCREEN_SLACK = 0.7
# A pole often shows its step before its slope. Windows up to this many times larger may change the kind.
_REVISING_SCALES = 4
# A pole with this ratio of densities across it has a step, which places it better than its peak does.
_ONE_SIDED = 3
_WINDOWS_PER_BLOCK = 2048


@dataclass(frozen=True)
class Finding:
    """A shape that stood out: where, just before which cell, and in bins of how many rows."""

    kind: int
    location: float
    p_value: float
    cell: int
    size: int


@dataclass(frozen=True)
class _Scale:
    """The rows in each bin, and the factors that turn a window's p-value into one for the whole search."""

    size: int
    inner_tests: float
    end_tests: float

    def p_value(self, verdict: Verdict) -> float:
        return verdict.p_value * (self.end_tests if verdict.at_end else self.inner_tests)


def scan(sample: Floats, significance: float) -> list[Finding]:
    """Return the jumps and poles of a sample's density, in ascending order."""
    parts = connected_parts(sample, _SMALLEST_WINDOW)
    if not parts:
        return []
    n_rows = sum(cells.counts.sum() for cells in parts)
    sizes = [2**power for power in range(1, max(2, int(np.log2(n_rows / _SMALLEST_WINDOW)) + 1))]
    # Bonferroni: each scale has an equal share, of which the ends take half. A pole points one way only.
    scales = [_Scale(size, 2 * len(sizes) * n_rows / size, 2 * len(sizes) * len(parts)) for size in sizes]
    found = []
    for cells in parts:
        cuts: list[Finding] = []
        for scale in scales:
            cuts += _scan_scale(cells, {cut.cell for cut in cuts}, scale, significance)
        found += [_strengthen(cut, cells, cuts, scales) for cut in cuts if cut.kind != SMOOTH]
    return sorted(found, key=lambda finding: finding.location)


def _scan_scale(cells: Cells, cuts: set[int], scale: _Scale, significance: float) -> list[Finding]:
    """Return what stands out at one scale, between the earlier `cuts`."""
    judged = []
    for start, stop in pairwise(sorted({0, *cuts, len(cells.values)})):
        for window in _screen(cells, cells.bin_edges(start, stop, scale.size), scale, significance):
            verdict = judge(*cells.totals(window))
            if verdict is None or scale.p_value(verdict) > significance:
                continue
            end = 0 if verdict.position < len(window) / 2 else len(window) - 1
            depth = abs(verdict.position - end)
            # Near its end a window has a say only if no other has the place nearer to its middle.
            if depth >= (MARGIN if window[end] in (start, stop) else _STRIDE):
                judged.append((verdict, window))
            elif window[end] in {start, stop} - cuts and (depth == 0 or verdict.kind == SMOOTH):
                judged.append((replace(verdict, position=end), window))

    found: list[Finding] = []
    for verdict, window in sorted(judged, key=lambda pair: scale.p_value(pair[0])):
        if not any(window[0] <= finding.cell <= window[-1] for finding in found):
            cell, location = _locate(cells, window, verdict)
            found.append(Finding(verdict.kind, location, scale.p_value(verdict), cell, scale.size))
    return found


def _screen(cells: Cells, edges: Integers, scale: _Scale, significance: float) -> list[Integers]:
    """Return the edges of the windows that may hold a singularity, by linear filters on the log density."""
    n_bins = min(_WINDOW, len(edges) - 1)
    if n_bins < _SMALLEST_WINDOW:
        return []
    counts, widths = cells.totals(edges)
    log_densities = sliding_window_view(np.log(counts / widths), n_bins)
    starts = np.r_[0 : len(log_densities) - 1 : _STRIDE, len(log_densities) - 1]
    filled = np.r_[0, np.cumsum(counts)]
    noise = np.sqrt(n_bins / (filled[starts + n_bins] - filled[starts]))
    filters, at_end = screening_filters(n_bins)
    inner, end = (
        -special.ndtri(significance / 2 / np.array([scale.inner_tests, scale.end_tests])) - _SCREEN_SLACK
    )
    peaks = [
        np.abs(log_densities[starts[part]] @ filters.T).max(axis=1)
        for part in blocks(len(starts), _WINDOWS_PER_BLOCK)
    ]
    passed = np.concatenate(peaks) > inner * noise
    passed[[0, -1]] |= (log_densities[[0, -1]] @ filters[at_end].T).max(axis=1) > end * noise[[0, -1]]
    return [edges[start : start + n_bins + 1] for start in starts[passed]]


def _locate(cells: Cells, window: Integers, verdict: Verdict) -> tuple[int, float]:
    """Narrow a position down from bins to cells: return the first cell after it, and its value."""
    edge = round(verdict.position)
    if window[edge] in (0, len(cells.values)):
        return window[edge], cells.ends[int(edge > 0)]
    near = slice(window[edge - 2], window[edge + 2])
    left, right = verdict.densities[[edge - 2, edge + 1]]
    log_likelihood = np.cumsum(
        cells.counts[near] * np.log(left / right) - cells.widths[near] * (left - right)
    )
    step = near.start + 1 + int(np.argmax(log_likelihood))
    if verdict.kind == JUMP:
        return step, (cells.values[step - 1] + cells.values[step]) / 2
    densest = near.start + int(np.argmax(cells.counts[near] / cells.widths[near]))
    one_sided = verdict.kind == POLE and max(left / right, right / left) > _ONE_SIDED
    return step if one_sided else window[edge], cells.values[densest]


def _strengthen(finding: Finding, cells: Cells, cuts: list[Finding], scales: list[_Scale]) -> Finding:
    """Let coarser windows around a finding, which hold more evidence, settle its kind and its p-value."""
    start = max((cut.cell for cut in cuts if cut.cell < finding.cell), default=0)
    stop = min((cut.cell for cut in cuts if cut.cell > finding.cell), default=len(cells.values))
    for scale in (scale for scale in scales if scale.size > finding.size):
        # A bin across the singularity would fit no shape.
        sides = [cells.bin_edges(*side, scale.size) for side in pairwise(sorted({start, finding.cell, stop}))]
        edges = np.unique(np.concatenate(sides))
        edge = int(np.searchsorted(edges, finding.cell))
        first = max(0, min(edge - _WINDOW // 2, len(edges) - 1 - _WINDOW))
        window = edges[first : first + _WINDOW + 1]
        revises = scale.size <= _REVISING_SCALES * finding.size and 0 < finding.cell < len(cells.values)
        if len(window) <= _SMALLEST_WINDOW or (finding.p_value == 0 and not revises):
            break
        verdict = judge(*cells.totals(window), known_singular=True)
        if verdict is None or abs(first + verdict.position - edge) > 1:
            continue
        if (revises or verdict.kind == finding.kind) and scale.p_value(verdict) <= finding.p_value:
            finding = replace(finding, kind=verdict.kind, p_value=scale.p_value(verdict))
    return finding
