"""Where a monotone function of a positive dial crosses a level. The function may jump."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.solvers.momentum import select

_FARTHEST = 60.0  # the log of the dial that stands for infinity; its negative stands for 0
_MOST_TRIALS = 150


class Trial(NamedTuple):
    place: jax.Array  # the log of the dial
    value: jax.Array
    extra: Any


class Bracket(NamedTuple):
    low: Trial
    high: Trial
    level: jax.Array
    ends: jax.Array  # the values at 0 and at infinity

    def place(self) -> jax.Array:
        return self.low.place + self.share() * (self.high.place - self.low.place)

    def share(self) -> jax.Array:
        """How much of `high` to mix with `low` to meet the level."""
        rise = self.high.value - self.low.value
        share = (self.level - self.low.value) / jnp.where(rise > 0, rise, 1)
        return jnp.where(rise > 0, jnp.clip(share, 0, 1), 0)


def find_crossing(
    evaluate: Callable[[jax.Array, Any], tuple[jax.Array, Any]],
    level_of: Callable[[jax.Array], jax.Array],
    blank: Any,
    tol: jax.Array,
    stride: Any = 1.0,
) -> Bracket:
    """Bracket the crossing of a rising function.

    `evaluate` takes the log of the dial, scaled so that the crossing is likely within `stride` of
    0, and returns the value and anything else to keep. It is also given what the nearest trial
    kept, or `blank` if none is near. `level_of` turns the two extreme values into the level.
    """
    tol = jnp.maximum(tol, 4 * jnp.finfo(tol.dtype).eps)

    def step(carry: tuple) -> tuple:
        old, count, dropped = carry
        low, high = old.low.place, old.high.place
        place = low + (high - low) * jnp.where(count % 8 == 7, 0.5, _likely_share(old, dropped))
        place = jnp.where(
            high == _FARTHEST, (low + stride + abs(low)).clip(max=(low + high) / 2), place
        )
        place = jnp.where(
            low == -_FARTHEST, (high - stride - abs(high)).clip((low + high) / 2), place
        )
        place = jnp.select([count == 0, count == 1, count == 2], [low, high, 0 * low], place)
        nearest = select(place - low < high - place, old.low, old.high)
        is_near = (count > 2) & (abs(nearest.place - place) <= 1)
        trial = Trial(place, *evaluate(place, select(is_near, nearest.extra, blank)))
        ends = jnp.where(count == jnp.arange(2), trial.value, old.ends)
        level = level_of(ends)
        is_low = jnp.where(count < 2, count == 0, trial.value < level)
        new = Bracket(select(is_low, trial, old.low), select(is_low, old.high, trial), level, ends)
        return new, count + 1, select(is_low, old.low, old.high)._replace(extra=None)

    def is_open(carry: tuple) -> jax.Array:
        bracket, count, _ = carry
        share, (low, high) = bracket.share(), (bracket.low.place, bracket.high.place)
        # The mixture lies this far from the nearer end, in logs of the dial.
        is_wide = jnp.minimum(share, 1 - share) * (high - low) > tol * (1 + abs(high + low) / 8)
        return (count < 2) | (is_wide & (count < _MOST_TRIALS))

    zero = jnp.zeros_like(tol)
    low, high = (Trial(zero + end, zero, blank) for end in (-_FARTHEST, _FARTHEST))
    first = Bracket(low, high, zero, jnp.stack([zero, zero]))
    return lax.while_loop(is_open, step, (first, jnp.int32(0), low._replace(extra=None)))[0]


def _likely_share(bracket: Bracket, dropped: Trial) -> jax.Array:
    """Chandrupatla's rule: the inverse parabola through three trials if it is monotone, or 1/2."""
    low, high, share = bracket.low, bracket.high, bracket.share()
    # In units where the bracket runs from (0, 0) to (1, 1), the place is v + bend * v * (v - 1).
    place = (dropped.place - low.place) / (high.place - low.place)
    value = (dropped.value - low.value) / (high.value - low.value)
    bend = (place - value) / (value * (value - 1))
    is_monotone = abs(bend) * (2 * jnp.maximum(value, 1 - value) - 1) < 1
    return jnp.where(is_monotone, share + bend * share * (share - 1), 0.5)
