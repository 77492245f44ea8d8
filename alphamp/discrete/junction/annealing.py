"""A better elimination order, by simulated annealing on the tree of pairwise products.

A move turns (A B) C into (A C) B, which changes one tensor, so it is priced in constant time. On
pedigrees a second of this saves a factor of a thousand over any number of greedy runs.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

Scopes = Collection[frozenset[int]]

# A set of variables is an integer in which each has as many bits as it has thirds of a doubling.
_BITS_A_DOUBLING = 3
_HOTTEST, _COLDEST = 2.0, 18.0  # a move that costs r times more is taken with probability r**-this
_LARGEST_EXPONENT = 1000


def distinct_scopes(groups: Sequence[np.ndarray], states: np.ndarray) -> list[frozenset[int]]:
    """Of the factors that link variables with several states."""
    rows = (row for scopes in groups for row in np.where(states[scopes] > 1, scopes, -1).tolist())
    return [
        scope for scope in dict.fromkeys(frozenset(row) - {-1} for row in rows) if len(scope) > 1
    ]


def cliques(scopes: Scopes, order: Sequence[int]) -> list[set[int]]:
    """The clique in which each variable of the order is summed out, as places in the order."""
    rank = np.argsort(order).tolist()
    found = [{place} for place in range(len(order))]
    for scope in scopes:
        places = [rank[variable] for variable in scope]
        found[min(places)].update(places)
    for place, clique in enumerate(found):
        if rest := clique - {place}:
            found[min(rest)] |= rest
    return found


class ProductTree:
    """Nodes are numbers: first the factors, and then the products."""

    def __init__(self, scopes: Scopes, states: np.ndarray, order: Sequence[int]) -> None:
        bits = np.log2(states)
        self.unit = bits.max() if len(set(bits[bits > 0])) == 1 else 1 / _BITS_A_DOUBLING
        self.owner = np.repeat(np.arange(len(states)), np.round(bits / self.unit).astype(int))
        bounds = np.searchsorted(self.owner, np.arange(len(states) + 1)).tolist()
        self.masks = [(1 << bounds[v + 1]) - (1 << bounds[v]) for v in range(len(states))]
        self.leaves = len(scopes)
        self.left, self.right = [-1] * self.leaves, [-1] * self.leaves
        self.roots: list[int] = []
        # The variables of each tensor. A product keeps only those that occur elsewhere too.
        self.kept = [sum(map(self.masks.__getitem__, s)) for s in self._grow(list(scopes), order)]

    def _grow(self, scopes: list[frozenset[int]], order: Sequence[int]) -> list[frozenset[int]]:
        rank, uses = np.argsort(order).tolist(), Counter(v for scope in scopes for v in scope)
        buckets: list[list[int]] = [[] for _ in order]

        def file(node: int) -> None:
            shared = [rank[v] for v in scopes[node] if uses[v] > 1]
            (buckets[min(shared)] if shared else self.roots).append(node)

        for leaf in range(self.leaves):
            file(leaf)
        for bucket in filter(None, buckets):
            node, *others = sorted(bucket, key=lambda node: len(scopes[node]))
            for other in others:
                uses.subtract(scopes[node] & scopes[other])
                scopes.append(frozenset(v for v in scopes[node] | scopes[other] if uses[v] > 1))
                self.left.append(node)
                self.right.append(other)
                node = len(scopes) - 1
            file(node)
        return scopes

    @property
    def effort_a_sweep(self) -> float:
        """In microseconds, roughly."""
        return (1 + len(self.kept) - self.leaves) * (0.5 + len(self.owner) / 8000)

    def anneal(self, sweeps: int, generator: random.Random) -> None:
        left, right, kept, leaves = self.left, self.right, self.kept, self.leaves
        exponents = np.minimum(self.unit * np.arange(len(self.owner) + 1), _LARGEST_EXPONENT)
        entries, draw = np.exp2(exponents).tolist(), generator.random
        products = range(leaves, len(kept))
        cost = [0.0] * leaves + [
            entries[(kept[left[node]] | kept[right[node]]).bit_count()] for node in products
        ]
        for coldness in np.geomspace(_HOTTEST, _COLDEST, sweeps).tolist():
            for top in products:
                side, inner, c = draw(), left[top], right[top]
                if inner < leaves or (side < 0.5 and c >= leaves):
                    inner, c = c, inner
                    if inner < leaves:
                        continue
                a, b = left[inner], right[inner]
                if side % 0.5 < 0.25:
                    a, b = b, a
                union = kept[a] | kept[c]
                product = union & (kept[b] | kept[top])
                first, second = entries[union.bit_count()], entries[(product | kept[b]).bit_count()]
                gain = (cost[inner] + cost[top]) / (first + second)
                if gain >= 1 or draw() < gain**coldness:
                    left[inner], right[inner], left[top], right[top] = a, c, inner, b
                    kept[inner], cost[inner], cost[top] = product, first, second

    def order(self) -> list[int]:
        """Each variable at the product that sums it out, from the leaves up."""
        backwards, seen = [], 0
        nodes = list(self.roots)
        for node in nodes:
            is_leaf = node < self.leaves
            children = [node] if is_leaf else [self.left[node], self.right[node]]
            new = (self.kept[children[0]] | self.kept[children[-1]]) & ~seen
            seen |= new
            while new:
                backwards.append(variable := int(self.owner[new.bit_length() - 1]))
                new &= ~self.masks[variable]
            nodes += [] if is_leaf else children
        return sorted(set(range(len(self.masks))).difference(backwards)) + backwards[::-1]


def cost_of(scopes: Scopes, states: np.ndarray, order: Sequence[int]) -> tuple[float, int]:
    """log2 of the entries of all the cliques, and the width."""
    bits, found = np.log2(states[order]).tolist(), cliques(scopes, order)
    sizes = [math.fsum(map(bits.__getitem__, clique)) for clique in found]
    return float(np.logaddexp2.reduce(sizes)), max(map(len, found)) - 1
