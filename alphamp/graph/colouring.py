"""Sets of variables that share no factor, and so can be updated at once."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from alphamp.graph.structure import Structure

_WIDEST_CLIQUE = 64


@functools.lru_cache(maxsize=64)
def colours(structure: Structure) -> np.ndarray:
    """A colour 0, 1, .. for each variable, in flat order, such that no factor holds one twice.

    A bipartite graph gets two colours. Any other is coloured greedily, highest degree first.
    A factor of more than 64 variables counts as several, so it may repeat a colour.
    """
    found = sides(structure)
    return _greedy_colours(neighbours(structure)) if found is None else found


def colours_of(adjacency: Any) -> np.ndarray:
    found = _two_colours(np.array(adjacency.nonzero()).T, adjacency.shape[0])
    return _greedy_colours(adjacency) if found is None else found


@functools.lru_cache(maxsize=64)
def sides(structure: Structure) -> np.ndarray | None:
    """`colours` if two are enough."""
    pairs = [np.zeros((0, 2), np.int32)]
    for scopes in (group.scopes for group in structure.groups if group.arity > 1):
        if scopes.shape[1] > 2 and ((scopes >= 0).sum(axis=1) > 2).any():
            return None
        own = scopes if scopes.shape[1] == 2 else np.sort(scopes)[:, -2:]
        pairs.append(own if own.min(initial=0) >= 0 else own[own.min(axis=1) >= 0])
    return _two_colours(np.concatenate(pairs), len(structure.states))


def neighbours(structure: Structure) -> Any:
    """The symmetric sparse matrix of the pairs of variables that share a factor."""
    return neighbours_in([group.scopes for group in structure.groups], len(structure.states))


def neighbours_in(groups: Sequence[np.ndarray], count: int) -> Any:
    # SciPy is slow to import, and many programs never come here.
    from scipy.sparse import csr_array

    pairs = np.concatenate([np.zeros((0, 2), np.int32), *map(_pairs, groups)])
    first, second = pairs[(pairs[:, 0] >= 0) & (pairs[:, 1] >= 0)].T
    return csr_array((np.ones(len(first), bool), (first, second)), shape=(count, count))


def _pairs(scopes: np.ndarray) -> np.ndarray:
    """A wide scope counts in pieces, or its pairs and its colours would be too many to afford."""
    if scopes.shape[1] > _WIDEST_CLIQUE:
        padding = [(0, 0), (0, -scopes.shape[1] % _WIDEST_CLIQUE)]
        scopes = np.pad(scopes, padding, constant_values=-1).reshape(-1, _WIDEST_CLIQUE)
    places = np.array(list(itertools.permutations(range(scopes.shape[1]), 2)), int)
    return scopes[:, places].reshape(-1, 2)


def depths(adjacency: Any) -> np.ndarray:
    """Each variable's distance from the first variable of its connected component."""
    from scipy.sparse import csgraph

    _, component = csgraph.connected_components(adjacency, directed=False)
    _, roots = np.unique(component, return_index=True)
    return csgraph.dijkstra(adjacency, indices=roots, unweighted=True, min_only=True).astype(int)


def _two_colours(pairs: np.ndarray, count: int) -> np.ndarray | None:
    """Link two copies of the variables crosswise. Only an odd cycle joins a variable's copies."""
    from scipy.sparse import csgraph, csr_array

    ends = pairs.ravel(), pairs[:, ::-1].ravel() + count
    cover = csr_array((np.ones(len(ends[0]), bool), ends), shape=(2 * count, 2 * count))
    del ends
    own, twin = csgraph.connected_components(cover, directed=False)[1].reshape(2, count)
    return None if (own == twin).any() else _frozen(own > twin)


def _frozen(colours: np.ndarray) -> np.ndarray:
    colours = colours.astype(np.int32)
    colours.flags.writeable = False
    return colours


def _greedy_colours(adjacency: Any) -> np.ndarray:
    """Each round colours the variables whose neighbours of higher rank all have a colour."""
    count, degree = adjacency.shape[0], np.diff(adjacency.indptr)
    # Random ties keep the chains of variables that wait for each other short.
    rank = np.argsort(np.argsort(degree + np.random.default_rng(0).random(count)))
    owner = np.repeat(np.arange(count), degree)
    waiting = np.bincount(owner[rank[adjacency.indices] > rank[owner]], minlength=count)
    found = np.full(count, -1)
    ready = np.flatnonzero(waiting == 0)
    while len(ready):
        around = adjacency[ready].indices
        seen = found[around]
        found[ready] = _least_absent(seen, degree[ready])
        released, times = np.unique(around[seen < 0], return_counts=True)
        waiting[released] -= times
        ready = released[waiting[released] == 0]
    return _frozen(found)


def _least_absent(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each run of `values`, the least number from 0 up that it does not hold."""
    # A run of n values leaves one of n + 1 places free.
    starts = np.cumsum(lengths + 1) - (lengths + 1)
    fits = (values >= 0) & (values <= np.repeat(lengths, lengths))
    is_free = np.ones(len(values) + len(lengths), bool)
    is_free[(np.repeat(starts, lengths) + values)[fits]] = False
    free = np.flatnonzero(is_free)
    return free[np.searchsorted(free, starts)] - starts
