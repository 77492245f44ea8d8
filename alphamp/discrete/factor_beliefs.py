"""Marginals of a group's factors: softmax(alpha * theta + the sum of its cavities)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Messages
from alphamp.discrete.potentials import below_top, is_forbidden
from alphamp.discrete.structured import KindTerm
from alphamp.factors.kind import Kind
from alphamp.graph.layout import KindBlock, Layout, Slot
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.elementary import larger
from alphamp.numerics.means import power_mean
from alphamp.numerics.modules import with_fields
from alphamp.numerics.sentinels import DEAD, is_dead


def _joined(layout: Layout, messages: Messages, width: int, dtype: Any) -> jax.Array:
    """(rows, states). Row -1, for the slots that carry no message, is zero."""
    padded = [layout.rows.oriented(layout.rows.resized(m, width, 0)) for m in messages]
    return jnp.concatenate([*padded, jnp.zeros((1, width), dtype)])


@jax.jit
def slot_marginals(marginals: jax.Array, scopes: jax.Array) -> jax.Array:
    own = marginals.reshape(-1, marginals.shape[-1])[scopes]
    return jnp.where(scopes[..., None] < 0, 0, own)


@quick_jit
def statistic_means(
    layout: Layout,
    messages: Messages,
    log_marginals: jax.Array,
    scopes: jax.Array,
    message_rows: jax.Array,
    kind: Kind,
    alpha: Any,
    temperature: Any,
) -> jax.Array:
    """The slopes of each factor's term of log Z in its own copy of the kind's statistic.

    An alpha of None is a literal 1.
    """
    (count, arity), width, dtype = scopes.shape, log_marginals.shape[-1], log_marginals.dtype
    states, name = min(width, kind.most_states or width), kind.statistic or ""
    block = KindBlock(0, (states, arity, count), (Slot(0, 0),), False, scopes.T >= 0)
    log_q = larger(log_marginals.reshape(-1, width)[scopes].T[:states], DEAD)
    own = _joined(layout, messages, width, dtype)[message_rows].T[:states]
    alpha = alpha if arity > 1 else 0  # a factor on one variable is exact
    power, temperature = (
        jnp.asarray(1 if alpha is None else alpha, dtype),
        jnp.asarray(temperature, dtype),
    )
    alpha = None if alpha is None else power
    cavities = jnp.where(is_dead(log_q), DEAD, log_q - power * own)

    def terms(values: jax.Array) -> jax.Array:
        term = KindTerm(with_fields(kind, **{name: values}), block, alpha, temperature, dtype)
        update, _ = term.in_logs(term.padded(block, cavities, 0, DEAD), keeps_scale=True)
        x = jnp.where(is_dead(log_q), 0, update - own)[:, 0]
        return power_mean(x, log_q[:, 0], power, 0).sum()

    slopes = jax.grad(terms)(getattr(kind.by_factor(count), name).astype(dtype))
    return jnp.where(is_dead(log_marginals).all(), 0, temperature * slopes)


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
    log_q, joined = log_marginals.reshape(-1, width), _joined(layout, messages, width, dtype)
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
