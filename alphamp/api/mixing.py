"""`infer` with a `Mixture`: factorised solves from many starts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.api.families import ascending, is_exclusive, may_be, warm_start
from alphamp.api.maximising import most_probable
from alphamp.discrete import engine
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.families import mixture
from alphamp.discrete.families.beliefs import (
    MixtureBeliefs,
    settings_of,
)
from alphamp.discrete.families.kinds import Mixture
from alphamp.discrete.families.parameters import span, tempered
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.potentials import Alphas
from alphamp.discrete.solving import Solver
from alphamp.discrete.warm_start import WarmStart, start_at
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.peaks import has_masks
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.primitives import for_all_members
from alphamp.numerics.sentinels import is_dead

# How strongly a mixture's start favours its assignment, beyond what the unaries can outweigh.
_STARTING_PULL = 3.0
# Any allowed assignment will do for a start, so the search for one is short.
_BYTES_FOR_A_START, _SWEEPS_FOR_A_START = 2**24, 2000


def solve_mixture(
    family: Mixture,
    graph: FactorGraph,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    init: Beliefs | None,
    throw: bool,
) -> Beliefs:
    count, key = family.components, jax.random.key(0) if family.key is None else family.key
    if isinstance(init, MixtureBeliefs):
        given, targets = warm_start(init.components), init.components.marginals.argmax(axis=-1)
    else:
        given, targets = None if init is None else warm_start(init), _targets(graph, count, key)
    has_zeros, excludes = has_masks(graph), is_exclusive(alphas)
    # None spares the compilation of a search.
    needs_search = has_zeros & excludes if may_be(has_zeros) and may_be(excludes) else None
    explores = not isinstance(init, MixtureBeliefs)
    arguments = (graph, alphas, temperature, ascending(solver, alphas))
    outcome, own, weights = _mixed(arguments, targets, given, needs_search, explores, count, throw)
    settings = settings_of(graph, alphas, temperature)
    each = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), settings)
    method = f"mixture ({count} components)"
    return MixtureBeliefs.of(outcome, settings, Beliefs(*own, *each), weights, method=method)


@functools.partial(quick_jit, static_argnames="count")
def _targets(graph: FactorGraph, count: int, key: jax.Array) -> jax.Array:
    """Assignments to start near, with -1 for no preference: none, uniform ones, random ones."""
    states = np.arange(-1, min(count, graph.width)).reshape(-1, *[1] * len(graph.shape))
    drawn = jax.random.randint(key, (count, *graph.shape), 0, graph.states, jnp.int32)
    # From one variable, order spreads without the domain walls that a random start freezes in.
    scopes = (group.scopes.ravel() for group in graph.structure.groups if group.arity > 1)
    hub = np.bincount(np.concatenate([[0], *scopes])).argmax()
    seed = np.where(np.arange(graph.states.size) == hub, 0, -1).reshape(1, *graph.shape)
    return jnp.concatenate([jnp.minimum(states, graph.states - 1), seed, drawn], dtype=jnp.int32)


@functools.partial(quick_jit, static_argnames=("explores", "count", "throw"))
def _mixed(
    arguments: tuple[FactorGraph, Alphas, Any, Solver],
    targets: jax.Array,
    given: WarmStart | None,
    needs_search: Any,
    explores: bool,
    count: int,
    throw: bool,
) -> tuple[Outcome, Outcome, jax.Array]:
    """Solves from every target and, if it `explores`, again from the opposite of each solution.

    `given` starts the first target, or without exploring has a start for each.
    """
    graph, frozen = arguments[0], lax.stop_gradient(arguments[0])
    parameters = lax.stop_gradient(tempered(graph, arguments[2]))
    pull = _STARTING_PULL + span(parameters.unary)

    def allowed_near(target: jax.Array) -> jax.Array:
        plain = tempered(frozen, None)
        strength = _STARTING_PULL + sum(map(span, (plain.unary, *plain.tables)))
        tilted = frozen.replace(
            unary=frozen.full_unary + strength * jax.nn.one_hot(target, graph.width)
        )
        limits = {"max_bytes": _BYTES_FOR_A_START, "max_steps": _SWEEPS_FOR_A_START}
        return most_probable(tilted, throw=False, **limits).assignment

    def solve(target: jax.Array, given: WarmStart | None, is_given: jax.Array) -> Outcome:
        is_hard = needs_search is not None and needs_search
        if needs_search is not None:
            found = lax.cond(for_all_members(~is_hard), lambda x: x, allowed_near, target)
            target = jnp.where(is_hard, found, target)
        start = start_at(graph.compiled(), target, jnp.array(True), None)
        messages = tuple(jnp.where(is_hard, m, jnp.maximum(m, -pull)) for m in start.messages)
        start = start._replace(messages=messages)
        if given is not None:
            is_given &= jnp.logical_not(is_hard) | given.is_for(graph.compiled())
            start = jax.tree.map(functools.partial(jnp.where, is_given), given, start)
        return engine.run(*arguments, start, throw)

    def solve_all(targets: jax.Array, is_given: jax.Array) -> tuple[jax.Array, Outcome]:
        found = jax.vmap(solve, (0, None if explores else 0, 0))(targets, given, is_given)
        is_possible = ~is_dead(parameters.unary).reshape(found.marginals.shape[1:])
        return jnp.where(is_possible, found.marginals, 2).argmin(axis=-1).astype(jnp.int32), found

    is_given = np.ones((1, len(targets)), bool)
    if explores:
        is_given = np.arange(2 * len(targets)).reshape(2, -1) == 0
    rounds = lax.scan(solve_all, targets.astype(jnp.int32), jnp.asarray(is_given))[1]
    return mixture.mixed(jax.tree.map(lambda x: lax.collapse(x, 0, 2), rounds), count)
