"""Best assignments, max-marginals and samples of a chain. Failures are the caller's to report."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.trees.links import Links, at_zero, links_of, shifted
from alphamp.discrete.trees.scans import cavities, passes, scan_links, turned
from alphamp.discrete.trees.semirings import LOG, MAX, Semiring
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.paths import is_chain
from alphamp.graph.wiring import take
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.elementary import larger
from alphamp.numerics.folding import fold
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import dead_to_minus_infinity

__all__ = ["best_assignment", "is_chain", "max_marginals", "sample"]


@quick_jit
def max_marginals(graph: FactorGraph) -> jax.Array:
    """(*shape, K): the best total log-potential with each variable in each state."""

    def with_lanes(links: Links) -> jax.Array:
        chain, segments = shifted(links, None, MAX)
        found = passes(MAX, chain.unary, chain.tables, segments)
        best = segments.joined(found.log_totals + chain.unary_tops + chain.constants).sum(axis=0)
        return segments.joined(found.beliefs) + best

    links = links_of(graph)
    values = lanewise(with_lanes, [links], jax.typeof(links.unary))
    return dead_to_minus_infinity(values).reshape(*graph.shape, graph.width)


@quick_jit
def best_assignment(graph: FactorGraph) -> jax.Array:
    """(*shape,) states of the highest log-potential."""
    return _decode(graph, MAX, None)[0]


@functools.partial(quick_jit, static_argnames="n")
def sample(graph: FactorGraph, key: jax.Array, n: int) -> jax.Array:
    """(n, *shape) independent, exact samples."""
    return _decode(graph, LOG, jax.random.uniform(key, (graph.states.size, n)))


def _choose(scores: jax.Array, uniform: jax.Array | None) -> jax.Array:
    """The first best state along axis 0, or a draw. No rounding can pick an impossible state."""
    bar = materialise(fold(larger, scores, 0))
    if uniform is not None:
        masses = jnp.exp(scores - bar)
        scores = materialise(jnp.where(masses > 0, jnp.cumsum(masses, 0), -1))
        bar = uniform * fold(larger, scores, 0)
    states = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    return fold(lax.min, jnp.where(scores >= bar, states, len(scores) - 1), 0)[0]


def _decode(graph: FactorGraph, ring: Semiring, uniform: jax.Array | None) -> jax.Array:
    """Choose each state in turn, given the one before and the message from all that follow."""
    count = 1 if uniform is None else uniform.shape[1]

    def step(state: jax.Array, table: jax.Array, ahead: jax.Array, draw: Any) -> tuple:
        lanes = table.shape[-1]
        rows = take(lax.collapse(table, 1), state * lanes + jnp.arange(lanes, dtype=jnp.int32), 1)
        state = _choose(materialise(rows + ahead[:, None]), draw)
        return state, state

    def with_lanes(links: Links, uniform: jax.Array | None) -> jax.Array:
        chain, segments = shifted(links, None, ring)
        ahead = materialise(segments.joined(cavities(ring, chain.unary, chain.tables, segments)))
        tables = at_zero(lax.collapse(links.tables, 1, 3), None)[0].reshape(links.tables.shape)
        draw, draws = (None, None) if uniform is None else (uniform[0], uniform[1:])
        first = _choose(ahead[0, :, None], draw)
        _, rest = scan_links(step, first, turned(tables), (ahead[1:], draws), False)
        return jnp.concatenate([first[None], rest])

    shape = jax.ShapeDtypeStruct((graph.states.size, count), jnp.int32)
    states = lanewise(with_lanes, [lax.stop_gradient(links_of(graph)), uniform], shape).T
    # If Z = 0, a padded state is as good as any.
    return jnp.minimum(states, graph.states.ravel() - 1).reshape(count, *graph.shape)
