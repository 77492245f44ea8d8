"""The three arithmetics of a chain. Vectors are (states, lanes), and tables (from, to, lanes)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors import dense
from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.elementary import exp, larger, log, reciprocal
from alphamp.numerics.folding import fold
from alphamp.numerics.means import logsumexp
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, is_dead

STATES_FIRST = Rows(state_axis=0)

# With tables of this range a message lies within exp(-30) of its peak, whatever the unaries are.
# What underflows in float32 is then under exp(-57) of the total, and can gain only exp(30) on it.
WIDEST_SCALED_RANGE = 30.0


class Semiring(NamedTuple):
    zero: float
    one: float
    times: Callable[[jax.Array, jax.Array], jax.Array]
    from_log: Callable[[jax.Array], jax.Array]
    to_log: Callable[[jax.Array], jax.Array]
    # Vectors over their totals, and those totals.
    normalised: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    through: Callable[[jax.Array, jax.Array], jax.Array]  # a table applied to a vector


def _same(x: jax.Array) -> jax.Array:
    return x


def _over_sum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    total = materialise(resize(x, x.ndim - 2, 1))
    return summed_product(x, reciprocal(total), x.shape), total


def _less_maximum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    top = materialise(fold(larger, x, x.ndim - 2))
    return jnp.where(is_dead(x), DEAD, x - top), top


def _less_log_sum(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Two steps, so that large values do not cost the result its last digits.
    top = materialise(lax.stop_gradient(fold(larger, x, x.ndim - 2)))
    rest = materialise(logsumexp(x - top, x.ndim - 2))
    return jnp.where(is_dead(x), DEAD, x - top - resize(rest, x.ndim - 2, x.shape[-2])), top + rest


def _sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    return dense.sum_product(table, [x], STATES_FIRST)


@jax.checkpoint  # or a gradient would store a table a step
def _log_sum_product(table: jax.Array, x: jax.Array) -> jax.Array:
    return dense.log_sum_product(table, [materialise(x)], STATES_FIRST)


def _max_sum(table: jax.Array, x: jax.Array) -> jax.Array:
    return fold(larger, table + materialise(x)[:, None], 0)[0]


SCALED = Semiring(0.0, 1.0, jnp.multiply, exp, log, _over_sum, _sum_product)
LOG = Semiring(DEAD, 0.0, jnp.add, _same, _same, _less_log_sum, _log_sum_product)
MAX = Semiring(DEAD, 0.0, jnp.add, _same, _same, _less_maximum, _max_sum)
