"""Tilted moments by quadrature.

A fixed Gauss-Hermite rule misses a likelihood that is narrow, steep or far from the cavity. Here a
search finds the stretch that holds the tilted mass, and Gauss-Legendre nodes run outward from the
likelihood's landmarks, spaced like sinh.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.gaussian.tilt import Landmarks, Tilt, log_over
from alphamp.numerics.elementary import scaled_expm1
from alphamp.numerics.primitives import materialise
from alphamp.numerics.truncation import LOG_ROOT_TWO_PI, legendre_rule

_PROBES, _MOST_ZOOMS = 16, 24


class _Accuracy(NamedTuple):
    nodes: int  # on each side of a landmark
    depth: float  # how far below its peak a log density is ignored
    reach: float  # in standard deviations of the cavity, where the search starts


_ACCURACY = {4: _Accuracy(32, 18.0, 7.0), 8: _Accuracy(64, 30.0, 9.0)}  # by the bytes of a float


@jax.jit
def tilt(
    likelihood: Any, mean: jax.Array, variance: jax.Array, alpha: Any, marks: Landmarks
) -> Tilt:
    info = jnp.finfo(mean.dtype)
    least = lax.stop_gradient((16 * info.eps * mean) ** 2 + info.tiny**0.5)
    sd = jnp.sqrt(jnp.maximum(variance, least))
    fixed = lax.stop_gradient((likelihood, mean, sd, alpha, marks))
    low, high, is_proper = _support(*fixed)
    alpha = jnp.where(is_proper, alpha, 0)

    origin = jnp.clip(fixed[1], low, high)
    u, offsets, widths = _nodes(low, high, origin, fixed[4])
    start, z = (origin - mean) / sd, offsets / sd
    log_weights = jnp.log(widths / sd) - z * (start + z / 2)
    if marks.jumps is not None:  # a user's function may be NaN or -inf, and its slope too
        trial = fixed[0].log_prob(u)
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


def _support(
    likelihood: Any, mean: jax.Array, sd: jax.Array, alpha: Any, marks: Landmarks
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The ends of the tilted mass, and whether it has any. If not, the cavity's."""
    accuracy = _ACCURACY[mean.dtype.itemsize]
    ends = mean - accuracy.reach * sd, mean + accuracy.reach * sd
    grid = np.linspace(0, 1, _PROBES, dtype=mean.dtype)[:, None]
    # A narrow peak can fall between the probes, and a second mode lie on the way to it.
    pulls = [alpha * sd * sd / (abs(alpha) * sd * sd + scale * scale) for scale in marks.scales]
    places = [mean + pull * (place - mean) for place, pull in zip(marks.places, pulls, strict=True)]
    middles = [sum(pair) / 2 for pair in (places, marks.places) if len(pair) == 2]
    places = jnp.where(alpha > 0, jnp.stack([*places, *middles]), mean)

    def zoom(state: tuple) -> tuple:
        low, high, is_done, count = state
        u = jnp.concatenate([low + (high - low) * grid, places])
        values = likelihood.log_prob(u)
        heights = alpha * values - ((u - mean) / sd) ** 2 / 2
        heights = materialise(jnp.where(jnp.isfinite(values), heights, -jnp.inf))
        # Near alpha = 0 the values are averaged, so huge ones matter further out.
        peak = heights.max(0)
        level = jnp.where(heights == peak, values, -jnp.inf).max(0)
        matters = heights + jnp.log1p(jnp.abs(values - level)) >= peak - accuracy.depth
        matters |= peak == -jnp.inf
        span, cell = high - low, (high - low) / (_PROBES - 1)
        first, last = jnp.where(matters, u, jnp.inf).min(0), jnp.where(matters, u, -jnp.inf).max(0)
        new_low = jnp.where(first <= low, first - span, jnp.maximum(first - cell, low))
        new_high = jnp.where(last >= high, last + span, jnp.minimum(last + cell, high))
        is_inside = (first > low) & (last < high)
        is_tight = (new_high - new_low > 0.6 * span) | (cell < jnp.finfo(u.dtype).eps * abs(low))
        low, high = jnp.where(is_done, low, new_low), jnp.where(is_done, high, new_high)
        return low, high, is_done | (is_inside & is_tight), count + 1

    low, high, is_done, _ = lax.while_loop(
        lambda state: ~state[2].all() & (state[3] < _MOST_ZOOMS),
        zoom,
        (*ends, jnp.zeros(mean.shape, bool), 0),
    )
    is_done &= high - low < jnp.inf
    return jnp.where(is_done, low, ends[0]), jnp.where(is_done, high, ends[1]), is_done


def _nodes(
    low: jax.Array, high: jax.Array, origin: jax.Array, marks: Landmarks
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """(nodes, sites): the places, their offsets from `origin`, and their weights."""
    span, count = high - low, len(marks.places)
    centres, scales = [], []
    for number, (place, scale) in enumerate(zip(marks.places, marks.scales, strict=True)):
        is_inside = (low < place) & (place < high)
        centres.append(jnp.where(is_inside, place, low + span * (number + 0.5) / count))
        scales.append(jnp.where(is_inside, scale, span))
    borders = [low, high]
    if count == 2:
        swaps = centres[0] > centres[1]
        centres, scales = (
            [jnp.where(swaps, b, a), jnp.where(swaps, a, b)] for a, b in (centres, scales)
        )
        borders.insert(1, (centres[0] + centres[1]) / 2)

    centre, scale = (jnp.repeat(jnp.stack(x), 2, 0)[:, None] for x in (centres, scales))
    length = jnp.stack([borders[(k + 1) // 2] for k in range(2 * count)])[:, None] - centre
    length = jnp.where(length == 0, span * jnp.finfo(span.dtype).eps ** 2, length)
    bend = materialise(jnp.clip(jnp.log1p(jnp.abs(length) / scale), 1, 12))
    unit = materialise(length / (2 * jnp.sinh(bend)))
    nodes, weights = legendre_rule(_ACCURACY[low.dtype.itemsize].nodes, low.dtype)
    rising = jnp.exp(bend * nodes[:, None])
    steps = unit * (rising - 1 / rising)
    widths = jnp.abs(unit) * bend * weights[:, None] * (rising + 1 / rising)
    found = centre + steps, (centre - origin) + steps, widths
    u, offsets, widths = (materialise(lax.collapse(x, 0, 2)) for x in found)
    return u, offsets, widths
