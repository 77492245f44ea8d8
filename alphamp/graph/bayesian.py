"""Bayesian networks, from conditional probability tables."""

import graphlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from alphamp.graph.declarations import (
    Factor,
    Variables,
    as_real_array,
    assemble,
    check_entries,
    known_values,
    safe_log,
)
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.lookup import find_state
from alphamp.graph.names import listing
from alphamp.numerics.primitives import is_traced

# Enough for thirds written as 0.33, whatever their rounding.
ROW_SUM_TOLERANCE = 0.0101


def bayesian_network(states: Mapping[str, Any], tables: Mapping[str, Any]) -> FactorGraph:
    """A Bayesian network, as a graph whose log Z is 0.

    Args:
        states: for each variable, in order, its state names or its number of states.
        tables: for each variable, `(parents, probabilities)`, or only the probabilities if it has
            no parents. They have an axis for each parent, and the variable's own axis last; or
            they are a dict from the parents' states to a row. They may be traced.

    Rows must sum to 1 within 0.01, and are then normalised. Each table is a factor with its
    variable's name, for `graph.locate`.

    >>> graph = bayesian_network(
    ...     {"rain": ["no", "yes"], "grass": ["dry", "wet"]},
    ...     {"rain": [0.8, 0.2], "grass": (["rain"], [[0.9, 0.1], [0.0, 1.0]])},
    ... )
    >>> graph.locate("grass"), graph.scope("grass")
    (('2x2', 0), ('rain', 'grass'))
    """
    variables = Variables(states)
    if not isinstance(tables, Mapping):
        raise TypeError("tables must be a dict from each variable to (parents, probabilities)")
    variables.scope(list(tables), "tables")
    if missing := [name for name in variables.names if name not in tables]:
        raise ValueError(f"every variable needs a table; missing: {listing(missing)}")
    factors = [_conditional(variables, child, entry) for child, entry in tables.items()]
    if cycle := find_cycle(factors):
        raise ValueError(cycle_problem(cycle, variables))
    return assemble(variables, factors, log_conditionals)


def _conditional(variables: Variables, child: str, entry: Any) -> Factor:
    what = f"the table of {child!r}"
    parents, values = entry if _names_parents(entry) else ((), entry)
    scope = [*variables.scope(parents, what), variables.indices[child]]
    variables.check_distinct(scope, what)
    if isinstance(values, Mapping):
        values = _from_rows(variables, scope, values, what)
    table = variables.table(values, scope, what)
    known = known_values(table)
    check_entries(known, what)
    if known is not None and (row := unnormalised_row(known)) is not None:
        raise ValueError(
            f"{what}: {describe_row(variables, scope, row)} sums to {known[row].sum():.6g}, "
            f"not 1; the last axis must run over the states of {child!r}"
        )
    return Factor(child, scope, table)


def _names_parents(entry: Any) -> bool:
    """Whether an entry is (parents, table), and not a table with two rows or numbers."""
    if not isinstance(entry, tuple | list) or len(entry) != 2:
        return False
    first = entry[0]
    return isinstance(first, str | tuple | list | set) and all(isinstance(p, str) for p in first)


def _from_rows(variables: Variables, scope: list[int], rows: Mapping[Any, Any], what: str) -> Any:
    *parents, child = scope
    by_states = {}
    for key, values in rows.items():
        given = key if isinstance(key, tuple) else (key,)
        if len(given) != len(parents):
            raise ValueError(
                f"{what}: row {key!r} needs a state for each of {len(parents)} parents"
            )
        row = tuple(
            find_state(variables.names[p], state, variables.counts[p], variables.labels[p])
            for p, state in zip(parents, given, strict=True)
        )
        if row in by_states:
            raise ValueError(f"{what}: {describe_row(variables, scope, row)} is given twice")
        by_states[row] = variables.table(values, [child], f"{what}: row {key!r}")
    shape = [variables.counts[parent] for parent in parents]
    if len(by_states) < math.prod(shape):
        row = next(row for row in itertools.product(*map(range, shape)) if row not in by_states)
        raise ValueError(f"{what}: {describe_row(variables, scope, row)} is missing")
    return as_real_array([by_states[row] for row in sorted(by_states)], what).reshape(*shape, -1)


def describe_row(variables: Variables, scope: Sequence[int], row: Sequence[int]) -> str:
    states = [
        f"{variables.names[parent]}={(variables.labels[parent] or range(state + 1))[state]}"
        for parent, state in zip(scope[:-1], row, strict=True)
    ]
    return f"the row for {', '.join(states)}" if states else "the row"


def unnormalised_row(table: np.ndarray) -> tuple[int, ...] | None:
    """The first row that is too far from summing to 1 for rounding to be the cause."""
    with np.errstate(over="ignore"):
        is_wrong = np.abs(table.sum(-1) - 1) > ROW_SUM_TOLERANCE
    return tuple(np.argwhere(is_wrong)[0].tolist()) if is_wrong.any() else None


def log_conditionals(tables: Any) -> Any:
    """The logs of normalised rows. A traced row that is no distribution fails the solve as NaN."""
    sums = tables.sum(-1, keepdims=True)
    if is_traced(tables):
        sums = jnp.where(jnp.abs(sums - 1) > ROW_SUM_TOLERANCE, jnp.nan, sums)
    return safe_log(tables / sums)


def find_cycle(factors: Sequence[Factor]) -> list[int] | None:
    """Variables, each a parent of the next, that end where they start."""
    try:
        graphlib.TopologicalSorter({f.scope[-1]: f.scope[:-1] for f in factors}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def cycle_problem(cycle: Sequence[int], variables: Variables) -> str:
    return f"the network has a cycle: {' -> '.join(variables.names[index] for index in cycle)}"
