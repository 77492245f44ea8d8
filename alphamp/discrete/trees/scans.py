"""The forward and backward passes along a chain, in any semiring.

Arrays have time first and lanes last. A long chain with little work a step is cut into segments,
which run side by side as further lanes once a short chain over them has found their end messages.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.trees.semirings import LOG, SCALED, Semiring
from alphamp.numerics.primitives import materialise

# Segments multiply the work by the number of states, and add to the compilation.
_SHORTEST_SEGMENTED = 2048
_MOST_SEGMENTED_WORK = 4096  # states ** 3 * lanes
_SEGMENT_LANES = 512


class Segments(NamedTuple):
    """How a chain is cut. Segment s of member m is lane s * members + m."""

    length: int
    count: int
    members: int

    @classmethod
    def suited_to(cls, length: int, states: int, members: int) -> "Segments":
        if length < _SHORTEST_SEGMENTED or not 0 < states**3 * members <= _MOST_SEGMENTED_WORK:
            return cls(length, 1, members)
        most = max(1, min(_SEGMENT_LANES // members, 2 * math.isqrt(length)))
        return cls(length, math.ceil(length / math.ceil(length / most)), members)

    @property
    def steps(self) -> int:
        return math.ceil(self.length / self.count)

    def cut(self, x: jax.Array) -> jax.Array:
        """From one entry a variable or a link, padded with zeros, to (steps, .., lanes)."""
        x = jnp.pad(x, [(0, self.count * self.steps - len(x))] + [(0, 0)] * (x.ndim - 1))
        if self.count == 1:
            return x
        x = jnp.broadcast_to(x, (*x.shape[:-1], self.members))
        return self.as_lanes(x.reshape(self.count, self.steps, *x.shape[1:]))

    def repeated(self, x: jax.Array) -> jax.Array:
        """What all steps share, for each lane."""
        return x if x.shape[-1] == 1 else jnp.tile(x, self.count)

    def joined(self, x: jax.Array) -> jax.Array:
        return x if self.count == 1 else lax.collapse(self.by_segment(x), 0, 2)[: self.length]

    def as_lanes(self, x: jax.Array) -> jax.Array:
        return lax.collapse(jnp.moveaxis(x, 0, -2), x.ndim - 2)

    def by_segment(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x.reshape(*x.shape[:-1], self.count, self.members), -2, 0)

    def has_next(self) -> jax.Array:
        """(steps, lanes): whether a real variable follows."""
        first = jnp.repeat(jnp.arange(self.count) * self.steps, self.members)
        return first + jnp.arange(self.steps)[:, None] < self.length - 1


class Passes(NamedTuple):
    forward: jax.Array  # the message to each variable from the one before it
    backward: jax.Array  # and from the one after it
    totals: jax.Array  # (steps, lanes); their product is Z


def passes(ring: Semiring, unary: jax.Array, tables: jax.Array, segments: Segments) -> Passes:
    """Both passes, for cut (steps, K, lanes) unaries and (steps or 1, K, K, lanes or 1) tables.

    The arguments are logs, at most 0. The results are in the semiring's own terms.
    """
    weights, tables = (materialise(ring.from_log(x)) for x in (unary, tables))
    has_next = segments.has_next()
    first = last = jnp.full(unary.shape[1:], ring.one, unary.dtype)
    if segments.count > 1:
        across = _across(ring, weights, tables, has_next)
        first, last = _ends(ring, unary[0], across, segments)
    outgoing, (forward, totals) = _forward(ring, weights, tables, first)
    if segments.count > 1:  # the next segment started from this message over its total
        handed_on = jnp.where(has_next[-1], ring.normalised(outgoing)[1][0], ring.one)
        totals = totals.at[-1].set(ring.times(totals[-1], handed_on))
    return Passes(forward, _backward(ring, weights, tables, last, has_next), totals)


def _scan(step: Any, carry: Any, tables: jax.Array, xs: tuple, reverse: bool) -> tuple[Any, Any]:
    """A scan whose step also gets its table, turned to face the way that the scan runs."""
    tables = materialise(jnp.swapaxes(tables, 1, 2)) if reverse else tables
    if len(tables) == 1:
        shared = tables[0]
        return lax.scan(lambda c, x: step(c, shared, *x), carry, xs, reverse=reverse)
    return lax.scan(lambda c, x: step(c, *x), carry, (tables, *xs), reverse=reverse)


def _forward(
    ring: Semiring, weights: jax.Array, tables: jax.Array, first: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """The message that leaves the end; and at each step, the message and the total."""

    def step(message: jax.Array, table: jax.Array, weight: jax.Array) -> tuple:
        belief, total = ring.normalised(ring.times(weight, message))
        return ring.through(table, belief), (message, total[0])

    return _scan(step, first, tables, (weights,), False)


def _backward(
    ring: Semiring, weights: jax.Array, tables: jax.Array, last: jax.Array, has_next: jax.Array
) -> jax.Array:
    """`last` is the belief, from its own side alone, of the variable after the end."""

    def step(after: jax.Array, table: jax.Array, weight: jax.Array, linked: jax.Array) -> tuple:
        message = jnp.where(linked, ring.through(table, after), ring.one)
        return ring.normalised(ring.times(weight, message))[0], message

    return _scan(step, last, tables, (weights, has_next), True)[1]


def _across(
    ring: Semiring, weights: jax.Array, tables: jax.Array, has_next: jax.Array
) -> jax.Array:
    """In logs, the table that links each segment's first variable to the next segment's.

    It is the backward pass, run for each state of the latter. Each run keeps its scale apart.
    """
    _, states, lanes = weights.shape

    def step(carry: tuple, table: jax.Array, weight: jax.Array, linked: jax.Array) -> tuple:
        messages, later_weight, scales = carry
        after, totals = ring.normalised(
            lax.collapse(ring.times(later_weight[:, None], messages), 1)
        )
        table = table if table.shape[-1] == 1 else jnp.tile(table, states)
        messages = ring.through(table, after).reshape(messages.shape)
        scales = ring.normalised(ring.times(scales, totals.reshape(scales.shape)))[0]
        messages, scales = (jnp.where(linked, x, ring.one) for x in (messages, scales))
        return (messages, weight, scales), None

    ones = jnp.full((states, lanes), ring.one, weights.dtype)
    identity = jnp.where(jnp.eye(states, dtype=bool)[..., None], ones, ring.zero)
    messages, _, scales = _scan(step, (identity, ones, ones), tables, (weights, has_next), True)[0]
    return ring.to_log(messages) + ring.to_log(scales)


def _ends(
    ring: Semiring, first_unary: jax.Array, across: jax.Array, segments: Segments
) -> tuple[jax.Array, jax.Array]:
    """What each segment's two passes start from."""
    logs = LOG if ring is SCALED else ring
    unary, tables = segments.by_segment(first_unary), segments.by_segment(across)
    nothing = jnp.zeros_like(unary[0])
    _, (forward, _) = _forward(logs, unary, tables, nothing)
    backward = _backward(logs, unary, tables, nothing, jnp.ones(segments.count, bool))
    ends = segments.as_lanes(forward), segments.as_lanes(jnp.roll(unary + backward, -1, 0))
    first, last = (ring.from_log(logs.normalised(x)[0]) for x in ends)
    return jnp.where(jnp.arange(first.shape[1]) < segments.members, ring.one, first), last
