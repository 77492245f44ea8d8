"""Ever larger join graphs in NumPy, until the answer stops changing or the budget ends.

Each one's factor marginals show the next where to cut, and its time shows what the next can afford.
Its messages are not passed on: a wrong mode would outlive the small clusters that caused it.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.families import join_graph
from alphamp.discrete.families.couplings import couplings, slot_information
from alphamp.discrete.families.extrapolation import Stop
from alphamp.discrete.families.splitting import Split, split
from alphamp.discrete.families.work import Work
from alphamp.discrete.junction.plan import Plan
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.solvers.status import Status

TOLERANCE = 1e-4
_MOST_STEPS, _PATIENCE = 300, 40
# With a residual below this, a larger graph is better than a smaller one that has converged.
_NEARLY_CONVERGED = 0.03
_FIRST_SIZE, _LONGEST_STRIDE, _SHORTEST_STRIDE = 9, 5, 2
# A join graph must promise to end within this part of the time left, so that slow ones end too.
_PLANNED_SHARE = 0.6
_USUAL_PASSES, _FEWEST_PASSES = 15, 8
# Beside its steps, a solve tests the last iterate, reads off the answer and reports it.
_CLOSING_PASSES, _FIXED_SECONDS = 4, 0.3
_LEAST_SLOWNESS = 0.6  # measured time over expected time
# The mean and the largest change of a marginal that a still larger graph is not worth.
_MEAN_CHANGE, _LARGEST_CHANGE = 2e-4, 3e-3
# Loops hardly matter if each variable shares less than this with its factors, in nats.
_WEAK_INFORMATION = 0.05
# A join graph that cuts more of the loops than this, as in a dense graph, is worth only moments.
_MOST_LOOPS_CUT, _MOMENT = 0.75, 3.0


class Budget(NamedTuple):
    deadline: float  # on the monotonic clock
    max_bytes: float

    @property
    def seconds(self) -> float:
        return self.deadline - time.monotonic()

    def part(self, share: float) -> "Budget":
        return self._replace(deadline=time.monotonic() + share * self.seconds)

    def holds(self, plan: Plan) -> bool:
        return plan.cost.bytes + Work.of(plan).bytes <= self.max_bytes


def is_usable(beliefs: Beliefs) -> bool:
    return bool(beliefs.converged) or float(beliefs.residual) <= _NEARLY_CONVERGED


def is_final(beliefs: Beliefs) -> bool:
    """Whether no other method would add anything."""
    return bool(beliefs.is_exact) or int(beliefs.status) > Status.NOT_CONVERGED


def usual_seconds(work: Work) -> float:
    """For a join graph with small clusters."""
    return work.planning_seconds + _USUAL_PASSES * work.seconds()


def climb(graph: FactorGraph, whole: Plan, budget: Budget, best: Beliefs | None) -> Beliefs | None:
    """The best answer, which is `best` unless a join graph fits the budget and improves on it."""
    bits = math.log2(whole.counts.max())
    stride = max(_LONGEST_STRIDE, math.ceil(bits))
    # The first is a quick look if there is no answer yet, and else closes the shortest loops.
    size = max(_FIRST_SIZE, math.ceil(2 * bits)) + (0 if best is None else stride)
    least = 2 if best is None else math.ceil(3 * bits)
    passes, slowness = _CLOSING_PASSES if best is None else _USUAL_PASSES, 1.0
    strengths = couplings(graph) if best is None else _information(best)
    has_settled = best is not None and _is_weak(best, strengths)
    while not fits_exactly(whole, budget, slowness / _PLANNED_SHARE):
        sizes = range(0 if has_settled else size, least - 1, -1)
        chosen = _affordable(whole, sizes, strengths, budget, passes * slowness)
        if chosen is None or (best is not None and _is_futile(whole, chosen[1], passes)):
            return best
        (size, parts), began = chosen, time.monotonic()
        new = _solved(graph, size, parts, budget)
        if is_final(new):
            return new
        passes = int(new.steps) + _CLOSING_PASSES
        expected = _FIXED_SECONDS + passes * Work.of(parts.plan).seconds()
        slowness = max((time.monotonic() - began) / expected, _LEAST_SLOWNESS)
        passes = min(max(passes, _FEWEST_PASSES), 2 * _USUAL_PASSES)
        if best is None or is_usable(new) or not is_usable(best):
            strengths = _information(new)
            has_settled = _is_weak(new, strengths) or (best is not None and _agree(best, new))
            best = new
        size, least = size + stride, size + _SHORTEST_STRIDE
    size = math.ceil(whole.order.bits)
    return _solved(graph, size, split(whole, size), budget)


def fits_exactly(whole: Plan, budget: Budget, slowness: float) -> bool:
    work = Work.of(whole)
    seconds = work.planning_seconds + slowness * work.seconds()
    return bool(whole.order.variables) and seconds <= budget.seconds and budget.holds(whole)


def _affordable(
    whole: Plan, sizes: range, strengths: Sequence[np.ndarray], budget: Budget, passes: float
) -> tuple[int, Split] | None:
    """The first of `sizes` that fits. One that does not shows how many more to skip."""
    base, terms_a_state = Work.at_least(whole.structure), 0.0
    for size in sizes:
        spare = _PLANNED_SHARE * budget.seconds - base.planning_seconds
        if passes * base._replace(terms=terms_a_state * 2**size).seconds() <= spare:
            parts = split(whole, size, strengths)
            work = Work.of(parts.plan)
            if passes * work.seconds() <= spare and budget.holds(parts.plan):
                return size, parts
            terms_a_state = work.terms / 2**size
    return None


def _is_futile(whole: Plan, parts: Split, passes: int) -> bool:
    is_free = whole.counts > 1
    links = sum(np.maximum(is_free[g.scopes].sum(1) - 1, 0).sum() for g in whole.structure.groups)
    loops, cuts = links - is_free.sum() + 1, len(parts.originals) - len(is_free)
    return 0 < _MOST_LOOPS_CUT * loops < cuts and passes * Work.of(parts.plan).seconds() > _MOMENT


def _solved(graph: FactorGraph, size: int, parts: Split, budget: Budget) -> Beliefs:
    stop = Stop(TOLERANCE, _MOST_STEPS, budget.deadline, _PATIENCE)
    found = join_graph.on_host(parts, graph, None, stop, None)
    beliefs = join_graph.reported_as(size, graph, None, found)
    return beliefs if len(parts.cut) else with_fields(beliefs, method="exact")


def _information(beliefs: Beliefs) -> list[np.ndarray]:
    return [slot_information(np.asarray(p)) for p in beliefs.factor_marginals.values()]


def _is_weak(beliefs: Beliefs, strengths: Sequence[np.ndarray]) -> bool:
    totals = np.zeros(beliefs.graph.states.size)
    for group, own in zip(beliefs.graph.structure.groups, strengths, strict=True):
        np.add.at(totals, group.scopes, own)
    return bool(beliefs.converged) and totals.max() <= _WEAK_INFORMATION


def _agree(old: Beliefs, new: Beliefs) -> bool:
    change = np.abs(np.asarray(old.marginals) - np.asarray(new.marginals)).sum(axis=-1) / 2
    return is_usable(new) and change.mean() <= _MEAN_CHANGE and change.max() <= _LARGEST_CHANGE
