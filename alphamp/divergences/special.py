"""Forms that stay accurate, and smooth, where their textbook versions cancel."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.numerics.elementary import divide, scaled_log1p

REMAINDER_REACH = 0.5
NEAR = 0.28  # `scaled_log1p(x, alpha)` holds for |alpha * x| below this


def exp_remainder(z: jax.Array) -> jax.Array:
    """(expm1(z) - z) / z**2 for |z| <= `REMAINDER_REACH`."""
    total = jnp.zeros_like(z)
    for k in reversed(range(8 if z.dtype == jnp.float32 else 15)):
        total = total * z + 1 / math.factorial(k + 2)
    return total


def log1p_over(x: jax.Array, alpha: Any, log1p: jax.Array) -> jax.Array:
    """log1p(alpha * x) / alpha. Far from 0 the caller knows that `log1p` better than `x` tells."""
    near = jnp.abs(alpha * x) < NEAR
    series = scaled_log1p(jnp.where(near, x, 0), alpha)
    return jnp.where(near, series, divide(log1p, jnp.where(near, 1, alpha)))


def safe_sqrt(x: jax.Array) -> jax.Array:
    """A square root whose slope at 0 is 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))
