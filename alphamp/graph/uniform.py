"""Plans with one state class and a block a group, for members that must all have one shape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from alphamp.factors.dense import slot_runs
from alphamp.graph.layout import Block, KindBlock, Layout, Slot, StateClass
from alphamp.graph.planning import Plan, rows_for


class Contracted(NamedTuple):
    """Of a group whose messages come from its kind."""

    states: int
    has_odds: bool
    real: np.ndarray | None  # (members, slots, factors)


class UniformGroup(NamedTuple):
    """Its tables, if it has any, are as wide as the class in every slot."""

    scopes: np.ndarray  # (members, factors, slots)
    is_shared: bool = False
    contracted: Contracted | None = None


def uniform_plan(
    groups: Sequence[UniformGroup],
    members: int,
    width: int,
    wiring_of: Callable[[np.ndarray, Sequence[np.ndarray]], Any],
    **fields: Any,
) -> Plan:
    """Every array has a leading axis of members.

    `wiring_of` gets the variable of each row, and each group's rows. `fields` complete the layout.
    """
    blocks, kinds, row_variables = [], [], [np.zeros((members, 0), np.int32)]
    small: dict[str, list] = {"unary_entries": [], "unary_variables": [], "constant_entries": []}
    pooled, pool_size, filled = [], 0, 0
    message_rows = [np.full(group.scopes.shape[1:], -1) for group in groups]

    def for_each(array: Any) -> Any:
        return np.broadcast_to(array.astype(np.int32), (members, *array.shape))

    for number in sorted(range(len(groups)), key=lambda n: groups[n].contracted is not None):
        scopes, is_shared, contracted = groups[number]
        _, count, arity = scopes.shape
        if not count:
            continue
        if arity < 2 and contracted is None:
            entries = pool_size + np.arange((1 if is_shared else count) * width**arity)
            by_factor = np.broadcast_to(entries.reshape(-1, width**arity), (count, width**arity))
            small["unary_entries" if arity else "constant_entries"].append(for_each(by_factor))
            small["unary_variables"] += [scopes[..., 0]] if arity else []
            pooled.append(number)
            pool_size += entries.size
            continue
        starts, widths = filled + count * np.arange(arity), (width,) * arity
        slots = tuple(Slot(0, start) for start in starts.tolist())
        if contracted is None:
            runs = slot_runs(widths, is_shared)
            blocks.append(Block(count, widths, slots, runs, number, None, None))
        else:
            states, has_odds, real = contracted
            kinds.append(KindBlock(number, (states, arity, count), (slots[0],), has_odds, real))
        message_rows[number] = starts + np.arange(count)[:, None]
        row_variables.append(scopes.transpose(0, 2, 1).reshape(members, -1))
        filled += count * arity

    wiring = wiring_of(np.concatenate(row_variables, axis=1), message_rows)
    layout = Layout(
        rows=rows_for([width], blocks, kinds),
        classes=(StateClass(width, None, wiring),),
        blocks=tuple(blocks),
        group_sizes=tuple(group.scopes.shape[1] for group in groups),
        pooled=tuple(pooled),
        position=None,
        kinds=tuple(kinds),
        **{name: np.concatenate(found, axis=1) if found else None for name, found in small.items()},
        **fields,
    )
    return Plan(layout, tuple(map(for_each, message_rows)))
