"""A graph's parameters as the families use them, in NumPy if they are concrete."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from alphamp.discrete.junction.queries import result_dtype
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.structure import Structure
from alphamp.graph.validation import is_valid
from alphamp.numerics.primitives import array_module, constant
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW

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
