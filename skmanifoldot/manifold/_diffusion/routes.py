"""From the estimator's parameters to the graph that is solved."""

from dataclasses import dataclass, field, replace

import numpy as np

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._diffusion.bandwidth import Ladder, widening_at
from skmanifoldot.manifold._diffusion.graph import FULL_REACH, REACH, Graph, with_entries
from skmanifoldot.manifold._diffusion.listed import ListedSample
from skmanifoldot.manifold._diffusion.lookups import Lookup
from skmanifoldot.manifold._diffusion.rung import Rung
from skmanifoldot.manifold._diffusion.sample import PointSample
from skmanifoldot.manifold._diffusion.spectrum import Solver, Spectrum

# Up to this many distinct rows, making every row a node takes a fraction of a second.
_EXACT_ROWS = 1500
# Above this dimension, cells as small as a useful kernel hold one row each.
_HIGH_DIMENSION = 5.0
# With more columns than the first, a dimension above the second may be an underestimate of a high one.
_MANY_COLUMNS, _THICK = 10, 3.5
# A small factor narrows the widened parts of a kernel too, but below this it would cover no neighbour.
_LEAST_WIDENING = 0.35
# Equidistant rows have an infinite dimension, and densities need a finite one.
_LARGEST_DIMENSION = 100
# Lists of neighbours are found by comparing all pairs, so their nodes are limited to keep time linear.
_LISTED_NODES = 20_000

Sample = PointSample | ListedSample


@dataclass(frozen=True)
class Route:
    name: str
    graph: Graph
    dimension: float
    near: Spectrum | None = None  # A rough solution to start from.
    ladder: dict[float, Floats] = field(default_factory=dict)


def given_route(sample: Sample, epsilon: float, solver: str, n_vectors: int) -> Route:
    """Return the textbook kernel for a bandwidth, unless that leaves the sample as dust."""
    exact = _is_exact(sample, solver)

    def graph_at(epsilon: float) -> Graph:
        reach = FULL_REACH if exact else REACH
        return sample.graph(epsilon, widening=0, exact=exact, reach=reach, n_vectors=n_vectors)

    graph = graph_at(epsilon)
    if not _is_dust(graph):
        return Route("exact" if exact else "cells", graph, graph.dimension)
    problem = (
        f"epsilon={epsilon:.3g} (with epsilon_factor) cuts the data into dust: the kernel links too few rows."
    )
    # Try round numbers, so that the one printed is the one that was tried.
    enough = max(epsilon, sample.spacing.epsilon)
    for _ in range(64):
        enough = float(f"{2 * enough:.2g}")
        graph = graph_at(enough)
        if not _is_dust(graph):
            raise ValueError(f"{problem} Use epsilon='auto', or a value such as epsilon={enough:g}.")
    raise ValueError(f"{problem} No epsilon helps: pass distances that link each row to more neighbours.")


def automatic_route(
    sample: Sample, n_columns: int, factor: float, solver: str, n_vectors: int, solve: Solver, verbose: bool
) -> Route:
    """Return the kernel that the ladder chooses or, in many dimensions, a neighbour graph."""
    if solver != "cells" and sample.dimension > _HIGH_DIMENSION:
        return _neighbour_route(sample, factor, solver)
    ladder = Ladder(sample, solve, verbose)
    rung = ladder.choose()
    if rung is None:
        raise ValueError("The distances cut the data into dust. Link each row to more neighbours.")
    if solver != "cells" and not rung.is_on_plateau and _is_never_flat(sample, n_columns, rung):
        return _neighbour_route(sample, factor, solver)
    graph, exact = rung.spectrum.graph, _is_exact(sample, solver)
    if factor != 1 or len(graph.starts) < (len(sample) if exact else min(len(sample), 4 * n_vectors)):
        epsilon, widening = factor * graph.epsilon, widening_at(rung.index)
        graph = sample.graph(
            epsilon, widening=max(factor, _LEAST_WIDENING) * widening, exact=exact, n_vectors=n_vectors
        )
        if factor < 1 and _falls_apart(graph, rung.spectrum.n_clusters):
            # So narrow a kernel falls apart, unless it keeps its width where rows are sparse.
            graph = sample.graph(epsilon, widening=widening, exact=exact, n_vectors=n_vectors)
    return Route("exact" if exact else "cells", graph, graph.dimension, rung.spectrum, ladder.tried)


def listed_starts(n_rows: int, solver: str) -> Integers:
    """Return which of the distinct rows, in tree order, are nodes of a sample known by lists."""
    n_nodes = n_rows if solver == "exact" else min(n_rows, _LISTED_NODES)
    return np.arange(n_nodes) * n_rows // n_nodes


def _is_never_flat(sample: Sample, n_columns: int, rung: Rung) -> bool:
    """Tell whether the rows are too few for their columns to show the manifold where it is flat."""
    is_thick = n_columns > _MANY_COLUMNS and sample.dimension > _THICK
    return n_columns > _HIGH_DIMENSION and (len(sample) <= _EXACT_ROWS or rung.is_too_wide or is_thick)


def _falls_apart(graph: Graph, n_clusters: int) -> bool:
    """Tell whether the graph is dust, or has more than `n_clusters` clusters."""
    clusters = graph.clusters()
    return graph.is_dust(clusters) or bool(clusters.max() >= n_clusters)


def _is_dust(graph: Graph) -> bool:
    """Judge a graph by its pairs within three kernel widths. Farther ones link it in name only."""
    near = with_entries(graph.affinity, graph.affinity.data * (graph.exponents.data < REACH)).copy()
    near.eliminate_zeros()
    return graph.is_dust(replace(graph, affinity=near).clusters())


def _is_exact(sample: Sample, solver: str) -> bool:
    return solver == "exact" or (
        solver == "auto" and (isinstance(sample, ListedSample) or len(sample) <= _EXACT_ROWS)
    )


def _neighbour_route(sample: Sample, factor: float, solver: str) -> Route:
    dimension = round(np.clip(sample.dimension, 1, _LARGEST_DIMENSION))
    if isinstance(sample, PointSample):
        starts = listed_starts(len(sample), solver)
        nodes = sample.points[starts]
        sample = ListedSample(Lookup(nodes), nodes, sample.rows, starts, sample.masses, sample.n_threads)
    # Clumps of near-duplicates link only among themselves, until the lists are longer than the clumps.
    for links in 4.0 ** np.arange(4):
        graph = sample.neighbour_graph(factor, links, dimension)
        if not graph.is_dust(graph.clusters()):
            break
    return Route("neighbors", graph, dimension)
