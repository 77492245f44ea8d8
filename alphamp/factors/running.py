"""For each of many operands, what all the others amount to."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.factors.masses import Mass

# Longer rows are cut into runs side by side, whose totals are combined in the same way.
_LONGEST_RUN = 32


class Operation(NamedTuple):
    """How a running total takes in one more operand, and the two ways back."""

    rows: int  # of a total
    merge: Callable[[Mass, Mass], Mass]  # from a total and an operand
    to_total: Callable[[Mass, Mass], Mass]  # from what is outside the two, and the operand
    to_operand: Callable[[Mass, Mass], Mass]  # from what is outside the two, and the total


def product(rows: int, _count: int) -> Operation:
    return Operation(rows, *[lambda a, b: a * b] * 3)


def all_but_one(
    operands: Mass, operation_for: Callable[[int, int], Operation], outside: Callable[[Mass], Mass]
) -> Mass:
    """For (rows, count, factors) operands, what is outside each.

    `operation_for` gets an operand's rows, and how many operands a total will hold. `outside` says
    what is outside all of them, given their (rows, 1, factors) total.
    """
    rows, count, factors = operands.shape
    runs = -(-count // _LONGEST_RUN)
    length = -(-count // runs)
    operation = operation_for(rows, length)
    is_real = (np.arange(length * runs) < count).reshape(length, runs, 1)[1:]

    def by_step(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0), (0, length * runs - count), (0, 0)])
        return x.reshape(rows, length, runs, factors).swapaxes(0, 1)

    def real(flags: jax.Array, new: Mass, old: Mass) -> Mass:
        return new if is_real.all() else new.where(flags, old)

    def forward(total: Mass, step: tuple) -> tuple[Mass, list]:
        operand = total.holding(step[0])
        return real(step[1], operation.merge(total, operand), total), total.arrays

    def backward(beyond: Mass, step: tuple) -> tuple[Mass, list]:
        operand, total = beyond.holding(step[0]), beyond.holding(step[1])
        sent = operation.to_operand(beyond, total)
        return real(step[2], operation.to_total(beyond, operand), beyond), sent.arrays

    steps = operands.map(by_step)
    first, rest = steps[0].padded(0, operation.rows - rows), steps[1:].arrays
    whole, totals = lax.scan(forward, first, (rest, is_real))
    beyond = outside(whole) if runs == 1 else all_but_one(whole, operation_for, outside)
    beyond, sent = lax.scan(backward, beyond, (rest, totals, is_real), reverse=True)
    sent = beyond[None, :rows].joined(beyond.holding(sent))
    return sent.map(lambda x: x.swapaxes(0, 1).reshape(rows, -1, factors)[:, :count]).stored()
