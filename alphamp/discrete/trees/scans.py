"""The forward and backward passes along a chain, in any semiring.

Arrays have time first and lanes last. A long chain with little work a step is cut into segments,
which run side by side as further lanes once a short chain over them has found their end messages.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.trees.segments import Segments
from alphamp.discrete.trees.semirings import LOG, SCALED, Semiring
from alphamp.numerics.primitives import materialise


class Passes(NamedTuple):
    """In the semiring's own terms. XLA drops what nobody reads."""

    forward: jax.Array  # the message to each variable from the one before it
    filtered: jax.Array  # times the unary, over the total
    totals: jax.Array  # (steps, 1, lanes)
    backward: jax.Array  # the message from the variable after it
    beliefs: jax.Array  # `filtered` times that, over the mass
    masses: jax.Array  # (steps, 1, lanes)
    log_totals: jax.Array  # (steps, lanes) terms of log Z, in logs


def passes(ring: Semiring, unary: jax.Array, tables: jax.Array, segments: Segments) -> Passes:
    """Both passes, for cut (steps, K, lanes) unaries and (steps or 1, K, K, lanes or 1) tables.

    The arguments are logs, at most 0.
    """
    weights, tables, first, last = _prepared(ring, unary, tables, segments)
    has_next = segments.has_next()
    outgoing, (forward, filtered, totals) = _forward(ring, weights, tables, first)
    log_totals = ring.to_log(totals[:, 0])
    if segments.count > 1:  # the next segment started from this message over its total
        handed_on = ring.to_log(ring.normalised(outgoing)[1][0])
        log_totals = log_totals.at[-1].add(jnp.where(has_next[-1], handed_on, 0))
    backward, _, beliefs, masses = _backward(ring, weights, tables, last, has_next, filtered)
    return Passes(forward, filtered, totals, backward, beliefs, masses, log_totals)


def cavities(ring: Semiring, unary: jax.Array, tables: jax.Array, segments: Segments) -> jax.Array:
    """The backward pass alone: each unary times the message from after it, up to a scale."""

    def step(later: jax.Array, table: jax.Array, weight: jax.Array, linked: jax.Array) -> tuple:
        cavity = _step_back(ring, later, table, weight, linked)[1]
        return cavity, cavity

    weights, tables, _, last = _prepared(ring, unary, tables, segments)
    return scan_links(step, last, turned(tables), (weights, segments.has_next()), True)[1]


def _prepared(ring: Semiring, unary: jax.Array, tables: jax.Array, segments: Segments) -> tuple:
    """The unaries and the tables in the semiring's terms, and what each pass starts from."""
    weights, tables = (materialise(ring.from_log(x)) for x in (unary, tables))
    first = last = jnp.full(unary.shape[1:], ring.one, unary.dtype)
    if segments.count > 1:
        across = _across(ring, weights, tables, segments.has_next())
        first, last = _ends(ring, unary[0], across, segments)
    return weights, tables, first, last


def turned(tables: jax.Array) -> jax.Array:
    """The tables from each variable to the one before it."""
    return materialise(jnp.swapaxes(tables, 1, 2))


def scan_links(
    step: Callable, carry: Any, tables: jax.Array, xs: tuple, reverse: bool
) -> tuple[Any, Any]:
    """A scan whose step also gets its table."""
    if len(tables) == 1:
        shared = tables[0]
        return lax.scan(lambda c, x: step(c, shared, *x), carry, xs, reverse=reverse)
    return lax.scan(lambda c, x: step(c, *x), carry, (tables, *xs), reverse=reverse)


def _forward(ring: Semiring, weights: jax.Array, tables: jax.Array, first: jax.Array) -> tuple:
    def step(message: jax.Array, table: jax.Array, weight: jax.Array) -> tuple:
        filtered, total = ring.normalised(ring.times(weight, message))
        return ring.through(table, filtered), (message, filtered, total)

    return scan_links(step, first, tables, (weights,), False)


def _step_back(
    ring: Semiring, later: jax.Array, table: jax.Array, weight: jax.Array, linked: jax.Array
) -> tuple[jax.Array, jax.Array]:
    message = jnp.where(linked, ring.through(table, later), ring.one)
    return message, ring.rescaled(ring.times(weight, message))[0]


def _backward(
    ring: Semiring,
    weights: jax.Array,
    tables: jax.Array,
    last: jax.Array,
    has_next: jax.Array,
    filtered: jax.Array,
) -> tuple:
    """The carry is the next variable's cavity. Beliefs are formed here, while all is in cache."""

    def step(later: jax.Array, table: jax.Array, *x: jax.Array) -> tuple:
        weight, linked, so_far = x
        message, cavity = _step_back(ring, later, table, weight, linked)
        return cavity, (message, later, *ring.normalised(ring.times(so_far, message)))

    return scan_links(step, last, turned(tables), (weights, has_next, filtered), True)[1]


def _across(
    ring: Semiring, weights: jax.Array, tables: jax.Array, has_next: jax.Array
) -> jax.Array:
    """In logs, the (K, K, lanes) tables from each segment's first variable to the next segment's.

    It is the backward pass, run for each state of the latter. Each run keeps its scale apart.
    """
    _, states, lanes = weights.shape

    def step(carry: tuple, table: jax.Array, weight: jax.Array, linked: jax.Array) -> tuple:
        messages, later_weight, scales = carry
        later, scale = ring.rescaled(ring.times(later_weight, messages))
        messages = ring.through(table, later)
        scales = ring.rescaled(ring.times(scales, scale[:, 0]))[0]
        messages, scales = (jnp.where(linked, x, ring.one) for x in (messages, scales))
        return (messages, weight, scales), None

    ones = jnp.full((states, lanes), ring.one, weights.dtype)
    identity = jnp.where(jnp.eye(states, dtype=bool)[..., None], ones, ring.zero)
    start = (identity, ones, ones)
    messages, _, scales = scan_links(step, start, turned(tables), (weights, has_next), True)[0]
    return jnp.swapaxes(ring.to_log(messages), 0, 1) + ring.to_log(scales)


def _ends(
    ring: Semiring, first_unary: jax.Array, across: jax.Array, segments: Segments
) -> tuple[jax.Array, jax.Array]:
    """What each segment's two passes start from."""
    logs = LOG if ring is SCALED else ring
    unary, tables = segments.by_segment(first_unary), segments.by_segment(across)
    nothing = jnp.zeros_like(unary[0])
    _, (forward, filtered, _) = _forward(logs, unary, tables, nothing)
    later = _backward(logs, unary, tables, nothing, jnp.ones(segments.count, bool), filtered)[1]
    first = ring.from_log(logs.normalised(segments.as_lanes(forward))[0])
    is_start = jnp.arange(first.shape[1]) < segments.members
    return jnp.where(is_start, ring.one, first), ring.from_log(segments.as_lanes(later))
