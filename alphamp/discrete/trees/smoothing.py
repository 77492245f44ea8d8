"""Marginals and log Z of a chain."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.form import Messages
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.potentials import checked_temperature
from alphamp.discrete.trees.links import Links, Shifted, links_of, path_of, shifted
from alphamp.discrete.trees.scans import Segments, passes
from alphamp.discrete.trees.semirings import LOG, SCALED, WIDEST_SCALED_RANGE
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.elementary import exp, log, reciprocal
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.primitives import for_all_members, is_traced, materialise
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.converge import Converge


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


@functools.partial(jax.jit, static_argnames="scaled")
def _smooth(graph: FactorGraph, temperature: Any, solver: Converge, scaled: bool | None) -> Outcome:
    # Inside a user's jit these may be constants, which XLA would fold in its slow interpreter.
    links = links_of(lax.optimization_barrier(graph))
    dtype = links.unary.dtype
    temperature, is_positive = checked_temperature(temperature, dtype)
    by_state = jax.ShapeDtypeStruct(links.unary.shape, dtype)
    log_marginals, forward, backward, local_log_z = lanewise(
        functools.partial(_with_lanes, scaled=scaled),
        [links, temperature],
        (by_state, by_state, by_state, jax.ShapeDtypeStruct(by_state.shape[:1], dtype)),
    )
    log_z = local_log_z.sum()
    answer = Answer(
        log_marginals.reshape(*graph.shape, graph.width),
        log_z,
        local_log_z.reshape(graph.shape),
        _engine_messages(graph, forward, backward),
    )
    is_valid = (log_z < jnp.inf) & is_positive & solver.is_valid()
    return reported(answer, Verdict(is_valid, is_impossible=is_dead(log_z)))


def _with_lanes(links: Links, temperature: jax.Array | None, scaled: bool | None) -> tuple:
    chain, segments = shifted(links, temperature)
    fast, careful = (functools.partial(f, segments=segments) for f in (_in_probabilities, _in_logs))
    if scaled is None:
        fits = for_all_members(lax.stop_gradient(chain.tables).min() >= -WIDEST_SCALED_RANGE)
        # What a branch stores for its gradient is filled with zeros when the other one runs.
        found = lax.cond(fits, fast, jax.checkpoint(careful), chain)
    else:
        found = (fast if scaled else careful)(chain)
    return tuple(map(segments.joined, found))


def _in_probabilities(chain: Shifted, segments: Segments) -> tuple:
    forward, backward, totals = passes(SCALED, chain.unary, chain.tables, segments)
    both = forward * backward
    mass = materialise(resize(exp(chain.unary) * both, 1, 1))
    log_marginals = chain.unary + log(summed_product(both, reciprocal(mass), both.shape))
    return log_marginals, log(forward), log(backward), log(totals) + chain.constants


def _in_logs(chain: Shifted, segments: Segments) -> tuple:
    forward, backward, totals = passes(LOG, chain.unary, chain.tables, segments)
    log_marginals = LOG.normalised(chain.unary + forward + backward)[0]
    return log_marginals, forward, backward, totals + chain.constants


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
        messages.append(layout.resized(own, state_class.width, 0))
        start += count
    return tuple(messages)
