"""A first flat layout of the patches, from the chords between neighbours.

A covariance fixes the hidden axes at its patch only up to an orthogonal map. Each neighbourhood gets a chart
by classical scaling, overlapping charts are aligned by Procrustes analysis, and synchronisation over the
orthogonal group gives one orientation for the whole domain, whatever its shape. Diffusion coordinates would
be a poor start: they fold a bent or a long domain.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import bsr_array, csr_array, diags_array, eye_array, kron, sparray
from scipy.sparse.csgraph import connected_components, laplacian, minimum_spanning_tree
from scipy.sparse.linalg import SuperLU, splu

from skmanifoldot._geometry.graphs import double_sweep, from_lists, shortest_bridges
from skmanifoldot._geometry.neighbors import Points, nearest
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._metric.field import LocalCovariances

# Patches in a chart, for each hidden dimension: enough that neighbouring charts share a full frame.
CHART_SIZE = 6
# They are chosen from this many times as many Euclidean neighbours.
CANDIDATES = 5
# In that choice, a squared step off the manifold counts this many times, to keep other sheets out.
OFF_MANIFOLD = 9.0
# A neighbourhood on a curve holds at most one part in this many, so that it is nearly straight.
CHARTS_ON_A_CURVE = 10
# Steps of inverse iteration. On a flat domain the first is nearly exact.
INVERSE_ITERATIONS = 4
# Weight of the ambient axes in aligning two charts, relative to their spread. It matters if overlap is small.
AMBIENT_WEIGHT = 0.005
# Added to each edge's weight: enough to orient across a bridge, too little to disturb a well-linked patch.
MIN_EDGE_WEIGHT = 1e-4
# The fraction added to a Laplacian's diagonal to make it definite; far below any positive eigenvalue.
DIAGONAL_SHIFT = 1e-12
# Matching the chords stops at this relative gain, or after so many steps, since the spline refines it.
TOLERANCE, MAX_STEPS = 1e-3, 10


def neighbourhoods(patches: LocalCovariances) -> Integers:
    """Return each patch and its nearest ones by the local metrics, with bridges between separate pieces."""
    positions, size = patches.positions, CHART_SIZE * max(2, patches.variances.shape[1])
    wide = nearest(positions, positions, CANDIDATES * size)[1]
    squares = np.column_stack([_separations(patches, column) for column in wide.T])
    near = np.take_along_axis(wide, np.argsort(squares, axis=1, kind="stable")[:, :size], axis=1)

    for _ in range(len(near)):
        n_pieces, pieces = connected_components(_graph(np.ones(near.shape), near), directed=False)
        if n_pieces == 1:
            break
        # One bridge at a time, as it takes the place of a neighbour, and that may part the graph elsewhere.
        starts, ends = shortest_bridges(positions, (pieces != np.bincount(pieces).argmin()).astype(np.intp))
        near[starts[0], 1:] = np.r_[ends[0], near[starts[0], 1:-1]]
    return near


def _separations(patches: LocalCovariances, others: Integers) -> Floats:
    """Return squared distances to other patches, in which a step off the manifold counts for more."""
    steps = patches.positions[others] - patches.positions
    total = np.zeros(len(steps))
    for side in (slice(None), others):
        along, variances = np.einsum("mkd,md->mk", patches.axes[side], steps) ** 2, patches.variances[side]
        across = np.einsum("md,md->m", steps, steps) - along.sum(axis=1)
        total += (along / variances).sum(axis=1) + OFF_MANIFOLD * across / variances[:, -1]
    return total


def curve_layout(patches: LocalCovariances) -> tuple[Floats, Integers]:
    """Return the distance from one end along the patches' spanning tree, and the neighbours in it.

    Charts on a curve may share a single patch, which leaves their direction open. A tree cannot fold.
    """
    near, points = neighbourhoods(patches), patches.metric()
    # The order along a curve does not depend on the variances, whose sampling errors would only disturb it.
    unit = replace(patches, variances=np.ones_like(patches.variances))
    separations = np.column_stack([_separations(unit, column) for column in near.T])
    tails, heads = minimum_spanning_tree(from_lists(np.abs(separations), near, len(near))).nonzero()
    lengths = np.sqrt(points[tails].squared_distances(points[heads]))
    tree = csr_array((lengths, (tails, heads)), shape=(len(near), len(near)))
    layout = double_sweep(tree)[0][:, 1:]
    size = min(near.shape[1], max(3, len(near) // CHARTS_ON_A_CURVE))
    return layout, nearest(layout, layout, size)[1]


def chord_layout(patches: LocalCovariances) -> tuple[Floats, Integers]:
    """Return hidden coordinates whose short distances are the Mahalanobis ones, and the neighbours."""
    near = neighbourhoods(patches)
    charts = _charts(patches, near)
    maps, weights = _align_charts(charts, patches.axes, near)
    # Least squares for positions whose differences are the aligned charts' edges: a Poisson equation.
    edges = (charts - charts[:, :1]) @ _synchronise(maps, weights, near) * weights[..., None]
    divergence = -edges.sum(axis=1)
    np.add.at(divergence, near, edges)
    layout = _factorise(laplacian(_graph(weights, near))).solve(divergence)
    return _match_lengths(layout, patches.metric(), near[:, 1:]), near


def _charts(patches: LocalCovariances, near: Integers) -> Floats:
    """Lay out each neighbourhood flat, by classical scaling, in the axes of its own patch.

    Measuring from the centre alone would miss how the hidden axes rotate from one patch to the next.
    """
    n_hidden = patches.variances.shape[1]
    to_hidden = patches.axes / np.sqrt(patches.variances)[..., None]
    offsets = patches.positions[near] - patches.positions[near[:, :1]]
    whitened = np.einsum("nakd,nbd->nabk", to_hidden[near], offsets, optimize=True)
    whitened -= np.einsum("naak->nak", whitened)[:, :, None].copy()
    squares = np.einsum("nabk,nabk->nab", whitened, whitened)
    centring = np.eye(near.shape[1]) - 1 / near.shape[1]
    values, vectors = np.linalg.eigh(centring @ (squares + squares.mT) @ centring / -4)
    charts = vectors[..., -n_hidden:] * np.sqrt(np.abs(values[:, None, -n_hidden:]))
    return charts @ _nearest_orthogonal(charts.mT @ whitened[:, 0])


def _nearest_orthogonal(matrices: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


def _align_charts(charts: Floats, axes: Floats, near: Integers) -> tuple[Floats, Floats]:
    """Return the orthogonal map between each chart and each of its members' charts, and its weight."""
    n_patches, size, n_hidden = charts.shape
    maps, weights = np.empty((n_patches, size, n_hidden, n_hidden)), np.empty((n_patches, size))
    spreads = (charts**2).sum(axis=(1, 2), keepdims=True) / n_hidden
    for place in range(size):
        shared = (near[:, :, None] == near[near[:, place], None]).astype(float)
        counts = shared.sum(axis=(1, 2), keepdims=True)
        centred = shared - shared.sum(axis=2, keepdims=True) * shared.sum(axis=1, keepdims=True) / counts
        overlap = charts.mT @ centred @ charts[near[:, place]]
        # Where the charts share too little, as across a bridge, the observed axes are the only guide.
        ambient = spreads * axes @ axes[near[:, place]].mT
        maps[:, place] = _nearest_orthogonal(overlap + AMBIENT_WEIGHT * ambient)
        # Shared patches that are few, close together or collinear do not determine the reflection.
        weights[:, place] = (np.linalg.svdvals(overlap)[:, -1] / spreads.ravel()).clip(max=1) ** 2
    return maps, weights + MIN_EDGE_WEIGHT


def _synchronise(maps: Floats, weights: Floats, near: Integers) -> Floats:
    """Return each patch's orientation, by inverse iteration on the connection Laplacian of the maps."""
    n_patches, size, n_hidden, _ = maps.shape
    weighted_maps = (maps * weights[..., None, None]).reshape(-1, n_hidden, n_hidden)
    links = bsr_array((weighted_maps, near.ravel(), size * np.arange(n_patches + 1)))
    degrees = _graph(weights, near).sum(axis=1)
    connection = _factorise(diags_array(np.repeat(degrees, n_hidden)) - links - links.T)
    frames = np.zeros((n_patches, n_hidden, n_hidden))
    frames[degrees.argmax()] = np.eye(n_hidden)
    for _ in range(INVERSE_ITERATIONS):
        frames = _nearest_orthogonal(connection.solve(frames.reshape(-1, n_hidden)).reshape(frames.shape))
    return frames


def _match_lengths(layout: Floats, points: Points, near: Integers) -> Floats:
    """Lower the stress of the chords by least squares, which unbends a thin domain."""
    n_hidden = layout.shape[1]
    pairs = np.c_[np.repeat(np.arange(len(near)), near.shape[1]), near.ravel()]
    tails, heads = np.unique(np.sort(pairs, axis=1), axis=0).T
    lengths = np.sqrt(points[tails].squared_distances(points[heads]))
    # A long chord is less accurate, and a very short one is dominated by the error of its ends.
    weights = 1 / (lengths + np.median(lengths))
    identity = eye_array(len(layout), format="csr")
    differences = kron(diags_array(weights) @ (identity[heads] - identity[tails]), eye_array(n_hidden), "csr")

    def errors(flat: Floats) -> Floats:
        return np.linalg.norm((differences @ flat).reshape(-1, n_hidden), axis=1) - weights * lengths

    def jacobian(flat: Floats) -> sparray:
        chords = (differences @ flat).reshape(-1, n_hidden)
        chords /= np.maximum(np.linalg.norm(chords, axis=1, keepdims=True), np.finfo(float).tiny)
        along = csr_array((chords.ravel(), np.arange(chords.size), np.arange(0, chords.size + 1, n_hidden)))
        return along @ differences

    solution = least_squares(errors, layout.ravel(), jacobian, ftol=TOLERANCE, max_nfev=MAX_STEPS)
    return solution.x.reshape(layout.shape)


def _graph(weights: Floats, near: Integers) -> sparray:
    directed = from_lists(weights, near, len(near))
    return directed + directed.T


def _factorise(semidefinite: sparray) -> SuperLU:
    definite = semidefinite + diags_array(DIAGONAL_SHIFT * semidefinite.diagonal())
    return splu(definite.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
