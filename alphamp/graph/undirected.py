"""Markov networks and Forney-style graphs, from tables on named variables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from alphamp.graph.declarations import (
    Factor,
    Variables,
    assemble,
    check_entries,
    known_values,
    safe_log,
)
from alphamp.graph.factor_graph import FactorGraph

Factors = Mapping[str, tuple[Any, Any]] | Iterable[tuple[Any, Any]]


def markov_network(
    states: Mapping[str, Any], factors: Factors, *, log: bool = False
) -> FactorGraph:
    """A distribution proportional to a product of tables on cliques.

    Args:
        states: for each variable, in order, its state names or its number of states.
        factors: `(variables, table)` pairs, in a list or in a dict by name. A table has an axis
            for each of its variables, and may be traced.
        log: whether the tables hold log-potentials, and not potentials.

    >>> graph = markov_network({"a": 2, "b": 2}, {"agree": (["a", "b"], [[2, 1], [1, 3]])})
    >>> graph.locate("agree")
    ('2x2', 0)
    """
    variables, checked = Variables(states), []
    for what, factor in _checked_factors(variables, factors, "factor", log):
        variables.check_distinct(factor.scope, what)
        checked.append(factor)
    return assemble(variables, checked, None if log else safe_log)


def forney_graph(
    edges: Mapping[str, Any],
    nodes: Factors,
    equalities: Iterable[Sequence[str]] = (),
    *,
    log: bool = False,
) -> FactorGraph:
    """A Forney-style graph: each variable is an edge between two nodes, or a half-edge at one.

    Args:
        edges: for each edge, in order, its state names or its number of states.
        nodes: `(edges, table)` pairs, in a list or in a dict by name. Tables may be traced.
        equalities: the edges of each equality node.
        log: whether the tables hold log-potentials, and not potentials.

    Edges that equality nodes join become one variable, so such a node costs nothing. The variable
    has the name of the first of them, and answers to the others' names too.

    >>> nodes = [(["x"], [1, 3]), (["x1"], [2, 1]), (["x2", "y"], [[1, 0], [1, 1]])]
    >>> edges = dict.fromkeys(["x", "x1", "x2", "y"], 2)
    >>> graph = forney_graph(edges, nodes, equalities=[["x", "x1", "x2"]])
    >>> graph.names, graph.index("x2")
    (('x', 'y'), 0)
    """
    declared = Variables(edges, "edge")
    factors = dict(_checked_factors(declared, nodes, "node", log))
    joined = dict(_checked_equalities(declared, equalities))
    _check_ends(declared, {what: factor.scope for what, factor in factors.items()} | joined)

    first = _first_equal(len(declared.names), joined.values())
    variables = Variables({declared.names[e]: declared.states(e) for e in sorted(set(first))})
    variable_of = [variables.indices[declared.names[edge]] for edge in first]
    aliases = {name: variable_of[e] for e, name in enumerate(declared.names) if first[e] != e}
    merged = [_on_variables(factor, variable_of) for factor in factors.values()]
    return assemble(variables, merged, None if log else safe_log, aliases)


def _checked_factors(
    variables: Variables, factors: Factors, noun: str, log: bool
) -> Iterator[tuple[str, Factor]]:
    """Each factor, after the words that name it in an error."""
    is_named = isinstance(factors, Mapping)
    for key, entry in factors.items() if isinstance(factors, Mapping) else enumerate(factors):
        what = f"{noun} {key!r}"
        if is_named and not isinstance(key, str):
            raise TypeError(f"{what}: a name must be a string; {noun}s without names go in a list")
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise TypeError(f"{what} must be a pair: ({variables.noun}s, table)")
        scope = variables.scope(entry[0], what)
        table = variables.table(entry[1], scope, what)
        check_entries(known_values(table), what, log=log)
        yield what, Factor(str(key) if is_named else None, scope, table)


def _checked_equalities(
    edges: Variables, equalities: Iterable[Sequence[str]]
) -> Iterator[tuple[str, list[int]]]:
    for number, names in enumerate(equalities):
        what = f"equality node {number}"
        if isinstance(names, str):
            raise TypeError(f"{what} must be a list of edges, not the string {names!r}")
        scope = edges.scope(names, what)
        for edge in scope:
            if edges.states(edge) != edges.states(scope[0]):
                raise ValueError(
                    f"{what}: edges {edges.names[scope[0]]!r} and {edges.names[edge]!r} "
                    "must have the same states"
                )
        yield what, scope


def _check_ends(edges: Variables, scopes: Mapping[str, Sequence[int]]) -> None:
    ends = defaultdict(list)
    for node, scope in scopes.items():
        for edge in scope:
            ends[edge].append(node)
            if len(ends[edge]) > 2:
                raise ValueError(
                    f"edge {edges.names[edge]!r} meets {', '.join(ends[edge])}, but has only two "
                    "ends; give each node an edge of its own, and add an equality node on them"
                )


def _first_equal(count: int, equalities: Iterable[Sequence[int]]) -> list[int]:
    """For each edge, the first edge that equality nodes tie it to."""
    # SciPy is slow to import, which other builders need not pay.
    from scipy.cluster.hierarchy import DisjointSet

    classes, first = DisjointSet(range(count)), {}
    for scope in equalities:
        for edge in scope:
            classes.merge(scope[0], edge)
    return [first.setdefault(classes[edge], edge) for edge in range(count)]


def _on_variables(factor: Factor, variable_of: Sequence[int]) -> Factor:
    """A node that meets one variable twice keeps the diagonal of its table."""
    scope = [variable_of[edge] for edge in factor.scope]
    sides = dict(zip(scope, factor.table.shape, strict=True))
    if len(sides) == len(scope):
        return factor._replace(scope=scope)
    grids = dict(zip(sides, np.indices(list(sides.values()), sparse=True), strict=True))
    return Factor(factor.name, list(sides), factor.table[tuple(grids[v] for v in scope)])
