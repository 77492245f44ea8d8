"""Contraction of a block of dense tables with the cavities of all slots but one.

A block's tables are a `Rows` array with a row a factor (one row, if shared) and the configurations,
in C order, as its states. Cavities are `Rows` arrays too, one for each slot.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.elementary import exp, larger, log
from alphamp.numerics.primitives import materialise
from alphamp.numerics.reductions import Combine, combine_all, fold, logsumexp, unstack
from alphamp.numerics.rows import Rows

# Up to this many terms a contraction is written out, and fuses into one pass over the table.
_MOST_UNROLLED_TERMS = 32
_FEWEST_TERMS_FOR_MATMUL = 12


def by_slot(tables: jax.Array, widths: Sequence[int], rows: Rows) -> tuple[jax.Array, ...]:
    """For each slot, the tables as a stack of `Rows` over its states, one for each term."""
    if rows.state_axis == 0:
        full = materialise(tables).reshape(*widths, -1)
        moved = [jnp.moveaxis(full, slot, -2) for slot in range(len(widths))]
    else:
        full = materialise(tables).reshape(-1, *widths)
        moved = [jnp.moveaxis(full, (0, slot + 1), (-2, -1)) for slot in range(len(widths))]
    return tuple(x.reshape(-1, *x.shape[-2:]) for x in moved)


def outer(times: Combine, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The row-by-row outer product, flattened in C order."""
    axis = rows.state_axis

    def pair(a: jax.Array, b: jax.Array) -> jax.Array:
        product = times(jnp.expand_dims(a, axis + 1), jnp.expand_dims(b, axis))
        return lax.collapse(product, axis, axis + 2)

    return functools.reduce(pair, inputs)


def _terms(
    times: Combine, weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows
) -> list[jax.Array] | jax.Array:
    """Each configuration of the inputs times its weights: a list if few, else one array."""
    if len(weights) > _MOST_UNROLLED_TERMS:
        joint = jnp.moveaxis(outer(times, inputs, rows), rows.state_axis, 0)
        return times(weights, jnp.expand_dims(materialise(joint), 1 + rows.state_axis))
    columns = functools.reduce(
        lambda left, right: [times(a, b) for a in left for b in right],
        [unstack(x, rows.state_axis) for x in inputs],
    )
    return [times(lax.index_in_dim(weights, k, keepdims=False), c) for k, c in enumerate(columns)]


def sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The sum over configurations of the weights times the product of the inputs."""
    if weights.shape[1 + rows.row_axis] == 1 and len(weights) >= _FEWEST_TERMS_FOR_MATMUL:
        joint = rows.oriented(outer(jnp.multiply, inputs, rows))
        matrix = weights.reshape(len(weights), -1)
        return rows.oriented(jnp.matmul(joint, matrix, precision=lax.Precision.HIGHEST))
    terms = _terms(jnp.multiply, weights, inputs, rows)
    return combine_all(lax.add, terms) if isinstance(terms, list) else fold(lax.add, terms, 0)[0]


def log_sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """`sum_product` with its arguments and result in logs, so that nothing underflows."""
    terms = _terms(jnp.add, weights, inputs, rows)
    if not isinstance(terms, list):
        return logsumexp(terms, 0)[0]
    top = lax.stop_gradient(combine_all(larger, terms))
    return top + log(combine_all(lax.add, (exp(term - top) for term in terms)))


def total_mass(inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """`sum_product` for a table of ones."""
    return math.prod(map(rows.sum, inputs[1:]), start=rows.sum(inputs[0]))
