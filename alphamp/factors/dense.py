"""Contraction of a block of dense tables with the cavities of all slots but one.

A block's tables are a `Rows` array with a row a factor (one row, if shared) and the configurations,
in C order, as its states. Cavities are `Rows` arrays too, one for each slot.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.elementary import exp, larger, log
from alphamp.numerics.primitives import materialise
from alphamp.numerics.reductions import Combine, combine_all, fold, logsumexp, unstack
from alphamp.numerics.rows import Rows

# Slots that are contracted together, their rows one after the other.
Run = tuple[int, ...]

# Up to this many terms a contraction is written out, and fuses into one pass over the table.
_MOST_UNROLLED_TERMS = 32
# Every exponential adds to the compilation, which on a small block outweighs the run.
_MOST_UNROLLED_EXPONENTIALS = 8
_SMALL_BLOCK = 100_000
_FEWEST_TERMS_FOR_MATMUL = 12


def slot_runs(widths: Sequence[int], shared: bool) -> tuple[Run, ...]:
    """Neighbouring slots of one width share a kernel. Pairs gain nothing from it."""
    if shared or len(widths) == 2:
        return tuple((slot,) for slot in range(len(widths)))
    return tuple(tuple(run) for _, run in itertools.groupby(range(len(widths)), widths.__getitem__))


def arrange(
    tables: jax.Array, widths: Sequence[int], runs: Sequence[Run], rows: Rows
) -> tuple[jax.Array, ...]:
    """For each run, a stack of `Rows` over its states, one for each configuration of the others."""
    full = materialise(tables).reshape((*widths, -1) if rows.state_axis == 0 else (-1, *widths))

    def toward(slot: int) -> jax.Array:
        moved = jnp.moveaxis(full, (slot, -1) if rows.state_axis == 0 else (0, slot + 1), (-2, -1))
        return moved.reshape(-1, *moved.shape[-2:])

    joined = (jnp.concatenate([toward(slot) for slot in run], 1 + rows.row_axis) for run in runs)
    return tuple(map(materialise, joined))


def inputs_of(run: Run, slots: Sequence[jax.Array], rows: Rows) -> list[jax.Array]:
    """The other slots' arrays, lined up with the rows of a run."""
    places = range(len(slots) - 1)
    inputs = [rows.join([slots[k + (k >= slot)] for slot in run]) for k in places]
    return inputs if len(run) == 1 else list(map(materialise, inputs))


def outer(times: Combine, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The row-by-row outer product, flattened in C order."""
    axis = rows.state_axis

    def pair(a: jax.Array, b: jax.Array) -> jax.Array:
        product = times(jnp.expand_dims(a, axis + 1), jnp.expand_dims(b, axis))
        return lax.collapse(product, axis, axis + 2)

    return functools.reduce(pair, inputs)


def _term_list(
    times: Combine, weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows
) -> list[jax.Array]:
    """Each configuration of the inputs times its weights."""
    columns = functools.reduce(
        lambda left, right: [times(a, b) for a in left for b in right],
        [unstack(x, rows.state_axis) for x in inputs],
    )
    return [times(lax.index_in_dim(weights, k, keepdims=False), c) for k, c in enumerate(columns)]


def _term_array(
    times: Combine, weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows
) -> jax.Array:
    """`_term_list` as one array."""
    joint = materialise(jnp.moveaxis(outer(times, inputs, rows), rows.state_axis, 0))
    return times(weights, jnp.expand_dims(joint, 1 + rows.state_axis))


def sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The sum over configurations of the weights times the product of the inputs."""
    if weights.shape[1 + rows.row_axis] == 1 and len(weights) >= _FEWEST_TERMS_FOR_MATMUL:
        joint = rows.oriented(outer(jnp.multiply, inputs, rows))
        matrix = weights.reshape(len(weights), -1)
        return rows.oriented(jnp.matmul(joint, matrix, precision=lax.Precision.HIGHEST))
    if len(weights) > _MOST_UNROLLED_TERMS:
        return fold(lax.add, _term_array(jnp.multiply, weights, inputs, rows), 0)[0]
    return combine_all(lax.add, _term_list(jnp.multiply, weights, inputs, rows))


def log_sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """`sum_product` with its arguments and result in logs, so that nothing underflows."""
    is_small = len(weights) * inputs[0].size < _SMALL_BLOCK
    if len(weights) > (_MOST_UNROLLED_EXPONENTIALS if is_small else _MOST_UNROLLED_TERMS):
        return logsumexp(_term_array(jnp.add, weights, inputs, rows), 0)[0]
    terms = _term_list(jnp.add, weights, inputs, rows)
    top = lax.stop_gradient(combine_all(larger, terms))
    return top + log(combine_all(lax.add, (exp(term - top) for term in terms)))


def total_mass(inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """`sum_product` for a table of ones."""
    return math.prod(map(rows.sum, inputs[1:]), start=rows.sum(inputs[0]))
