"""Disjoint clusters of variables, as one label a variable."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from alphamp.discrete.families.couplings import couplings
from alphamp.graph.factor_graph import FactorGraph


def given_labels(graph: FactorGraph, members: Sequence[Sequence[Any]]) -> np.ndarray:
    labels = len(members) + np.arange(graph.states.size)
    for number, cluster in enumerate(members):
        for variable in cluster:
            if (earlier := labels[index := graph.index(variable)]) < len(members):
                raise ValueError(
                    f"variable {variable!r} is in cluster {earlier} and again in cluster {number}; "
                    "clusters must be disjoint. For overlapping ones, use JoinGraph"
                )
            labels[index] = number
    return _renumbered(labels)


def chosen_labels(graph: FactorGraph, size: int) -> np.ndarray:
    """Merges the two clusters that are coupled most, while they have at most 2**size states."""
    bits, ties = np.log2(graph.structure.states).tolist(), _ties(graph)
    heap = sorted((-tie, a, b) for a, own in enumerate(ties) for b, tie in own.items() if a < b)
    merges = []
    while heap:
        tie, a, b = heapq.heappop(heap)
        if ties[a].get(b) != -tie or bits[a] + bits[b] > size + 1e-9:
            continue
        a, b = (a, b) if len(ties[a]) >= len(ties[b]) else (b, a)
        for other in ties[b]:
            moved = ties[other].pop(b)
            if other != a:
                ties[a][other] = ties[other][a] = ties[a][other] + moved
                heapq.heappush(heap, (-ties[a][other], min(a, other), max(a, other)))
        ties[b].clear()
        bits[a] += bits[b]
        merges.append((a, b))
    labels = np.arange(len(bits))
    for a, b in reversed(merges):
        labels[b] = labels[a]
    return _renumbered(labels)


def _ties(graph: FactorGraph) -> list[defaultdict[int, float]]:
    ties = [defaultdict(float) for _ in range(graph.states.size)]
    for group, strengths in zip(graph.structure.groups, couplings(graph), strict=True):
        for i, j in itertools.permutations(range(group.arity), 2):
            weights = np.minimum(strengths[:, i], strengths[:, j]) / (group.arity - 1)
            for (a, b), weight in zip(
                group.scopes[:, [i, j]].tolist(), weights.tolist(), strict=True
            ):
                # Both directions must add up alike, to the last digit.
                ties[a][b] += round(weight * 2**30)
    return ties


def _renumbered(labels: np.ndarray) -> np.ndarray:
    """In the order of their first variables, so that equal partitions share a compilation."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]
