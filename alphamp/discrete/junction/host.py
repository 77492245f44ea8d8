"""Running a program in float64 NumPy: one query, with nothing to compile.

Tensors hold probabilities for as long as bounds on their entries prove that no product can
underflow, and logs from then on.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphamp.discrete.junction.blocks import LOG_SUM, MAX, SUM, Axes, contract
from alphamp.discrete.junction.program import ONE, Program, Step
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW

_LARGEST_EXPONENT = 700.0


class _Tensor(NamedTuple):
    """Raveled, with its variables in ascending order."""

    values: np.ndarray
    shift: float  # the log of a factor that was taken out
    reach: float  # no positive value's log is larger in size; infinite if the values are logs

    def logs(self) -> np.ndarray:
        """Without the shift."""
        if self.reach == math.inf:
            return self.values
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(self.values), DEAD)

    def centred(self) -> "_Tensor":
        """The same tensor with the least reach."""
        if self.reach == math.inf or (top := self.values.max()) == 0:
            return self
        bottom = self.values.min() or self.values.min(where=self.values > 0, initial=top)
        high, low = math.log(top), math.log(bottom)
        middle = (high + low) / 2
        return _Tensor(self.values * math.exp(-middle), self.shift + middle, high - middle)


class Instruction(NamedTuple):
    step: Step
    shapes: tuple[Axes, Axes]  # of the operands, lined up
    summed: Axes
    growth: float  # the log of the number of terms in a sum


class Run:
    """The upward pass runs at once; either method then uses up its tensors."""

    def __init__(
        self, program: Program, leaves: np.ndarray, sizes: np.ndarray, maximising: bool
    ) -> None:
        """`leaves` holds all the leaves' log-potentials, raveled one after the other."""
        self.program, self.maximising = program, maximising
        self.order, self.instructions = _prepared(program, len(sizes))
        self.tensors = dict(enumerate(_loaded(leaves[self.order], sizes, maximising)))
        self.tensors[ONE] = _loaded(np.zeros(1), np.ones(1, int), maximising)[0]
        for instruction in self.instructions[: len(program.upward)]:
            self._execute(instruction)
        roots = [self.tensors[root] for root in program.roots]
        self.total = math.fsum(root.shift + root.logs()[0] for root in roots)

    def beliefs(self) -> np.ndarray:
        """The wanted leaves' log beliefs, laid out as the leaves are, each up to a constant."""
        program = self.program
        downward = self.instructions[len(program.upward) :]
        last_use = {t: step.result for step in program.downward for t in (step.left, step.right)}
        for instruction in downward:
            self._execute(instruction)
            for tensor in instruction.step[:2]:
                if tensor != ONE and last_use[tensor] == instruction.step.result:
                    del self.tensors[tensor]
        ascending = np.concatenate([[], *(self.tensors[t].logs() for t in program.beliefs)])
        beliefs = np.empty_like(ascending)
        beliefs[_ascending_order(program, tuple(program.beliefs))] = ascending
        return beliefs

    def buffer(self) -> tuple[np.ndarray, dict[int, int]]:
        """The logs of all tensors in one array, each up to a constant, and where each starts."""
        buffer, starts, end = np.empty(sum(t.values.size for t in self.tensors.values())), {}, 0
        for number in list(self.tensors):
            logs = self.tensors.pop(number).logs()
            starts[number], end = end, end + logs.size
            buffer[starts[number] : end] = logs
        buffer[self.order] = buffer[: len(self.order)].copy()
        return buffer, starts

    def _execute(self, instruction: Instruction) -> None:
        (left, right, result), (a_shape, b_shape), summed, growth = instruction
        a, b = self.tensors[left], self.tensors[right]
        if _LARGEST_EXPONENT < a.reach + b.reach + growth < math.inf:
            a, b = self.tensors[left], self.tensors[right] = a.centred(), b.centred()
        reach = a.reach + b.reach + growth
        if reach <= _LARGEST_EXPONENT:
            semiring, x, y = SUM, a.values, b.values
        else:
            semiring, x, y, reach = (
                MAX if self.maximising else LOG_SUM,
                a.logs(),
                b.logs(),
                math.inf,
            )
        values = contract(semiring, x.reshape(a_shape), y.reshape(b_shape), summed)
        self.tensors[result] = _Tensor(values, a.shift + b.shift, reach)


def below_tops(logs: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Consecutive tensors less their maxima, with hard zeros as `DEAD`; and those maxima."""
    dead = logs < DEAD_BELOW
    tops = np.maximum.reduceat(np.where(dead, DEAD, logs), np.cumsum(sizes) - sizes)
    return np.where(dead, DEAD, logs - np.repeat(tops, sizes)), tops


def _loaded(logs: np.ndarray, sizes: np.ndarray, maximising: bool) -> list[_Tensor]:
    starts, (logs, tops) = np.cumsum(sizes) - sizes, below_tops(logs, sizes)
    reaches = -np.minimum.reduceat(np.where(logs < DEAD_BELOW, 0, logs), starts)
    reaches[maximising | (reaches > _LARGEST_EXPONENT)] = math.inf
    values = np.where(np.repeat(reaches == math.inf, sizes), logs, np.exp(logs))
    places = zip(starts.tolist(), sizes.tolist(), tops.tolist(), reaches.tolist(), strict=True)
    return [_Tensor(values[at : at + size], top, reach) for at, size, top, reach in places]


def instruction_for(program: Program, step: Step) -> Instruction:
    left, right, result = map(program.scope, step)
    union, states = sorted({*left, *right}), program.states
    a, b = (tuple(states[v] if v in own else 1 for v in union) or (1,) for own in (left, right))
    summed = tuple(axis for axis, v in enumerate(union) if v not in result)
    return Instruction(step, (a, b), summed, math.log(program.size(union[k] for k in summed)))


@functools.lru_cache(maxsize=16)
def _prepared(program: Program, leaves: int) -> tuple[np.ndarray, list[Instruction]]:
    instructions = [instruction_for(program, step) for step in program.upward + program.downward]
    return _ascending_order(program, range(leaves)), instructions


@functools.lru_cache(maxsize=32)
def _ascending_order(program: Program, tensors: Sequence[int]) -> np.ndarray:
    """The gather that sorts the axes of each of these tensors, raveled one after the other."""
    parts, start = [np.zeros(0, int)], 0
    for tensor in tensors:
        scope = program.scopes[tensor]
        places = np.arange(start, start := start + program.size(scope))
        if len(scope) > 1:
            axes = sorted(range(len(scope)), key=scope.__getitem__)
            places = places.reshape([program.states[v] for v in scope]).transpose(axes).ravel()
        parts.append(places)
    return np.concatenate(parts)
