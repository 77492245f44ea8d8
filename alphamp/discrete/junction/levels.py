"""Running a small program in float64 NumPy, with all the steps that are ready in one gather.

A step at a time, Python would take far longer than the arithmetic. Laying the levels out costs more
than one such run, so this is for a plan that serves many queries.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from alphamp.discrete.junction.addresses import offsets, shape_of
from alphamp.discrete.junction.blocks import LOG_SUM, MAX, SUM, Semiring, contract
from alphamp.discrete.junction.host import Instruction, below_tops, instruction_for
from alphamp.discrete.junction.program import ONE, Program, Step
from alphamp.numerics.sentinels import DEAD

# A step with more terms is quicker alone, and needs no addresses.
_MOST_GATHERED = 8192
# A level is rescaled once one of its tensors has taken in this many leaves.
_MOST_LEAVES = 32
# If all entries are 0 or within this factor of 1, no product of two has underflowed or overflowed.
_SAFE_RANGE = 1e140


class _Level(NamedTuple):
    """Its results are consecutive in the buffer, and the gathered ones come first."""

    addresses: np.ndarray  # (2, terms)
    firsts: np.ndarray  # the first term of each gathered entry
    large: list[Instruction]
    start: int
    rescaled: np.ndarray | None  # the sizes of its tensors, if they are to be rescaled


class _Schedule:
    def __init__(self, program: Program, leaves: int) -> None:
        self.program, self.starts, self.end = program, {}, 0
        self.load = dict.fromkeys(range(leaves), 1) | {ONE: 0}
        self.offsets = functools.cache(offsets)
        for leaf in range(ONE, leaves):
            self._place(leaf)
        self.upward, self.downward = (
            [self._level(own) for own in _by_depth(steps)]
            for steps in (program.upward, program.downward)
        )
        self.roots = np.array([self.starts[root] for root in program.roots], int)
        spans = [np.r_[self.span(tensor)] for tensor in program.beliefs]
        self.beliefs = np.concatenate([np.zeros(0, int), *spans])

    def span(self, tensor: int) -> slice:
        start = self.starts[tensor]
        return slice(start, start + self.program.size(self.program.scope(tensor)))

    def _place(self, tensor: int) -> int:
        size = self.program.size(self.program.scope(tensor))
        self.starts[tensor], self.end = self.end, self.end + size
        return size

    def _level(self, steps: Sequence[Step]) -> _Level:
        addresses, lengths = [np.zeros((2, 0), np.intp)], [np.zeros(1, int)]
        small, large = [], []
        for step in steps:
            shape = shape_of(self.program, step)
            if shape.rows * shape.length > _MOST_GATHERED:
                large.append(step)
                continue
            small.append(step)
            origins = np.array([[self.starts[step.left]], [self.starts[step.right]]])
            addresses.append(self.offsets(shape.kept + shape.summed) + origins)
            lengths.append(np.full(shape.rows, shape.length))
        start, sizes = self.end, [self._place(step.result) for step in small + large]
        loads = {result: self.load[left] + self.load[right] for left, right, result in steps}
        is_rescaled = max(loads.values()) >= _MOST_LEAVES
        self.load |= dict.fromkeys(loads, 1) if is_rescaled else loads
        return _Level(
            np.concatenate(addresses, axis=1),
            np.concatenate(lengths).cumsum()[:-1],
            [instruction_for(self.program, step) for step in large],
            start,
            np.array(sizes) if is_rescaled else None,
        )


_schedule = functools.lru_cache(maxsize=8)(_Schedule)


def _by_depth(steps: Sequence[Step]) -> Iterator[list[Step]]:
    depth: dict[int, int] = defaultdict(int)
    for left, right, result in steps:
        depth[result] = 1 + max(depth[left], depth[right])
    ordered = sorted(steps, key=lambda step: depth[step.result])
    return (list(own) for _, own in itertools.groupby(ordered, lambda step: depth[step.result]))


class Run:
    """The counterpart of the host's. Both passes run at once, in probabilities if that is safe."""

    def __init__(
        self, program: Program, leaves: np.ndarray, sizes: np.ndarray, maximising: bool
    ) -> None:
        self.schedule = _schedule(program, len(sizes))
        logs, tops = below_tops(np.append(0.0, leaves), np.append(1, sizes))
        if maximising or not self._is_safe_run(logs):
            self._run(MAX if maximising else LOG_SUM, logs)
        self.total = math.fsum([*tops, *self._logs(self.schedule.roots), self.shift])

    def beliefs(self) -> np.ndarray:
        return self._logs(self.schedule.beliefs)

    def buffer(self) -> tuple[np.ndarray, dict[int, int]]:
        return self._logs(slice(None)), self.schedule.starts

    def _logs(self, places: np.ndarray | slice) -> np.ndarray:
        if self.semiring is not SUM:
            return self.values[places]
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(self.values[places]), DEAD)

    def _is_safe_run(self, logs: np.ndarray) -> bool:
        if ((logs < -math.log(_SAFE_RANGE)) & (logs > DEAD)).any():
            return False
        with np.errstate(all="ignore"):
            self._run(SUM, np.exp(logs))
        tiny = (self.values > 0) & (self.values < 1 / _SAFE_RANGE)
        return self.values.max() < _SAFE_RANGE and not tiny.any()

    def _run(self, semiring: Semiring, first: np.ndarray) -> None:
        self.semiring, self.values = semiring, np.empty(self.schedule.end)
        self.values[: len(first)] = first
        self.shift = self._pass(self.schedule.upward)
        self._pass(self.schedule.downward)

    def _pass(self, levels: Sequence[_Level]) -> float:
        """Returns the log of the scales that were taken out."""
        values, (times, plus, _), shift = self.values, self.semiring, 0.0
        for addresses, firsts, large, start, sizes in levels:
            left, right = values.take(addresses)
            plus.reduceat(times(left, right), firsts, out=values[start : start + len(firsts)])
            for instruction in large:
                self._contract(instruction)
            if sizes is not None and self.semiring is SUM:
                ends = sizes.cumsum()
                own = values[start : start + ends[-1]]
                tops = np.maximum.reduceat(own, ends - sizes)
                tops[tops == 0] = 1
                own /= tops.repeat(sizes)
                shift += np.log(tops).sum()
        return shift

    def _contract(self, instruction: Instruction) -> None:
        program, span, step = self.schedule.program, self.schedule.span, instruction.step

        def ascending(tensor: int) -> np.ndarray:
            scope = program.scope(tensor)
            table = self.values[span(tensor)].reshape([program.states[v] for v in scope])
            return table.transpose(sorted(range(len(scope)), key=scope.__getitem__))

        a, b = map(np.reshape, map(ascending, step[:2]), instruction.shapes)
        found, target = contract(self.semiring, a, b, instruction.summed), ascending(step.result)
        target[...] = found.reshape(target.shape)
