"""A graph's parameters as the families use them, in NumPy if they are concrete."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from alphamp.discrete.junction.queries import result_dtype
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.structure import Structure
from alphamp.graph.validation import is_valid
from alphamp.numerics.primitives import array_module, constant, is_traced
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW

_ENTRIES_AT_ONCE = 2**22
_MARGIN = 50.0


class Parameters(NamedTuple):
    """Divided by the temperature, and finite: a hard zero is `DEAD`, and so is a padded state."""

    unary: Any  # (variables, K)
    tables: tuple[Any, ...]
    is_valid: Any


def tempered(graph: FactorGraph, temperature: Any) -> Parameters:
    xp = array_module((graph, temperature))
    dtype = result_dtype(graph) if xp is not np else np.float64
    temperature = xp.asarray(1 if temperature is None else temperature, dtype)
    is_positive = temperature > 0

    def cleaned(values: Any) -> Any:
        values = xp.asarray(values, dtype)
        finite = xp.where((values >= DEAD_BELOW) & (values < np.inf), values, 0)
        return xp.where(values < DEAD_BELOW, DEAD, finite / xp.where(is_positive, temperature, 1))

    real = np.arange(graph.width) < graph.structure.states[:, None]
    unary = xp.where(real, cleaned(graph.full_unary).reshape(real.shape), DEAD)
    return Parameters(unary, tuple(map(cleaned, graph.tables)), is_valid(graph) & is_positive)


def span(values: Any) -> Any:
    """The range of the values that are not dead, with no gradient."""
    xp = array_module(values)
    values = constant(values)
    top = xp.max(values, initial=DEAD)
    return top - xp.min(xp.where(values < DEAD_BELOW, top, values), initial=top)


def lowest_message(structure: Structure, parameters: Parameters) -> Any:
    """Where finite messages stop: below any that a tree with these potentials could send."""
    pairs = zip(structure.groups, parameters.tables, strict=True)
    own = len(parameters.unary) * (span(parameters.unary) + math.log(structure.width))
    return -2 * (_MARGIN + own + sum(group.size * span(table) for group, table in pairs))


def rounding(parameters: Parameters) -> Any:
    """The largest change of a message that rounding alone might cause."""
    xp, arrays = array_module(parameters), (parameters.unary, *parameters.tables)
    widest = functools.reduce(xp.maximum, map(span, arrays))
    return 64 * xp.finfo(parameters.unary.dtype).eps * (1 + widest)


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
