"""Choosing a `Layout` for a structure, on the host and with array operations only."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from alphamp.factors.dense import slot_runs
from alphamp.graph.layout import Block, KindBlock, Layout, Slot, StateClass
from alphamp.graph.structure import Group, Structure
from alphamp.graph.wiring import wire
from alphamp.numerics.rows import Rows

# Costs are in table entries a step. Beyond a few kernels, the user waits for the compiler.
_KERNEL_COST = 3_000
_COMPILE_COST = 150_000
_QUICKLY_COMPILED = 11
_LARGE_PART = 50_000
# A state of a message costs about as much as this many table entries.
_STATE_COST = 6


class Plan(NamedTuple):
    layout: Layout
    # For each group, (F, arity): each message's row in the joined classes, or -1 if it has none.
    message_rows: tuple[Any, ...]


class Part(NamedTuple):
    """The factors of one group that have one padded shape."""

    group: int
    factors: np.ndarray
    slots: tuple[int, ...]  # the group's slots that carry messages, widest first
    widths: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def plan(structure: Structure) -> Plan:
    widths = _choose_widths(structure)
    width_of = np.array(widths)[np.searchsorted(widths, structure.states)]
    contracted = [
        n for n in structure.contracted if structure.groups[n].scopes.max(initial=-1) >= 0
    ]
    kind_widths = _level_widths(width_of, [structure.groups[n].scopes for n in contracted])
    blocks = _merge(structure, list(_parts(structure, width_of)))
    linked = sorted({width for parts in blocks for width in parts[0].widths} | set(kind_widths))
    widths = linked + sorted(set(np.flatnonzero(np.bincount(width_of)).tolist()) - set(linked))

    pool = Pool(
        structure, [p.group for parts in blocks if not _is_plain(structure, parts) for p in parts]
    )
    variables_of_rows: list[list[np.ndarray]] = [[np.zeros(0, np.int32)] for _ in widths]
    class_rows = [
        sum(p.widths.count(w) * len(p.factors) for b in blocks for p in b) for w in widths
    ]
    for group, width in zip(contracted, kind_widths, strict=True):
        class_rows[widths.index(width)] += structure.groups[group].scopes.size
    class_offsets, filled = np.cumsum([0, *class_rows]), [0] * len(widths)
    message_rows = [np.full(group.scopes.shape, -1, np.int32) for group in structure.groups]
    built = []
    for parts in blocks:
        slots = []
        for slot, width in enumerate(parts[0].widths):
            number = widths.index(width)
            slots.append(Slot(number, filled[number]))
            for part in parts:
                place = (part.factors, part.slots[slot])
                variables_of_rows[number].append(structure.groups[part.group].scopes[place])
                first = class_offsets[number] + filled[number]
                message_rows[part.group][place] = first + np.arange(len(part.factors))
                filled[number] += len(part.factors)
        built.append(_block(structure, parts, tuple(slots), pool))

    kinds = []
    for group, width in zip(contracted, kind_widths, strict=True):
        number, scopes = widths.index(width), structure.groups[group].scopes
        kinds.append(_kind_block(structure, group, Slot(number, filled[number])))
        variables_of_rows[number].append(scopes.T.ravel())
        rows = class_offsets[number] + filled[number] + np.arange(scopes.size, dtype=np.int32)
        message_rows[group] = rows.reshape(scopes.T.shape).T.astype(np.int32)
        filled[number] += scopes.size

    classes, position = _classes(widths, width_of, variables_of_rows)
    layout = Layout(
        rows=rows_for(widths, built, kinds),
        classes=classes,
        blocks=tuple(built),
        group_sizes=tuple(group.size for group in structure.groups),
        pooled=pool.groups,
        states=structure.states if structure.is_padded else None,
        position=position,
        forest_steps=forest_steps(structure),
        kinds=tuple(kinds),
        **pool.small_factors(),
    )
    with jax.ensure_compile_time_eval():
        return Plan(jax.device_put(layout), tuple(message_rows))


def choose_rows(width: int, arity: int) -> Rows:
    return Rows(state_axis=0 if width <= (3 if arity <= 2 else 7) else 1)


def rows_for(widths: Sequence[int], blocks: Sequence[Block], kinds: Sequence[KindBlock]) -> Rows:
    """The kinds' kernels have the states first."""
    if sum(b.size for b in kinds) > sum(b.size * len(b.slots) for b in blocks):
        return Rows(state_axis=0)
    return choose_rows(max(widths), max((len(b.widths) for b in blocks), default=0))


def _level_widths(width_of: np.ndarray, groups: Sequence[np.ndarray]) -> list[int]:
    """Raise padded widths in place until each group's variables have one, and return those."""
    members = [scopes[scopes >= 0] for scopes in groups]
    while uneven := [own for own in members if np.ptp(width_of[own])]:
        width_of[uneven[0]] = width_of[uneven[0]].max()
    return [int(width_of[own[0]]) for own in members]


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


def _message_states(structure: Structure, group: Group) -> np.ndarray:
    """(F, arity) state counts, with 0 in the slots that need no message.

    A variable with one state has nothing to hear. Two slots always stay, because a factor that
    became unary would skip the damping and change what `Unroll` computes.
    """
    states = structure.states[group.scopes]
    single = states == 1
    if not single.any():
        return states
    missing = 2 - (~single).sum(axis=1, keepdims=True)
    return np.where(single & (single.cumsum(axis=1) > missing), 0, states)


def _distinct_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (array == array[:1]).all():
        return array[:1], np.zeros(len(array), np.intp)
    distinct, inverse = np.unique(array, axis=0, return_inverse=True)
    return distinct, inverse.ravel()


def _message_groups(structure: Structure) -> Iterator[tuple[int, Group]]:
    numbered = enumerate(structure.groups)
    return ((n, g) for n, g in numbered if g.size and g.arity > 1 and n not in structure.contracted)


def _choose_widths(structure: Structure) -> list[int]:
    """Start from every state count, and drop widths for as long as padding is the cheaper way."""
    counts = np.flatnonzero(np.bincount(structure.states))
    # Steps of an eighth of an octave bound the search, and cost little padding.
    steps = {math.ceil(8 * math.log2(count)): count for count in np.maximum(counts, 2).tolist()}
    widths = sorted(steps.values())
    if len(widths) == 1:
        return widths
    shapes: Counter[tuple[int, ...]] = Counter()
    for _, group in _message_groups(structure):
        states = _message_states(structure, group)
        padded = np.where(states > 0, np.array(widths)[np.searchsorted(widths, states)], 0)
        distinct, which = _distinct_rows(np.sort(padded, axis=1))
        for row, count in zip(distinct.tolist(), np.bincount(which).tolist(), strict=True):
            shapes[tuple(width for width in row if width)] += count

    def cost(kept: list[int]) -> float:
        wider = {width: next(k for k in kept if k >= width) for width in widths}
        merged: Counter[tuple[int, ...]] = Counter()
        for shape, count in shapes.items():
            merged[tuple(wider[width] for width in shape)] += count
        kernels = 2 * len(kept) + sum(len(slot_runs(sorted(shape), False)) for shape in merged)
        overhead = _KERNEL_COST * kernels + _COMPILE_COST * max(0, kernels - _QUICKLY_COMPILED)
        return overhead + sum(
            count * (len(shape) * math.prod(shape) + _STATE_COST * sum(shape))
            for shape, count in merged.items()
        )

    stages = [widths]
    while len(kept := stages[-1]) > 1:
        stages.append(min((kept[:i] + kept[i + 1 :] for i in range(len(kept) - 1)), key=cost))
    return min(stages, key=cost)


def _parts(structure: Structure, width_of: np.ndarray) -> Iterator[Part]:
    for number, group in _message_groups(structure):
        padded = np.where(_message_states(structure, group) > 0, width_of[group.scopes], 0)
        distinct, which = _distinct_rows(padded)
        for k, row in enumerate(distinct.tolist()):
            slots = sorted((s for s in range(group.arity) if row[s]), key=lambda s: -row[s])
            yield Part(
                number, np.flatnonzero(which == k), tuple(slots), tuple(row[s] for s in slots)
            )


def _merge(structure: Structure, parts: Sequence[Part]) -> list[list[Part]]:
    """Parts of one shape share a block, unless copying a large one's tables would cost more."""
    sizes = [len(part.factors) * math.prod(part.widths) for part in parts]
    total = sum(sizes)
    blocks: dict[Any, list[Part]] = defaultdict(list)
    for number, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        shared = structure.groups[part.group].is_shared
        alone = size > _LARGE_PART and (shared or 8 * size > total)
        blocks[number if alone else part.widths].append(part)
    return list(blocks.values())


def _is_whole_group(structure: Structure, parts: Sequence[Part]) -> bool:
    return len(parts) == 1 and len(parts[0].factors) == structure.groups[parts[0].group].size


def _is_plain(structure: Structure, parts: Sequence[Part]) -> bool:
    """Whether a block's tables are exactly one group's array."""
    part, group = parts[0], structure.groups[parts[0].group]
    return (
        _is_whole_group(structure, parts)
        and part.slots == tuple(range(group.arity))
        and part.widths == group.widths
        and bool((structure.states[group.scopes] == part.widths).all())
    )


class Pool:
    """Addresses in the concatenation of the tables that have to be rearranged."""

    def __init__(self, structure: Structure, rearranged: Sequence[int]) -> None:
        self.structure = structure
        small = [n for n, group in enumerate(structure.groups) if group.size and group.arity < 2]
        small = [n for n in small if n not in structure.contracted]
        self.groups = tuple(sorted({*rearranged, *small}))
        sizes = [math.prod(structure.groups[n].table_shape) for n in self.groups]
        self.starts = dict(zip(self.groups, np.cumsum([0, *sizes]).tolist(), strict=False))

    def entries(self, part: Part, keep_shared: bool = False) -> np.ndarray:
        """(factors, configurations) addresses of a part's padded tables."""
        group = self.structure.groups[part.group]
        last = self.structure.states[group.scopes[part.factors]] - 1
        first = part.factors * (0 if group.is_shared else math.prod(group.widths))
        if keep_shared and group.is_shared:
            first, last = first[:1], last.max(axis=0, keepdims=True)
        entries = (self.starts[part.group] + first[:, None]).astype(np.int32)
        for slot, width in zip(part.slots, part.widths, strict=True):
            state = np.minimum(np.arange(width, dtype=np.int32), last[:, slot, None])
            step = state * math.prod(group.widths[slot + 1 :])
            entries = (entries[:, :, None] + step[:, None, :]).reshape(len(entries), -1)
        return entries

    def small_factors(self) -> dict[str, Any]:
        """The `Layout` fields for the factors on one variable or none."""
        unary, variables, constants = [], [], []
        for number in self.groups:
            group = self.structure.groups[number]
            factors = np.arange(group.size)
            if group.arity == 0:
                constants.append(self.entries(Part(number, factors, (), ())))
            elif group.arity == 1:
                unary.append(self.entries(Part(number, factors, (0,), (self.structure.width,))))
                variables.append(group.scopes[:, 0])
        fields = {
            "unary_entries": unary,
            "unary_variables": variables,
            "constant_entries": constants,
        }
        return {name: np.concatenate(found) if found else None for name, found in fields.items()}


def _block(
    structure: Structure, parts: Sequence[Part], slots: tuple[Slot, ...], pool: Pool
) -> Block:
    size, widths = sum(len(part.factors) for part in parts), parts[0].widths
    runs = slot_runs(widths, shared=len(parts) == 1 and structure.groups[parts[0].group].is_shared)
    if _is_plain(structure, parts):
        return Block(size, widths, slots, runs, parts[0].group, None, None)
    entries = np.concatenate([pool.entries(p, keep_shared=len(parts) == 1) for p in parts])
    if _is_whole_group(structure, parts):
        return Block(size, widths, slots, runs, parts[0].group, entries, None)
    starts = np.cumsum([0, *(group.size for group in structure.groups)])
    factors = np.concatenate([starts[part.group] + part.factors for part in parts])
    return Block(size, widths, slots, runs, None, entries, factors.astype(np.int32))


def _classes(
    widths: Sequence[int], width_of: np.ndarray, variables_of_rows: Sequence[Sequence[np.ndarray]]
) -> tuple[tuple[StateClass, ...], Any]:
    wirings, members = [], []
    for width, variables in zip(widths, variables_of_rows, strict=True):
        inside = width_of == width
        within = np.append(np.cumsum(inside) - 1, -1)
        wiring, order = wire(within[np.concatenate(variables)], int(inside.sum()))
        wirings.append(wiring)
        members.append(np.flatnonzero(inside)[order].astype(np.int32))
    joined = np.concatenate(members)
    if len(widths) == 1 and (np.diff(joined) == 1).all():
        return (StateClass(widths[0], None, wirings[0]),), None
    classes = tuple(map(StateClass, widths, members, wirings))
    return classes, np.argsort(joined).astype(np.int32)
