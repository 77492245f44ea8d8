"""Valid weights rho for tree-reweighted BP, for factors of any arity.

Order the variables, and call all of a factor's variables but the first its children. By the chain
rule, the entropy is at most sum_i H_i - sum_f rho_f I_f if, for each variable, the factors whose
child it is have weights that sum to 1 at most. Averages of such weights are valid too, and for
pairs they are the probabilities of appearing in a random forest.
"""

import functools

import numpy as np

from alphamp.graph.incidence import Incidence
from alphamp.graph.structure import Structure

_FEWEST_ORDERS, _MOST_ORDERS = 4, 64
_LINKS_IN_ALL_ORDERS = 1_000_000


def _incidence(structure: Structure) -> Incidence:
    return Incidence.of([group.scopes for group in structure.groups], structure.states)


@functools.lru_cache(maxsize=16)
def even_weights(structure: Structure) -> np.ndarray:
    """One weight a factor, group after group: the mean over breadth-first orders from random roots.

    Such an order wastes no weight, and gives 1 to every factor of a forest.
    """
    from scipy.sparse import csgraph, csr_array

    links, generator = _incidence(structure), np.random.default_rng(0)
    graph = links.matrix(spare_nodes=1)
    graph, source = graph + graph.T, graph.shape[0] - 1
    component = csgraph.connected_components(graph)[1][: links.variables]
    orders = np.clip(_LINKS_IN_ALL_ORDERS // (1 + len(links.factor)), _FEWEST_ORDERS, _MOST_ORDERS)
    shuffled = np.lexsort((generator.random(links.variables), component))
    sizes = np.bincount(component)
    sizes = sizes[sizes > 0]
    total = np.zeros(links.factors)
    for number in range(orders := min(int(orders), sizes.max())):
        roots = shuffled[np.cumsum(sizes) - sizes + number % sizes]
        rooted = graph + csr_array((np.ones(len(roots)), (0 * roots + source, roots)), graph.shape)
        _, parent = csgraph.breadth_first_order(rooted, source)
        is_child = parent[links.variables + links.factor] != links.variable
        children, crowding = links.variable[is_child], np.ones(links.factors, int)
        np.maximum.at(
            crowding, links.factor[is_child], np.bincount(children, minlength=1)[children]
        )
        total += 1 / crowding
    weights = total / orders
    weights.flags.writeable = False
    return weights


def heavy_forest(structure: Structure, gains: np.ndarray) -> np.ndarray:
    """The factors that a greedy choice by `gains` keeps acyclic; for pairs, the best."""
    from scipy.sparse import csgraph

    links, costs = _incidence(structure), 1.0 + np.argsort(np.argsort(-gains))
    chosen, candidates = np.zeros(links.factors, bool), np.ones(links.factors, bool)
    while candidates.any():
        # Kruskal's algorithm may take only some of a factor's slots; those factors wait a round.
        open_links = links.within(chosen | candidates)
        slot_costs = np.where(chosen, 0.5, costs)[open_links.factor]
        tree = csgraph.minimum_spanning_tree(open_links.matrix(slot_costs)).tocoo()
        taken = np.bincount(np.maximum(tree.row, tree.col) - links.variables, None, links.factors)
        chosen |= candidates & (taken == np.bincount(links.factor, None, links.factors))
        component = csgraph.connected_components(links.within(chosen).matrix(), directed=False)[1]
        places = np.sort(links.factor * len(component) + component[links.variable])
        candidates &= ~chosen
        candidates[places[1:][np.diff(places) == 0] // len(component)] = False
    return chosen
