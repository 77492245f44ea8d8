"""Best assignments, max-marginals and samples of a chain. Failures are the caller's to report."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.trees.links import Links, links_of, shifted
from alphamp.discrete.trees.scans import passes
from alphamp.discrete.trees.semirings import LOG, MAX, Semiring
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.paths import is_chain
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.sentinels import DEAD, dead_to_minus_infinity

__all__ = ["best_assignment", "is_chain", "max_marginals", "sample"]


@jax.jit
def max_marginals(graph: FactorGraph) -> jax.Array:
    """(*shape, K): the best total log-potential with each variable in each state."""

    def with_lanes(links: Links) -> jax.Array:
        chain, segments = shifted(links, None)
        found = passes(MAX, chain.unary, chain.tables, segments)
        below_best = MAX.normalised(chain.unary + found.forward + found.backward)[0]
        best = segments.joined(found.totals + chain.constants).sum(axis=0)
        return segments.joined(below_best) + best

    links = links_of(graph)
    values = lanewise(with_lanes, [links], jax.typeof(links.unary))
    return dead_to_minus_infinity(values).reshape(*graph.shape, graph.width)


@jax.jit
def best_assignment(graph: FactorGraph) -> jax.Array:
    """(*shape,) states of the highest log-potential."""
    return _decode(graph, MAX, lambda scores, _: jnp.argmax(scores, -1), None)[0]


@functools.partial(jax.jit, static_argnames="n")
def sample(graph: FactorGraph, key: jax.Array, n: int) -> jax.Array:
    """(n, *shape) independent, exact samples."""
    return _decode(graph, LOG, _drawn, jax.random.uniform(key, (graph.states.size, n, 1)))


def _drawn(scores: jax.Array, uniform: jax.Array) -> jax.Array:
    """By the inverse of the distribution function. No rounding can pick an impossible state."""
    masses = jnp.exp(scores - scores.max(-1, keepdims=True))
    reached = jnp.where(masses > 0, jnp.cumsum(masses, -1), -1)
    return jnp.argmax(reached >= uniform * reached.max(-1, keepdims=True), -1)


def _decode(
    graph: FactorGraph, ring: Semiring, choose: Callable, noise: jax.Array | None
) -> jax.Array:
    """Choose each state in turn, given the one before and the message from all that follow."""

    def with_lanes(links: Links) -> jax.Array:
        chain, segments = shifted(links, None)
        backward = passes(ring, chain.unary, chain.tables, segments).backward
        return segments.joined(chain.unary + backward)

    links = lax.stop_gradient(links_of(graph))
    ahead = lanewise(with_lanes, [links], jax.typeof(links.unary))
    tables = jnp.maximum(links.tables, DEAD)
    tables -= tables.max((1, 2), keepdims=True)
    count = 1 if noise is None else noise.shape[1]

    def step(state: jax.Array, x: tuple) -> tuple[jax.Array, jax.Array]:
        table, later, draw = x
        row = (tables[0] if table is None else table).at[state].get(mode="promise_in_bounds")
        state = choose(row + later, draw).astype(jnp.int32)
        return state, state

    first_draw, draws = (None, None) if noise is None else (noise[0], noise[1:])
    first = choose(jnp.broadcast_to(ahead[0], (count, graph.width)), first_draw).astype(jnp.int32)
    _, rest = lax.scan(step, first, (None if len(tables) == 1 else tables, ahead[1:], draws))
    states = jnp.concatenate([first[None], rest]).T
    return jnp.minimum(states, graph.states.ravel() - 1).reshape(count, *graph.shape)
