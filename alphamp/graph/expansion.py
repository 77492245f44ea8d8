"""Structured kinds as plain tables, for the methods that need those.

A wide factor becomes small tables on auxiliary variables, which follow the user's in flat order.
Summing them out gives back the same distribution and the same Z.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.kind import MAX_TABLE_ENTRIES, Hidden, Kind
from alphamp.factors.table import Table
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import array_module, is_traced

MAX_EXPANDED_ENTRIES = 2**28
# A larger table than this gives way to auxiliary variables, if its kind has any.
_SMALL_TABLE = 2**8


class TooLargeError(ValueError):
    """A structured kind's tables would take too much memory."""


class Origin(NamedTuple):
    group: str
    repeats: int  # the new group runs through the old one's factors this many times


class Expansion(NamedTuple):
    graph: FactorGraph
    origins: dict[str, Origin]  # of each group of the new graph

    def by_group(self, values: dict[str, Any]) -> dict[str, Any]:
        """From a scalar or a value a factor for each old group, to the same for the new."""
        spread = {name: (values[old], repeats) for name, (old, repeats) in self.origins.items()}
        return {
            name: array_module(x).tile(x, repeats) if np.ndim(x) else x
            for name, (x, repeats) in spread.items()
        }


def expanded(graph: FactorGraph, *, summing: bool = True, keep: tuple[type, ...] = ()) -> Expansion:
    """An equal graph of `Table`s, and of the kinds to `keep`.

    Unless `summing`, maxima and entropies are equal too.
    """
    states, groups, origins = [graph.structure.states], {}, {}
    for old, own in graph.factors.items():
        is_kept = not isinstance(own, Kind) or (isinstance(own, keep) and len(own.scopes))
        with contextlib.nullcontext() if is_traced(own) else jax.ensure_compile_time_eval():
            pieces = [own] if is_kept else list(_pieces(old, own, states, summing))
        for number, piece in enumerate(pieces):
            name = _fresh(f"{old}.{number}", graph.factors) if number else old
            groups[name] = piece
            origins[name] = Origin(old, len(piece.scopes) // max(1, len(own.scopes)))
    if sum(map(len, states)) > graph.states.size:
        return Expansion(_with_more_variables(graph, np.concatenate(states), groups), origins)
    return Expansion(graph.replace(factors=groups) if graph.structure.has_kinds else graph, origins)


def _fresh(name: str, taken: Any) -> str:
    return _fresh(f"{name}_", taken) if name in taken else name


def _pieces(name: str, kind: Kind, states: list[np.ndarray], summing: bool) -> Iterator[Table]:
    """Adds the state counts of its auxiliary variables to `states`."""

    def variables(counts: np.ndarray) -> np.ndarray:
        first = sum(map(len, states))
        _check_size(name, (first + counts.size) * int(counts.max(initial=1)))
        states.append(counts.ravel())
        return first + np.arange(counts.size).reshape(counts.shape)

    scopes, size = kind.scopes.copy(), len(kind.scopes)
    if not size:
        yield Table(np.zeros((0, 0), int), np.zeros(0, np.float32))
        return
    neutral, is_padding = kind.neutral or 0, scopes < 0
    scopes[is_padding] = variables(np.full(is_padding.sum(), neutral + 1))
    widths = np.concatenate(states)[scopes].max(axis=0)
    entries = math.prod(widths.tolist())
    hidden = kind.bare().hidden(widths, summing) if entries > _SMALL_TABLE else None
    if hidden is None:
        if len(widths) > 2 and entries > MAX_TABLE_ENTRIES:
            raise TooLargeError(
                f"group {name!r}: this method needs its table, and {len(widths)} variables exceed "
                f"the limit of {MAX_TABLE_ENTRIES} entries; use infer"
            )
        _check_size(name, entries * (1 if kind.bare().is_shared else size))
        yield Table(
            scopes if is_padding.any() else kind.indices, kind.table(tuple(widths.tolist()))
        )
    else:
        columns = np.concatenate([scopes, variables(np.tile(hidden.states, (size, 1)))], axis=1)
        yield from _hidden_tables(name, hidden, columns)
    if neutral and is_padding.any():
        # Every factor gets as many as the shortest needs, so that these too run through them all.
        order = np.argsort(~is_padding, axis=1)[:, : is_padding.sum(axis=1).max()]
        fixed, places = (np.take_along_axis(x, order, 1).T for x in (is_padding, scopes))
        is_ruled_out = fixed.reshape(-1, 1) & (np.arange(widths.max()) != neutral)
        yield Table(places.reshape(-1, 1), np.where(is_ruled_out, -np.inf, 0).astype(np.float32))


def _hidden_tables(name: str, hidden: Hidden, columns: np.ndarray) -> Iterator[Table]:
    for places, tables in hidden.pieces:
        scopes = columns.T[places].swapaxes(1, 2).reshape(-1, places.shape[1])
        shape = tables.shape[2:]
        if tables.shape[:2] == (1, 1) and len(scopes):
            yield Table(scopes, tables[0, 0])
        elif len(scopes):
            _check_size(name, len(scopes) * math.prod(shape))
            each = jnp.broadcast_to(tables, (len(places), len(columns), *shape))
            yield Table(scopes, each.reshape(-1, *shape))


def _check_size(name: str, entries: int) -> None:
    if entries > MAX_EXPANDED_ENTRIES:
        raise TooLargeError(
            f"group {name!r}: this method needs its tables, and their {entries:.3g} entries exceed "
            f"the limit of {MAX_EXPANDED_ENTRIES}; use infer or most_probable"
        )


def _with_more_variables(graph: FactorGraph, states: np.ndarray, groups: dict) -> FactorGraph:
    count, width = graph.states.size, max(graph.width, int(states.max()))
    unary = graph.full_unary
    unary = array_module(unary).asarray(unary).reshape(count, -1)
    unary = array_module(unary).pad(unary, [(0, len(states) - count), (0, width - graph.width)])
    names, labels = graph.names, graph.state_names
    if names:
        taken = set(names)
        names = [*names, *(_fresh(f"auxiliary_{k}", taken) for k in range(len(states) - count))]
    if labels:
        labels = [*labels, *([str(k) for k in range(own)] for own in states[count:])]
    return FactorGraph(unary, states, groups, names, labels)


def cropped(values: Any, graph: FactorGraph) -> Any:
    """From (variables, K) values on an expansion of `graph`, in any shape, to its own."""
    own = values.reshape(-1, values.shape[-1])[: graph.states.size, : graph.width]
    return own.reshape(*graph.shape, graph.width)
