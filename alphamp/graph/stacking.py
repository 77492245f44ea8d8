"""Padding unlike graphs to one of a few shapes, on the host."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.kind import Kind
from alphamp.factors.table import Table
from alphamp.graph.colouring import colours_of, neighbours_in
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.planning import Plan, forest_steps
from alphamp.graph.schedule import schedule_of
from alphamp.graph.stacked import Stack, StackedKind, StackedTable
from alphamp.graph.structure import needs_table
from alphamp.graph.uniform import Contracted, UniformGroup, uniform_plan
from alphamp.graph.wiring import Wiring
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, is_traced

_LEAST_PADDED_COUNT = 16
MAX_STACK_BYTES = 2**32


def stack(graphs: Iterable[FactorGraph], *, max_bytes: int = MAX_STACK_BYTES) -> Stack:
    """Pad graphs to one shape, so that one compiled program solves them all.

    The numbers of variables and of each group's factors are rounded up to powers of two, and
    unequal state counts to 2, 3, 4, 6, 8, 12, .., so a stream of batches meets only a few shapes.

    Groups keep their names if one graph has all the names and each name has one arity. Otherwise
    they are pooled by arity, in each graph's order, as "arity2", "arity3" and so on, and
    structured ones by kind, under its name.

    Raises:
        ValueError: the padded parameters would take more than `max_bytes`.
    """
    graphs = list(graphs)
    if not graphs or not all(isinstance(graph, FactorGraph) for graph in graphs):
        raise TypeError("stack needs a sequence of one or more FactorGraphs")
    width = _padded_width({graph.width for graph in graphs})
    variables = _padded_count(max(graph.states.size for graph in graphs))
    members = _members_by_group(graphs)
    shapes = {name: _padded_scopes_shape(tables) for name, tables in members.items()}
    dtype = np.result_type(*(leaf.dtype for leaf in jax.tree.leaves(graphs)), np.float32)
    are_forests = all(graph.structure.is_forest for graph in graphs)
    tabulated = {n: _is_tabulated(members[n], shapes[n], width, are_forests) for n in members}
    entries = variables * width + sum(
        count * (width**arity if tabulated[name] else width * arity)
        for name, (count, arity) in shapes.items()
    )
    if (needed := len(graphs) * entries * dtype.itemsize) > max_bytes:
        raise ValueError(
            f"padding these graphs to {width} states needs {needed / 2**30:.3g} GiB, "
            f"over max_bytes ({max_bytes / 2**30:.3g} GiB); stack fewer or more alike graphs"
        )

    states = _padded([[g.states.ravel()] for g in graphs], (variables,), np.int32)
    unaries = [[_on_host(g.full_unary).reshape(-1, g.width)] for g in graphs]
    unary = _padded(unaries, (variables, width), dtype)
    groups = tuple(_stacked(members[n], shapes[n], width, dtype, tabulated[n]) for n in members)
    plan = _plan(states, groups, width, np.array([forest_steps(g.structure) for g in graphs]))
    layout = plan.layout
    schedule = schedule_of(layout, layout.states) if are_forests and not layout.kinds else None
    colours = _colours(groups, (len(graphs), variables + 1))
    return jax.device_put(Stack(unary, groups, states, plan, colours, schedule, tuple(members)))


def _colours(groups: Sequence[Any], shape: tuple[int, int]) -> Any:
    """All the members are coloured at once, as one graph."""
    firsts = shape[1] * np.arange(shape[0])[:, None, None]
    scopes = [np.where(g.scopes < 0, -1, g.scopes + firsts)[g.mask] for g in groups]
    return colours_of(neighbours_in(scopes, shape[0] * shape[1])).reshape(shape)


def _padded_count(count: int) -> int:
    return max(_LEAST_PADDED_COUNT, 1 << (count - 1).bit_length())


def _padded_width(widths: set[int]) -> int:
    widest = max(2, *widths)
    if len(widths) == 1:
        return widest
    power = 1 << (widest - 1).bit_length()
    return power * 3 // 4 if widest <= power * 3 // 4 else power


def _sort(group: Any) -> tuple[str, Hashable]:
    """Equal for groups that can be pooled: a name for the pool, and what else must agree."""
    if isinstance(group, Table):
        return f"arity{group.scopes.shape[1]}", None
    arity = group.scopes.shape[1] if group.neutral is None else None
    return type(group).__name__, (arity, jax.tree.structure(group.bare()))


def _members_by_group(graphs: Sequence[FactorGraph]) -> dict[str, list[list[Any]]]:
    """For each group of the stack, the groups of each graph that go into it."""
    kinds = dict.fromkeys((n, _sort(own)) for graph in graphs for n, own in graph.factors.items())
    fullest = max(graphs, key=lambda graph: len(graph.groups))
    if len(kinds) == len(fullest.groups):
        return {
            n: [[g.factors[n]] if n in g.group_names else [] for g in graphs]
            for n in fullest.group_names
        }
    pools: dict[str, list[list[Any]]] = {}
    for sort in sorted(dict.fromkeys(s for _, s in kinds), key=lambda s: (len(s[0]), s[0])):
        name = f"{sort[0]}{len(pools)}" if sort[0] in pools else sort[0]
        pools[name] = [[own for own in g.groups if _sort(own) == sort] for g in graphs]
    return pools


def _is_tabulated(
    members: Sequence[Sequence[Any]], shape: tuple[int, int], width: int, are_forests: bool
) -> bool:
    (count, arity), groups = shape, [own for each in members for own in each]
    if isinstance(groups[0], Table):
        return True
    is_ragged = any(own.scopes.shape[1] < arity or (own.scopes < 0).any() for own in groups)
    prefers_table = groups[0].by_factor(len(groups[0].scopes)).prefers_table(width)
    full = (len(members) * count, *[width] * arity)
    return not is_ragged and needs_table(prefers_table, full, arity, are_forests)


def _padded_scopes_shape(members: Sequence[Sequence[Any]]) -> tuple[int, int]:
    most = max(sum(len(table.scopes) for table in tables) for tables in members)
    return _padded_count(most), max(t.scopes.shape[1] for tables in members for t in tables)


def _on_host(array: Any) -> Any:
    """NumPy pads hundreds of shapes without compiling a program for each."""
    return array if is_traced(array) else np.asarray(array)


def _padded(members: Sequence[Sequence[Any]], shape: tuple[int, ...], dtype: Any) -> Any:
    """For each member, its arrays one after the other along the first axis, in a zero array."""
    result: Any = (jnp if is_traced(members) else np).zeros((len(members), *shape), dtype)
    for member, arrays in enumerate(members):
        start = 0
        for array in arrays:
            place = (member, slice(start, start + len(array)), *map(slice, array.shape[1:]))
            if isinstance(result, np.ndarray):
                result[place] = array
            else:
                result = result.at[place].set(array)
            start += len(array)
    return result


def _stacked(
    members: Sequence[Sequence[Any]],
    shape: tuple[int, int],
    width: int,
    dtype: Any,
    is_tabulated: bool,
) -> StackedTable | StackedKind:
    count, arity = shape
    mask = _padded([[np.ones(len(t.scopes), bool) for t in own] for own in members], (count,), bool)
    # Padded factors name variable 0, and padded slots -1.
    scopes = _padded([[t.scopes + 1 for t in own] for own in members], shape, np.int32)
    scopes -= mask[..., None]
    first = next(group for own in members for group in own)
    if isinstance(first, Kind):
        fields = {}
        for name, _ in first.parameters():
            arrays = [[_each_parameter(group, name) for group in own] for own in members]
            sides = np.max([x.shape for own in arrays for x in own], axis=0)[1:]
            fields[name] = _padded(arrays, (count, *sides), dtype)
        widths = (width,) * arity if is_tabulated else None
        return StackedKind(with_fields(first.bare(), **fields), scopes, mask, widths)

    def each_table(group: Table) -> Any:
        table = _on_host(group.log_table)
        full = (len(group.scopes), *table.shape[table.ndim - arity :])
        return (jnp if is_traced(table) else np).broadcast_to(table, full)

    tables = [list(map(each_table, own)) for own in members]
    return StackedTable(_padded(tables, (count, *[width] * arity), dtype), scopes, mask)


def _each_parameter(group: Kind, name: str) -> Any:
    values = _on_host(getattr(group.bare(), name))
    full = (len(group.scopes), *values.shape[values.ndim - group.ranks.get(name, 0) :])
    return array_module(values).broadcast_to(values, full)


def _plan(states: np.ndarray, groups: Sequence[Any], width: int, steps: Any) -> Plan:
    """One state class, and a block a group. Padded factors join one extra variable of one state."""
    members, variables = states.shape

    def uniform(group: Any) -> UniformGroup:
        real = group.mask[..., None] & (group.scopes >= 0)
        contracted = None
        if isinstance(group, StackedKind) and group.table_widths is None:
            most = min(width, group.kind.most_states or width)
            contracted = Contracted(most, False, real.swapaxes(1, 2))
        return UniformGroup(np.where(real, group.scopes, variables), False, contracted)

    return uniform_plan(
        *(list(map(uniform, groups)), members, width),
        lambda variable_of_row, _: Wiring(variable_of_row, None, variables + 1),
        states=np.maximum(np.pad(states, [(0, 0), (0, 1)]), 1),
        forest_steps=steps,
        real=states > 0,
    )
