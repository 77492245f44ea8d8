"""Valid weights rho for tree-reweighted BP, for factors of any arity.

Order the variables, and call all of a factor's variables but the first its children. By the chain
rule, the entropy is at most sum_i H_i - sum_f rho_f I_f if, for each variable, the factors whose
child it is have weights that sum to 1 at most. Averages of such weights are valid too, and for
pairs they are the probabilities of appearing in a random forest.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from alphamp.graph.structure import Structure

_FEWEST_ORDERS, _MOST_ORDERS = 4, 64
_LINKS_IN_ALL_ORDERS = 1_000_000


class _Incidence(NamedTuple):
    """The slots of all the factors, in order. A variable with one state links nothing."""

    factor: np.ndarray
    variable: np.ndarray
    factors: int
    variables: int

    @staticmethod
    def of(structure: Structure) -> "_Incidence":
        arities = np.repeat(*(
            np.array([getattr(g, field) for g in structure.groups], int)
            for field in ("arity", "size")
        ))  # fmt: skip
        slots = np.concatenate([np.zeros(0, int), *(g.scopes.ravel() for g in structure.groups)])
        linking = structure.slot_states(slots) > 1
        factor = np.repeat(np.arange(len(arities)), arities)
        return _Incidence(factor[linking], slots[linking], len(arities), len(structure.states))

    def matrix(self, weights: Any = 1.0, spare_nodes: int = 0) -> Any:
        """The factor graph, with the variables as the first nodes."""
        # SciPy is slow to import, and many programs never come here.
        from scipy.sparse import csr_array

        nodes = self.variables + self.factors + spare_nodes
        ends = (self.variable, self.variables + self.factor)
        return csr_array((np.broadcast_to(weights, len(self.factor)), ends), shape=(nodes, nodes))

    def within(self, factors: np.ndarray) -> "_Incidence":
        kept = factors[self.factor]
        return self._replace(factor=self.factor[kept], variable=self.variable[kept])


@functools.lru_cache(maxsize=16)
def even_weights(structure: Structure) -> np.ndarray:
    """One weight a factor, group after group: the mean over breadth-first orders from random roots.

    Such an order wastes no weight, and gives 1 to every factor of a forest.
    """
    from scipy.sparse import csgraph, csr_array

    links, generator = _Incidence.of(structure), np.random.default_rng(0)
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

    links, costs = _Incidence.of(structure), 1.0 + np.argsort(np.argsort(-gains))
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
