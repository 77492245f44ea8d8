"""The part of the search that serves pairs whose messages are linear in the number of states."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.decoding.chunks import Seating
from alphamp.discrete.decoding.parts import Frame, Part, Shifted, at
from alphamp.factors.masses import Maxima
from alphamp.factors.pairs import Labelling
from alphamp.factors.weights import Weigh
from alphamp.graph.layout import Indices
from alphamp.graph.structure import Group
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import larger
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD

# With fewer states, a table is as quick.
_FEWEST_STATES = 9


def is_labelling(group: Group) -> bool:
    is_linear = group.formula is not None and issubclass(group.formula.kind, Labelling)
    return is_linear and max(group.widths) >= _FEWEST_STATES


def best_across(kind: Labelling, heard: jax.Array) -> jax.Array:
    """For (states, .., edges) messages, the maximum of each factor, less its top, plus them."""
    top, span, _ = kind.extent(len(heard), 2)
    best = kind.across(Maxima(heard), Weigh(Maxima, top.astype(heard.dtype))).values
    # A distance is added up in several roundings, and a bound must not lose by them.
    return larger(best, DEAD) + len(heard).bit_length() * jnp.finfo(heard.dtype).eps * span


class Labellings(Part):
    group: int = eqx.field(static=True)
    width: int = eqx.field(static=True)
    rows: Rows = eqx.field(static=True)
    scopes: Indices  # (2, factors)
    # Each is (chunks, edges).
    factors: Indices
    opposite: Indices  # the message of the factor's other edge

    def __init__(self, group: Group, number: int, seating: Seating, frame: Frame) -> None:
        self.group, self.width, self.rows = number, max(group.widths), frame.rows
        slot, self.factors = np.divmod(np.maximum(seating.items, 0), group.size)
        self.scopes = group.scopes.T
        self.opposite = frame.message_rows[number][1 - slot, self.factors]

    def shifted(self, tables: Sequence[Any]) -> Shifted:
        kind, count = tables[self.group], self.scopes.shape[1]
        top, span, _ = kind.extent(self.width, 2)
        tops = jnp.broadcast_to(jnp.where(kind.all_valid(), top, jnp.inf), count)
        by_edge = kind.mapped(lambda x: take(x, self.factors, 0))
        return Shifted(jnp.broadcast_to(-span / 2, count), (kind, by_edge), tops)

    def contract(self, weights: Any, messages: jax.Array, chunk: jax.Array) -> list[jax.Array]:
        rows, flip = self.rows, jnp.transpose if self.rows.state_axis else jnp.asarray
        heard = flip(take(messages, at(self.opposite, chunk), rows.row_axis))[: self.width]
        best = best_across(weights[1].mapped(lambda x: at(x, chunk)), materialise(heard[:, None]))
        return [rows.resized(materialise(flip(best[:, 0])), messages.shape[rows.state_axis], DEAD)]

    def scores(self, shifted: Shifted, assignment: jax.Array) -> jax.Array:
        values = shifted.weights[0].log_potential(take(assignment, self.scopes, 0))
        return larger(values - shifted.tops, DEAD)
