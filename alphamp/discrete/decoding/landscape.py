"""A graph's potentials, shifted and laid out in the order of its schedule."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.discrete.decoding.parts import Shifted, comparable, less_top, row_maxima
from alphamp.discrete.decoding.schedule import Schedule
from alphamp.graph.wiring import take
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, is_dead

# An entry this far below its table's top is a penalty that stands for a hard zero.
_PENALTY = 1e4


class Landscape(eqx.Module):
    """Log-potentials whose every table and unary peaks at zero, and what that took out."""

    schedule: Schedule
    unary: jax.Array  # (variables, K)
    parts: tuple[Shifted, ...]
    tops: jax.Array  # of every variable and factor, constant factors included
    # The size of a typical finite entry, which sets that of the noise, and of the lowest.
    scale: jax.Array
    deepest: jax.Array

    def __init__(
        self,
        schedule: Schedule,
        unary: jax.Array,
        tables: Sequence[jax.Array],
        constants: Sequence[jax.Array],
    ) -> None:
        unary = jnp.where(jnp.arange(unary.shape[1]) < schedule.states[:, None], unary, DEAD)
        tops = row_maxima(comparable(unary), Rows(1))
        self.schedule = schedule
        self.unary = less_top(unary, tops)
        self.parts = tuple(part.shifted(tables) for part in schedule.parts)
        self.tops = jnp.concatenate(
            [tops.ravel(), *(part.tops for part in self.parts), *map(comparable, constants)]
        )
        values = [self.unary, *(part.values for part in self.parts)]
        self.scale, self.deepest = _magnitudes(-jnp.concatenate([x.ravel() for x in values]))

    def placed(self, by_variable: jax.Array) -> jax.Array:
        """From (variables, K) to `Rows` with a row a place."""
        members = jnp.maximum(self.schedule.members.ravel(), 0)
        return materialise(self.schedule.rows.oriented(take(by_variable, members, 0)))

    def scores(self, assignment: jax.Array) -> jax.Array:
        """The shifted log-potential of each variable, and then of each factor."""
        count, width = self.unary.shape
        pairs = zip(self.schedule.parts, self.parts, strict=True)
        return jnp.concatenate(
            [
                take(self.unary.ravel(), width * jnp.arange(count) + assignment, 0),
                *(part.scores(shifted, assignment) for part, shifted in pairs),
            ]
        )


def _magnitudes(depths: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The geometric mean of the depths that are no penalties, and the largest finite depth."""
    depths = jnp.where(is_dead(-depths), 0, depths)
    deepest = depths.max()
    counted = (depths > 0) & (depths < _PENALTY)
    count = counted.sum(dtype=depths.dtype)
    mean = jnp.exp(jnp.log(jnp.where(counted, depths, 1)).sum() / jnp.maximum(count, 1))
    return jnp.where(count > 0, mean, jnp.maximum(deepest, 1)), deepest
