"""Clusters that coincide. Mass can move freely among them, so a gradient needs them merged."""

import jax
import jax.numpy as jnp
from jax import lax


def squared_gaps(rows: jax.Array) -> jax.Array:
    """Between each pair of rows, in batches that bound the memory."""
    batch = min(max(1, 2**20 // rows.size), len(rows))
    return lax.map(lambda row: ((rows - row) ** 2).sum(1), rows, batch_size=batch)


def merger(places: jax.Array, is_live: jax.Array, reach: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A 0-1 matrix that sums each cluster into the first live one within a squared distance.

    Also whether any live cluster moves.
    """
    own = jnp.arange(len(places))
    is_close = ((squared_gaps(places) <= reach) & is_live) | (own == own[:, None])
    home = jnp.where(is_close, own, len(own)).min(1)
    home = home[home]
    return (own[:, None] == home).astype(places.dtype), (is_live & (home != own)).any()
