"""Reductions across the devices among which one graph's factors are split.

Each device runs the ordinary solver on its share. They keep in step because whatever steers the
solver is reduced through these functions, which do nothing outside such a solve.
"""

import jax
import jax.numpy as jnp
from jax import lax

# The mesh axes of the solve being traced. `jit` counts it in the key of its cache.
split_axes = jax.make_user_context(())


def largest_of_shares(x: jax.Array) -> jax.Array:
    """The maximum over the devices, without a gradient. NaN counts as +inf."""
    if not split_axes.value:
        return x
    x = lax.stop_gradient(x)
    return lax.pmax(jnp.where(jnp.isnan(x), jnp.inf, x), split_axes.value)


def on_every_share(flag: jax.Array) -> jax.Array:
    return lax.pmin(flag.astype(jnp.int32), split_axes.value) > 0 if split_axes.value else flag


def sum_of_shares(x: jax.Array) -> jax.Array:
    return lax.psum(x, split_axes.value) if split_axes.value else x


def is_first_share() -> jax.Array:
    return lax.axis_index(split_axes.value) == 0
