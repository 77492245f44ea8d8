"""Divergences between masses, entry by entry. No term is negative, so no sum cancels.

Where the true slope at a zero mass is infinite, the slope given is 0.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.divergences.masses import Masses
from alphamp.divergences.special import NEAR, REMAINDER_REACH, exp_remainder, log1p_over
from alphamp.numerics.elementary import divide, log, scaled_log1p


def _log_ratio(p: Masses, q: Masses) -> jax.Array:
    """log(p / q) where both are live, to full relative accuracy; 0 elsewhere."""
    both, gap = p.live & q.live, p.value - q.value
    near = both & (jnp.abs(gap) < NEAR * q.value)
    excess = divide(jnp.where(near, gap, 0), jnp.where(near, q.value, 1))
    far = jnp.where(both, p.log - q.log, 0)
    return jnp.where(near, scaled_log1p(excess, jnp.ones((), gap.dtype)), far)


def _remainder(q: Masses, ratio: jax.Array, power: Any, tilted: jax.Array) -> jax.Array:
    """q (expm1(power * ratio) / power - ratio), given `tilted` = q exp(power * ratio)."""
    near = jnp.abs(power * ratio) <= REMAINDER_REACH
    small = jnp.where(near, ratio, 0)
    series = q.value * small * (power * small) * exp_remainder(power * small)
    far = divide(tilted - q.value, jnp.where(near, 1, power)) - q.value * ratio
    return jnp.where(near, series, far)


def _shared_terms(p: Masses, q: Masses, alpha: Any) -> jax.Array:
    """The alpha-divergence's terms where both are live, and 0 elsewhere."""
    if isinstance(alpha, int):  # a literal 0 or 1, which needs no power
        p, q = (q, p) if alpha else (p, q)
        return _remainder(q, _log_ratio(p, q), 1.0, p.value)
    swaps = alpha > 0.5
    p, q = jax.tree.map(lambda a, b: jnp.where(swaps, b, a), (p, q), (q, p))
    alpha, ratio = jnp.where(swaps, 1 - alpha, alpha), _log_ratio(p, q)
    tilted = jnp.exp(q.log + alpha * ratio)
    return (_remainder(q, ratio, 1.0, p.value) - _remainder(q, ratio, alpha, tilted)) / (1 - alpha)


def _lone_terms(own: Masses, other: Masses, power: Any) -> jax.Array:
    """What `own` adds where either mass is 0: own / power, or infinity if power <= 0."""
    counts = jnp.where(other.live, ~own.live & (power < 0), power > 0)
    finite = jnp.where(counts, own.value / jnp.where(power == 0, 1, power), 0)
    return jnp.where(own.live & ~other.live & (power <= 0), jnp.inf, finite)


def _spoilt(terms: jax.Array, p: Masses, q: Masses) -> jax.Array:
    return jnp.where(jnp.isnan(p.value + q.value), jnp.nan, terms)


def alpha_terms(p: Masses, q: Masses, alpha: Any) -> jax.Array:
    lone = _lone_terms(q, p, alpha) + _lone_terms(p, q, 1 - alpha)
    return _spoilt(_shared_terms(p, q, alpha) + lone, p, q)


def jensen_shannon_terms(p: Masses, q: Masses) -> jax.Array:
    middle = Masses.of(p.value / 2 + q.value / 2)
    shared = (_shared_terms(p, middle, 1) + _shared_terms(q, middle, 1)) / 2
    lone = jnp.where(q.live, 0, p.value) + jnp.where(p.live, 0, q.value)
    return _spoilt(jnp.where(p.live & q.live, shared, math.log(2) / 2 * lone), p, q)


def renyi(p: Masses, q: Masses, order: jax.Array) -> jax.Array:
    """Of normalised masses, over the last axis, on which `order` has length one."""
    both, is_infinite = p.live & q.live, order == jnp.inf
    order = jnp.where(is_infinite, 2, order)
    ratio = _log_ratio(p, q)
    exponents = jnp.where(both, p.log + (order - 1) * ratio, jnp.finfo(ratio.dtype).min)
    top = jax.lax.stop_gradient(exponents.max(-1, keepdims=True))
    total = top + log(jnp.exp(exponents - top).sum(-1, keepdims=True))

    # order * D, which gives the digits that `total` loses near 0. Far away it could overflow.
    near = jnp.abs(total) < 1
    mild = jnp.where(near, order, 0.5)
    p_alone, q_alone = p.live & ~q.live, q.live & ~p.live
    scaled = mild * _shared_terms(p, q, mild) + jnp.where(q_alone, q.value, 0)
    scaled += jnp.where(p_alone, p.value, 0) * mild / jnp.where(mild < 1, 1 - mild, 1)
    scaled = jnp.where(near, _spoilt(scaled, p, q).sum(-1, keepdims=True), 0)
    value = jnp.where(near, log1p_over(scaled, order - 1, total), 0)
    value += jnp.where(near, 0, total) / jnp.where(order == 1, 1, order - 1)

    value = jnp.where(is_infinite, jnp.where(both, ratio, 0).max(-1, keepdims=True), value)
    unbounded = (p_alone & (order >= 1)) | (q_alone & (order < 0))
    unbounded = unbounded.any(-1, keepdims=True) | ~both.any(-1, keepdims=True)
    value = jnp.where(unbounded, jnp.where(order < 0, -jnp.inf, jnp.inf), value)
    return jnp.where(jnp.isnan(p.value + q.value).any(-1), jnp.nan, value[..., 0])
