"""Marginals and log Z of a chain."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.form import Messages
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.potentials import checked_temperature
from alphamp.discrete.trees.links import Links, at_zero, links_of, path_of, shifted
from alphamp.discrete.trees.scans import passes
from alphamp.discrete.trees.semirings import LOG, SCALED, WIDEST_SCALED_RANGE, Semiring
from alphamp.discrete.trees.slopes import with_table_slopes, with_unary_slopes
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.elementary import log, reciprocal
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.primitives import for_all_members, is_traced, materialise
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.converge import Converge


class _Smoothed(NamedTuple):
    marginals: Any
    log_marginals: Any
    forward: Any
    backward: Any
    local_log_z: Any


def smooth(graph: FactorGraph, temperature: Any, solver: Converge) -> Outcome:
    return _smooth(graph, temperature, solver, _is_known_to_scale(graph, temperature))


def _is_known_to_scale(graph: FactorGraph, temperature: Any) -> bool | None:
    """Whether probabilities are safe, or None if the device must decide and both are compiled."""
    table = graph.tables[path_of(graph).group]
    if is_traced((table, temperature)):
        return None
    values = np.asarray(table)
    lowest, reach = float(values.min()), WIDEST_SCALED_RANGE * float(temperature or 1)
    if float(values.max()) - lowest <= reach:
        return True
    is_decisive = values.ndim == 2 or lowest == -np.inf
    return False if is_decisive and not graph.structure.is_padded else None


@functools.partial(quick_jit, static_argnames="scaled")
def _smooth(graph: FactorGraph, temperature: Any, solver: Converge, scaled: bool | None) -> Outcome:
    # Inside a user's jit these may be constants, which XLA would fold in its slow interpreter.
    links = links_of(lax.optimization_barrier(graph))
    dtype = links.unary.dtype
    temperature, is_positive = checked_temperature(temperature, dtype)
    by_state = jax.ShapeDtypeStruct(links.unary.shape, dtype)
    by_step = jax.ShapeDtypeStruct(by_state.shape[:1], dtype)
    found = lanewise(
        functools.partial(_with_lanes, scaled=scaled),
        [links, temperature],
        _Smoothed(by_state, by_state, by_state, by_state, by_step),
    )
    local_log_z = with_unary_slopes(found.local_log_z, links.unary, temperature, found.marginals)
    log_z = local_log_z.sum()
    answer = Answer(
        found.marginals.reshape(*graph.shape, graph.width),
        found.log_marginals.reshape(*graph.shape, graph.width),
        log_z,
        local_log_z.reshape(graph.shape),
        _engine_messages(graph, found.forward, found.backward),
    )
    is_valid = (log_z < jnp.inf) & is_positive & solver.is_valid()
    return reported(answer, Verdict(is_valid, is_impossible=is_dead(log_z)))


def _with_lanes(links: Links, temperature: jax.Array | None, scaled: bool | None) -> _Smoothed:
    fast, careful = (functools.partial(_smooth_in, ring) for ring in (SCALED, LOG))
    if scaled is not None:
        return (fast if scaled else careful)(links, temperature)
    lowest = lax.stop_gradient(at_zero(lax.collapse(links.tables, 1, 3), temperature)[0]).min()
    fits = for_all_members(lowest >= -WIDEST_SCALED_RANGE)
    # What a branch stores for its gradient is filled with zeros when the other one runs.
    return lax.cond(fits, fast, jax.checkpoint(careful), links, temperature)


def _smooth_in(ring: Semiring, links: Links, temperature: jax.Array | None) -> _Smoothed:
    chain, segments = shifted(links, temperature, ring)
    found = passes(ring, chain.unary, chain.tables, segments)
    if ring is SCALED:
        # The unaries may have underflowed, but no message has.
        behind = found.forward * reciprocal(found.totals)
        ahead = found.backward * reciprocal(found.masses)
        marginals, log_marginals = found.beliefs, chain.unary + log(behind * ahead)
    else:
        marginals, log_marginals = jnp.exp(found.beliefs), found.beliefs
    frozen = lax.stop_gradient(found.log_totals + chain.unary_tops)
    local_log_z = chain.constants + with_table_slopes(
        ring, segments, frozen, chain.tables, found.filtered, marginals
    )
    messages = map(ring.to_log, (found.forward, found.backward))
    results = (marginals, log_marginals, *messages, local_log_z)
    return _Smoothed(*(segments.joined(materialise(x)) for x in results))


def _engine_messages(graph: FactorGraph, forward: jax.Array, backward: jax.Array) -> Messages:
    path, (layout, message_rows) = path_of(graph), graph.plan
    by_slot = [backward[:-1], forward[1:]]
    joined = jnp.concatenate(by_slot[::-1] if path.is_reversed else by_slot)
    rows = message_rows[path.group]
    sources = np.argsort((rows if path.factors is None else rows[path.factors]).T.ravel())
    if (np.diff(sources) != 1).any():
        joined = joined[sources]
    messages, start = [], 0
    for state_class in layout.classes[: layout.linked]:
        count = len(state_class.wiring.variable_of_row)
        own = layout.rows.oriented(joined[start : start + count])
        messages.append(layout.rows.resized(own, state_class.width, 0))
        start += count
    return tuple(messages)
