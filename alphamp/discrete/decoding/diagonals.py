"""Sweeps and decodings of a skewed image, in which each row is a diagonal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding.labellings import best_across
from alphamp.discrete.decoding.parts import at
from alphamp.discrete.decoding.sweep import best_states
from alphamp.factors.pairs import Labelling
from alphamp.graph.peaks import MASK_DEPTH
from alphamp.numerics.elementary import larger
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD


class SkewedImage(NamedTuple):
    """Row d + 1 of the edges' arrays holds those from diagonal d on, by that end's lane."""

    unary: jax.Array  # (diagonals, states, lanes), each peaking at zero
    is_linked: jax.Array
    kind: Labelling  # its parameters, unless shared, are laid out like `is_linked`

    def _edges(self, row: jax.Array) -> tuple[jax.Array, Labelling]:
        kind = jax.tree.map(lambda x: at(x, row) if x.ndim else x, self.kind)
        return at(self.is_linked, row), kind

    def sweep(self, backward: jax.Array, messages: jax.Array, peaks: jax.Array) -> tuple:
        """The peaks that a forward sweep takes out of the messages add up to the bound."""
        is_moved = (backward > 0) & (jnp.arange(2)[:, None] > 0)

        def visit(turn: jax.Array, state: tuple) -> tuple:
            messages, peaks = state
            diagonal = jnp.where(backward, len(self.unary) - 1 - turn, turn)
            both = materialise(lax.dynamic_slice_in_dim(messages, diagonal, 2))
            own = materialise(at(self.unary, diagonal))
            belief = own + _arrived(both[0]) + both[1, :, 0] + both[1, :, 1]
            half, row = materialise(belief / 2)[:, None], diagonal + 1 - backward
            told = materialise(jnp.where(is_moved, _moved(half, -1), half) - at(both, 1 - backward))
            (is_linked, kind), peak = self._edges(row), materialise(fold(larger, told, 0))
            # Raising a message keeps the bound valid.
            sent = jnp.where(is_linked, larger(best_across(kind, told) - peak, -MASK_DEPTH), 0)
            return (
                lax.dynamic_update_index_in_dim(messages, materialise(sent), row, 0),
                lax.dynamic_update_index_in_dim(peaks, peak[0], row * (1 - backward), 0),
            )

        return lax.fori_loop(jnp.int32(0), jnp.int32(len(self.unary)), visit, (messages, peaks))

    def decode(self, messages: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each cell takes its best state, given those behind it and the messages from ahead."""
        diagonals, width, lanes = self.unary.shape
        states = jnp.arange(width, dtype=jnp.int32)[:, None]

        def visit(earlier: jax.Array, diagonal: jax.Array) -> tuple:
            is_linked, kind = self._edges(diagonal)
            pair = kind.log_potential(jnp.stack(jnp.broadcast_arrays(earlier, states[:, None])))
            pair = jnp.where(is_linked, larger(pair - kind.extent(width, 2).top, DEAD), 0)
            own, ahead = (
                at(self.unary, diagonal) + _arrived(materialise(pair)),
                at(messages, diagonal + 1),
            )
            belief = materialise(own + ahead[:, 0] + ahead[:, 1])
            best = best_states(belief - materialise(fold(larger, belief, 0)), Rows(0))[0]
            return best, (best, fold(lax.add, jnp.where(states == best, own, 0), 0))

        start = jnp.zeros(lanes, jnp.int32)
        assignment, values = lax.scan(visit, start, jnp.arange(diagonals, dtype=jnp.int32))[1]
        return assignment, values.sum(axis=2).sum()


def _moved(x: jax.Array, lanes: int) -> jax.Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(lanes, -lanes, 0)])


def _arrived(by_edge: jax.Array) -> jax.Array:
    """The sum over each cell's two edges from the diagonal before."""
    return by_edge[:, 0] + _moved(by_edge[:, 1], 1)
