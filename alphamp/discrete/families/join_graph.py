"""Solving a join graph: compiled, by the shared solvers, or in NumPy where clusters are large."""

import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.families.beliefs import (
    Found,
    JoinGraphBeliefs,
    has_parameters_of,
    reported_with,
    settings_of,
)
from alphamp.discrete.families.copies import Copies, with_zeros
from alphamp.discrete.families.extrapolation import Stop, iterate
from alphamp.discrete.families.parameters import span, tempered
from alphamp.discrete.families.splitting import Split, split
from alphamp.discrete.families.work import Work
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES, size_in_words
from alphamp.discrete.junction.plan import plan_for
from alphamp.discrete.junction.queries import result_array, result_dtype
from alphamp.discrete.outcome import Verdict
from alphamp.discrete.solving import Solver
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sentinels import DEAD_BELOW, is_dead
from alphamp.solvers.converge import Converge
from alphamp.solvers.problem import default_tolerance

# Where the contractions are larger than this on average, NumPy's overhead does not count.
_TERMS_A_STEP_ON_HOST = 2000
_MOST_STEPS_ON_HOST = 500
# How far past the tables' range a message may lie and still be trusted on other parameters.
_MARGIN = 10.0


def solve(
    graph: FactorGraph, size: int, temperature: Any, solver: Solver, init: Any, throw: bool
) -> JoinGraphBeliefs:
    """`throw` concerns only a backward solve."""
    start = None if init is None or not init.messages else _slot_messages(init, graph)
    # The split ignores the couplings, so that it is the same under `jit` and `grad`.
    found = cached_split(plan_for(graph, DEFAULT_MAX_BYTES, repeated=False), size)
    if found.plan.cost.bytes > DEFAULT_MAX_BYTES:
        raise ValueError(
            f"a join graph of size {size} needs {size_in_words(found.plan.cost.bytes)} here, over "
            f"the limit of {size_in_words(DEFAULT_MAX_BYTES)}; use a smaller size, or `auto`"
        )
    if isinstance(solver, Converge) and not is_traced((graph, temperature, solver, start)):
        work = Work.of(found.plan)
        if work.terms > _TERMS_A_STEP_ON_HOST * work.steps or not len(found.cut):
            tol = default_tolerance(result_dtype(graph)) if solver.tol is None else solver.tol
            limit = _MOST_STEPS_ON_HOST if solver.max_steps is None else solver.max_steps
            stop = Stop(np.asarray(tol).item(), np.asarray(limit).item())
            return reported_as(
                size, graph, temperature, on_host(found, graph, temperature, stop, start)
            )
    return reported_as(
        size, graph, temperature, compiled(found, graph, temperature, solver, start, throw)
    )


@quick_jit
def _slot_messages(init: Beliefs, graph: FactorGraph) -> jax.Array:
    """(slots, K), less any verdict of "impossible" if the parameters have changed."""
    if isinstance(init, JoinGraphBeliefs):
        by_slot = list(init.messages)
    else:
        layout = graph.plan.layout
        padded = [
            layout.rows.oriented(layout.rows.resized(m, graph.width, 0)) for m in init.messages
        ]
        joined = with_zeros(jnp.concatenate([jnp.zeros((0, graph.width)), *padded]))
        by_slot = [joined[rows] for rows in graph.plan.message_rows]
    by_slot = [jnp.zeros((0, graph.width)), *(m.reshape(-1, graph.width) for m in by_slot)]
    messages = jnp.concatenate(by_slot)
    unchanged = has_parameters_of(init, graph)
    depth = functools.reduce(
        jnp.maximum, (span(jnp.where(t < jnp.inf, t, 0)) for t in graph.tables), 0
    )
    top = messages.max(axis=1, keepdims=True)
    return jnp.where(unchanged | (top - messages <= depth + _MARGIN), messages, top)


cached_split = functools.lru_cache(maxsize=16)(split)


def reported_as(size: int, graph: FactorGraph, temperature: Any, found: Found) -> JoinGraphBeliefs:
    outcome, groups = found
    settings = settings_of(graph, None, temperature)
    return JoinGraphBeliefs.of(outcome, settings, groups, method=f"join graph (size {size})")


@functools.partial(quick_jit, static_argnames=("split", "throw"))
def compiled(
    split: Split, graph: FactorGraph, temperature: Any, solver: Solver, start: Any, throw: bool
) -> Found:
    parameters = tempered(graph, temperature)
    problem = Copies.of(split, lax.optimization_barrier(parameters))
    x = stationary_x = problem.enter(start)
    verdict = Verdict(parameters.is_valid & solver.is_valid(), False)
    if len(split.cut):
        solution = solver.solve(problem, x, throw)
        x, stationary_x = solution.x, solution.stationary_x
        verdict = verdict._replace(
            failed=solution.failed,
            converged=solution.converged,
            steps=solution.steps,
            residual=solution.residual,
            is_exact_if_converged=False,
        )
    found, groups = problem.read_off(x, stationary_x, graph.shape)
    return reported_with(found, verdict._replace(is_impossible=is_dead(found.log_z)), tuple(groups))


def on_host(split: Split, graph: FactorGraph, temperature: Any, stop: Stop, start: Any) -> Found:
    """In float64, with nothing to compile: for concrete parameters and large clusters."""
    with jax.core.eval_context():  # there may be a `jit` around this call
        parameters = jax.device_get(tempered(graph, temperature))
    problem = Copies.of(split, parameters)
    x, verdict = problem.enter(start), Verdict(parameters.is_valid, False)
    if len(split.cut):
        x, steps, residual = iterate(problem.update, problem.changes, problem.residual, x, stop)
        converged = residual <= stop.tol
        verdict = verdict._replace(
            failed=not converged,
            converged=converged,
            steps=steps,
            residual=residual,
            is_exact_if_converged=False,
        )
    found, groups = jax.tree.map(
        lambda x: result_array(x, graph), problem.read_off(x, x, graph.shape)
    )
    verdict = verdict._replace(is_impossible=np.asarray(found.log_z) < DEAD_BELOW)
    return _reported_with(found, verdict, tuple(groups))


_reported_with = jax.jit(reported_with)
