"""Solving for a product of clusters: the start, the solver and the verdict."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.families.beliefs import Found, reported_with
from alphamp.discrete.families.crossings import Crossings
from alphamp.discrete.families.parameters import lowest_message, rounding, tempered
from alphamp.discrete.families.sweeps import Sweeps, cut_into
from alphamp.discrete.outcome import Answer, Verdict
from alphamp.discrete.potentials import LARGEST_ALPHA, Alphas
from alphamp.discrete.solving import Solver
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.modules import with_fields
from alphamp.numerics.sentinels import DEAD, is_dead


@functools.partial(quick_jit, static_argnames="throw")
def solve(
    crossings: Crossings,
    graph: FactorGraph,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    log_marginals: jax.Array,
    messages: tuple[jax.Array, jax.Array] | None,
    throw: bool,
) -> Found:
    """Starts from a product of the marginals, or from (whether they can be used, messages)."""
    parameters, groups = (
        lax.optimization_barrier(tempered(graph, temperature)),
        graph.structure.groups,
    )
    dtype, shapes = parameters.unary.dtype, [(group.size, *group.widths) for group in groups]
    by_group = (
        alphas if isinstance(alphas, tuple) else [1 if alphas is None else alphas] * len(groups)
    )
    alpha = _pooled(by_group, [(group.size,) for group in groups], [], dtype)
    is_valid = parameters.is_valid & solver.is_valid() & (jnp.abs(alpha) <= LARGEST_ALPHA).all()
    damping = jnp.zeros((), dtype)
    if solver.damping is not None:
        damping = jnp.where(is_valid, jnp.asarray(solver.damping, dtype), 0)
        solver = with_fields(solver, damping=0.0)
    problem = Sweeps(
        crossings,
        parameters.unary,
        _pooled(parameters.tables, shapes, [DEAD], dtype),
        jnp.where(is_valid, alpha, 0),
        damping,
        lowest_message(graph.structure, parameters),
        rounding(parameters),
    )

    start = problem.from_marginals(log_marginals)
    if messages is not None:
        start = jnp.where(messages[0], messages[1].astype(dtype), start)
    solution = solver.solve(problem, start, throw)
    first, last = lax.map(
        problem.log_z, jnp.stack([lax.stop_gradient(start), solution.stationary_x])
    )
    # A solver that chose its own damping may have landed on a worse fixed point.
    fell = problem.is_bound & (last < first - 64 * jnp.finfo(dtype).eps * (len(start) + abs(first)))
    x, log_z = jnp.where(fell, start, solution.x), jnp.where(fell, first, last)
    logs, pooled = problem.marginals(x)
    logs = logs.reshape(*graph.shape, -1)
    found = Answer(
        jnp.exp(logs), logs, log_z, jnp.full(graph.shape, log_z / graph.states.size), (x,)
    )

    is_whole = not any(len(terms.cells) > 1 for terms in crossings.totals)
    is_hopeless = is_dead(problem.unary).all(axis=1).any()
    verdict = Verdict(
        is_valid,
        is_impossible=is_hopeless | (is_dead(log_z) & (is_whole | (problem.alphas > 0).all())),
        lacks_support=is_dead(log_z),
        failed=solution.failed | fell,
        converged=solution.converged & ~fell,
        steps=solution.steps,
        residual=solution.residual,
        is_exact_if_converged=is_whole,
    )
    return reported_with(found, verdict, tuple(cut_into(pooled, shapes)))


def _pooled(arrays: Sequence[Any], shapes: Sequence[tuple], end: list, dtype: Any) -> jax.Array:
    full = (jnp.broadcast_to(x, shape).ravel() for x, shape in zip(arrays, shapes, strict=True))
    return jnp.concatenate([*full, jnp.array(end, dtype)], dtype=dtype)
