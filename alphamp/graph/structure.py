"""Everything about a graph that is not a parameter."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alphamp.factors.arrays import FrozenIndices
from alphamp.graph.names import Names


class Group(NamedTuple):
    name: str
    indices: FrozenIndices
    table_shape: tuple[int, ...]

    @property
    def scopes(self) -> np.ndarray:
        return self.indices.array

    @property
    def size(self) -> int:
        return self.scopes.shape[0]

    @property
    def arity(self) -> int:
        return self.scopes.shape[1]

    @property
    def is_shared(self) -> bool:
        return len(self.table_shape) == self.arity

    @property
    def widths(self) -> tuple[int, ...]:
        """The shape of one factor's table."""
        return self.table_shape[len(self.table_shape) - self.arity :]


@dataclass(frozen=True)
class Structure:
    """Immutable and compared by content, so that plans and compilations are cached by it."""

    counts: FrozenIndices  # states of each variable, in the user's shape
    width: int  # the length of the state axis of `unary` and of marginals
    groups: tuple[Group, ...]
    names: Names | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.array.shape

    @property
    def states(self) -> np.ndarray:
        return self.counts.array.ravel()

    @functools.cached_property
    def is_padded(self) -> bool:
        return bool((self.states != self.width).any())

    @functools.cached_property
    def is_forest(self) -> bool:
        """Whether the factor graph has no cycle. A variable with one state links nothing."""
        variables, factors, count = [], [], 0
        for group in self.groups:
            factor, slot = np.nonzero(self.states[group.scopes] > 1)
            variables.append(group.scopes[factor, slot])
            factors.append(len(self.states) + count + factor)
            count += group.size
        nodes, links = len(self.states) + count, sum(map(len, variables))
        if links == 0 or links >= nodes:
            return links == 0
        # SciPy takes a fifth of a second to import, which loopy graphs need not pay.
        from scipy.sparse import coo_array, csgraph

        ends = (np.concatenate(variables), np.concatenate(factors))
        adjacency = coo_array((np.ones(links, bool), ends), shape=(nodes, nodes))
        return links == nodes - csgraph.connected_components(adjacency, directed=False)[0]
