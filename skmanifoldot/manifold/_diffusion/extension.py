"""The fitted diffusion map: values at the nodes, carried to any row by the kernel (Nyström)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._diffusion.graph import Kernel
from skmanifoldot.manifold._diffusion.spectrum import Spectrum

# An eigenvalue is divided by, so one that has drowned in rounding error is raised to this.
_SMALLEST_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class Extension:
    kernel: Kernel
    weights: Floats
    values: Floats
    mass: Floats
    dimension: int

    @classmethod
    def of(
        cls, spectrum: Spectrum, columns: Integers, signs: Floats, time: float, dimension: float
    ) -> "Extension":
        # One step of the kernel multiplies an eigenvector by its eigenvalue, which leaves `time - 1` to go.
        scales = spectrum.eigenvalues[columns].clip(_SMALLEST_EIGENVALUE) ** (time - 1)
        vectors, mass = spectrum.vectors[:, columns], spectrum.actual_mass
        values = vectors * signs * scales / np.sqrt(mass @ (vectors - mass @ vectors) ** 2)
        kernel = spectrum.graph.kernel.restricted(spectrum.kept)
        return cls(kernel, spectrum.weights, values, mass, max(1, round(dimension)))

    def coordinates(self, queries: Any, n_threads: int, progress: str | None) -> Floats:
        return self.kernel.average(queries, self.weights, self.values, n_threads, progress)[0]

    def log_density(self, queries: Any, n_threads: int) -> Floats:
        _, log_mass, bandwidths = self.kernel.average(queries, self.mass, self.values[:, :0], n_threads)
        return log_mass - self.dimension / 2 * np.log(np.pi * bandwidths)


def orientation(vectors: Floats, mass: Floats, rows: Floats | None) -> Floats:
    """Return the signs that make each vector rise with the column that it follows best.

    Unlike the sign of its largest entry, this carries over from one sample of a manifold to another.
    A vector that follows no column, or has none to follow, is made to lean to the right.
    """
    vectors = vectors - mass @ vectors
    evidence = [1e-6 * mass @ vectors**3, 1e-12 * vectors[0]]
    if rows is not None:
        rows = rows - mass @ rows
        covariances = (rows * mass[:, None]).T @ vectors / np.sqrt((mass @ rows**2).sum())
        # Of columns that are followed about equally well, the first decides.
        leading = np.argmax(np.abs(covariances) >= 0.7 * np.abs(covariances).max(axis=0), axis=0)
        evidence.append(covariances[leading, np.arange(vectors.shape[1])])
    return np.where(np.sum(evidence, axis=0) < 0, -1.0, 1.0)
