"""A bipartite graph's second layout, with a class a side.

In it a sequential sweep costs one parallel step. Results keep the plain layout's order of messages,
whichever solver found them.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.graph.colouring import sides
from alphamp.graph.layout import Layout
from alphamp.graph.parts import is_plain, message_groups
from alphamp.graph.planning import laid_out
from alphamp.graph.seating import Seating
from alphamp.graph.structure import Structure
from alphamp.graph.wiring import take
from alphamp.numerics.primitives import on_device

# With fewer numbers in its messages, a graph gains less from this than it costs to compile.
FEWEST_NUMBERS = 6_000


class Reordering(NamedTuple):
    # For each plain row, its row in the two sides joined. None for one block that is a group as it
    # stands, whose flipped pairs say it all.
    rows: Any

    def to_plain(self, layout: Layout, by_side: tuple[jax.Array, ...]) -> tuple[jax.Array]:
        if self.rows is None:
            return (layout.rows.join(_swapped(layout, *by_side)),)
        return (take(layout.rows.join(by_side), self.rows, layout.rows.row_axis),)

    def to_sides(self, layout: Layout, plain: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        (messages,), axis = plain, layout.rows.row_axis
        if self.rows is None:
            return _swapped(layout, *jnp.split(messages, 2, axis))
        inverse = jnp.zeros_like(self.rows).at[self.rows].set(lax.iota(jnp.int32, len(self.rows)))
        return tuple(take(messages, own, axis) for own in inverse.reshape(2, -1))


def _swapped(layout: Layout, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    if (flipped := layout.blocks[0].flipped) is None:
        return a, b
    flipped = layout.rows.per_row(flipped)
    return jnp.where(flipped, b, a), jnp.where(flipped, a, b)


@functools.lru_cache(maxsize=64)
def sided_layout(structure: Structure) -> tuple[Layout, Reordering] | None:
    """For a graph with cycles, whose variables have one state count and factors are tables."""
    pairs, states = dict(message_groups(structure)), int(structure.states[0])
    is_uniform = states > 1 and (structure.states == states).all() and not structure.contracted
    if not is_uniform or states * sum(g.scopes.size for g in pairs.values()) < FEWEST_NUMBERS:
        return None
    if structure.is_forest or (side := sides(structure)) is None:
        return None
    seating, rows = Seating(structure, side), None
    if len(seating.blocks) > 1 or not is_plain(structure, seating.blocks[0][0]):
        plain_rows = Seating(structure).message_rows
        rows = np.empty(sum(map(len, seating.variables)), np.int32)
        for number in pairs:
            rows[plain_rows[number]] = seating.message_rows[number]
    return on_device((laid_out(structure, seating), Reordering(rows)))
