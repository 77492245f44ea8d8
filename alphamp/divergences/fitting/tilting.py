"""The tilted density p^alpha q^(1 - alpha) on a set of nodes, smooth through alpha = 0."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.special import log1p_over
from alphamp.numerics.elementary import SERIES_REACH, divide, exprel

NEGLIGIBLE = 1e-9  # of q's mass


class Tilt(NamedTuple):
    log_mass: jax.Array  # log E_q (p / q)^alpha / alpha
    weights: jax.Array  # of the nodes under the tilted density
    excess: jax.Array  # those less their weights under q, over alpha
    # The mass that q puts where p is 0. At alpha <= 0, where there may be none, it is ignored.
    stray: jax.Array
    is_empty: jax.Array  # p is 0 at every node

    @property
    def effective_nodes(self) -> jax.Array:
        return jnp.where(self.is_empty, 0, 1 / (self.weights**2).sum(-1))


@jax.jit
def tilt(log_p: jax.Array, log_q: jax.Array, log_cells: Any, alpha: jax.Array) -> Tilt:
    """Over the last axis. A node stands for a volume exp(`log_cells`), up to a common factor."""
    log_p, log_q = jnp.broadcast_arrays(log_p, log_q)
    live = jnp.isfinite(log_p)
    is_empty = ~live.any(-1, keepdims=True)
    log_cells = log_cells - jax.nn.logsumexp(log_q + log_cells, -1, keepdims=True)
    base, log_p = jnp.exp(log_q + log_cells), jnp.where(live, log_p, 0)

    # Far out, log q is huge. It must not be added and then taken away again.
    rest = (1 - alpha) * log_q + log_cells
    peak = jnp.argmax(jnp.where(live, alpha * log_p + rest, -jnp.inf), -1, keepdims=True)
    top_p, top_q = (lax.stop_gradient(jnp.take_along_axis(x, peak, -1)) for x in (log_p, log_q))
    log_p = log_p - top_p
    is_zero = ~live & (alpha > 0) & ~is_empty
    logs = jnp.where(live, alpha * (log_p + top_q) + rest, log_q + log_cells)
    logs = jnp.where(is_zero, -jnp.inf, logs)
    total = jax.nn.logsumexp(logs, -1, keepdims=True)
    ratio = jnp.where(live & (base > 0), log_p - (log_q - top_q), 0)

    def excess(tilted: jax.Array, ratio: jax.Array) -> jax.Array:
        near = (jnp.abs(alpha * ratio) < SERIES_REACH) & ~is_zero & ((base > 0) | (tilted == 0))
        ratio = jnp.where(near, ratio, 0)
        far = divide(tilted - base, jnp.where(near | (alpha == 0), 1, alpha))
        return jnp.where(near, base * ratio * exprel(alpha * ratio), far)

    weights = jnp.exp(logs - total)
    mean = excess(weights * jnp.exp(jnp.clip(total, -1, 1)), ratio).sum(-1, keepdims=True)
    log_mass = log1p_over(mean, alpha, total)
    return Tilt(
        (log_mass + (top_p - top_q))[..., 0],
        weights,
        excess(weights, jnp.where(live, ratio - log_mass, 0)),
        jnp.where(live, 0, base).sum(-1),
        is_empty[..., 0],
    )


@jax.jit
def blended(gap: jax.Array, share: Any, alpha: jax.Array) -> jax.Array:
    """The power mean of 0 and `gap`, which has this share. It is linear in exp(alpha * gap)."""
    z = alpha * gap
    near = jnp.abs(z) < SERIES_REACH
    small = jnp.where(near, gap, 0)
    mean = share * small * exprel(alpha * small)
    total = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + z)
    return jnp.where(near, log1p_over(mean, alpha, total), divide(total, jnp.where(near, 1, alpha)))
