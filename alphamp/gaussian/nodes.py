"""Where quadrature looks.

A fixed Gauss-Hermite rule misses a likelihood that is narrow, steep or far from the cavity. So a
search finds the stretch that holds the tilted mass, and Gauss-Legendre nodes run outward from the
likelihood's landmarks, spaced like sinh.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.gaussian.tilt import Landmarks
from alphamp.numerics.primitives import materialise
from alphamp.numerics.truncation import legendre_rule

_PROBES, _MOST_ZOOMS = 16, 24


class _Accuracy(NamedTuple):
    nodes: int  # on each side of a landmark
    depth: float  # how far below its peak a log density is ignored
    reach: float  # in standard deviations of the cavity, where the search starts


_ACCURACY = {4: _Accuracy(32, 18.0, 7.0), 8: _Accuracy(64, 30.0, 9.0)}  # by the bytes of a float


class Rule(NamedTuple):
    origin: jax.Array  # (sites,)
    places: jax.Array  # (nodes, sites)
    offsets: jax.Array  # from the origin, without the rounding of the places
    widths: jax.Array
    is_proper: jax.Array  # if not, the rule is for the cavity


def adapted_rule(
    likelihood: Any, mean: jax.Array, sd: jax.Array, alpha: Any, marks: Landmarks
) -> Rule:
    low, high, is_proper = _support(likelihood, mean, sd, alpha, marks)
    origin = jnp.clip(mean, low, high)
    return Rule(origin, *_nodes(low, high, origin, marks), is_proper)


def hermite_rule(
    likelihood: Any, mean: jax.Array, sd: jax.Array, alpha: Any, marks: Landmarks
) -> tuple[Rule, jax.Array]:
    """An eighth of the nodes, and whether they suffice: as they do for most sites among many."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_ACCURACY[mean.dtype.itemsize].nodes // 4)
    z, widths = (x.astype(mean.dtype)[:, None] for x in (nodes, weights * np.exp(nodes**2 / 2)))
    ends = likelihood.log_prob(mean + sd * z[[0, len(z) // 2, -1]])
    is_gentle = jnp.abs(alpha * jnp.diff(ends, axis=0)).max(0) < nodes[-1]
    is_narrow = 4 * sd < jnp.minimum(marks.scales[0], marks.scales[-1])
    rule = Rule(mean, mean + sd * z, sd * z, sd * widths, jnp.ones(mean.shape, bool))
    return rule, jnp.all(is_gentle & is_narrow)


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
