"""Choosing a `Layout` for a structure, on the host and with array operations only."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from alphamp.factors.dense import slot_runs
from alphamp.graph.layout import Block, KindBlock, Layout, Slot, StateClass
from alphamp.graph.parts import Part, is_plain, is_whole_group
from alphamp.graph.pool import Pool
from alphamp.graph.seating import Seating
from alphamp.graph.structure import Structure
from alphamp.graph.wiring import wire
from alphamp.numerics.primitives import on_device
from alphamp.numerics.rows import Rows

_IN_CACHE = 500_000  # numbers in the messages


class Plan(NamedTuple):
    layout: Layout
    # For each group, (F, arity): each message's row in the joined classes, or -1 if it has none.
    message_rows: tuple[Any, ...]


@functools.lru_cache(maxsize=64)
def plan(structure: Structure) -> Plan:
    seating = Seating(structure)
    return Plan(on_device(laid_out(structure, seating)), tuple(seating.message_rows))


def laid_out(structure: Structure, seating: Seating) -> Layout:
    rearranged = (parts for parts, _ in seating.blocks if not is_plain(structure, parts))
    pool = Pool(structure, [part.group for parts in rearranged for part in parts])
    blocks = tuple(_block(structure, *seated, pool) for seated in seating.blocks)
    kinds = tuple(_kind_block(structure, *seated) for seated in seating.kinds)
    classes, position = _classes(seating)
    return Layout(
        rows=rows_for(seating.widths, blocks, kinds),
        classes=classes,
        blocks=blocks,
        group_sizes=tuple(group.size for group in structure.groups),
        pooled=pool.groups,
        states=structure.states if structure.is_padded else None,
        position=position,
        forest_steps=forest_steps(structure),
        kinds=kinds,
        **pool.small_factors(),
    )


def choose_rows(width: int, arity: int) -> Rows:
    return Rows(state_axis=0 if width <= (3 if arity <= 2 else 7) else 1)


def rows_for(widths: Sequence[int], blocks: Sequence[Block], kinds: Sequence[KindBlock]) -> Rows:
    """The kinds' kernels have the states first. So do few states, while gathering each is cheap."""
    if sum(b.size for b in kinds) > sum(b.size * len(b.slots) for b in blocks):
        return Rows(state_axis=0)
    if max(widths) <= 8 and sum(b.size * sum(b.widths) for b in blocks) < _IN_CACHE:
        return Rows(state_axis=0)
    return choose_rows(max(widths), max((len(b.widths) for b in blocks), default=0))


def _kind_block(structure: Structure, number: int, slot: Slot) -> KindBlock:
    group = structure.groups[number]
    assert group.formula is not None
    real = group.scopes.T >= 0
    # A constraint on one variable sends a hard zero, which has no log-odds.
    has_odds = group.formula.kind.odds is not None and bool(real.sum(axis=0).min() > 1)
    shape = (max(2, *group.widths), group.arity, group.size)
    return KindBlock(number, shape, (slot,), has_odds, None if real.all() else real)


def forest_steps(structure: Structure) -> Any:
    factors = sum(group.size for group in structure.groups)
    return np.int32(min(len(structure.states), 1 + factors) if structure.is_forest else 0)


def _block(
    structure: Structure, parts: Sequence[Part], slots: tuple[Slot, ...], pool: Pool
) -> Block:
    size, widths = sum(len(part.factors) for part in parts), parts[0].widths
    is_shared = len(parts) == 1 and structure.groups[parts[0].group].is_shared
    runs = slot_runs(parts[0].classes, is_shared)
    if is_plain(structure, parts):
        flipped = parts[0].slots[:, 0] > 0
        flipped = flipped if flipped.any() else None
        return Block(size, widths, slots, runs, parts[0].group, None, None, flipped)
    entries = np.concatenate([pool.entries(p, keep_shared=len(parts) == 1) for p in parts])
    if is_whole_group(structure, parts):
        return Block(size, widths, slots, runs, parts[0].group, entries, None)
    starts = np.cumsum([0, *(group.size for group in structure.groups)])
    factors = np.concatenate([starts[part.group] + part.factors for part in parts])
    return Block(size, widths, slots, runs, None, entries, factors.astype(np.int32))


def _classes(seating: Seating) -> tuple[tuple[StateClass, ...], Any]:
    """The classes, and each variable's position in them."""
    wirings, members, widths = [], [], [seating.widths[own] for own in seating.order]
    for own in seating.order:
        inside = seating.class_of == own
        within = np.append(np.cumsum(inside, dtype=np.int32) - 1, np.int32(-1))
        # Each class's host arrays go before the next one's are made.
        wiring, ranked = wire(within[seating.variables.pop(0)], int(inside.sum()))
        wirings.append(jax.block_until_ready(on_device(wiring)))
        del wiring
        members.append(np.flatnonzero(inside).astype(np.int32)[ranked])
    joined = np.concatenate(members)
    if len(widths) == 1 and (np.diff(joined) == 1).all():
        return (StateClass(widths[0], None, wirings[0]),), None
    position = np.empty_like(joined)
    position[joined] = np.arange(len(joined), dtype=np.int32)
    return tuple(map(StateClass, widths, members, wirings)), position
