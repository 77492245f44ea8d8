"""Both passes over a junction tree, as one straight-line program that any semiring can run.

Each step multiplies two tensors and sums some variables out. The upward pass is variable
elimination. The downward pass gives each tensor the product of everything outside it, by the same
kind of step, so nothing is ever divided and no clique is ever stored.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Variables are numbered in the order of their elimination.
Scope = tuple[int, ...]
# In place of an operand: the constant one.
ONE = -1
# Among more tensors than this, the smallest two are multiplied without looking for a better pair.
_MOST_COMPARED = 12


class Step(NamedTuple):
    left: int
    right: int
    result: int


@dataclass(eq=False)
class Program:
    """Tensors are numbers. The first ones are the leaves, and each step makes one more."""

    states: Sequence[int]
    scopes: list[Scope]
    upward: list[Step] = field(default_factory=list)
    downward: list[Step] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)  # scalars whose product is Z
    beliefs: list[int] = field(default_factory=list)  # unnormalised, of each wanted leaf

    def scope(self, tensor: int) -> Scope:
        return () if tensor == ONE else self.scopes[tensor]

    def size(self, scope: Iterable[int]) -> int:
        return math.prod(map(self.states.__getitem__, scope))

    def union(self, left: int, right: int) -> set[int]:
        return {*self.scope(left), *self.scope(right)}

    def summed(self, step: Step) -> list[int]:
        return sorted(self.union(step.left, step.right).difference(self.scopes[step.result]))

    def add(self, steps: list[Step], left: int, right: int, scope: Iterable[int]) -> int:
        steps.append(Step(left, right, len(self.scopes)))
        self.scopes.append(tuple(scope))
        return steps[-1].result


def compile_program(
    states: Sequence[int], leaves: Sequence[Scope], wanted: Sequence[int]
) -> Program:
    """With no leaf wanted, each step sums out one variable at most, as backtracking needs."""
    program = Program(states, list(leaves))
    _Elimination(program, one_at_a_time=not wanted).run()
    _add_downward(program, wanted)
    return program


class _Elimination:
    def __init__(self, program: Program, one_at_a_time: bool) -> None:
        self.program, self.one_at_a_time = program, one_at_a_time
        self.uses = Counter(itertools.chain.from_iterable(program.scopes))
        self.buckets: list[list[int]] = [[] for _ in program.states]

    def run(self) -> None:
        for leaf in range(len(self.program.scopes)):
            self._file(leaf)
        for variable, bucket in enumerate(self.buckets):
            if len(bucket) == 1:
                self._file(self._multiply(bucket[0], ONE, variable))
            elif bucket:
                self._file(self._product(bucket, variable))

    def _file(self, tensor: int) -> None:
        scope = self.program.scopes[tensor]
        (self.buckets[min(scope)] if scope else self.program.roots).append(tensor)

    def _multiply(self, left: int, right: int, variable: int) -> int:
        program, uses = self.program, self.uses
        for shared in set(program.scope(left)).intersection(program.scope(right)):
            uses[shared] -= 1
        kept = (
            v
            for v in sorted(program.union(left, right))
            if uses[v] > 1 or (self.one_at_a_time and v != variable)
        )
        return program.add(program.upward, left, right, kept)

    def _product(self, tensors: list[int], variable: int) -> int:
        program = self.program

        def entry(tensor: int) -> tuple[int, Scope, int]:
            return program.size(program.scopes[tensor]), program.scopes[tensor], tensor

        def price(pair: tuple[int, int]) -> tuple[int, int]:
            return program.size(program.union(*pair)), max(pair)

        if len(tensors) > _MOST_COMPARED:
            heap = sorted(map(entry, tensors))
            while len(heap) > _MOST_COMPARED:
                left, right = heapq.heappop(heap)[2], heapq.heappop(heap)[2]
                heapq.heappush(heap, entry(self._multiply(left, right, variable)))
            tensors = [tensor for *_, tensor in heap]
        while len(tensors) > 1:
            pair = min(itertools.combinations(tensors, 2), key=price)
            tensors = [t for t in tensors if t not in pair] + [self._multiply(*pair, variable)]
        return tensors[0]


def _add_downward(program: Program, wanted: Sequence[int]) -> None:
    needed = set(wanted)
    for step in program.upward:
        if step.left in needed or step.right in needed:
            needed.add(step.result)
    # Each is constant along any variable of its tensor that it lacks.
    outside = dict.fromkeys(program.roots, ONE)
    for step in reversed(program.upward):
        for own, other in ((step.left, step.right), (step.right, step.left)):
            if own not in needed:
                continue
            rest = outside[step.result]
            union = program.union(rest, other)
            kept = union.intersection(program.scopes[own])
            if ONE in (rest, other) and kept == union:
                outside[own] = max(rest, other)
            else:
                outside[own] = program.add(program.downward, rest, other, sorted(kept))
    for leaf in wanted:
        belief = program.add(program.downward, leaf, outside[leaf], program.scopes[leaf])
        program.beliefs.append(belief)
