"""From a graph to the tensors that a junction tree starts with, and the order to multiply them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from alphamp.discrete.junction.cost import Cost, TooWideError
from alphamp.discrete.junction.greedy import Order
from alphamp.discrete.junction.ordering import find_order, quick_order
from alphamp.discrete.junction.program import Program, Scope, compile_program
from alphamp.discrete.junction.support import possible_entries, possible_states
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.structure import Structure

# An entry is a float64 on the host, and on a device two float32s, one for each pass.
_BYTES_AN_ENTRY = 8
# Tiles address their buffer with 32 bits.
MOST_BYTES_COMPILED = 2**32
# A compiled program is likely to run often, which pays for a longer search.
_RUNS_COMPILED = 3000
# Up to this many leaves times the width, even a refusal gives the size exactly.
_QUICKLY_COUNTED = 200_000
# Planning for new evidence takes as long as this many operations for each variable.
_OPERATIONS_A_VARIABLE = 3000
_MOST_STANDING_LEAVES, _MOST_STANDING_OPERATIONS = 10_000, 2**21
# Addresses, and the tensors of both passes.
_STANDING_BYTES_AN_OPERATION = 160


class Family(NamedTuple):
    """The unaries, or a group of factors: leaves that come from one array of parameters."""

    leaves: range
    shape: tuple[int, ...]  # a padded table for each leaf
    entries: np.ndarray  # where in that shape the possible entries lie, in order


class Plan:
    """The leaves are the unaries and then the factors, cut down to the possible states."""

    is_standing = False  # whether it serves any evidence

    def __init__(
        self, structure: Structure, possible: np.ndarray, max_bytes: float, order: Order
    ) -> None:
        self.structure, self.possible, self.max_bytes = structure, possible, max_bytes
        self.counts, self.order = possible.sum(axis=1), order
        self._scopes = [np.arange(len(possible))[:, None], *(g.scopes for g in structure.groups)]
        self.program = functools.cache(self._program)
        self.addresses = functools.cache(self._addresses)
        self.places = functools.cache(self._places)

    @functools.cached_property
    def cost(self) -> Cost:
        whole, fraction = divmod(self.order.bits, 1)
        operations = round(2 ** (fraction + 20)) << int(whole) >> 20
        # Cliques are never stored, but the messages between them are.
        needed = _BYTES_AN_ENTRY * operations // int(self.counts.max())
        is_quickly_counted = self.order.width * sum(map(len, self._scopes)) < _QUICKLY_COUNTED
        if (needed <= self.max_bytes or is_quickly_counted) and self.order.variables:
            program = self.program((0,))
            made = [program.size(program.scopes[step.result]) for step in program.upward]
            leaves = sum(map(program.size, self.leaves))
            needed = _BYTES_AN_ENTRY * (leaves + sum(made) + 2 * max(made, default=0))
        return Cost(self.order.width, operations, needed, is_partial=not self.order.variables)

    def check(self) -> "Plan":
        if self.cost.bytes > self.max_bytes:
            raise TooWideError(self.cost, self.max_bytes)
        return self

    @functools.cached_property
    def rank(self) -> np.ndarray:
        """Each variable's number in a program."""
        return np.argsort(self.order.variables)

    @functools.cached_property
    def leaves(self) -> list[Scope]:
        number = np.where(self.counts > 1, self.rank, -1)
        rows = (row for scopes in self._scopes for row in number[scopes].tolist())
        return [tuple(v for v in row if v >= 0) for row in rows]

    @functools.cached_property
    def leaf_sizes(self) -> np.ndarray:
        return np.concatenate([self.counts[scopes].prod(axis=1) for scopes in self._scopes])

    @functools.cached_property
    def families(self) -> list[Family]:
        widths = [(self.structure.width,), *(group.widths for group in self.structure.groups)]
        families, first = [], 0
        for scopes, own in zip(self._scopes, widths, strict=True):
            entries = np.flatnonzero(possible_entries(self.possible, scopes, own))
            families.append(Family(range(first, first + len(scopes)), (len(scopes), *own), entries))
            first += len(scopes)
        return families

    def _addresses(self, families: range) -> np.ndarray:
        """Where the leaves' entries lie in these families' raveled and joined parameters."""
        shapes = [self.families[0].shape, *(group.table_shape for group in self.structure.groups)]
        found, start = [np.zeros(0, int)], 0
        for number in families:
            size = math.prod(shapes[number])
            found.append(start + self.families[number].entries % max(size, 1))
            start += size
        return np.concatenate(found)

    def _places(self, families: tuple[int, ...]) -> list[np.ndarray]:
        """For each family, (leaves, padded entries) places among the beliefs; -1 for padding."""
        found, start = [], 0
        for family in (self.families[number] for number in families):
            places = np.full(math.prod(family.shape), -1, np.int32)
            places[family.entries] = np.arange(start, start := start + len(family.entries))
            found.append(places.reshape(len(family.leaves), math.prod(family.shape[1:])))
        return found

    def _program(self, families: tuple[int, ...]) -> Program:
        """The program that finds the beliefs of these families."""
        firsts = np.cumsum([0, *map(len, self._scopes)]).tolist()
        wanted = [leaf for n in families for leaf in range(firsts[n], firsts[n + 1])]
        return compile_program(self.counts[self.order.variables].tolist(), self.leaves, wanted)


class _StandingPlan(Plan):
    is_standing = True


def plan_for(
    graph: FactorGraph, max_bytes: float, repeated: bool, most_effort: float = math.inf
) -> Plan:
    """`most_effort` limits the search for an order, in rough microseconds."""
    return planned(graph.structure, possible_states(graph), max_bytes, repeated, most_effort)


@functools.lru_cache(maxsize=16)
def standing_plan(structure: Structure, max_bytes: float) -> Plan | None:
    """One plan for any evidence, if it runs in less time than a new one takes to make."""
    states, groups = structure.states, [group.scopes for group in structure.groups]
    most = min(
        _OPERATIONS_A_VARIABLE * len(states),
        _MOST_STANDING_OPERATIONS,
        max_bytes / _STANDING_BYTES_AN_OPERATION,
    )
    entries = states.sum() + sum(states[scopes].prod(1, float).sum() for scopes in groups)
    if entries > most or len(states) + sum(map(len, groups)) > _MOST_STANDING_LEAVES:
        return None
    order = quick_order(groups, states, math.log2(most))
    if order.bits > math.log2(most):
        return None
    return _StandingPlan(structure, np.arange(structure.width) < states[:, None], max_bytes, order)


def planned(
    structure: Structure,
    possible: np.ndarray,
    max_bytes: float,
    repeated: bool,
    most_effort: float = math.inf,
) -> Plan:
    runs = _RUNS_COMPILED if repeated else 1
    return _cached_plan(structure, np.packbits(possible).tobytes(), max_bytes, runs, most_effort)


@functools.lru_cache(maxsize=16)
def _cached_plan(
    structure: Structure, packed: bytes, max_bytes: float, runs: int, most_effort: float
) -> Plan:
    flags = np.unpackbits(
        np.frombuffer(packed, np.uint8), count=structure.states.size * structure.width
    )
    possible = flags.astype(bool).reshape(-1, structure.width)
    counts, groups = possible.sum(axis=1), [group.scopes for group in structure.groups]
    affordable = max(1, max_bytes / _BYTES_AN_ENTRY * int(counts.max()))
    order = find_order(groups, counts, math.log2(affordable), runs, most_effort)
    return Plan(structure, possible, max_bytes, order)
