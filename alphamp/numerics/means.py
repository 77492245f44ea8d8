"""Log-sum-exp and power means along a short axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.contraction import resize
from alphamp.numerics.elementary import (
    SERIES_REACH,
    divide,
    exp,
    larger,
    log,
    scaled_expm1,
    scaled_log1p,
)
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import materialise, materialise_value
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW, LOWEST

# Below this size, dividing by alpha costs digits.
SMALL_ALPHA = 0.25


def logsumexp(x: jax.Array, axis: int) -> jax.Array:
    """log sum exp of finite values, keeping `axis` at length one."""
    top = materialise(lax.stop_gradient(fold(larger, x, axis)))
    shifted = exp(x - top)
    return top + log(resize(materialise_value(shifted) if x.shape[axis] > 2 else shifted, axis, 1))


def power_mean(x: jax.Array, log_weights: jax.Array, alpha: jax.Array, axis: int) -> jax.Array:
    """log E[exp(alpha * x)] / alpha under weights that sum to one; E[x] at alpha = 0."""
    tilted = materialise(log_weights + alpha * x)
    total = materialise(logsumexp(tilted, axis))
    near = jnp.abs(total) < SERIES_REACH
    # A rare state may carry a huge exponent, so those terms are formed in logs.
    steep = alpha * x > 1
    weights = jnp.exp(log_weights)
    terms = jnp.where(
        steep,
        divide(jnp.exp(jnp.where(near, tilted, 0)) - weights, jnp.where(steep, alpha, 1)),
        weights * scaled_expm1(jnp.where(steep, 0, x), alpha),
    )
    series = scaled_log1p(jnp.where(near, resize(materialise(terms), axis, 1), 0), alpha)
    return jnp.where(near, series, divide(total, jnp.where(near, 1, alpha)))


def may_use_series(alpha: Any, span: jax.Array) -> jax.Array:
    """Whether dividing a log by alpha would lose digits that the series can keep."""
    return (jnp.abs(alpha) < SMALL_ALPHA) & (-alpha * span < 60)


def over_alpha(
    total: jax.Array, alpha: jax.Array, mean: Any = 0.0, may_use: Any = False
) -> jax.Array:
    """total / alpha, where total = log1p(alpha * mean). A dead or a vetoed total gives `DEAD`."""
    dead = jnp.abs(total) > -DEAD_BELOW
    near = may_use & (jnp.abs(total) < SERIES_REACH)
    value = divide(jnp.where(dead | near, 0, total), jnp.where(dead | near, 1, alpha))
    if may_use is not False:
        value = jnp.where(near, scaled_log1p(jnp.where(near, mean, 0), alpha), value)
    return jnp.where(dead, DEAD, larger(value, 1e3 * LOWEST))
