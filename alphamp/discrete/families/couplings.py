"""How strongly each factor ties its variables, for choosing where to cut."""

from collections.abc import Sequence

import numpy as np

from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW

_ENTRIES_AT_ONCE = 2**22


def slot_information(marginals: np.ndarray) -> np.ndarray:
    """(F, arity): what each variable of a factor's (F, K1, .., Kn) marginals tells of the rest."""

    def entropy(p: np.ndarray) -> np.ndarray:
        return -(p * np.log(np.maximum(p, 1e-30))).sum(tuple(range(1, p.ndim)))

    slots, joint = range(1, marginals.ndim), entropy(marginals)
    found = np.zeros((len(marginals), len(slots)))
    for slot in slots:
        others = tuple(axis for axis in slots if axis != slot)
        found[:, slot - 1] = entropy(marginals.sum(slot)) + entropy(marginals.sum(others)) - joint
    return np.maximum(found, 0)


def couplings(graph: FactorGraph) -> Sequence[np.ndarray]:
    """`slot_information` of each table as if it stood alone; ones where a table is traced."""
    found = []
    for group, table in zip(graph.structure.groups, graph.tables, strict=True):
        strengths = np.ones(group.scopes.shape)
        if not is_traced(table) and group.arity > 1 and group.size:
            counts = graph.structure.states[group.scopes]
            counts = counts.max(axis=0, keepdims=True) if group.is_shared else counts
            logs = np.asarray(table).reshape(len(counts), *group.widths)
            pieces = min(len(logs), 1 + logs.size // _ENTRIES_AT_ONCE)
            pairs = zip(np.array_split(logs, pieces), np.array_split(counts, pieces), strict=True)
            strengths *= np.concatenate([slot_information(_normalised(*pair)) for pair in pairs])
        found.append(strengths)
    return found


def _normalised(logs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    axes, real = tuple(range(1, logs.ndim)), logs >= DEAD_BELOW
    for states, limit in zip(np.indices(logs.shape[1:], sparse=True), counts.T, strict=True):
        real = real & (states < np.expand_dims(limit, axes))
    logs = np.where(real, logs, DEAD).astype(np.float64)
    p = np.exp(logs - logs.max(axes, keepdims=True))
    return p / p.sum(axes, keepdims=True)
