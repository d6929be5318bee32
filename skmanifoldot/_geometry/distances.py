"""Tables of squared Euclidean distances, by matrix products."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import squared_norms
from skmanifoldot._geometry.robust import rough_extent
from skmanifoldot._typing import Floats, Singles

# From this many columns on, matrix products are faster than differences.
_PRODUCT_COLUMNS = 8
# A squared distance below this fraction of the two squared norms has lost two digits to cancellation.
_CANCELLED = 1 / 64


def squared_distances(X: Floats, Y: Floats) -> Floats:
    """Return the table of squared distances, each to about 14 digits however the rows are placed.

    In many columns they come from a matrix product of the centred rows. Those that cancel there are
    computed again from differences.
    """
    if X.shape[1] < _PRODUCT_COLUMNS:
        return cdist(X, Y, "sqeuclidean")
    with np.errstate(over="ignore", invalid="ignore"):
        centre, radius = rough_extent(Y)
        # Rows that surround the origin are centred well enough, and need no copy.
        is_centred = np.linalg.norm(centre) <= radius
        x_steps, y_steps = (X, Y) if is_centred else (X - centre, Y - centre)
        table = x_steps @ y_steps.T
    complete_squares(table, X, Y, squared_norms(x_steps), squared_norms(y_steps))
    return table


@compiled(fastmath={"reassoc", "contract"})
def complete_squares(table: Floats, X: Floats, Y: Floats, x_norms: Floats, y_norms: Floats) -> None:
    """Turn the products of the rows about a centre, with their squared norms, into squared distances."""
    for row in range(len(table)):
        squares, n_cancelled = table[row], 0
        for column in range(len(squares)):
            norms = x_norms[row] + y_norms[column]
            squares[column] = norms - 2 * squares[column]
            n_cancelled += not squares[column] >= _CANCELLED * norms
        for column in range(len(squares) if n_cancelled else 0):
            if not squares[column] >= _CANCELLED * (x_norms[row] + y_norms[column]):
                total = 0.0
                for axis in range(X.shape[1]):
                    total += (X[row, axis] - Y[column, axis]) ** 2
                squares[column] = total


def rough_squared_distances(X: Floats, Y: Floats) -> Singles:
    """Return the table in single precision, which is several times faster, for rows about the origin."""
    left, right = X.astype(np.float32), Y.astype(np.float32)
    # With two more columns a side, one matrix product gives the whole of |x|² - 2xy + |y|².
    left = np.column_stack([-2 * left, np.square(left).sum(axis=1), np.ones_like(left[:, 0])])
    return left @ np.column_stack([right, np.ones_like(right[:, 0]), np.square(right).sum(axis=1)]).T


class SparseDistances:
    """Tables of squared distances to sparse nodes, which scikit-learn would transpose for each block."""

    def __init__(self, nodes: csr_array) -> None:
        # Columns that are often filled are faster dense, and may then have any offset.
        self.is_dense = np.bincount(nodes.indices, minlength=nodes.shape[1]) > nodes.shape[0] / 4
        self.dense, self.sparse = self.split(nodes)
        self.columns, self.norms = self.sparse.T.tocsr(), self.sparse.power(2).sum(axis=1)

    def split(self, rows: csr_array) -> tuple[Floats, csr_array]:
        return rows[:, self.is_dense].toarray(), rows[:, ~self.is_dense]

    def __call__(self, dense: Floats, sparse: csr_array) -> Floats:
        """Return the table for rows that have been `split`."""
        table = (
            squared_distances(dense, self.dense) if dense.size else np.zeros((len(dense), len(self.dense)))
        )
        _add_sparse_squares(table, *map(unsigned_parts, (sparse, self.sparse, self.columns)), self.norms)
        return table


def unsigned_parts(matrix: csr_array) -> tuple[Any, Any, Floats]:
    """Return the bounds, columns and entries. Unsigned indices spare numba the test for negative ones."""
    bounds, columns = (part.view(f"u{part.itemsize}") for part in (matrix.indptr, matrix.indices))
    return bounds, columns, matrix.data


@compiled(fastmath={"reassoc", "contract"})
def _add_sparse_squares(table: Floats, rows: Any, nodes: Any, columns: Any, norms: Floats) -> None:
    """Add the squared distances between sparse rows and nodes. `columns` is the transpose of `nodes`."""
    (bounds, places, values), (column_bounds, holders, held) = rows, columns
    products, step = np.zeros(len(norms)), np.zeros(len(column_bounds) - 1)
    for row in range(len(table)):
        norm, n_cancelled = 0.0, 0
        for entry in range(bounds[row], bounds[row + 1]):
            value, column = values[entry], places[entry]
            norm += value * value
            for other in range(column_bounds[column], column_bounds[column + 1]):
                products[holders[other]] += value * held[other]
        for node in range(len(norms)):
            products[node] = norm + norms[node] - 2 * products[node]
            n_cancelled += products[node] < 1e-8 * norm
        # Pairs that have lost half their digits to cancellation are computed again from differences.
        for node in range(len(norms) if n_cancelled else 0):
            if products[node] < 1e-8 * norm:
                products[node] = _squared_difference(rows, row, nodes, node, step)
        for node in range(len(norms)):
            table[row, node] += products[node]
            products[node] = 0


@compiled()
def _squared_difference(rows: Any, row: int, nodes: Any, node: int, step: Floats) -> float:
    """`step` is a dense row of zeros to work in."""
    total, sides = 0.0, ((rows, row, 1.0), (nodes, node, -1.0))
    for (bounds, places, values), which, sign in sides:
        for entry in range(bounds[which], bounds[which + 1]):
            step[places[entry]] += sign * values[entry]
    for (bounds, places, _), which, _ in sides:
        for entry in range(bounds[which], bounds[which + 1]):
            total += step[places[entry]] ** 2
            step[places[entry]] = 0
    return total
