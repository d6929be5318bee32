"""A curve through rows: their order, from the finest scale at which they form a path, and then a spline."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline
from scipy.ndimage import median_filter
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import norm

from skmanifoldot._geometry.graphs import double_sweep
from skmanifoldot._geometry.moments import centroids, covariance
from skmanifoldot._geometry.neighbors import NeighborIndex
from skmanifoldot._geometry.partition import build_tree
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers, Mask

# The spanning tree takes time in the square of this.
MAX_CELLS = 2000
# Each scale has cells this much larger than the last.
GROWTH = 1.4
# Side branches up to this many cell sizes long are the curve's thickness. This fraction of the rows
# may lie beyond.
MAX_BRANCH, OUTLIER_FRACTION = 3.0, 0.03
# With a path of fewer cell sizes than this, any shape looks like a curve.
SHORTEST_PATH = 10.0
# A stride is the distance to the third row on. The usual one is a running median over this many.
WINDOW = 21
# Among evenly sampled rows, one stride in 5000 is this many times the usual one.
OUTLIER_STRIDES = 5.0
# A row extends an end if the cosine to its direction is above the first, and its distance is below the
# second times the span of the last so many steps.
END_COSINE, END_REACH, END_STEPS = 0.8, 4.0, 10
# No loop is closed over a gap of this fraction of its length.
WIDEST_GAP = 0.25

# Cubic pieces of the spline; the information criterion picks among these counts.
PIECE_COUNTS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
MIN_ROWS_PER_PIECE = 3
# A piece shorter than this many standard deviations of the noise would overfit it.
SHORTEST_PIECE = 3.5
# Rounds of fitting the spline and projecting the rows on it (Hastie and Stuetzle 1989). More would overfit.
ROUNDS = 3
# Chords of this many segments shorten a circle by one part in a million.
MIN_SEGMENTS, SEGMENTS_PER_PIECE = 1024, 8
# Two points are on different parts if the way along the curve is this many times their distance.
DETOUR = 20.0
# A gap is this many mean steps longer than the longest one expected; 1 full loop in 3000 has one.
# The mean is taken over this many steps on either side.
GAP_STEPS, N_FLANKING = 8.0, 20
# A gap among evenly spaced rows is at least this many steps, so that a lost reading or two is none.
EVEN_GAP = 3.5
# An end is read from the rows within this many standard deviations of the outermost, in this many bins.
END_WINDOW, END_BINS = 10.0, 80
# The gain in log likelihood needed to accept a point mass at an end; chance gives less.
ATOM_EVIDENCE = 2.5
ROWS_PER_JOB = 16_384


@dataclass(frozen=True)
class Polyline:
    """Vertices and the arclength at each. A closed one ends with its first vertex."""

    vertices: Floats
    arc: Floats
    closed: bool

    @classmethod
    def through(cls, vertices: Floats, closed: bool) -> "Polyline":
        return cls(vertices, np.r_[0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum()], closed)

    @property
    def length(self) -> float:
        return float(self.arc[-1])

    def at(self, arc: Floats) -> Floats:
        """Return the points at the given arclengths, which wrap on a loop and stop at the ends otherwise."""
        arc = arc % self.length if self.closed else arc
        return np.column_stack([np.interp(arc, self.arc, column) for column in self.vertices.T])

    def locate(self, rows: Floats, n_threads: int = 1) -> Floats:
        """Return the arclength of the point nearest to each row; an open curve runs on past its ends."""
        starts, segments, lengths = self.vertices[:-1], np.diff(self.vertices, axis=0), np.diff(self.arc)
        tangents = segments / np.maximum(lengths, np.finfo(float).tiny)[:, None]
        low, high = np.zeros(len(lengths)), lengths.copy()
        if not self.closed:
            low[0], high[-1] = -np.inf, np.inf
        index = NeighborIndex.of(self.vertices, dimension=1)

        def project(block: slice) -> Floats:
            sides = index.query(rows[block], 1)[1].T - np.array([[1], [0]])
            sides = sides % len(starts) if self.closed else sides.clip(0, len(starts) - 1)
            offsets = rows[block] - starts.take(sides, axis=0)
            ahead = np.einsum("snd,snd->sn", offsets, tangents.take(sides, axis=0))
            along = ahead.clip(low[sides], high[sides])
            squared = np.einsum("snd,snd->sn", offsets, offsets) - along * (2 * ahead - along)
            return np.where(squared[0] < squared[1], *(self.arc[sides] + along))

        arc = np.concatenate(thread_map(project, blocks(len(rows), ROWS_PER_JOB), n_threads))
        return arc % self.length if self.closed else arc

    def touches_itself(self, distance: float) -> bool:
        """Tell whether two parts that are far apart along the curve come within `distance`."""
        arc, spacing = np.linspace(0, self.length, len(self.arc), retstep=True)
        distance = max(distance, float(spacing))
        first, second = arc[KDTree(self.at(arc)).query_pairs(distance, output_type="ndarray").T]
        apart = np.abs(first - second)
        return bool((np.minimum(apart, self.length - apart) > DETOUR * distance).any())

    def has_gap(self, rows: Floats) -> bool:
        """Tell whether the rows leave a stretch of a loop empty that is too long for chance."""
        arc = np.sort(self.locate(rows))
        steps = np.diff(arc, append=arc[0] + self.length)
        steps = np.roll(steps, -steps.argmax())
        gap, others = steps[0], steps[1:]
        flanks = np.r_[others[:N_FLANKING], others[-N_FLANKING:]]
        # Exponential spacings have a deviation equal to their mean. Evenly spaced rows vary far less.
        unit = min(flanks.mean(), 2 * flanks.std())
        chance = max((np.log(len(arc)) + GAP_STEPS) * unit, EVEN_GAP * flanks.mean())
        # Rows that come in clumps leave many long steps, and none of them is an end.
        return bool(gap > max(chance, 2 * np.quantile(others, 1 - 2 / len(others))))

    def between(self, start: float, stop: float) -> "Polyline":
        """Return the stretch between two arclengths; a loop stays closed."""
        return Polyline.through(self.at(np.linspace(start, stop, len(self.arc))), self.closed)


@dataclass(frozen=True)
class Backbone:
    """The rows in order along the curve, without outliers."""

    order: Integers
    arc: Floats  # A rough arclength of each, from 0.
    may_close: bool
    resolution: float  # Length of the path, in cells: large where the rows clearly form a curve.


def find_backbone(rows: Floats) -> Backbone | None:
    """Merge distinct rows into ever larger cells until their spanning tree is a path, if it ever is."""
    tree = build_tree(rows)
    sizes = np.sort(tree.split_size)[::-1]
    # A small sample starts with a cell for each row.
    size = sizes[MAX_CELLS] if len(sizes) > MAX_CELLS else sizes[-1] / 2
    n_cells = 0
    while len(starts := tree.starts(size)) > 2:
        if len(starts) != n_cells:
            centres = centroids(rows, np.ones(len(rows)), starts, tree.order)
            n_cells, counts = len(starts), np.diff(starts, append=len(rows))
            path, branch_lengths = _heaviest_path(_spanning_tree(centres), counts)
        on_path = np.repeat(branch_lengths <= MAX_BRANCH * size, counts)
        if on_path.mean() >= 1 - OUTLIER_FRACTION:
            return _order_along(rows, tree.order[on_path], centres[path], size)
        size *= GROWTH
    return None


def _spanning_tree(points: Floats) -> csr_array:
    """Return the Euclidean minimum spanning tree by Prim's method, which needs no sorted list of pairs."""
    distances = cdist(points, points)
    parents, gaps, lengths = np.zeros(len(points), np.intp), distances[0].copy(), np.zeros(len(points))
    outside = np.arange(len(points)) > 0
    gaps[0] = np.inf
    for _ in range(len(points) - 1):
        new = gaps.argmin()
        lengths[new], gaps[new], outside[new] = gaps[new], np.inf, False
        closer = outside & (distances[new] < gaps)
        gaps[closer], parents[closer] = distances[new, closer], new
    return csr_array((lengths, (np.arange(len(points)), parents)), shape=distances.shape)


def _heaviest_path(tree: csr_array, counts: Integers) -> tuple[Integers, Floats]:
    """Return the path through the most rows, and each cell's distance from it along the tree."""
    # Measured by length, the longest path would run out to an outlier.
    links = tree.tocoo()
    heavy = csr_array((counts[links.row] + counts[links.col], (links.row, links.col)), shape=tree.shape)
    out = double_sweep(heavy)[0][:, 1]
    path = np.flatnonzero(out + dijkstra(heavy, False, out.argmax()) == out.max())
    return path[np.argsort(-out[path])], dijkstra(tree, False, path, min_only=True)


def _order_along(rows: Floats, members: Integers, path: Floats, size: float) -> Backbone | None:
    """Order the member rows along a path of cells, and tell whether its ends meet."""
    line = Polyline.through(path, closed=False)
    arc = line.locate(rows[members])
    order = np.argsort(arc, kind="stable")
    ordered = rows[members[order]]
    kept = _with_thin_end(ordered, ~_outliers(ordered))
    order = order[_with_thin_end(ordered[::-1], kept[::-1])[::-1]]
    arc = arc[order]
    length = arc[-1] - arc[0]
    if length < SHORTEST_PATH * size:
        return None

    gap = np.linalg.norm(np.subtract(*line.at(arc[[0, -1]])))
    # The tree cuts a loop at its longest step, which is hardly ever four times the next longest.
    ends_are_near = gap < min((MAX_BRANCH + 1) * size + 4 * np.diff(arc).max(), WIDEST_GAP * length)
    return Backbone(members[order], arc - arc[0], bool(ends_are_near), min(length / size, len(path)))


def _outliers(rows: Floats) -> Mask:
    """Mark the ordered rows that are far from the rows before them and from those after."""
    # Compare with the third row on, so that a few outliers together do not mask each other.
    strides = np.linalg.norm(rows[3:] - rows[:-3], axis=1)
    nearer = np.minimum(np.r_[strides, [np.inf] * 3], np.r_[[np.inf] * 3, strides])
    usual = np.maximum(median_filter(strides, WINDOW, mode="mirror"), np.median(strides))
    return nearer > OUTLIER_STRIDES * np.pad(usual, (1, 2), mode="edge")


def _with_thin_end(rows: Floats, kept: Mask) -> Mask:
    """Keep the ordered rows beyond the last kept one too, where they continue the curve as it thins out."""
    kept, last = kept.copy(), list(np.flatnonzero(kept)[-END_STEPS - 1 :])
    for row in range(last[-1] + 1, len(rows)):
        step, heading = rows[row] - rows[last[-1]], rows[last[-1]] - rows[last[-3:][0]]
        length, span = np.linalg.norm([step, rows[last[-1]] - rows[last[0]]], axis=1)
        if length < END_REACH * span and step @ heading > END_COSINE * length * np.linalg.norm(heading):
            kept[row], last = True, [*last[1:], row]
    return kept


def fit_curve(rows: Floats, weights: Floats, rough_arc: Floats, closed: bool) -> tuple[Polyline, float]:
    """Return the principal curve of ordered rows, and the standard deviation of the noise around it."""
    weights = weights / weights.mean()
    places = rough_arc / (rough_arc[-1] + closed * np.linalg.norm(rows[-1] - rows[0]))
    fewest = 4 if closed else 1
    counts = [n for n in PIECE_COUNTS if fewest <= n <= max(fewest, len(rows) / MIN_ROWS_PER_PIECE)]

    curves, arcs = zip(*(_principal_curve(rows, weights, places, n, closed) for n in counts), strict=True)
    residuals = (rows - curve.at(arc) for curve, arc in zip(curves, arcs, strict=True))
    scatters = [covariance(steps, weights / len(rows)) for steps in residuals]
    variances = np.abs(np.linalg.eigvalsh(scatters))
    # The normals rotate along the curve, which spreads their noise over one more direction.
    n_normals = max(1, np.linalg.matrix_rank(rows - rows[0], rtol=1e-7) - 1)
    noises = np.sqrt(np.maximum(variances[:, -1], variances.sum(axis=1) / n_normals))
    lengths = np.array([curve.length for curve in curves])
    scores = _scores(variances, lengths, np.array(counts), len(rows))
    best = np.where(SHORTEST_PIECE * noises * counts < lengths, scores, np.inf).argmin()
    curve, arc, noise = curves[best], arcs[best], float(noises[best])
    if not closed:
        arc = np.sort(arc)
        curve = curve.between(_end(arc, noise), -_end(-arc[::-1], noise))
    return _oriented(curve), noise


def _scores(variances: Floats, lengths: Floats, n_pieces: Integers, n_rows: int) -> Floats:
    """Return an information criterion for curves, given the principal variances of their residuals."""
    # Below a millionth of the length, residuals are the polyline's own.
    errors = variances.sum(axis=1) + (1e-6 * lengths) ** 2
    n_normals = max(1, variances[-1].sum() / max(variances[-1, -1], np.finfo(float).tiny) - 1)
    # An overfitted curve has smaller residuals, so length and pieces are penalised. It gains less the more
    # normal directions there are, and the penalty falls to that of generalised cross-validation.
    overfit = -2 * np.log(1 - n_pieces / n_rows) * (1 + (np.log(n_rows) - 1) / n_normals)
    return np.log(errors) + 4 * np.log(lengths) / n_normals + overfit


def _principal_curve(
    rows: Floats, weights: Floats, places: Floats, n_pieces: int, closed: bool
) -> tuple[Polyline, Floats]:
    """Return a spline through the middle of ordered rows, and each row's arclength on it."""
    for _ in range(ROUNDS):
        curve = _spline(rows, weights, places, n_pieces, closed)
        arc = curve.locate(rows)
        places = arc / curve.length if closed else (arc - arc.min()) / np.ptp(arc)
    return curve, arc


def _spline(rows: Floats, weights: Floats, places: Floats, n_pieces: int, closed: bool) -> Polyline:
    """Fit the rows as a cubic spline of their places in [0, 1], with more knots where there are more rows."""
    even = np.linspace(0, 1, n_pieces + 1)
    # Halfway to even spacing, so that no piece is so short that it follows the noise.
    breaks = (np.r_[0, np.quantile(places, even[1:-1]), 1] + even) / 2
    knots = np.r_[breaks[-4:-1] - 1, breaks, breaks[1:4] + 1] if closed else np.r_[0, 0, 0, breaks, 1, 1, 1]
    terms = np.arange(n_pieces + 3)
    n_free = n_pieces if closed else len(terms)
    wrap = csr_array((np.ones(len(terms)), (terms, terms % n_free)))
    design = BSpline.design_matrix(places, knots, 3) @ wrap
    # A small first-difference penalty determines the coefficients whose support holds no row.
    differences = (eye_array(len(terms) - 1, len(terms), k=1) - eye_array(len(terms) - 1, len(terms))) @ wrap
    weighted = design.T @ diags_array(weights)
    coefficients = spsolve((weighted @ design + 1e-6 * differences.T @ differences).tocsc(), weighted @ rows)
    n_segments = max(MIN_SEGMENTS, SEGMENTS_PER_PIECE * n_pieces)
    grid = np.interp(np.linspace(0, 1, n_segments + 1), even, breaks)
    return Polyline.through(BSpline(knots, wrap @ coefficients.reshape(n_free, -1), 3)(grid), closed)


def _end(arc: Floats, noise: float) -> float:
    """Return where a curve starts, given sorted arclengths that noise has scattered past the start."""
    if noise == 0:
        return float(arc[0])
    # Maximum likelihood for a uniform density with a point mass at its start, convolved with the noise.
    counts, edges = np.histogram((arc - arc[0]) / noise, END_BINS, (0, END_WINDOW))
    starts = edges[: END_BINS // 2]
    offsets = np.r_[-edges[:0:-1], edges[:-1]] - starts[:, None]
    atom, uniform = (
        shape / shape.sum(axis=1, keepdims=True) for shape in (norm.pdf(offsets), norm.cdf(offsets))
    )
    fractions = np.linspace(0, 0.95, 20)[:, None, None]
    likelihoods = np.log(fractions * atom + (1 - fractions) * uniform)[..., END_BINS:] @ counts
    likelihoods[0] += ATOM_EVIDENCE
    return float(arc[0] + noise * starts[likelihoods.max(axis=0).argmax()])


def _oriented(curve: Polyline) -> Polyline:
    """Start an arc at its lower end, and a loop at its lowest point, in the first column that varies."""
    extent = np.ptp(curve.vertices, axis=0)
    if not curve.closed:
        rise = curve.vertices[-1] - curve.vertices[0]
        backward = rise[np.argmax(np.abs(rise) > 0.1 * np.abs(rise).max())] < 0
        return curve.between(curve.length, 0) if backward else curve
    x = curve.vertices[:, np.argmax(extent > 0.1 * extent.max())]
    # Counterclockwise, in the first plane with that column in which the loop has a clear area.
    areas = (x[:-1] + x[1:]) @ np.diff(curve.vertices, axis=0)
    forward = areas[np.argmax(np.abs(areas) > 0.1 * np.abs(areas).max())] > 0
    start = curve.arc[x.argmin()]
    return curve.between(start, start + (curve.length if forward else -curve.length))
