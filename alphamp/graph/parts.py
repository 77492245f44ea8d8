"""Sorting tabulated factors by padded shape, and merging them into the blocks of a layout."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from alphamp.graph.structure import Group, Structure

_LARGE_PART = 50_000


class Part(NamedTuple):
    """The factors of one group whose variables are of the same classes."""

    group: int
    factors: np.ndarray
    # The group's slots that carry messages, widest first: a row a factor, or one row for all.
    slots: np.ndarray
    classes: tuple[int, ...]
    widths: tuple[int, ...]
    arity: int  # of the group

    def places(self, slot: int) -> np.ndarray:
        """Where one of its slots lies in the group's raveled scopes, for each factor."""
        return self.factors * self.arity + self.slots[:, slot]


def message_groups(structure: Structure) -> Iterator[tuple[int, Group]]:
    numbered = enumerate(structure.groups)
    return ((n, g) for n, g in numbered if g.size and g.arity > 1 and n not in structure.contracted)


def message_states(structure: Structure, group: Group) -> np.ndarray:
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


def distinct_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of small natural numbers, and which of them each row is."""
    if (array == array[:1]).all():
        return array[:1], np.zeros(len(array), np.int32)
    # Numbered a column at a time by counting, which takes a twentieth of `np.unique`'s time.
    which = np.zeros(len(array), np.int32)
    for column in map(_ranks, array.T):
        which = _ranks(column + which * (column.max() + 1))
    examples = np.zeros(which.max() + 1, np.intp)
    examples[which] = np.arange(len(array))
    return array[examples], which


def _ranks(values: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(values) > 0, dtype=np.int32) - 1)[values]


def find_parts(structure: Structure, class_of: np.ndarray, widths: Sequence[int]) -> Iterator[Part]:
    """Classes are numbered by rising width."""
    silent = len(widths)
    class_of = class_of.astype(np.min_scalar_type(silent))
    precedence = np.negative([*widths, 0]) * (silent + 1) + np.arange(silent + 1)
    for number, group in message_groups(structure):
        classes = np.where(message_states(structure, group) > 0, class_of[group.scopes], silent)
        patterns, which = distinct_rows(classes)
        orders = np.argsort(precedence[patterns], axis=1, kind="stable")
        shapes = np.take_along_axis(patterns, orders, axis=1)
        orders = orders.astype(np.min_scalar_type(-group.arity))
        # One table can face only one way.
        shapes, shape_of = (
            (shapes, np.arange(len(shapes))) if group.is_shared else distinct_rows(shapes)
        )
        for k, shape in enumerate(shapes.tolist()):
            own = tuple(c for c in shape if c != silent)
            factors = np.flatnonzero((shape_of == k)[which]).astype(np.int32)
            slots = orders[shape_of == k]
            slots = slots if len(slots) == 1 else orders[which[factors]]
            own_widths = tuple(widths[c] for c in own)
            yield Part(number, factors, slots[:, : len(own)], own, own_widths, group.arity)


def merge(structure: Structure, parts: Sequence[Part]) -> list[list[Part]]:
    """Parts of one shape share a block, unless copying a large one's tables would cost more."""
    sizes = [len(part.factors) * math.prod(part.widths) for part in parts]
    total = sum(sizes)
    blocks: dict[Any, list[Part]] = defaultdict(list)
    for number, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        shared = structure.groups[part.group].is_shared
        alone = size > _LARGE_PART and (shared or 8 * size > total)
        blocks[number if alone else part.classes].append(part)
    return list(blocks.values())


def is_whole_group(structure: Structure, parts: Sequence[Part]) -> bool:
    return len(parts) == 1 and len(parts[0].factors) == structure.groups[parts[0].group].size


def is_plain(structure: Structure, parts: Sequence[Part]) -> bool:
    """Whether a block's tables are exactly one group's array, some square ones transposed."""
    part, group = parts[0], structure.groups[parts[0].group]
    return (
        is_whole_group(structure, parts)
        and part.widths == group.widths
        and (group.arity == 2 or bool((part.slots == np.arange(group.arity)).all()))
        and bool((structure.states[group.scopes] == part.widths).all())
    )
