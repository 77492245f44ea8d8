"""`auto`: the best answer that a budget of time and memory allows."""

import contextlib
import math
import numbers
import time

import jax
import jax.core
import numpy as np

from alphamp.api.arguments import check_graph
from alphamp.api.exactness import exact, suits_two_passes
from alphamp.api.families import checked
from alphamp.api.inference import infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.expanded_beliefs import ExpandedBeliefs
from alphamp.discrete.families import join_graph, ladder
from alphamp.discrete.families.ladder import TOLERANCE, Budget
from alphamp.discrete.families.work import Work
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES
from alphamp.discrete.junction.plan import MOST_BYTES_COMPILED, plan_for
from alphamp.graph.expansion import TooLargeError, expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, is_traced
from alphamp.solvers.converge import DEFAULT_MAX_STEPS, Converge
from alphamp.solvers.status import Status

DEFAULT_MAX_SECONDS = 60.0
_USED_SHARE = 0.9  # of the time, to leave some for a wrong guess
# Exact inference cannot be interrupted, so it must fit even in logs on a slow machine.
_SLOWEST = 4.0
# The search for an elimination order ends by itself within 4 s, and may take a fifth of the time.
_LONGEST_SEARCH, _SEARCH_SHARE = 4.0, 0.2
# About what belief propagation takes to compile.
_COMPILING_SECONDS = 3.0
# A compiled join graph cannot watch the clock, so it is sized for this many steps.
_COMPILED_STEPS = 400
_MOST_COLOURS = 32


def auto(
    graph: FactorGraph,
    *,
    max_seconds: float = DEFAULT_MAX_SECONDS,
    max_bytes: float = DEFAULT_MAX_BYTES,
    throw: bool = True,
) -> Beliefs:
    """Exact inference if it fits the budget, and else the largest join graph that is worth having.

    The result's `method` is "exact", "join graph (size N)" or "bp". Not converging within the
    budget is no error: `converged`, `status` and `residual` say so.

    Args:
        graph: the model. If its parameters are traced, the choice rests on estimates alone, and
            the budget is that of one member of a batch.
        max_seconds: the limit on time.
        max_bytes: the limit on working memory. Belief propagation runs if nothing fits.
        throw: whether impossible evidence or invalid input raises. If not, `status` reports it.
    """
    check_graph("auto", graph, max_bytes)
    if not (isinstance(max_seconds, numbers.Real) and 0 < float(max_seconds) < math.inf):
        raise ValueError(f"max_seconds must be a finite Python number above 0, not {max_seconds!r}")
    budget = Budget(time.monotonic() + _USED_SHARE * max_seconds, max_bytes)
    if suits_two_passes(graph) and not graph.structure.contracted:
        return exact(graph, max_bytes=max_bytes, throw=throw)
    # There may be a `jit` around this call.
    with contextlib.nullcontext() if is_traced(graph) else jax.core.eval_context():
        beliefs = _chosen(graph, budget, _USED_SHARE * max_seconds)
    if not throw:
        return beliefs
    xp = array_module(beliefs.status)
    excused = xp.where(xp.asarray(beliefs.status) == Status.NOT_CONVERGED, 0, beliefs.status)
    return with_fields(checked(with_fields(beliefs, status=excused)), status=beliefs.status)


def _chosen(graph: FactorGraph, budget: Budget, seconds: float) -> Beliefs:
    model = graph
    if graph.structure.has_kinds:
        with contextlib.suppress(TooLargeError):
            model = expanded(graph).graph
        work = None if model is graph else Work.at_least(model.structure)
        # Where tables are past the budget, the kinds' own messages may not be.
        if not work or work.bytes > budget.max_bytes or work.planning_seconds > seconds:
            entries = graph.width * sum(group.scopes.size for group in graph.groups)
            return _propagate(graph, _steps_within(seconds, Work(0, entries).propagation_seconds))
    if is_traced(model):
        return ExpandedBeliefs.of(graph, _by_estimates(model, seconds, budget.max_bytes))
    return ExpandedBeliefs.of(graph, _by_the_clock(model, budget))


def _by_the_clock(graph: FactorGraph, budget: Budget) -> Beliefs:
    work, search = Work.at_least(graph.structure), _SEARCH_SHARE * budget.seconds
    if work.planning_seconds + 2 * work.seconds() > budget.seconds or work.bytes > budget.max_bytes:
        return _belief_propagation(graph, budget)
    effort = math.inf if search >= _LONGEST_SEARCH else round(search, 1) * 1e6
    whole = plan_for(graph, budget.max_bytes, False, effort)
    # With the same effort, `exact` finds this plan in the cache.
    if effort == math.inf and ladder.fits_exactly(whole, budget, _SLOWEST):
        return exact(graph, max_bytes=budget.max_bytes, throw=False)

    best = None
    is_large = ladder.usual_seconds(work) > _COMPILING_SECONDS
    if is_large and not ladder.fits_exactly(whole, budget, _SLOWEST):
        # A join graph will probably replace it, so it gets only a part of the time.
        share = 0.25 if 2 * ladder.usual_seconds(work) < budget.seconds else 1
        best = _belief_propagation(graph, budget.part(share))
        if ladder.is_final(best):
            return best
    best = ladder.climb(graph, whole, budget, best)
    if best is None:
        return _belief_propagation(graph, budget)
    if ladder.is_final(best) or ladder.is_usable(best) or is_large:
        return best
    if budget.seconds < 3 * _COMPILING_SECONDS:
        return best
    plain = _belief_propagation(graph, budget)
    return plain if plain.converged else best


def _belief_propagation(graph: FactorGraph, budget: Budget) -> Beliefs:
    """As many steps as are sure to fit, and then anew with more if the clock shows that they do."""
    steps = _steps_within(budget.seconds / 3, Work.at_least(graph.structure).propagation_seconds)
    while True:
        began = time.monotonic()
        beliefs = _propagate(graph, steps)
        if int(beliefs.status) != Status.NOT_CONVERGED:
            return beliefs
        more = _steps_within(0.7 * budget.seconds, (time.monotonic() - began) / steps)
        if more < 1.5 * steps:
            return beliefs
        steps = more


def _steps_within(seconds: float, a_step: float) -> int:
    return int(np.clip(seconds / a_step, 5, DEFAULT_MAX_STEPS))


def _propagate(graph: FactorGraph, steps: int) -> Beliefs:
    # A sweep costs a step for each colour, which only an ample budget or few colours can absorb.
    may_sweep = graph.colours.max() < (_MOST_COLOURS if steps == DEFAULT_MAX_STEPS else 2)
    solver = Converge(TOLERANCE, steps, schedule=None if may_sweep else "parallel")
    return with_fields(infer(graph, solver=solver, throw=False), method="bp")


def _by_estimates(graph: FactorGraph, seconds: float, max_bytes: float) -> Beliefs:
    work, max_bytes = Work.at_least(graph.structure), min(max_bytes, MOST_BYTES_COMPILED)
    spare = seconds - work.compiling_seconds
    if spare > 0 and work.bytes <= max_bytes:
        whole, room = plan_for(graph, max_bytes, repeated=True), Budget(math.inf, max_bytes)
        if Work.of(whole).compiled_seconds <= spare and room.holds(whole):
            return exact(graph, max_bytes=max_bytes, throw=False)
        spare -= 2 * work.compiling_seconds  # a join graph compiles several passes
        a_state = work._replace(terms=3 * graph.states.size, entries=0, steps=0).compiled_seconds
        largest = int(math.log2(max(1, spare / _COMPILED_STEPS / a_state)))
        # Smaller clusters than three variables close no loop.
        for size in range(largest, math.ceil(3 * math.log2(whole.counts.max())) - 1, -2):
            parts = join_graph.cached_split(whole, size)
            steps = _steps_within(spare, Work.of(parts.plan).compiled_seconds)
            if steps >= _COMPILED_STEPS / 2 and room.holds(parts.plan):
                found = join_graph.compiled(
                    parts, graph, None, Converge(TOLERANCE, steps), None, False
                )
                return join_graph.reported_as(size, graph, None, found)
    return _propagate(graph, _steps_within(seconds - _COMPILING_SECONDS, work.propagation_seconds))
