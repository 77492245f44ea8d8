"""Reductions over short axes, written out as elementwise work.

XLA's own `reduce` is up to 30x slower on a CPU when the axis is short, and it ends a fusion.
"""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.elementary import (
    SERIES_REACH,
    divide,
    exp,
    larger,
    log,
    scaled_expm1,
    scaled_log1p,
)
from alphamp.numerics.primitives import materialise

Combine = Callable[[jax.Array, jax.Array], jax.Array]

_LONGEST_UNROLLED = 32
_RADIX = 8


def combine_all(combine: Combine, items: Iterable[jax.Array]) -> jax.Array:
    """Reduce as a balanced tree, which rounds less and overlaps better than a chain."""
    items = list(items)
    while len(items) > 1:
        pairs = [combine(a, b) for a, b in zip(items[::2], items[1::2], strict=False)]
        items = pairs + items[2 * len(pairs) :]
    return items[0]


def unstack(x: jax.Array, axis: int) -> list[jax.Array]:
    """The slices along `axis`, each keeping that axis at length one."""
    return [lax.slice_in_dim(x, k, k + 1, axis=axis) for k in range(x.shape[axis])]


def fold(combine: Combine, x: jax.Array, axis: int) -> jax.Array:
    """Reduce `axis` to length one."""
    while x.shape[axis] > _LONGEST_UNROLLED:
        part = x.shape[axis] // _RADIX
        parts = (lax.slice_in_dim(x, k * part, (k + 1) * part, axis=axis) for k in range(_RADIX))
        rest = lax.slice_in_dim(x, _RADIX * part, None, axis=axis)
        x = materialise(jnp.concatenate([combine_all(combine, parts), rest], axis))
    return combine_all(combine, unstack(x, axis))


def logsumexp(x: jax.Array, axis: int) -> jax.Array:
    """log sum exp of finite values, keeping `axis` at length one."""
    top = materialise(lax.stop_gradient(fold(larger, x, axis)))
    shifted = exp(x - top)
    return top + log(fold(lax.add, materialise(shifted) if x.shape[axis] > 2 else shifted, axis))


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
    series = scaled_log1p(jnp.where(near, fold(lax.add, materialise(terms), axis), 0), alpha)
    return jnp.where(near, series, divide(total, jnp.where(near, 1, alpha)))
