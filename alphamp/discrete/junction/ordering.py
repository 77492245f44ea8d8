"""Elimination orders: the best of a sweep, of greedy minimum-fill runs and of annealing."""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from alphamp.discrete.junction.annealing import ProductTree, cost_of, distinct_scopes
from alphamp.discrete.junction.greedy import Greedy, Order, swept_order
from alphamp.discrete.junction.links import Links

# A greedy run ends at a clique of 2**50 entries, which nobody can afford.
_HOPELESS_BITS = 50
# No greedy search recovers a factor of more than 2**7.
_RECOVERABLE_BITS = 7
# A large graph is judged by small parts of it first, so that a refusal is quick.
_LARGE_GRAPH = 30_000
_PROBED_VARIABLES = 4000
# Effort is counted, not timed, so that plans are reproducible. A unit is about a microsecond.
_MOST_EFFORT = 1_500_000
_EFFORT_AN_ENTRY = 0.003
_PATIENCE = 30
_RUNS_OF_A_QUICK_ORDER = 10
# A tree of more than 2**16 entries is annealed, which leaves the greedy runs a part of the effort.
_ANNEALED_BITS = 16
_GREEDY_SHARE = 0.4
_MOST_ANNEALED_FACTORS = 8000
# The sweeps of each round, and the bits that it and the later ones might still recover.
_ROUNDS = ((50, 20), (150, 17), (450, 10), (1350, 5))


def find_order(
    groups: Sequence[np.ndarray],
    states: np.ndarray,
    affordable_bits: float,
    runs: int,
    most_effort: float = math.inf,
) -> Order:
    """A cheap order. The search takes a fraction of the time that `runs` eliminations would."""

    def worthwhile(order: Order) -> float:
        return min(_EFFORT_AN_ENTRY * runs * 2 ** min(order.bits, _HOPELESS_BITS), most_effort)

    def greedy_effort(order: Order) -> float:
        share = _GREEDY_SHARE if order.bits > _ANNEALED_BITS else 1
        return share * min(worthwhile(order), _MOST_EFFORT)

    best = _greedy_order(Links.of_factors(groups, states), affordable_bits, greedy_effort)
    is_promising = _ANNEALED_BITS < best.bits <= affordable_bits + _ROUNDS[0][1]
    if not (is_promising and best.variables and sum(map(len, groups)) <= _MOST_ANNEALED_FACTORS):
        return best
    scopes, generator, spent = distinct_scopes(groups, states), random.Random(0), 0
    tree = ProductTree(scopes, states, best.variables)
    for sweeps, recoverable in _ROUNDS:
        spent += sweeps * tree.effort_a_sweep
        if (
            spent > (1 - _GREEDY_SHARE) * worthwhile(best)
            or best.bits > affordable_bits + recoverable
        ):
            break
        tree.anneal(sweeps, generator)
        variables = tree.order()
        best = min(best, Order(*cost_of(scopes, states, variables), variables))
    return best


def quick_order(groups: Sequence[np.ndarray], states: np.ndarray, most_bits: float) -> Order:
    """The best of a short search, which gives up on cliques of more than `most_bits`."""

    def effort(order: Order) -> float:
        return _EFFORT_AN_ENTRY * _RUNS_OF_A_QUICK_ORDER * 2 ** min(order.bits, most_bits)

    affordable_bits = most_bits + 1 - _RECOVERABLE_BITS  # a second run recovers about one
    return _greedy_order(Links.of_factors(groups, states), affordable_bits, effort, most_bits)


def _greedy_order(
    links: Links,
    affordable_bits: float,
    effort: Callable[[Order], float] = lambda _: 0,
    hopeless_bits: float = _HOPELESS_BITS,
) -> Order:
    """`effort` says how long a search the best order so far deserves."""
    count, too_many_bits = len(links.states), affordable_bits + _RECOVERABLE_BITS
    if count > _LARGE_GRAPH:
        minor = _greedy_order(links.coarsened(_PROBED_VARIABLES), affordable_bits)
        if minor.bits > too_many_bits:
            return minor._replace(variables=[])
    neighbours = links.neighbours()
    best = swept_order(neighbours, np.log2(links.states), range(count))
    # No order is narrower than half the mean degree.
    if len(links.sources) > 2 * _HOPELESS_BITS * count:
        return best
    if count > _LARGE_GRAPH and best.bits > too_many_bits:
        corner = _greedy_order(links.within(best.variables[:_PROBED_VARIABLES]), affordable_bits)
        if corner.bits > too_many_bits:
            return best

    generator, spent, fruitless = random.Random(0), 0, 0
    while fruitless <= _PATIENCE:
        greedy = Greedy(neighbours, links.states, generator, noisy=spent > 0)
        order = greedy.run(min(best.bits, hopeless_bits))
        spent += greedy.effort
        fruitless = 0 if order.bits < best.bits - 0.05 else fruitless + 1
        best = min(best, order)
        if spent > effort(best) or best.bits > too_many_bits:
            break
    return best
