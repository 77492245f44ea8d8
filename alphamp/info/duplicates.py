"""Clusters that coincide. Mass can move freely among them, so a gradient needs them merged."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def pairwise(measure: Callable, rows: jax.Array) -> jax.Array:
    """`measure(row, rows)` for each row, in batches that bound the memory."""
    batch = max(1, 2**20 // rows.size)
    if batch >= len(rows):
        return jax.vmap(measure, (0, None))(rows, rows)
    return lax.map(lambda row: measure(row, rows), rows, batch_size=batch)


def merger(places: jax.Array, is_live: jax.Array, reach: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A 0-1 matrix that sums each cluster into the first live one within a squared distance.

    Also whether any live cluster moves.
    """
    own = jnp.arange(len(places))
    distances = pairwise(lambda row, rows: ((rows - row) ** 2).sum(1), places)
    is_close = ((distances <= reach) & is_live) | (own == own[:, None])
    home = jnp.where(is_close, own, len(own)).min(1)
    home = home[home]
    return (own[:, None] == home).astype(places.dtype), (is_live & (home != own)).any()
