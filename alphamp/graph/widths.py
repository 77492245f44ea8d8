"""The padded state counts: few enough to compile quickly, and near enough to waste little."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from alphamp.factors.dense import slot_runs
from alphamp.graph.parts import distinct_rows, message_groups, message_states
from alphamp.graph.structure import Structure

# Costs are in table entries a step. Beyond a few kernels, the user waits for the compiler.
_KERNEL_COST = 3_000
_COMPILE_COST = 150_000
_QUICKLY_COMPILED = 11
# A state of a message costs about as much as this many table entries.
_STATE_COST = 6


def padded_widths(structure: Structure, kinds: Sequence[np.ndarray]) -> np.ndarray:
    """For each variable. Those in one array of `kinds`, a structured group's scopes, share one."""
    widths = np.array(_choose_widths(structure), np.int32)
    width_of = widths[np.searchsorted(widths, structure.states)]
    members = [scopes[scopes >= 0] for scopes in kinds]
    while uneven := [own for own in members if np.ptp(width_of[own])]:
        width_of[uneven[0]] = width_of[uneven[0]].max()
    return width_of


def _choose_widths(structure: Structure) -> list[int]:
    """Start from every state count, and drop widths for as long as padding is the cheaper way."""
    counts = np.flatnonzero(np.bincount(structure.states))
    # Steps of an eighth of an octave bound the search, and cost little padding.
    steps = {math.ceil(8 * math.log2(count)): count for count in np.maximum(counts, 2).tolist()}
    widths = sorted(steps.values())
    if len(widths) == 1:
        return widths
    shapes: Counter[tuple[int, ...]] = Counter()
    for _, group in message_groups(structure):
        states = message_states(structure, group)
        padded = np.where(states > 0, np.array(widths)[np.searchsorted(widths, states)], 0)
        distinct, which = distinct_rows(np.sort(padded, axis=1))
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
