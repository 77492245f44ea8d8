"""The states that evidence and hard zeros leave possible."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sentinels import DEAD_BELOW

# A state that survives costs only time, so a long cascade need not be followed to its end.
_MOST_ROUNDS = 60
_ENTRIES_AT_ONCE = 2**22


def possible_states(graph: FactorGraph) -> np.ndarray:
    """(variables, K) flags, by arc consistency on whichever parameters are concrete."""
    states = graph.structure.states
    real = np.arange(graph.width) < states[:, None]
    possible = real.copy()
    if graph.unary is not None and not is_traced(graph.unary):
        possible &= ~(np.asarray(graph.unary).reshape(real.shape) < DEAD_BELOW)
    constraints = []
    for group, own in zip(graph.structure.groups, graph.groups, strict=True):
        if group.formula:  # a kind that awaits its expansion
            continue
        table = own.log_table
        if group.arity and not is_traced(table) and (zero := np.asarray(table) < DEAD_BELOW).any():
            constraints.append((group.scopes, np.broadcast_to(~zero, (group.size, *group.widths))))

    changed = np.ones(len(states), bool)
    for _ in range(_MOST_ROUNDS if constraints else 0):
        before = possible.copy()
        for scopes, allowed in constraints:
            for factors in _batches(np.flatnonzero(changed[scopes].any(axis=1)), allowed):
                _revise(possible, scopes[factors], allowed[factors])
        changed = (before != possible).any(axis=1)
        if not changed.any():
            break
    # If Z = 0, any one assignment shows it.
    return possible if possible.any(axis=1).all() else real & (np.arange(graph.width) == 0)


def _batches(factors: np.ndarray, tables: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, _ENTRIES_AT_ONCE // math.prod(tables.shape[1:]))
    return (factors[start : start + size] for start in range(0, len(factors), size))


def _revise(possible: np.ndarray, scopes: np.ndarray, allowed: np.ndarray) -> None:
    alive = allowed.reshape(len(scopes), -1) & possible_entries(possible, scopes, allowed.shape[1:])
    for variables, width in zip(scopes.T, allowed.shape[1:], strict=True):
        alive = alive.reshape(len(scopes), width, -1)
        factors, lost = np.nonzero(~alive.any(axis=2))
        possible[variables[factors], lost] = False
        alive = alive.any(axis=1)


def possible_entries(possible: np.ndarray, scopes: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """(factors, configurations) flags: whether every variable's state is possible."""
    entries = np.ones((len(scopes), 1), bool)
    for variables, width in zip(scopes.T[::-1], widths[::-1], strict=True):
        entries = possible[variables, :width, None] & entries[:, None, :]
        entries = entries.reshape(len(scopes), width * entries.shape[2])
    return entries
