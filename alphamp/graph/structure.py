"""Everything about a graph that is not a parameter."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alphamp.factors.arrays import FrozenIndices
from alphamp.factors.kind import Kind
from alphamp.graph.names import Names

# On a forest, tables up to these sizes are worth having for the two exact passes.
_SMALL_TABLE, _SMALL_GROUP = 2**10, 2**26


class Formula(NamedTuple):
    """What planning knows about a group of a structured kind."""

    kind: type[Kind]
    parameter_shapes: tuple[tuple[int, ...], ...]
    prefers_table: bool


class Group(NamedTuple):
    name: str
    indices: FrozenIndices
    table_shape: tuple[int, ...]  # for a structured kind, the shape that its table would have
    formula: Formula | None = None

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

    @property
    def parameter_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.formula.parameter_shapes if self.formula else (self.table_shape,)

    def is_tabulated(self, is_forest: bool) -> bool:
        """Whether message passing uses its table."""
        if self.formula is None:
            return True
        if self.formula.kind.neutral is not None and (self.scopes < 0).any():
            return False
        return needs_table(self.formula.prefers_table, self.table_shape, self.arity, is_forest)


def needs_table(is_preferred: bool, shape: tuple[int, ...], arity: int, is_forest: bool) -> bool:
    is_small = arity <= 2 or math.prod(shape[-arity:]) <= _SMALL_TABLE
    is_small = is_small and math.prod(shape) <= _SMALL_GROUP
    return is_preferred or arity < 2 or (is_forest and is_small)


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

    def slot_states(self, scopes: np.ndarray) -> np.ndarray:
        """The state counts of the variables in some scopes, with 0 for padding."""
        return np.where(scopes < 0, 0, self.states[scopes])

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        # Not of the names, whose hashes differ in a process that unpickles it.
        return hash((self.counts, *(group.indices for group in self.groups)))

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of all the groups' parameters."""
        return [shape for group in self.groups for shape in group.parameter_shapes]

    @functools.cached_property
    def has_kinds(self) -> bool:
        return any(group.formula for group in self.groups)

    @functools.cached_property
    def contracted(self) -> tuple[int, ...]:
        """The groups whose messages come from their kind, and not from a table."""
        numbered = enumerate(self.groups)
        return tuple(n for n, g in numbered if g.formula and not g.is_tabulated(self.is_forest))

    @functools.cached_property
    def is_padded(self) -> bool:
        return bool((self.states != self.width).any())

    @functools.cached_property
    def is_forest(self) -> bool:
        """Whether the factor graph has no cycle. A variable with one state links nothing."""
        is_free = np.append(self.states > 1, False)
        linked = [is_free[group.scopes] for group in self.groups]
        *starts, nodes = np.cumsum([len(self.states), *map(len, linked)]).tolist()
        links = int(sum(map(np.count_nonzero, linked)))
        if links == 0 or links >= nodes:
            return links == 0
        variables = [group.scopes[own] for group, own in zip(self.groups, linked, strict=True)]
        factors = [start + own.nonzero()[0] for start, own in zip(starts, linked, strict=True)]
        # SciPy takes a fifth of a second to import, which loopy graphs need not pay.
        from scipy.sparse import coo_array, csgraph

        ends = (np.concatenate(variables), np.concatenate(factors))
        adjacency = coo_array((np.ones(links, bool), ends), shape=(nodes, nodes))
        return links == nodes - csgraph.connected_components(adjacency, directed=False)[0]
