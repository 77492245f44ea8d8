"""Sum-products for neighbouring slots of a block at once, in one kernel.

The arrays are `Rows` whose rows are split into two axes, slots and factors. So a slot reads the
others in place, without joining their rows, and a shared table is one batched matrix product.
This serves the exponential form's loop; `dense.py` serves the kernels that take plain `Rows`.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors.dense import Run
from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.primitives import materialise_value
from alphamp.numerics.rows import Rows


def _axes(rows: Rows) -> tuple[int, int]:
    """Of the slots, and of the states."""
    return (0, 2) if rows.state_axis else (1, 0)


def split(x: jax.Array, slots: int, rows: Rows) -> jax.Array:
    return x.reshape(slots, -1, x.shape[1]) if rows.state_axis else x.reshape(len(x), slots, -1)


def joined(x: jax.Array, rows: Rows) -> jax.Array:
    """The inverse of `split`."""
    return lax.collapse(x, rows.row_axis, rows.row_axis + 2)


def first(x: jax.Array, rows: Rows) -> jax.Array:
    """The first slot's share of weights or inputs."""
    return lax.slice_in_dim(x, 0, 1, axis=0 if rows.state_axis else x.ndim - 2)


def stored(tables: jax.Array, widths: Sequence[int], run: Run, rows: Rows) -> jax.Array:
    """A run's weights, to keep outside a loop. With the states first, a lone slot needs no copy."""
    if len(run) == 1 and not rows.state_axis:
        return tables
    return materialise_value(arranged(tables, widths, run, rows))


def arranged(tables: jax.Array, widths: Sequence[int], run: Run, rows: Rows) -> jax.Array:
    """`stored` weights, with the other slots' configurations on an axis just before the states."""
    if tables.ndim > 2:
        return tables
    full = tables.reshape((-1, *widths) if rows.state_axis else (*widths, -1))

    def toward(slot: int) -> jax.Array:
        if rows.state_axis:
            moved = jnp.moveaxis(full, slot + 1, -1)
            return materialise_value(moved.reshape(1, len(full), -1, widths[slot]))
        return jnp.moveaxis(full, slot, -2).reshape(-1, widths[slot], 1, full.shape[-1])

    return jnp.concatenate(list(map(toward, run)), 0 if rows.state_axis else 2)


def inputs_of(run: Run, slots: Sequence[jax.Array], own: jax.Array, rows: Rows) -> list[jax.Array]:
    """For each slot of a run, the arrays of the others in order. `own` is the run's, in one."""
    axis, _ = _axes(rows)
    before, after = slots[: run[0]], slots[run[-1] + 1 :]
    if len(run) == 2:
        within = [lax.rev(split(own, 2, rows), [axis])]
    else:
        copies = [resize(split(slots[slot], 1, rows), axis, len(run)) for slot in run]
        listener = lax.broadcasted_iota(jnp.int32, copies[0].shape, axis)
        within = [jnp.where(listener <= k, copies[k + 1], copies[k]) for k in range(len(run) - 1)]
    return [split(x, 1, rows) for x in before] + within + [split(x, 1, rows) for x in after]


def sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The sum over configurations of the weights times the product of the inputs."""
    _, axis = _axes(rows)

    def outer(a: jax.Array, b: jax.Array) -> jax.Array:
        a, b = jnp.expand_dims(a, axis + 1), jnp.expand_dims(b, axis)
        product = summed_product(a, b, jnp.broadcast_shapes(a.shape, b.shape))
        return lax.collapse(product, axis, axis + 2)

    joint = jnp.expand_dims(functools.reduce(outer, inputs), axis + 1)
    shape = list(jnp.broadcast_shapes(weights.shape, joint.shape))
    shape[axis] = 1
    return jnp.squeeze(summed_product(weights, joint, shape), axis)


def total_mass(inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """`sum_product` for a table of ones."""
    sums = [resize(x, _axes(rows)[1], 1) for x in inputs]
    return math.prod(sums[1:], start=sums[0])
