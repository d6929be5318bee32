"""The smallest eigenpairs of a normalised graph Laplacian, with every copy of a repeated eigenvalue.

Lanczos methods follow one vector, and can miss copies, so both methods here iterate a block. Where the
eigenvalues reach well above 0, as on clusters and in many dimensions, a Chebyshev filter needs a few dozen
sparse products and little else. On a long graph it would need thousands. LOBPCG (Knyazev 2001) with a
multigrid preconditioner takes a number of steps that hardly grows with the graph.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, eigh, qr
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.distances import unsigned_parts
from skmanifoldot._memory import check_memory
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# Up to this many nodes a dense solve is faster.
_DENSE_NODES = 200
# Guard vectors beyond those wanted. They speed up the last ones, and catch a repeated last eigenvalue.
_GUARDS = 2
# Eigenvalues below this are rounding error.
_TINY = 1e-12
# A level is factorised once that takes no more operations than this many products with the matrix.
_FACTOR_COST = 1000
# Strength threshold for aggregation: the fraction of the strongest edge at each end that an edge must have.
_STRONG = 0.15
# A Jacobi step is damped so that it also smooths a bipartite graph. A coarse correction is enlarged, as its
# steps between groups have more energy than the smooth function that they stand for.
_DAMPING, _OVERCORRECTION = 0.8, 1.8
# LOBPCG starts from the eigenvectors of a coarse graph of more nodes than this, solved to this tolerance.
_COARSE_START, _ROUGH = 2000, 0.3
# Blocks of vectors that each method holds at its peak.
_FILTER_BLOCKS, _LOBPCG_BLOCKS = 4, 16
# Five to twenty steps are usual.
_MAX_STEPS = 2000
# The filter is the faster method while the block's largest eigenvalue is above this, unless a node has
# so many links that products cost more than all else.
_FILTERED, _FILTERED_LINKS = 0.01, 150
# One pass of it amplifies a vector at most this many times, which leaves the others three digits of seven.
_GROWTH = 1e4
# It gives way to LOBPCG after this many passes. Two to five are usual.
_MAX_PASSES = 12
# Beyond this many links it runs in single precision, which resolves no eigenvalue below the second number.
_SINGLE_LINKS, _TINY_SINGLE = 300_000, 1e-6
# A thread's part of a sparse product has this many multiplications, and of a dense one this many nodes.
_JOB_PRODUCTS, _JOB_NODES = 4_000_000, 6000


@dataclass(frozen=True)
class Eigensolver:
    """Finds the smallest eigenpairs of ``I - S`` beyond its null space."""

    S: csr_array
    null: csr_array  # An orthonormal column for each connected component.
    dimension: float  # That of the graph. It affects the speed alone.
    seed: int
    n_threads: int

    def __call__(self, k: int, tolerance: float, guess: Floats | None) -> tuple[Floats, Floats]:
        """Return `k` pairs. `tolerance` bounds each vector's relative error in the energy norm."""
        S, (n_nodes, n_null), width = self.S, self.null.shape, k + _GUARDS + k // 4
        if k > 3:
            # The processor multiplies eight columns as fast as one.
            width = max(k + 8 - k % 8, 8 * round(width / 8))
        if not k:
            return np.empty(0), np.empty((n_nodes, 0))
        check_blocks(k, n_nodes, _FILTER_BLOCKS)
        if n_nodes - n_null <= max(_DENSE_NODES, 5 * width):
            check_blocks(k, n_nodes)
            # The shift lifts the null space above all other eigenvalues.
            shift = (self._largest + 1) * (self.null @ self.null.T).toarray()
            return eigh(self._dense + shift, subset_by_index=[0, k - 1])
        # Weyl's law estimates the last eigenvalue. A kernel's links cover about nine times its volume.
        last = (width * S.nnz / (9 * n_nodes**2)) ** (2 / self.dimension)
        # It knows of no bottlenecks, and so runs high.
        if last < 3 * _FILTERED or S.nnz > _FILTERED_LINKS * n_nodes:
            solver = self._in_double()
            return solver._lobpcg(solver._start(width, guess), k, tolerance)
        noise = self._noise(width, np.float32 if S.nnz > _SINGLE_LINKS else float)
        return self._filtered(_with_guess(noise, guess), k, tolerance)

    def _noise(self, width: int, precision: Any = float) -> Any:
        return np.random.default_rng(self.seed).random((self.S.shape[0], width), precision) - 0.5

    def _filtered(self, block: Any, k: int, tolerance: float) -> tuple[Floats, Floats]:
        """Filter a block in place and in its own precision, until its first `k` Ritz vectors converge."""
        cutoff, growth = self._largest / 4, _GROWTH
        for _ in range(_MAX_PASSES):
            self._damp(block, cutoff, growth)
            basis = _orthonormal(block.astype(float), np.empty((0, len(block))), self._deflated)
            if basis.shape != block.shape:
                break
            values, residuals = self._ritz(basis)
            cutoff = min(values[-1], 0.9 * self._largest)
            is_wide_gap = cutoff > _FILTERED * self._largest / 2
            excess = (residuals / _allowed(values.clip(_TINY_SINGLE), tolerance))[:k].max()
            if is_wide_gap and excess <= cutoff:
                return values[:k].clip(0), basis[:, :k]
            block[:] = basis
            del basis
            if not is_wide_gap:
                break
            # A block that has nearly converged needs only a short pass.
            growth = min(_GROWTH, 30 * excess / cutoff)
        return self._in_double()._lobpcg(block.astype(float), k, tolerance)

    def _damp(self, block: Any, cutoff: float, growth: float) -> None:
        """Apply the Chebyshev polynomial that stays within ±1 from `cutoff` up, and nears `growth` at 0."""
        middle, radius = (self._largest + cutoff) / 2, (self._largest - cutoff) / 2
        current, previous = block, np.zeros_like(block)
        for step in range(int(np.ceil(np.log(growth) / np.arccosh(middle / radius)))):
            scale = (2 if step else 1) / radius
            current, previous = self._recur(current, scale, scale * (middle - 1), previous), current
        block[:] = current

    def _ritz(self, basis: Floats) -> tuple[Floats, Floats]:
        """Turn an orthonormal basis into its Ritz vectors. Return their values and squared residuals."""

        def products(rows: slice) -> tuple[Floats, Floats]:
            image = np.zeros_like(basis[rows])
            _recur_rows(unsigned_parts(self.S), rows.start, basis, -1.0, 1.0, image)
            return basis[rows].T @ image, image.T @ image

        projected, gram = np.sum(thread_map(products, blocks(len(basis), _JOB_NODES), self.n_threads), axis=0)
        values, vectors = np.linalg.eigh(projected)
        _mix(basis, vectors)
        return values, np.einsum("ij,ij->j", vectors, gram @ vectors) - values**2

    def _in_double(self) -> "Eigensolver":
        """LOBPCG's preconditioner would blow up the error that single precision leaves in the null space."""
        return self if self.S.dtype == float else self._converted

    @cached_property
    def _converted(self) -> "Eigensolver":
        """The solver in double precision, with a diagonal that makes the null space exact."""
        # Converted here, as `astype` would first sort every row.
        S = csr_array((self.S.data, self.S.indices, self.S.indptr), self.S.shape, float, copy=True)
        S.setdiag(S.diagonal() + 1 - S @ self.null.data / self.null.data)
        return replace(self, S=S)

    def _start(self, width: int, guess: Floats | None) -> Floats:
        """Return smoothed noise about a guess, which a large graph otherwise takes from its coarse one."""
        prolongation, coarse = self._coarse
        n_groups, n_null = coarse.null.shape
        if guess is None and n_groups - n_null > max(_COARSE_START, 5 * width):
            guess = prolongation @ coarse._lobpcg(coarse._start(width, None), width, _ROUGH)[1]
        return _with_guess(self._precondition(self._deflated(self._noise(width))), guess)

    def _lobpcg(self, start: Floats, k: int, tolerance: float) -> tuple[Floats, Floats]:
        n_nodes, width = start.shape
        check_blocks(k, n_nodes)
        # The rows of the basis are this step's vectors, the last step's, and corrections.
        basis, image = np.empty((2, 3 * width, n_nodes))
        fresh, known = qr(self._deflated(start), mode="economic", check_finite=False)[0], 0
        residuals, parts = np.empty(start.shape), blocks(n_nodes, _JOB_NODES)

        def project(part: slice) -> Floats:
            basis[known:end, part], image[known:end, part] = fresh[part].T, product[part].T
            return basis[:end, part] @ image[:end, part].T

        def rotate(part: slice) -> None:
            basis[:known, part], image[:known, part] = kept @ basis[:end, part], kept @ image[:end, part]
            residuals[part] = (image[:width, part] - values[:, None] * basis[:width, part]).T

        for _ in range(_MAX_STEPS):
            end, product = known + fresh.shape[1], self._laplacian(fresh)
            values, ritz_vectors = np.linalg.eigh(np.sum(thread_map(project, parts, self.n_threads), axis=0))
            values, ritz_vectors = values[:width], ritz_vectors[:, :width]
            kept = np.linalg.qr(np.c_[ritz_vectors, np.eye(len(ritz_vectors), width)])[0].T
            known = len(kept)
            thread_map(rotate, parts, self.n_threads)
            corrections = self._precondition(self._deflated(residuals))
            # The preconditioner overstates the energy of an error about as much as it overcorrects.
            energies = np.einsum("ij,ij->j", residuals, corrections) / _OVERCORRECTION**2
            is_active = energies > _allowed(values, tolerance)
            if not is_active[:k].any():
                return values[:k], basis[:k].T.copy()
            fresh = _orthonormal(corrections.compress(is_active, axis=1), basis[:known], self._deflated)
        raise RuntimeError(
            f"The eigenvectors did not converge in {_MAX_STEPS} steps. Link each row to more neighbours, "
            "which spreads the eigenvalues apart."
        )

    def _deflated(self, vectors: Floats) -> Floats:
        """Take the null space out of the vectors, in place."""
        _deflate(self.null.indices, self.null.data, self.null.shape[1], vectors)
        return vectors

    def _recur(self, current: Any, scale: float, shift: float, previous: Any) -> Any:
        """Replace `previous` by ``scale * S @ current + shift * current - previous``, and return it."""
        S, size = unsigned_parts(self.S), 1 + _JOB_PRODUCTS * len(current) // (self.S.nnz * current.shape[1])

        def job(rows: slice) -> None:
            _recur_rows(S, rows.start, current, scale, shift, previous[rows])

        thread_map(job, blocks(len(current), size), self.n_threads)
        return previous

    def _laplacian(self, vectors: Floats) -> Floats:
        if self.S.nnz > len(vectors) ** 2 / 3:
            return self._dense @ vectors
        return self._recur(np.ascontiguousarray(vectors), -1.0, 1.0, np.zeros(vectors.shape))

    @cached_property
    def _dense(self) -> Floats:
        return np.eye(self.S.shape[0]) - self.S.toarray()

    @cached_property
    def _largest(self) -> float:
        """Gershgorin's bound on the eigenvalues."""
        return max(float(2 - 2 * self.S.diagonal().min()), _TINY)

    @cached_property
    def _coarse(self) -> tuple[csr_array, "Eigensolver"]:
        """The prolongation from groups of strongly linked nodes, and the solver for the graph of those."""
        S, null, labels = self.S, self.null, np.empty(self.S.shape[0], np.intp)
        components = np.empty(_aggregate(S.indptr, S.indices, S.data, labels), null.indices.dtype)
        components[labels], lengths = null.indices, np.sqrt(np.bincount(labels, null.data**2))
        prolongation = csr_array((null.data / lengths[labels], labels, null.indptr))
        coarse_null = csr_array((lengths, components, np.arange(len(lengths) + 1)))
        return prolongation, replace(self, S=prolongation.T.tocsr() @ (S @ prolongation), null=coarse_null)

    @cached_property
    def _coarse_solve(self) -> Callable[[Floats], Floats]:
        coarse, budget = self._coarse[1], _FACTOR_COST * self.S.nnz
        return _banded_inverse(coarse.S, coarse.null.data, budget) or coarse._precondition

    @cached_property
    def _jacobi(self) -> Floats:
        return _DAMPING / np.maximum(1 - self.S.diagonal(), _TINY)[:, None]

    def _precondition(self, residuals: Floats) -> Floats:
        """Run a multigrid V-cycle for ``I - S``: a coarse-grid correction between two Jacobi steps."""
        prolongation, corrections = self._coarse[0], self._jacobi * residuals
        coarse_residuals = prolongation.T @ (residuals - self._laplacian(corrections))
        corrections += prolongation @ (_OVERCORRECTION * self._coarse_solve(coarse_residuals))
        corrections += self._jacobi * (residuals - self._laplacian(corrections))
        return corrections


def check_blocks(k: int, n_nodes: int, n_blocks: int = _LOBPCG_BLOCKS) -> None:
    """Refuse a solve whose blocks of `k` vectors would not fit in memory."""
    check_memory(8 * n_blocks * k * n_nodes, f"n_components={k}", "Lower n_components.")


def _with_guess(start: Any, guess: Floats | None) -> Any:
    """Add a guess to random vectors. Some noise stays in, so that an eigenvector which it lacks is found."""
    if guess is not None:
        guess, guessed = guess[:, : start.shape[1]], start[:, : guess.shape[1]]
        guessed += 1e3 * guess * np.linalg.norm(guessed, axis=0) / (np.linalg.norm(guess, axis=0) + _TINY)
    return start


def _allowed(values: Floats, tolerance: float) -> Floats:
    """Return the energy that each vector's error may have."""
    # For a value near 1, the accuracy is relative to the Markov matrix's eigenvalue, 1 - value.
    return tolerance**2 * np.minimum(values, (1 - values) ** 2) + _TINY**2 / values.clip(_TINY) ** 0.5


def _orthonormal(vectors: Floats, known: Floats, deflated: Callable[[Floats], Floats]) -> Floats:
    """Return an orthonormal basis of what the vectors add to the null space and the `known` rows."""
    for _ in range(2):
        along = known @ vectors
        vectors = deflated(vectors - known.T @ along if len(known) else vectors)
        gram = vectors.T @ vectors
        lengths = np.sqrt(gram.diagonal()) + 1e-150
        variances, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
        independent = variances > _TINY
        vectors = _mix(vectors, axes[:, independent] / np.sqrt(variances[independent]) / lengths[:, None])
        # A second pass undoes the rounding error of the first, if that has cancelled several digits.
        if variances.min(initial=1) > 1e-3 and (np.abs(along) < 100 * lengths).all():
            break
    return vectors


def _mix(vectors: Floats, matrix: Floats) -> Floats:
    """Return ``vectors @ matrix``. It overwrites the vectors, as a second block would set the peak memory."""
    mixed = vectors[:, : matrix.shape[1]]
    for rows in blocks(len(vectors), _JOB_NODES):
        mixed[rows] = vectors[rows] @ matrix
    return np.ascontiguousarray(mixed)


@compiled(fastmath={"reassoc", "contract"})
def _deflate(components: Integers, null: Floats, n_components: int, vectors: Floats) -> None:
    along = np.zeros((n_components, vectors.shape[1]))
    for node, component in enumerate(components):
        for column in range(vectors.shape[1]):
            along[component, column] += null[node] * vectors[node, column]
    for node, component in enumerate(components):
        for column in range(vectors.shape[1]):
            vectors[node, column] -= null[node] * along[component, column]


@compiled(fastmath={"reassoc", "contract"})
def _recur_rows(S: Any, first: int, current: Any, scale: float, shift: float, previous: Any) -> None:
    """`previous` holds the rows from `first` on. All products are in its precision."""
    (bounds, columns, entries), width, rounded = S, current.shape[1], previous.dtype.type
    for row in range(np.uintp(len(previous))):
        node = np.uintp(first) + row
        for place in range(width):
            previous[row, place] = rounded(shift) * current[node, place] - previous[row, place]
        # Four links at a time, or each sum would wait for the last one to be stored.
        link, end = np.intp(bounds[node]), np.intp(bounds[node + np.uintp(1)])
        while link + 4 <= end:
            i, j, k, m = columns[link], columns[link + 1], columns[link + 2], columns[link + 3]
            a, b = rounded(entries[link]), rounded(entries[link + 1])
            c, d = rounded(entries[link + 2]), rounded(entries[link + 3])
            for place in range(width):
                total = a * current[i, place] + b * current[j, place] + c * current[k, place]
                previous[row, place] += rounded(scale) * (total + d * current[m, place])
            link += 4
        for rest in range(link, end):
            other, entry = columns[rest], rounded(scale * entries[rest])
            for place in range(width):
                previous[row, place] += entry * current[other, place]


def _banded_inverse(S: csr_array, null: Floats, budget: float) -> Callable[[Floats], Floats] | None:
    """Return the inverse of ``I - S`` by a Cholesky factor, unless that takes over `budget` operations."""
    order = reverse_cuthill_mckee(S, symmetric_mode=True)
    place, edges = np.argsort(order), S.tocoo()
    rows, columns = place[edges.row], place[edges.col]
    lower = rows >= columns
    bandwidth = int((rows - columns).max(initial=0))
    if len(order) * bandwidth**2 > budget:
        return None
    bands = np.zeros((bandwidth + 1, len(order)), order="F")
    bands[(rows - columns)[lower], columns[lower]] = -edges.data[lower]
    # The diagonal follows from the null vector. Taken from `S`, rounding could make the matrix indefinite.
    leaving = np.bincount(rows, edges.data * null[edges.col] * (rows != columns), len(order))
    bands[0] = leaving / null[order] + _TINY
    factor = cholesky_banded(bands, lower=True, overwrite_ab=True, check_finite=False)
    return lambda residuals: cho_solve_banded((factor, True), residuals[order], check_finite=False)[place]


@compiled()
def _aggregate(bounds: Integers, columns: Integers, strengths: Floats, labels: Integers) -> int:
    """Label groups of nodes joined by strong edges, and return the number of groups."""
    strongest, partner = np.zeros(len(labels)), np.empty(len(labels), np.intp)
    for node in range(len(labels)):
        labels[node], partner[node] = -1, node
        for edge in range(bounds[node], bounds[node + 1]):
            if columns[edge] != node and strengths[edge] > strongest[node]:
                strongest[node], partner[node] = strengths[edge], columns[edge]
    count = 0
    for node in range(len(labels)):
        if labels[node] >= 0 or labels[partner[node]] >= 0:
            continue
        labels[node] = labels[partner[node]] = count
        for edge in range(bounds[node], bounds[node + 1]):
            other, strength = columns[edge], strengths[edge] / _STRONG
            if labels[other] < 0 and strength >= strongest[node] and strength >= strongest[other]:
                labels[other] = count
        count += 1
    # The others join their partners only now. Joining at once would let one group swallow a whole chain.
    for node in range(len(labels)):
        if labels[node] < 0:
            labels[node] = labels[partner[node]]
    return count
