"""What an exact solver returns."""

from dataclasses import dataclass

from scipy.sparse import csr_array

from skmanifoldot._typing import Floats


@dataclass(frozen=True)
class Plan:
    """An optimal plan, with the potentials that prove it optimal, in the caller's units.

    The coupling has mass 1. `source_potential[i] + target_potential[j]` is at most the cost of the
    pair, for every pair, so no plan can cost less than `cost - duality_gap`.
    """

    coupling: csr_array
    source_potential: Floats
    target_potential: Floats
    cost: float
    duality_gap: float

    def reversed(self) -> "Plan":
        """Return the plan from the target to the source."""
        potentials = self.target_potential, self.source_potential
        return Plan(self.coupling.T.tocsr(), *potentials, self.cost, self.duality_gap)
