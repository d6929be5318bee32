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
from skmanifoldot.density._local_models import WindowFit, lead_over_peak, screening_filters, select_model
from skmanifoldot.density._regression import JUMP, SMOOTH

# Enough places in a sample to estimate its variogram to about 5%.
_VARIOGRAM_PLACES = 500
# Bounds the memory of the screen.
_WINDOWS_PER_BLOCK = 2048


@dataclass(frozen=True)
class Series:
    """The `readings` in the order of time, and the same as ascending `values` with their `times`.

    Each turn of a smooth series leaves a pole in the density of its own readings. Only a feature that recurs
    belongs to the distribution, so the variance of the evidence is estimated between blocks of time.
    """

    readings: Floats
    values: Floats
    times: Integers

    def p_value(self, cells: Cells, window: Integers, fit: WindowFit) -> float:
        """Return the p-value of a fit to the bins with edges `window`, with blocks as independent units."""
        values = cells.values[window[0] : window[-1]]
        rows = slice(self.values.searchsorted(values[0]), self.values.searchsorted(values[-1], "right"))
        cell = np.searchsorted(values, self.values[rows])
        # Atoms have no cell, and copies of a row count once.
        has_cell = values[cell] == self.values[rows]
        cell, blocks = cell[has_cell], self.times[rows][has_cell] * thresholds.TIME_BLOCKS // len(self.times)
        weights = cells.counts[window[0] + cell] / np.bincount(cell)[cell]
        scores = np.repeat(fit.scores, np.diff(window))[cell]
        scores -= np.average(scores, weights=weights)

        sizes = np.bincount(blocks, weights)
        n_blocks = sizes.sum() ** 2 / (sizes @ sizes)
        # Blocks on one pass through the window are not independent, however many they are.
        passes = np.count_nonzero(np.diff(self.readings > values[len(values) // 2]))
        freedom = min(n_blocks - 1, passes)
        if freedom < 1:
            return 1.0
        between = np.sum(np.bincount(blocks, weights * scores) ** 2) * n_blocks / (n_blocks - 1)
        design_effect = max(between / (weights @ scores**2), np.finfo(float).eps)
        statistic = fit.gain * fit.dispersion / design_effect / fit.n_terms
        return float(special.fdtrc(fit.n_terms, freedom, statistic))


def as_series(sample: Floats) -> Series | None:
    """Return an autocorrelated sample as a series; `None` for independent rows or a function on a grid."""
    if len(sample) < 2 * thresholds.LONGEST_LAG:
        return None
    places = np.arange(len(sample) - thresholds.LONGEST_LAG)
    if len(places) > _VARIOGRAM_PLACES:
        # Even spacing could lock on to a period of the series.
        places = np.random.default_rng(0).choice(places, _VARIOGRAM_PLACES)
    readings = sample[places + np.c_[: thresholds.LONGEST_LAG + 1]]
    ranks = np.unique(readings, return_inverse=True)[1].reshape(readings.shape)
    variogram = np.mean((ranks[1:] - ranks[0]) ** 2, axis=1)
    if variogram.max() <= thresholds.VARIOGRAM_RATIO * variogram.min():
        return None
    steps = np.diff(sample)
    if np.count_nonzero(np.diff(steps[steps != 0] > 0)) <= thresholds.GRID_TURNS:
        return None
    times = np.argsort(sample)
    return Series(sample, sample[times], times)


@dataclass(frozen=True)
class Finding:
    """A significant feature. `cell` is the first after it, and `size` the rows in each bin that showed it."""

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
    series: Series | None

    def fit(
        self, cells: Cells, window: Integers, *, known_singular: bool = False
    ) -> tuple[WindowFit | None, float]:
        """Return the model of a window, and its p-value for the whole search."""
        fit = select_model(*cells.totals(window), known_singular=known_singular)
        if fit is None:
            return None, np.inf
        n_tests = self.end_tests if fit.at_end else self.inner_tests
        p_value = special.chdtrc(fit.n_terms, fit.gain)
        if self.series and n_tests * p_value <= 1:
            p_value = max(p_value, self.series.p_value(cells, window, fit))
        return fit, n_tests * p_value


def scan(sample: Floats, significance: float) -> list[Finding]:
    """Return the jumps and poles of a sample's density, in ascending order."""
    parts = connected_parts(sample, thresholds.SMALLEST_WINDOW)
    if not parts:
        return []
    n_rows = sum(cells.counts.sum() for cells in parts)
    sizes = [2**power for power in range(1, max(2, int(np.log2(n_rows / thresholds.SMALLEST_WINDOW)) + 1))]
    # Bonferroni: each scale has an equal part of the significance, half of it for poles at the ends.
    # A pole must rise, which halves its chance, so the two ends of a part count as one test.
    n_tests, series = 2 * len(sizes), as_series(sample)
    scales = [_Scale(size, n_tests * n_rows / size, n_tests * len(parts), series) for size in sizes]
    found = []
    for cells in parts:
        cuts: list[Finding] = []
        for scale in scales:
            cuts += _scan_scale(cells, {cut.cell for cut in cuts}, scale, significance)
        found += [_refine(cut, cells, cuts, scales) for cut in cuts if cut.kind != SMOOTH]
    return sorted(found, key=lambda finding: finding.location)


def _scan_scale(cells: Cells, cuts: set[int], scale: _Scale, significance: float) -> list[Finding]:
    """Return the significant features at one scale, between the earlier `cuts`."""
    fits = []
    for start, stop in pairwise(sorted({0, *cuts, len(cells.values)})):
        for window in _screen(cells, cells.bin_edges(start, stop, scale.size), scale, significance):
            fit, p_value = scale.fit(cells, window)
            if fit is None or p_value > significance:
                continue
            end = 0 if fit.position < len(window) / 2 else len(window) - 1
            depth = abs(fit.position - end)
            # A feature near the end of a window is left to the next window. The ends of the support have no
            # next window, so there a pole on the end, or a smooth shape near it, is taken as it is.
            if depth >= (thresholds.MARGIN if window[end] in (start, stop) else thresholds.STRIDE):
                fits.append((p_value, fit, window))
            elif window[end] in {start, stop} - cuts and (depth == 0 or fit.kind == SMOOTH):
                fits.append((p_value, replace(fit, position=end), window))

    found, taken = [], list[int]()
    for p_value, fit, window in sorted(fits, key=lambda entry: entry[0]):
        if any(window[0] <= cell <= window[-1] for cell in taken):
            continue
        cell, location = locate(cells, window, fit)
        taken.append(cell)
        # At an end of the support, a pole and half a peak are too much alike for this test.
        exempt = fit.kind == SMOOTH or cell in (0, len(cells.values))
        if exempt or lead_over_peak(*cells.totals(window), fit) > special.chdtri(1, significance):
            found.append(Finding(fit.kind, location, p_value, cell, scale.size))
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
    n_tests = np.array([scale.inner_tests, scale.end_tests])
    inner, end = -special.ndtri(significance / 2 / n_tests) - thresholds.SCREEN_SLACK
    peaks = [
        np.abs(log_densities[starts[part]] @ filters.T).max(axis=1)
        for part in blocks(len(starts), _WINDOWS_PER_BLOCK)
    ]
    passed = np.concatenate(peaks) > inner * noise
    passed[[0, -1]] |= (log_densities[[0, -1]] @ filters[at_end].T).max(axis=1) > end * noise[[0, -1]]
    return [edges[start : start + n_bins + 1] for start in starts[passed]]


def locate(cells: Cells, window: Integers, fit: WindowFit) -> tuple[int, float]:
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
    return window[edge], cells.values[densest]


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
        at_end = finding.cell in (0, len(cells.values))
        revises = scale.size <= thresholds.REVISING_SCALES * finding.size and not at_end
        if len(window) <= thresholds.SMALLEST_WINDOW or (finding.p_value == 0 and not revises):
            break
        fit, p_value = scale.fit(cells, window, known_singular=True)
        if fit is None or abs(first + fit.position - edge) > 1:
            continue
        if (revises or fit.kind == finding.kind) and p_value <= finding.p_value:
            finding = replace(finding, kind=fit.kind, p_value=p_value)
    return finding
