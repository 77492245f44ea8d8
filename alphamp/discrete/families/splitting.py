"""Splitting variables into copies, until the junction tree has no clique above a given size.

This imitates variable elimination. Where a product would be too large, a variable is summed out of
its operands early, which cuts them off from that variable's other factors.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from alphamp.discrete.junction.annealing import cliques, cost_of, distinct_scopes
from alphamp.discrete.junction.greedy import Order
from alphamp.discrete.junction.plan import Plan
from alphamp.factors.arrays import FrozenIndices
from alphamp.graph.structure import Structure

# Keeps ties between slots that tell nothing in favour of cutting fewer.
_LEAST_STRENGTH = 1e-4
_HUB_FACTORS = 128
_ROUNDING = 1e-9

# For each of its variables, the slots that were multiplied into it.
Tensor = dict[int, list[int]]


@dataclass(frozen=True, eq=False)
class Split:
    """Variables keep their numbers, and further copies follow. Slots count through the groups."""

    plan: Plan  # of the graph of copies
    originals: np.ndarray  # the variable of each copy
    copy_of_slot: np.ndarray

    @functools.cached_property
    def cut(self) -> np.ndarray:
        """The copies of the variables that have several. Each sends a message."""
        return np.flatnonzero(np.bincount(self.originals)[self.originals] > 1)

    @functools.cached_property
    def message_of_copy(self) -> np.ndarray:
        """Its place in `cut`, or one past the end."""
        places = np.full(len(self.originals), len(self.cut))
        places[self.cut] = np.arange(len(self.cut))
        return places


def split(whole: Plan, size: float, strengths: Sequence[np.ndarray] | None = None) -> Split:
    """`strengths` has (F, arity) for each group. The weakest slots are cut, or else the fewest."""
    structure, count = whole.structure, len(whole.counts)
    copy_of_slot = np.concatenate([np.zeros(0, int), *(g.scopes.ravel() for g in structure.groups)])
    if _needs_no_cut(whole, size):
        return Split(whole, np.arange(count), copy_of_slot)
    weights = np.ones(len(copy_of_slot))
    if strengths is not None:
        weights = np.concatenate([[], *(s.ravel() for s in strengths)]) + _LEAST_STRENGTH
    copies = _Elimination(whole, size, weights.tolist()).run()

    originals, order, seen = list(range(count)), [], set()
    for variable, slots in copies:
        order.append(len(originals) if variable in seen else variable)
        originals += [variable] if variable in seen else []
        copy_of_slot[slots] = order[-1]
        seen.add(variable)
    order = [variable for variable in range(count) if variable not in seen] + order

    scopes, counts = by_group(copy_of_slot, structure), whole.counts[originals]
    groups = tuple(
        group._replace(indices=FrozenIndices(own, "scopes"))
        for group, own in zip(structure.groups, scopes, strict=True)
    )
    states = FrozenIndices(structure.states[originals], "states")
    plan = Plan(
        Structure(states, structure.width, groups),
        whole.possible[originals],
        whole.max_bytes,
        Order(*cost_of(distinct_scopes(scopes, counts), counts, order), order),
    )
    return Split(plan, np.array(originals), copy_of_slot)


def _needs_no_cut(whole: Plan, size: float) -> bool:
    if not whole.order.variables or whole.order.width >= size:
        return False
    scopes = distinct_scopes([group.scopes for group in whole.structure.groups], whole.counts)
    bits = np.log2(whole.counts[whole.order.variables])
    found = cliques(scopes, whole.order.variables)
    return all(bits[list(clique)].sum() <= size + _ROUNDING for clique in found)


def by_group(by_slot: np.ndarray, structure: Structure) -> list[np.ndarray]:
    """From one value a slot to (F, arity) for each group."""
    bounds = itertools.pairwise(np.cumsum([0, *(g.scopes.size for g in structure.groups)]))
    pairs = zip(bounds, structure.groups, strict=True)
    return [by_slot[start:stop].reshape(group.scopes.shape) for (start, stop), group in pairs]


class _Elimination:
    """Follows the whole graph's order where it can, and else takes the smallest clique."""

    def __init__(self, whole: Plan, size: float, weights: list[float]) -> None:
        self.size, self.weights = size + _ROUNDING, weights
        self.bits = np.log2(whole.counts).tolist()
        self.rank = whole.rank.tolist() if whole.order.variables else range(len(self.bits))
        self.holders: list[dict[int, Tensor]] = [{} for _ in self.bits]
        self.copies: list[tuple[int, list[int]]] = []
        self.numbers, slots = itertools.count(), itertools.count()
        for group in whole.structure.groups:
            for scope in group.scopes.tolist():
                numbered = zip(scope, slots, strict=False)
                self._hold({v: [slot] for v, slot in numbered if self.bits[v]})

    def run(self) -> list[tuple[int, list[int]]]:
        """(variable, slots) of each copy, in the order of their elimination."""
        keys = {variable: (0.0, rank, variable) for variable, rank in enumerate(self.rank)}
        heap = sorted(keys.values())
        while heap:
            excess, rank, variable = key = heapq.heappop(heap)
            if keys.get(variable) is not key:
                continue
            if not excess and (excess := self._excess(variable)):
                keys[variable] = excess, rank, variable
                heapq.heappush(heap, keys[variable])
                continue
            del keys[variable]
            for other in self._eliminate(variable):
                if keys[other][0]:  # it may fit now
                    keys[other] = 0.0, self.rank[other], other
                    heapq.heappush(heap, keys[other])
        return self.copies

    def _hold(self, tensor: Tensor) -> None:
        number = next(self.numbers)
        for variable in tensor:
            self.holders[variable][number] = tensor

    def _size_of(self, variables: Collection[int]) -> float:
        return math.fsum(map(self.bits.__getitem__, variables))

    def _excess(self, variable: int) -> float:
        """The bits by which its clique is too large. A hub waits, and is not counted each time."""
        tensors = self.holders[variable].values()
        if len(tensors) > _HUB_FACTORS:
            return math.inf
        return max(0, self._size_of(set().union(*tensors)) - self.size)

    def _eliminate(self, variable: int) -> list[int]:
        """Returns the other variables of its tensors."""
        parts: dict[int, list[list[int]]] = {}
        for number, tensor in list(self.holders[variable].items()):
            for other, slots in tensor.items():
                parts.setdefault(other, []).append(slots)
                del self.holders[other][number]
        if not parts:
            return []
        excess = self._size_of(parts) - self.size
        own, touched = parts.pop(variable), list(parts)

        def loss_a_bit(other: int) -> float:
            tied = (sum(map(self.weights.__getitem__, slots)) for slots in parts[other])
            return sum(min(1, strength / self.bits[other]) for strength in tied)

        if excess > 0:
            for other in sorted(parts, key=lambda v: (loss_a_bit(v), -self.rank[v])):
                if excess > 0:
                    self.copies += [(other, slots) for slots in parts.pop(other)]
                    excess -= self.bits[other]
        self.copies.append((variable, _joined(own)))
        self._hold({other: _joined(lists) for other, lists in parts.items()})
        return touched


def _joined(lists: list[list[int]]) -> list[int]:
    """Extends the longest, so that a hub's slots are not copied again and again."""
    longest, *others = sorted(lists, key=len, reverse=True)
    longest.extend(itertools.chain.from_iterable(others))
    return longest
