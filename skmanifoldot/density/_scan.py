"""The search for singularities, in windows of bins from the finest scale to the coarsest.

A feature is classified at the first scale at which it is significant, where a blur is still visible. The
support is then cut there, so that coarser windows neither find it again nor are misled by it.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.density import _thresholds as thresholds
from skmanifoldot.density._binning import Cells, connected_parts
from skmanifoldot.density._dependence import TimeBlocks, time_blocks
from skmanifoldot.density._local_models import WindowFit, screening_filters, select_fold_model, select_model
from skmanifoldot.density._shapes import JUMP, POLE, SMOOTH

# Bounds the memory of the screen.
_WINDOWS_PER_BLOCK = 2048


@dataclass(frozen=True)
class Finding:
    """A significant feature: where, just before which cell, and in bins of how many rows."""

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
    series: TimeBlocks | None

    def fit(self, cells: Cells, window: Integers, *, known_singular: bool = False) -> WindowFit | None:
        fit = select_model(*cells.totals(window), known_singular=known_singular)
        if fit is None or self.series is None or self.p_value(fit) > 1:
            return fit
        return replace(fit, p_value=max(fit.p_value, self.series.p_value(cells, window, fit)))

    def p_value(self, fit: WindowFit) -> float:
        return fit.p_value * (self.end_tests if fit.at_end else self.inner_tests)


def scan(sample: Floats, significance: float) -> list[Finding]:
    """Return the jumps and poles of a sample's density, in ascending order."""
    parts = connected_parts(sample, thresholds.SMALLEST_WINDOW)
    if not parts:
        return []
    n_rows = sum(cells.counts.sum() for cells in parts)
    sizes = [2**power for power in range(1, max(2, int(np.log2(n_rows / thresholds.SMALLEST_WINDOW)) + 1))]
    # Bonferroni: each scale has an equal share, of which the ends take half. A pole points one way only.
    shares, series = 2 * len(sizes), time_blocks(sample)
    scales = [_Scale(size, shares * n_rows / size, shares * len(parts), series) for size in sizes]
    found = []
    for cells in parts:
        cuts: list[Finding] = []
        for scale in scales:
            cuts += _scan_scale(cells, {cut.cell for cut in cuts}, scale, significance)
        found += [_refine(cut, cells, cuts, scales) for cut in cuts if cut.kind != SMOOTH]
    return sorted(found, key=lambda finding: finding.location)


def crowded_ends(rows: Floats) -> list[float]:
    """Return the ends toward which `rows` crowd as at a pole, by Hill's estimate of the power."""
    if len(rows) < 4 * thresholds.HILL_ROWS:
        return []
    ends, rows = [], np.sort(rows)
    for ordered in (rows, rows[::-1]):
        depths = np.abs(ordered[1 : thresholds.HILL_ROWS + 2] - ordered[0])
        if depths[0] > 0 and np.log(depths[-1] / depths[:-1]).mean() > 1 / thresholds.POLE_POWER:
            ends.append(ordered[0])
    return ends


def scan_below_fold(rows: Floats, top: float) -> tuple[float, float, float] | None:
    """Return where the density steps up below a pole at `top`, and its value on each side; else `None`.

    In the root of the depth below a fold, the density has no pole, and is nearly level but for that step. So
    one window over the whole sample finds it in a few hundred rows, where `scan` needs thousands.
    """
    roots = np.sqrt(top - rows[rows <= top])
    parts = connected_parts(roots, thresholds.SMALLEST_WINDOW)
    if not parts:
        return None
    cells = parts[0]
    window = cells.bin_edges(0, len(cells.values), max(2, cells.counts.sum() / thresholds.WINDOW))
    fit = select_fold_model(*cells.totals(window)) if len(window) > thresholds.SMALLEST_WINDOW else None
    if fit is None:
        return None
    series = time_blocks(roots)
    if series and series.p_value(cells, window, fit) > special.chdtrc(1, thresholds.FOLD_GAIN):
        return None
    root, edge = _locate(cells, window, fit)[1], round(fit.position)
    above, below = fit.densities[[edge - 2, edge + 1]] / (2 * root * len(rows))
    return top - root**2, below, above


def _scan_scale(cells: Cells, cuts: set[int], scale: _Scale, significance: float) -> list[Finding]:
    """Return the significant features at one scale, between the earlier `cuts`."""
    fits = []
    for start, stop in pairwise(sorted({0, *cuts, len(cells.values)})):
        for window in _screen(cells, cells.bin_edges(start, stop, scale.size), scale, significance):
            fit = scale.fit(cells, window)
            if fit is None or scale.p_value(fit) > significance:
                continue
            end = 0 if fit.position < len(window) / 2 else len(window) - 1
            depth = abs(fit.position - end)
            # A feature near the end of a window is left to the next window, if there is one.
            if depth >= (thresholds.MARGIN if window[end] in (start, stop) else thresholds.STRIDE):
                fits.append((fit, window))
            elif window[end] in {start, stop} - cuts and (depth == 0 or fit.kind == SMOOTH):
                fits.append((replace(fit, position=end), window))

    found: list[Finding] = []
    for fit, window in sorted(fits, key=lambda pair: scale.p_value(pair[0])):
        if not any(window[0] <= finding.cell <= window[-1] for finding in found):
            cell, location = _locate(cells, window, fit)
            found.append(Finding(fit.kind, location, scale.p_value(fit), cell, scale.size))
    return found


def _screen(cells: Cells, edges: Integers, scale: _Scale, significance: float) -> list[Integers]:
    """Return the edges of the windows that may hold a singularity, by linear filters on the log density."""
    n_bins = min(thresholds.WINDOW, len(edges) - 1)
    if n_bins < thresholds.SMALLEST_WINDOW:
        return []
    counts, widths = cells.totals(edges)
    log_densities = sliding_window_view(np.log(counts / widths), n_bins)
    starts = np.r_[0 : len(log_densities) - 1 : thresholds.STRIDE, len(log_densities) - 1]
    filled = np.r_[0, np.cumsum(counts)]
    noise = np.sqrt(n_bins / (filled[starts + n_bins] - filled[starts]))
    filters, at_end = screening_filters(n_bins)
    inner, end = (
        -special.ndtri(significance / 2 / np.array([scale.inner_tests, scale.end_tests]))
        - thresholds.SCREEN_SLACK
    )
    peaks = [
        np.abs(log_densities[starts[part]] @ filters.T).max(axis=1)
        for part in blocks(len(starts), _WINDOWS_PER_BLOCK)
    ]
    passed = np.concatenate(peaks) > inner * noise
    passed[[0, -1]] |= (log_densities[[0, -1]] @ filters[at_end].T).max(axis=1) > end * noise[[0, -1]]
    return [edges[start : start + n_bins + 1] for start in starts[passed]]


def _locate(cells: Cells, window: Integers, fit: WindowFit) -> tuple[int, float]:
    """Narrow a position down from bins to cells: return the first cell after it, and its value."""
    edge = round(fit.position)
    if window[edge] in (0, len(cells.values)):
        return window[edge], cells.ends[int(edge > 0)]
    near = slice(window[edge - 2], window[edge + 2])
    left, right = fit.densities[[edge - 2, edge + 1]]
    log_likelihood = np.cumsum(
        cells.counts[near] * np.log(left / right) - cells.widths[near] * (left - right)
    )
    step = near.start + 1 + int(np.argmax(log_likelihood))
    if fit.kind == JUMP:
        return step, (cells.values[step - 1] + cells.values[step]) / 2
    densest = near.start + int(np.argmax(cells.counts[near] / cells.widths[near]))
    one_sided = fit.kind == POLE and max(left / right, right / left) > thresholds.ONE_SIDED_RATIO
    return step if one_sided else window[edge], cells.values[densest]


def _refine(finding: Finding, cells: Cells, cuts: list[Finding], scales: list[_Scale]) -> Finding:
    """Let coarser windows around a finding, which hold more evidence, settle its kind and its p-value."""
    start = max((cut.cell for cut in cuts if cut.cell < finding.cell), default=0)
    stop = min((cut.cell for cut in cuts if cut.cell > finding.cell), default=len(cells.values))
    for scale in (scale for scale in scales if scale.size > finding.size):
        # A bin across the singularity would fit no shape.
        sides = [cells.bin_edges(*side, scale.size) for side in pairwise(sorted({start, finding.cell, stop}))]
        edges = np.unique(np.concatenate(sides))
        edge = int(np.searchsorted(edges, finding.cell))
        first = max(0, min(edge - thresholds.WINDOW // 2, len(edges) - 1 - thresholds.WINDOW))
        window = edges[first : first + thresholds.WINDOW + 1]
        revises = scale.size <= thresholds.REVISING_SCALES * finding.size and 0 < finding.cell < len(
            cells.values
        )
        if len(window) <= thresholds.SMALLEST_WINDOW or (finding.p_value == 0 and not revises):
            break
        fit = scale.fit(cells, window, known_singular=True)
        if fit is None or abs(first + fit.position - edge) > 1:
            continue
        if (revises or fit.kind == finding.kind) and scale.p_value(fit) <= finding.p_value:
            finding = replace(finding, kind=fit.kind, p_value=scale.p_value(fit))
    return finding
