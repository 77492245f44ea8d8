"""`exact` and `sample`: the truth, where it is affordable."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.api.arguments import check_graph
from alphamp.api.failures import EXPLANATIONS, checked_result, raise_on_failure, status_of
from alphamp.api.inference import DEFAULT_SOLVER, solve
from alphamp.discrete.expanded_beliefs import ExpandedBeliefs
from alphamp.discrete.junction.beliefs import ExactBeliefs
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES, Cost
from alphamp.discrete.junction.plan import plan_for
from alphamp.discrete.junction.queries import UNARIES, Query, ask, draw, result_dtype
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.trees import chains
from alphamp.graph.expansion import expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.validation import is_valid
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, is_traced, on_device
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.settings import step_count
from alphamp.solvers.status import Status

# Beyond this, compiling a forest's two passes is quicker than planning a junction tree.
_LARGE_FOREST = 3000


def exact(
    graph: FactorGraph, *, max_bytes: float = DEFAULT_MAX_BYTES, throw: bool = True
) -> ExactBeliefs:
    """The exact marginals and log Z, by a junction tree.

    Args:
        graph: the model. Concrete evidence and hard zeros shrink the tree; traced ones only mask.
        max_bytes: the limit on working memory. A batch runs in chunks that keep to it.
        throw: whether impossible evidence or invalid input raises. If not, `status` reports it.

    Raises:
        TooWideError: at once, if the tree needs more than `max_bytes`.
        InferenceError: as `infer` does.
    """
    check_graph("exact", graph, max_bytes)
    if graph.structure.has_kinds:
        inner = exact(expanded(graph).graph, max_bytes=max_bytes, throw=throw)
        return ExpandedBeliefs.of(graph, inner)
    if suits_two_passes(graph):
        outcome, _ = solve(graph, 1, None, DEFAULT_SOLVER, None, throw)
    else:
        outcome = _by_junction_tree(graph, max_bytes)
    outcome = raise_on_failure(outcome) if throw else outcome
    return ExactBeliefs(*outcome, with_fields(graph, unary=graph.full_unary), 1.0, 1.0, max_bytes)


def suits_two_passes(graph: FactorGraph) -> bool:
    if graph.states.size > _LARGE_FOREST:
        return graph.structure.is_forest
    return is_traced(graph) and chains.is_chain(graph.structure)


def _by_junction_tree(graph: FactorGraph, max_bytes: float) -> Outcome:
    total, (logs,) = ask(graph, Query((UNARIES,)), max_bytes)
    shares = array_module(total).full(graph.shape, total / graph.states.size)
    logs = logs.reshape(*graph.shape, -1)
    values = (array_module(total).exp(logs), logs, total, shares)
    dtype = result_dtype(graph)
    answer = Answer(*(x.astype(dtype) for x in values), messages=())
    return reported(answer, Verdict(total < np.inf, is_dead(total)))


def exact_cost(graph: FactorGraph, *, max_bytes: float = DEFAULT_MAX_BYTES) -> Cost:
    """The width, operations and bytes of the junction tree, without running it.

    The search for a good tree stops early if the first is far beyond `max_bytes`.
    """
    check_graph("exact_cost", graph, max_bytes)
    return plan_for(expanded(graph).graph, max_bytes, repeated=False).cost


def sample(
    graph: FactorGraph,
    key: jax.Array,
    n: int,
    *,
    max_bytes: float = DEFAULT_MAX_BYTES,
    throw: bool = True,
) -> jax.Array:
    """(n, *shape) independent samples from the exact distribution.

    `max_bytes` and `throw` are as for `exact`. Under `throw=False` a failure gives states of -1.
    """
    check_graph("sample", graph, max_bytes)
    n = step_count("n", n)
    if graph.structure.has_kinds:
        states = sample(expanded(graph).graph, key, n, max_bytes=max_bytes, throw=throw)
        own = array_module(states).asarray(states).reshape(n, math.prod(states.shape[1:]))
        return on_device(own[:, : graph.states.size].reshape(n, *graph.shape))
    drawn = max(n, 1)  # one sample shows whether there are any
    if chains.is_chain(graph.structure):
        states = chains.sample(graph, key, drawn)
        total = total_of(graph, states[0])
    else:
        total, (states,) = draw(graph, key, drawn, max_bytes)
        states = states.T.reshape(drawn, *graph.shape)
    status, xp = status_of(total), array_module((total, states))
    states = on_device(xp.where(status == Status.OK, xp.asarray(states)[:n], -1))
    return checked_result(states, status, EXPLANATIONS) if throw else states


@jax.jit
def total_of(graph: FactorGraph, assignment: Any) -> jax.Array:
    """The assignment's log-potential, or NaN if any parameter is invalid."""
    return jnp.where(is_valid(graph), graph.log_potential(assignment), jnp.nan)
