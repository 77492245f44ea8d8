"""A chain's three arithmetics. Vectors are (.., states, lanes), and tables (from, to, lanes)."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors import dense
from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.elementary import exp, larger, log, reciprocal
from alphamp.numerics.folding import LONGEST_UNROLLED, combine_all, fold
from alphamp.numerics.primitives import for_all_members, materialise, materialise_value
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, is_dead

STATES_FIRST = Rows(state_axis=0)

# With tables of this range a message lies within exp(-30) of its peak, whatever the unaries are.
# What underflows in float32 is then under exp(-57) of the total, and can gain only exp(30) on it.
WIDEST_SCALED_RANGE = 30.0
_FEWEST_TO_TRY_A_PRODUCT = 12  # states, and lanes
_LEAST_SAFE_SUM = math.exp(-40)  # a second derivative squares it


class Semiring(NamedTuple):
    zero: float
    one: float
    times: Callable[[jax.Array, jax.Array], jax.Array]
    from_log: Callable[[jax.Array], jax.Array]
    to_log: Callable[[jax.Array], jax.Array]
    # Vectors over their totals, and those totals.
    normalised: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    # The same with any convenient scale in place of the total.
    rescaled: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    through: Callable[[jax.Array, jax.Array], jax.Array]  # a table applied to a vector


def _same(x: jax.Array) -> jax.Array:
    return x


def _exp_or_zero(x: jax.Array) -> jax.Array:
    return jnp.where(x > math.log(jnp.finfo(x.dtype).tiny) + 1, exp(x), 0)


def _over_sum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    total = materialise(resize(x, x.ndim - 2, 1))
    return summed_product(x, reciprocal(total), x.shape), total


def _less_maximum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    top = materialise(fold(larger, x, x.ndim - 2))
    return jnp.where(is_dead(x), DEAD, x - top), top


def _less_log_sum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Two steps, so that large values do not cost the result its last digits.
    top = materialise(lax.stop_gradient(fold(larger, x, x.ndim - 2)))
    rest = materialise(log(resize(materialise(exp(x - top)), x.ndim - 2, 1)))
    return jnp.where(is_dead(x), DEAD, x - top - resize(rest, x.ndim - 2, x.shape[-2])), top + rest


def _sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    table = jnp.expand_dims(table, range(x.ndim - 2))
    return summed_product(table, x[..., None, :], (*x.shape[:-2], 1, *x.shape[-2:]))[..., 0, :, :]


def _plain_log_sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    terms, axis = table + x[..., None, :], x.ndim - 2
    top = materialise(lax.stop_gradient(fold(larger, terms, axis)))
    return (top + log(resize(materialise_value(exp(terms - top)), axis, 1))).squeeze(axis)


@jax.custom_jvp
def _fused_log_sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    return dense.log_sum_product(table, [x], STATES_FIRST)


_fused_log_sum_product.defjvp(functools.partial(jax.jvp, _plain_log_sum_product))


@jax.checkpoint  # or a gradient would store a table a step
def _log_sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    x = materialise(x)
    if x.ndim > 2:
        return _plain_log_sum_product(table, x)
    in_logs = functools.partial(_fused_log_sum_product, table, x)
    if table.shape[-1] > 1 or min(x.shape) < _FEWEST_TO_TRY_A_PRODUCT:
        return in_logs()
    # A few hard zeros or large penalties seldom leave a sum so small that underflow shows in it.
    top = lax.stop_gradient(table.max(axis=0))
    sums = materialise(_sum_product(exp(table - top), materialise(exp(x))))
    is_safe = for_all_members(lax.stop_gradient(sums).min() > _LEAST_SAFE_SUM)
    return lax.cond(is_safe, lambda: log(sums) + top, jax.checkpoint(in_logs))


def _max_sum(table: jax.Array, x: jax.Array) -> jax.Array:
    x = materialise(x)[..., None, :]
    if len(table) > LONGEST_UNROLLED:
        return fold(larger, table + x, x.ndim - 3)[..., 0, :, :]
    return combine_all(larger, (table[k] + x[..., k, :, :] for k in range(len(table))))


SCALED = Semiring(0.0, 1.0, jnp.multiply, _exp_or_zero, log, _over_sum, _over_sum, _sum_product)
LOG = Semiring(DEAD, 0.0, jnp.add, _same, _same, _less_log_sum, _less_maximum, _log_sum_product)
MAX = Semiring(DEAD, 0.0, jnp.add, _same, _same, _less_maximum, _less_maximum, _max_sum)
