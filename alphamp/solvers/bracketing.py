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

    def share(self) -> jax.Array:
        """How much of `high` to mix with `low` to meet the level."""
        rise = self.high.value - self.low.value
        share = (self.level - self.low.value) / jnp.where(rise > 0, rise, 1)
        return jnp.where(rise > 0, jnp.clip(share, 0, 1), 0)


def find_crossing(
    evaluate: Callable[[jax.Array], tuple[jax.Array, Any]],
    level_of: Callable[[jax.Array], jax.Array],
    tol: jax.Array,
) -> Bracket:
    """Bracket the crossing of a rising function, by the Illinois rule with bisection as a guard.

    `evaluate` takes the log of the dial, best scaled so that 0 is a fair guess, and returns the
    value and anything else to keep. `level_of` turns the two extreme values into the level.
    """
    tol = jnp.maximum(tol, 4 * jnp.finfo(tol.dtype).eps)

    def step(carry: tuple) -> tuple:
        old, count, streak = carry
        low, high = old.low.place, old.high.place
        # An end that has stood for several trials counts for less.
        share, bias = old.share(), (2.0**streak / 2.0 ** jnp.sign(streak)).astype(tol.dtype)
        share = share * bias / (share * bias + 1 - share)
        place = low + (high - low) * jnp.where(count % 4 == 3, 0.5, share)
        place = jnp.where(high == _FARTHEST, (low + 1 + abs(low)).clip(max=(low + high) / 2), place)
        place = jnp.where(low == -_FARTHEST, (high - 1 - abs(high)).clip((low + high) / 2), place)
        place = jnp.select([count == 0, count == 1, count == 2], [low, high, 0 * low], place)
        trial = Trial(place, *evaluate(place))
        ends = jnp.where(count == jnp.arange(2), trial.value, old.ends)
        level = level_of(ends)
        is_low = jnp.where(count < 2, count == 0, trial.value < level)
        sign = jnp.where(is_low, 1, -1)
        streak = jnp.where((streak * sign > 0) & (count > 2), streak + sign, sign).clip(-30, 30)
        new = Bracket(select(is_low, trial, old.low), select(is_low, old.high, trial), level, ends)
        return new, count + 1, streak

    def is_open(carry: tuple) -> jax.Array:
        bracket, count, _ = carry
        share, (low, high) = bracket.share(), (bracket.low.place, bracket.high.place)
        # The mixture lies this far from the nearer end, in logs of the dial.
        is_wide = jnp.minimum(share, 1 - share) * (high - low) > tol * (1 + abs(high + low) / 8)
        return (count < 2) | (is_wide & (count < _MOST_TRIALS))

    value, extra = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, tol))
    low, high = (Trial(jnp.full_like(tol, end), value, extra) for end in (-_FARTHEST, _FARTHEST))
    first = Bracket(low, high, value, jnp.zeros(2, value.dtype))
    return lax.while_loop(is_open, step, (first, jnp.int32(0), jnp.int32(0)))[0]
