"""Where the terms of a step lie in its two raveled operands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphamp.discrete.junction.program import Program, Step

# A variable of a step: its states, and its stride in each operand.
Axis = tuple[int, int, int]


class StepShape(NamedTuple):
    kept: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    rows: int  # entries of the result
    length: int  # terms in each


def strides(program: Program, tensor: int) -> dict[int, int]:
    found, stride = {}, 1
    for variable in reversed(program.scope(tensor)):
        found[variable] = stride
        stride *= program.states[variable]
    return found


def shape_of(program: Program, step: Step) -> StepShape:
    left, right = strides(program, step.left), strides(program, step.right)
    sides = (program.scopes[step.result], program.summed(step))
    kept, summed = (
        tuple((program.states[v], left.get(v, 0), right.get(v, 0)) for v in side) for side in sides
    )
    return StepShape(kept, summed, *map(program.size, sides))


def offsets(axes: Sequence[Axis]) -> np.ndarray:
    """(2, configurations), in C order."""
    found = np.zeros((2, 1), np.int32)
    for count, *steps in reversed(axes):
        moves = np.array(steps, np.int32)[:, None] * np.arange(count, dtype=np.int32)
        found = (moves[:, :, None] + found[:, None, :]).reshape(2, -1)
    return found
