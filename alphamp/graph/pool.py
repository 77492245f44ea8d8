"""Addresses in the concatenation of the tables that have to be rearranged."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from alphamp.graph.parts import Part
from alphamp.graph.structure import Structure


class Pool:
    def __init__(self, structure: Structure, rearranged: Sequence[int]) -> None:
        self.structure = structure
        small = [n for n, group in enumerate(structure.groups) if group.size and group.arity < 2]
        small = [n for n in small if n not in structure.contracted]
        self.groups = tuple(sorted({*rearranged, *small}))
        sizes = [math.prod(structure.groups[n].table_shape) for n in self.groups]
        if sum(sizes) >= 2**31:
            raise ValueError(
                f"the tables that need padding hold {sum(sizes):,} entries; the limit is 2**31 - 1"
            )
        self.starts = dict(zip(self.groups, np.cumsum([0, *sizes]).tolist(), strict=False))

    def entries(self, part: Part, keep_shared: bool = False) -> np.ndarray:
        """(factors, configurations) addresses of a part's padded tables."""
        group = self.structure.groups[part.group]
        variables = (group.scopes.ravel()[part.places(k)] for k in range(len(part.widths)))
        lasts = [self.structure.states[own] - 1 for own in variables]
        first = part.factors * (0 if group.is_shared else math.prod(group.widths))
        if keep_shared and group.is_shared:
            first, lasts = first[:1], [last.max(keepdims=True) for last in lasts]
        entries = (self.starts[part.group] + first[:, None]).astype(np.int32)
        strides = np.array([math.prod(group.widths[k + 1 :]) for k in range(group.arity)], np.int32)
        for slot, last, width in zip(part.slots.T, lasts, part.widths, strict=True):
            step = np.minimum(np.arange(width, dtype=np.int32), last[:, None]) * strides[slot, None]
            entries = (entries[:, :, None] + step[:, None, :]).reshape(len(entries), -1)
        return entries

    def small_factors(self) -> dict[str, Any]:
        """The `Layout` fields for the factors on one variable or none."""
        unary, variables, constants = [], [], []
        for number in self.groups:
            group = self.structure.groups[number]
            slots, widths = np.zeros((1, group.arity), int), (self.structure.width,) * group.arity
            part = Part(number, np.arange(group.size), slots, (), widths, group.arity)
            if group.arity == 0:
                constants.append(self.entries(part))
            elif group.arity == 1:
                unary.append(self.entries(part))
                variables.append(group.scopes[:, 0])
        fields = {
            "unary_entries": unary,
            "unary_variables": variables,
            "constant_entries": constants,
        }
        return {name: np.concatenate(found) if found else None for name, found in fields.items()}
