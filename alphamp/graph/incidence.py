"""The factor graph as a sparse matrix, for SciPy's graph algorithms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Incidence(NamedTuple):
    """The slots of all the factors, in order. A variable with one state links nothing."""

    factor: np.ndarray
    variable: np.ndarray
    factors: int
    variables: int

    @staticmethod
    def of(scopes: Sequence[np.ndarray], states: np.ndarray) -> "Incidence":
        """From each group's (.., arity) scopes, in which -1 is padding."""
        sizes = [math.prod(own.shape[:-1]) for own in scopes]
        arities = np.repeat(np.array([own.shape[-1] for own in scopes], int), sizes)
        slots = np.concatenate([np.zeros(0, int), *scopes], axis=None)
        linking = (slots >= 0) & (states[slots] > 1)
        factor = np.repeat(np.arange(len(arities)), arities)
        return Incidence(factor[linking], slots[linking], len(arities), len(states))

    def matrix(self, weights: Any = 1.0, spare_nodes: int = 0) -> Any:
        """The factor graph, with the variables as the first nodes."""
        # SciPy is slow to import, and many programs never come here.
        from scipy.sparse import csr_array

        nodes = self.variables + self.factors + spare_nodes
        ends = (self.variable, self.variables + self.factor)
        return csr_array((np.broadcast_to(weights, len(self.factor)), ends), shape=(nodes, nodes))

    def within(self, factors: np.ndarray) -> "Incidence":
        kept = factors[self.factor]
        return self._replace(factor=self.factor[kept], variable=self.variable[kept])
