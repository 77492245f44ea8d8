"""One sequential pass of max-product, which serves the bound, the decoding and the local search.

Messages run from variables to factors. Whatever they hold, they only move log-potential between the
two, so the sum of every variable's and every factor's maximum is an upper bound. A visit draws the
max-marginals of a variable's factors into its belief, and hands shares of that belief back. That
leaves each factor's maximum at zero, so the bound is the sum of the beliefs' peaks.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.parts import at, row_maxima
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import larger, smaller
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, LOWEST, is_dead


class Rule(NamedTuple):
    """How a variable answers. The defaults never raise the bound, and keep hard zeros hard."""

    boldness: ArrayLike = 0.0  # from tree-reweighted shares at 0 to loopy max-product at 1
    decides: ArrayLike = False  # whether it keeps only its best state
    floor: ArrayLike = DEAD  # the most that one factor can hold against a state
    veto: ArrayLike = DEAD  # the message for a state that it has ruled out


class Swept(NamedTuple):
    messages: jax.Array  # `Rows`, with a row an edge
    beliefs: jax.Array  # `Rows`, with a row a place; each peaks at zero, or is all `DEAD`
    peaks: jax.Array  # (chunks, variables) what was taken out of the beliefs; zero on padding


def no_messages(land: Landscape) -> jax.Array:
    shape = (land.schedule.owners.size + 1, land.unary.shape[1])
    return land.schedule.rows.oriented(jnp.zeros(shape, land.unary.dtype))


def unswept(land: Landscape, messages: jax.Array, beliefs: jax.Array) -> Swept:
    return Swept(messages, beliefs, jnp.zeros(land.schedule.members.shape, beliefs.dtype))


def best_states(beliefs: jax.Array, rows: Rows) -> jax.Array:
    """The first state of each row whose belief is zero; state 0 if all are dead."""
    states = lax.broadcasted_iota(beliefs.dtype, beliefs.shape, rows.state_axis)
    first = -row_maxima(jnp.where(beliefs < 0, DEAD, -states), rows)
    return jnp.where(is_dead(-first), 0, first).astype(jnp.int32)


def sweep(land: Landscape, unary: jax.Array, swept: Swept, step: jax.Array, rule: Rule) -> Swept:
    """Visit every chunk: forward on even steps, and backward on odd ones."""
    schedule, rows = land.schedule, land.schedule.rows
    chunks, direction = len(schedule.members), step % 2
    # Each operation rounds up by its worst error, so the bound needs no allowance afterwards.
    eps = jnp.finfo(unary.dtype).eps
    slack = (schedule.arity + 3) * eps

    def visit(turn: jax.Array, swept: Swept) -> Swept:
        chunk = jnp.where(direction, chunks - 1 - turn, turn)
        owners = at(schedule.owners, chunk)
        degrees = at(schedule.degrees, chunk).astype(unary.dtype)
        sum_slack = rows.per_row(degrees + 2) * eps

        pairs = zip(schedule.parts, land.parts, strict=True)
        heard = [x for p, own in pairs for x in p.contract(own.weights, swept.messages, chunk)]
        heard = materialise(larger(rows.join(heard), DEAD))
        # A soft rule forgives a factor what it holds against all states alike.
        lift = jnp.where(jnp.greater(rule.floor, DEAD), smaller(row_maxima(heard, rows), 0), 0)
        heard -= lift
        heard = jnp.where(is_dead(heard), DEAD, larger(heard + slack * jnp.abs(heard), LOWEST))
        heard = materialise(larger(heard, rule.floor))

        # The unaries of the bound are never positive, so shrinking them rounds them up.
        belief = _chunk_rows(unary, chunk, len(degrees), rows)
        belief = belief * jnp.maximum(1 - sum_slack, 1e-3)
        belief = belief.at[(slice(None),) * rows.row_axis + (owners,)].add(
            heard + take(sum_slack, owners, rows.row_axis) * jnp.abs(larger(heard, LOWEST)),
            mode="promise_in_bounds",
            wrap_negative_indices=False,
        )
        peak = row_maxima(belief, rows)
        belief = jnp.where(is_dead(belief), DEAD, belief - peak)
        states = lax.broadcasted_iota(jnp.int32, belief.shape, rows.state_axis)
        is_dropped = rule.decides & (states != best_states(belief, rows))
        belief = materialise(jnp.where(is_dropped, DEAD, belief))

        share = rows.per_row(at(at(schedule.shares, direction), chunk)).astype(unary.dtype)
        share = (share + rule.boldness * (1 - share)) * (1 - slack)
        told = take(belief, owners, rows.row_axis)
        returned = jnp.where(rule.decides, 0, share * told - heard + slack * jnp.abs(heard))
        told = jnp.where(is_dead(told), rule.veto, returned)
        peak = jnp.where(at(schedule.members, chunk) < 0, 0, peak.ravel())
        return Swept(
            _with_chunk(swept.messages, told, chunk, rows.row_axis),
            _with_chunk(swept.beliefs, belief, chunk, rows.row_axis),
            _with_chunk(swept.peaks, peak[None], chunk, 0),
        )

    return lax.fori_loop(jnp.int32(0), jnp.int32(chunks), visit, swept)


def _chunk_rows(x: jax.Array, chunk: jax.Array, count: int, rows: Rows) -> jax.Array:
    start = chunk * count
    return lax.dynamic_slice_in_dim(x, start, count, rows.row_axis, allow_negative_indices=False)


def _with_chunk(x: jax.Array, part: jax.Array, chunk: jax.Array, axis: int) -> jax.Array:
    start = chunk * part.shape[axis]
    return lax.dynamic_update_slice_in_dim(x, part, start, axis, allow_negative_indices=False)


def upper_sum(terms: jax.Array) -> jax.Array:
    """A number that is at least the exact sum; -inf if a term is dead."""
    # `fold` adds in a balanced tree, whose depth bounds the error. XLA's sum has no stated order.
    total, magnitude = fold(lax.add, jnp.stack([terms, jnp.abs(terms)]), 1).ravel()
    error = (math.log2(len(terms)) + 4) * jnp.finfo(terms.dtype).eps * magnitude
    return jnp.where(jnp.any(is_dead(terms)), -jnp.inf, total + error)
