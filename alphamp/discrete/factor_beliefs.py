"""Marginals of a group's factors: softmax(alpha * theta + the sum of its cavities)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Messages
from alphamp.discrete.potentials import below_top, is_forbidden
from alphamp.graph.layout import Layout
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.sentinels import DEAD, is_dead


@functools.partial(quick_jit, static_argnames="arity")
def table_marginals(
    layout: Layout,
    messages: Messages,
    log_marginals: jax.Array,
    scopes: jax.Array,
    message_rows: jax.Array,
    table: jax.Array,
    alpha: Any,
    temperature: Any,
    arity: int,
) -> jax.Array:
    count, widths = len(scopes), table.shape[table.ndim - arity :]
    width, dtype = log_marginals.shape[-1], log_marginals.dtype
    log_q = log_marginals.reshape(-1, width)
    # Row -1, for the slots that carry no message, is zero.
    padded = [layout.rows.oriented(layout.rows.resized(m, width, 0)) for m in messages]
    joined = jnp.concatenate([*padded, jnp.zeros((1, width), dtype)])
    # A factor on one variable is exact, so its marginal is that variable's.
    alpha = jnp.broadcast_to(jnp.asarray(alpha if arity > 1 else 0, dtype), count)[:, None]

    cavities = jnp.zeros((count, 1), dtype)
    for slot, slot_width in enumerate(widths):
        belief = log_q[scopes[:, slot], :slot_width]
        dead = is_dead(belief)
        cavity = jnp.where(dead, DEAD, belief - alpha * joined[message_rows[:, slot], :slot_width])
        cavities = jax.lax.collapse(cavities[:, :, None] + cavity[:, None, :], 1)
    values = jax.lax.collapse(jnp.broadcast_to(table, (count, *widths))[..., None], 1).astype(dtype)
    allowed = ~(is_dead(cavities) | is_forbidden(values))
    values = jnp.where(allowed, values, DEAD)
    top = jax.lax.stop_gradient(values.max(axis=1, keepdims=True))
    theta = jnp.where(allowed, below_top(values, top, temperature), 0)
    marginals = jax.nn.softmax(jnp.where(allowed, alpha * theta + cavities, DEAD))
    return jnp.where(allowed, marginals, 0).reshape(count, *widths)
