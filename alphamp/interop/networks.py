"""Pairwise models on networkx graphs."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.extras import require
from alphamp.factors.group import FactorGroup
from alphamp.graph.declarations import as_real_array
from alphamp.graph.factor_graph import FactorGraph
from alphamp.interop.nodes import named_nodes


def from_networkx(
    network: Any,
    unary: int | str | ArrayLike,
    kind: Callable[..., FactorGroup],
    *parameters: Any,
    state_names: Iterable[Any] | None = None,
    **named: Any,
) -> FactorGraph:
    """A variable for each node, named `str(node)`, and one group, "pair", with a factor an edge.

    Args:
        network: a networkx graph of any class. Factors follow `network.edges`, and variables
            follow `network.nodes`, except that the nodes 0 to N - 1 keep their numbers.
        unary: a number of states, (N, K) log-potentials, or the node attribute that holds them.
        kind: a class of factor, such as `Table`, `Potts` or `Ising`.
        parameters, named: its arguments after the scopes. A string is an edge attribute.
        state_names: as for `FactorGraph`.
    """
    if not isinstance(network, require("networkx").Graph):
        raise TypeError(f"from_networkx needs a networkx graph, not {type(network).__name__}")
    if not callable(kind):
        raise TypeError("kind must be a class of factor, as in from_networkx(G, 3, Potts, 0.5)")
    names, edges = named_nodes(network.nodes), list(network.edges(data=True))
    number = {node: index for index, node in enumerate(names)}
    scopes = np.array([(number[u], number[v]) for u, v, _ in edges], np.int32).reshape(-1, 2)
    for loop in np.flatnonzero(scopes[:, 0] == scopes[:, 1]):
        raise ValueError(
            f"node {edges[loop][0]!r} has an edge to itself; put that in its unary, or drop it "
            "with G.remove_edges_from(list(networkx.selfloop_edges(G)))"
        )
    scores, states = _unary_and_states(unary, [(node, network.nodes[node]) for node in names])

    def resolved(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        values = _gathered("edge", value, [((u, v), data) for u, v, data in edges])
        if any(np.ndim(own) == 2 for own in values):
            return _tables(value, values, edges, states[scopes], network.is_directed())
        return as_real_array(values, f"the edges' {value!r}")

    pair = kind(scopes, *map(resolved, parameters), **{k: resolved(v) for k, v in named.items()})
    return FactorGraph(scores, states, {"pair": pair} if edges else {}, names.values(), state_names)


def _gathered(noun: str, attribute: str, owners: Sequence[tuple[Any, dict]]) -> list[Any]:
    for owner, data in owners:
        if attribute not in data:
            raise ValueError(
                f"{noun} {owner!r} has no attribute {attribute!r}; it has {list(data) or 'none'}"
            )
    return [data[attribute] for _, data in owners]


def _unary_and_states(unary: Any, nodes: Sequence[tuple[Any, dict]]) -> tuple[Any, np.ndarray]:
    if isinstance(unary, str):
        rows = _gathered("node", unary, nodes)
        for (node, _), row in zip(nodes, rows, strict=True):
            if np.ndim(row) != 1:
                raise ValueError(f"node {node!r}: {unary!r} must hold a log-potential a state")
        states = np.array(list(map(len, rows)))
        padded = np.zeros((len(rows), states.max()))
        entries = as_real_array(np.concatenate(rows), f"the nodes' {unary!r}")
        padded[np.arange(states.max()) < states[:, None]] = entries
        return padded, states
    if isinstance(unary, numbers.Integral) and int(unary) > 0:
        unary = np.zeros((len(nodes), int(unary)))
    unary = as_real_array(unary, "unary")
    if unary.ndim != 2 or len(unary) != len(nodes):
        raise ValueError(
            "unary must be a positive number of states, a node attribute's name, or an array of "
            f"shape ({len(nodes)}, states), not {unary.shape if unary.ndim else unary}"
        )
    return unary, np.full(len(nodes), unary.shape[1])


def _tables(
    attribute: str, values: list[Any], edges: list[tuple], shapes: np.ndarray, is_directed: bool
) -> np.ndarray:
    """The edges' tables, padded to one shape."""
    tables = np.zeros((len(values), *shapes.max(0)))
    for k, ((u, v, _), shape) in enumerate(zip(edges, shapes.tolist(), strict=True)):
        own = as_real_array(values[k], what := f"{attribute!r} of edge {(u, v)!r}")
        # An undirected graph forgets which end of an edge was given first.
        if not (is_directed or _is_symmetric(own)):
            raise ValueError(
                f"{what} is not symmetric, so its axes need a direction: use a networkx.DiGraph"
            )
        if own.shape != tuple(shape):
            raise ValueError(f"{what} has shape {own.shape}, but its nodes need {tuple(shape)}")
        tables[k, : shape[0], : shape[1]] = own
    return tables


def _is_symmetric(table: np.ndarray) -> bool:
    if table.shape != table.T.shape:
        return False
    return bool((table == table.T).all()) or np.allclose(table, table.T, equal_nan=True)
