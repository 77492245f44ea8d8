"""The agglomerative bottleneck. Its merges come one by one, so it runs in NumPy, in float64."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from alphamp.info import inputs
from alphamp.info.tables import Pairs
from alphamp.numerics.modules import one_line
from alphamp.numerics.primitives import is_traced

_TINY = 1e-300


class Hierarchy(NamedTuple):
    """Nested clusterings of the rows. Entry k - 1 of an array describes the one with k clusters.

    Attributes:
        linkage: in SciPy's format. A merge's height is all the information lost so far.
        relevance: I(T;Y), in nats.
        complexity: I(X;T), which is H(T).
    """

    linkage: np.ndarray
    relevance: np.ndarray
    complexity: np.ndarray

    def __repr__(self) -> str:
        return one_line(self)

    def labels(self, clusters: int) -> np.ndarray:
        """Each row's cluster, from 0 and in order of appearance."""
        rows = len(self.relevance)
        if inputs.count(clusters, "clusters") > rows:
            raise ValueError(f"clusters must be at most the {rows} rows, not {clusters}")
        roots = np.arange(2 * rows - 1)
        for merge in reversed(range(rows - clusters)):
            roots[self.linkage[merge, :2].astype(int)] = roots[rows + merge]
        _, firsts, labels = np.unique(roots[:rows], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[labels]


def agglomerative_bottleneck(p_xy: Any) -> Hierarchy:
    """From a cluster for each row, keep merging the two whose union loses least I(T;Y).

    Args:
        p_xy: (X, Y) counts or probabilities, dense or SciPy sparse, or `count_pairs(x, y)`.
    """
    if is_traced(p_xy):
        raise TypeError("agglomerative_bottleneck runs on the host: call it outside jit and grad")
    table = inputs.real_array(p_xy.counts if isinstance(p_xy, Pairs) else p_xy, "p_xy", ("X", "Y"))
    inputs.check_masses(table, "p_xy")
    rows = len(table)
    inputs.check_size("the table of merges", "keep only the most frequent rows", rows, rows)
    table = table / table.max()
    clusters = _Clusters(table / table.sum())
    linkage, entropies = np.zeros((rows - 1, 4)), np.zeros(rows)
    for merge in range(rows - 1):
        linkage[merge], entropies[merge] = clusters.merge_best(rows + merge)
    losses = np.maximum(linkage[:, 2], 0)
    linkage[:, 2] = np.cumsum(losses)
    relevance = np.cumsum(np.append(0, losses[::-1]))
    return Hierarchy(linkage, relevance, np.cumsum(entropies[::-1]))


def _spread(table: np.ndarray, masses: Any) -> np.ndarray:
    """q(t) H(Y | t) of each row."""
    return masses * np.log(masses) - np.vecdot(table, np.log(table))


class _Clusters:
    """The first `size` slots are live. Each knows its best partner, or a bound on that loss."""

    def __init__(self, table: np.ndarray) -> None:
        self.size = size = len(table)
        self.table = table + _TINY
        self.masses = self.table.sum(1)
        self.spreads = _spread(self.table, self.masses)
        self.names, self.members = np.arange(size), np.ones(size)
        self.losses = np.full((size, size), np.inf)
        for slot in range(1, size):
            self.losses[slot, :slot] = self.losses[:slot, slot] = self._losses(slot, slot)
        self.least = self.losses.min(1)

    def _losses(self, slot: int, others: int) -> np.ndarray:
        table, masses = self.table[:others], self.masses[:others]
        joined = _spread(table + self.table[slot], masses + self.masses[slot])
        return joined - self.spreads[:others] - self.spreads[slot]

    def _best_pair(self) -> tuple[int, int]:
        while True:
            slot = int(self.least[: self.size].argmin())
            partner = int(self.losses[slot, : self.size].argmin())
            if self.losses[slot, partner] <= self.least[slot]:
                return min(slot, partner), max(slot, partner)
            self.least[slot] = self.losses[slot, partner]

    def merge_best(self, name: int) -> tuple[list, float]:
        """A row of the linkage with the merge's own loss, and the fall in H(T)."""
        kept, freed = pair = list(self._best_pair())
        row = [*sorted(self.names[pair]), self.losses[kept, freed], self.members[pair].sum()]
        fall = entr(self.masses[pair]).sum() - entr(self.masses[pair].sum())
        for array in (self.table, self.masses, self.members):
            array[kept] += array[freed]
        self.names[kept], self.spreads[kept] = name, _spread(self.table[kept], self.masses[kept])

        self.size = size = self.size - 1
        for array in (self.table, self.masses, self.members, self.names, self.spreads, self.least):
            array[freed] = array[size]
        self.losses[freed, :size] = self.losses[:size, freed] = self.losses[size, :size].copy()
        losses = self._losses(kept, size)
        losses[kept] = self.losses[freed, freed] = np.inf
        self.losses[kept, :size] = self.losses[:size, kept] = losses
        np.minimum(self.least[:size], losses, out=self.least[:size])
        self.least[kept] = losses.min()
        return row, fall
