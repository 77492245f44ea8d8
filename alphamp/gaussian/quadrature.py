"""Tilted moments by quadrature."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.nodes import Rule, adapted_rule, hermite_rule
from alphamp.gaussian.tilt import Landmarks, Tilt, log_over
from alphamp.numerics.elementary import scaled_expm1
from alphamp.numerics.primitives import for_all_members, materialise
from alphamp.numerics.truncation import LOG_ROOT_TWO_PI

# More sites than this are taken in chunks that fit the cache, each by the cheaper rule if it can.
_MOST_AT_ONCE, _CHUNK = 2048, 512


@jax.jit
def tilt(
    likelihood: Any, mean: jax.Array, variance: jax.Array, alpha: Any, marks: Landmarks
) -> Tilt:
    info, count = jnp.finfo(mean.dtype), len(mean)
    least = lax.stop_gradient((16 * info.eps * mean) ** 2 + info.tiny**0.5)
    sites = likelihood, mean, jnp.sqrt(jnp.maximum(variance, least)), alpha, marks
    if count <= _MOST_AT_ONCE:
        return _by_adapted_rule(*sites)

    def of_chunk(chunk: Any) -> Tilt:
        sites = eqx.combine(chunk, shared)
        if marks.jumps is not None:  # a user's function need not be smooth
            return _by_adapted_rule(*sites)
        rule, suffices = hermite_rule(*lax.stop_gradient(sites))
        return lax.cond(
            for_all_members(suffices),
            lambda: _integrate(rule, *sites),
            lambda: _by_adapted_rule(*sites),
        )

    own, shared = eqx.partition(sites, lambda x: jnp.ndim(x) > 0)
    chunks = jax.tree.map(
        lambda x: jnp.pad(x, (0, -count % _CHUNK), "edge").reshape(-1, _CHUNK), own
    )
    return jax.tree.map(lambda x: x.ravel()[:count], lax.map(jax.checkpoint(of_chunk), chunks))


def _by_adapted_rule(*sites: Any) -> Tilt:
    return _integrate(adapted_rule(*lax.stop_gradient(sites)), *sites)


def _integrate(
    rule: Rule, likelihood: Any, mean: jax.Array, sd: jax.Array, alpha: Any, marks: Landmarks
) -> Tilt:
    origin, u, offsets, widths, is_proper = rule
    alpha = jnp.where(is_proper, alpha, 0)
    start, z = (origin - mean) / sd, offsets / sd
    log_weights = jnp.log(widths / sd) - z * (start + z / 2)
    if marks.jumps is not None:  # a user's function may be NaN or -inf, and its slope too
        trial = lax.stop_gradient(likelihood).log_prob(u)
        is_alive = jnp.isfinite(trial)
        log_weights = jnp.where(is_alive, log_weights, -jnp.inf)
        u = jnp.where(is_alive, u, jnp.where(is_alive, u, -jnp.inf).max(0))
    values, slopes = jax.jvp(likelihood.log_prob, (u,), (jnp.ones_like(u),))
    log_weights, values = materialise(log_weights), materialise(values)

    tilted, log_total = _normalised(log_weights + alpha * values)
    centre = (tilted * z).sum(0)
    shrink = (tilted * (z - centre) ** 2).sum(0)
    # By Stein's identity, the site is the regression of the log-likelihood's slope on u. This
    # divides nothing by alpha, and keeps its digits where one site of many barely moves u.
    slope = (tilted * slopes).sum(0)
    curvature = -(tilted * (z - centre) * (slopes - slope)).sum(0) / sd

    # Near alpha = 0 the log mean is a series around the cavity's mean of the values.
    cavity, _ = _normalised(log_weights)
    level = lax.stop_gradient((cavity * values).sum(0))
    is_near = jnp.abs(alpha * (values - level)).max(0) < 1
    is_near &= jnp.isfinite(log_weights).all(0) | (alpha == 0)
    growth = cavity * scaled_expm1(jnp.where(is_near, values - level, 0), alpha)
    gain, divisor = growth.sum(0), jnp.where(is_near, 1, alpha)
    far = (log_total - start * start / 2 - LOG_ROOT_TWO_PI) / divisor
    log_mean = jnp.where(is_near, level + log_over(alpha, gain, 1 + alpha * gain), far)

    # Where the site moves u a lot, the moments themselves are the more accurate.
    by_values = ~is_near & (jnp.abs(1 - shrink) > 0.2)
    first, second = (start + centre) / divisor, (1 - shrink) / divisor
    if marks.jumps is not None:  # slopes miss a jump, and their derivatives miss a kink
        by_values |= marks.jumps | (sd > 0.05 * jnp.minimum(*marks.scales))
        odd, even = ((growth * h).sum(0) / (1 + alpha * gain) for h in (z, z * z - 1))
        first = jnp.where(is_near, odd, first)
        second = jnp.where(is_near, alpha * odd * odd - even, second)
    slope = jnp.where(by_values, first / sd, slope)
    curvature = jnp.where(by_values, second / sd / sd, curvature)
    return Tilt(log_mean, slope, curvature, shrink, is_proper)


def _normalised(log_weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    top = lax.stop_gradient(log_weights.max(0))
    weights = materialise(jnp.exp(log_weights - top))
    total = weights.sum(0)
    return weights * (1 / total), top + jnp.log(total)
