"""Which row of which message array each slot of each factor gets."""

from collections.abc import Sequence

import numpy as np

from alphamp.graph.layout import Slot
from alphamp.graph.parts import Part, find_parts, merge
from alphamp.graph.structure import Structure
from alphamp.graph.widths import padded_widths


class Seating:
    """Variables fall into classes by padded width, or by `sides` if they all have one width.

    Attributes:
        class_of, widths: each variable's class, and each class's width.
        order: the classes as a layout lists them: those with messages first.
        blocks, kinds: the parts of each block and each structured group, with their slots.
        variables: for each class in that order, the variable of each row.
        message_rows: for each group, each slot's row in the joined classes; -1 for none.
    """

    def __init__(self, structure: Structure, sides: np.ndarray | None = None) -> None:
        self._groups = groups = structure.groups
        kinds = {n: groups[n].scopes for n in structure.contracted}
        kinds = {n: scopes for n, scopes in kinds.items() if scopes.max(initial=-1) >= 0}
        width_of = padded_widths(structure, list(kinds.values()))
        widths = np.flatnonzero(np.bincount(width_of)).astype(np.int32)
        self.class_of = np.searchsorted(widths, width_of) if sides is None else sides
        self.widths = widths.tolist() * (1 if sides is None else 2)
        blocks = merge(structure, list(find_parts(structure, self.class_of, self.widths)))
        kind_classes = {n: int(self.class_of[scopes.max()]) for n, scopes in kinds.items()}

        counts = [0] * len(self.widths)
        for part in (part for parts in blocks for part in parts):
            for own in part.classes:
                counts[own] += len(part.factors)
        for number, own in kind_classes.items():
            counts[own] += kinds[number].size
        self.order = sorted(range(len(counts)), key=lambda own: counts[own] == 0)
        self.variables = [np.empty(counts[own], np.int32) for own in self.order]
        self.message_rows = [np.full(group.scopes.shape, -1, np.int32) for group in groups]
        self._filled = [0] * len(counts)
        self.blocks = [(parts, self._seat_block(parts)) for parts in blocks]
        self.kinds = [(n, self._seat_kind(n, own)) for n, own in kind_classes.items()]

    def _seat_block(self, parts: Sequence[Part]) -> tuple[Slot, ...]:
        slots = []
        for k, own in enumerate(parts[0].classes):
            slots.append(self._next(own))
            for part in parts:
                self._fill(own, part.group, part.places(k))
        return tuple(slots)

    def _seat_kind(self, group: int, own: int) -> Slot:
        slot = self._next(own)
        places = np.arange(self._groups[group].scopes.size, dtype=np.int32)
        self._fill(own, group, places.reshape(self._groups[group].scopes.shape).T.ravel())
        return slot

    def _next(self, own: int) -> Slot:
        number = self.order.index(own)
        return Slot(number, self._filled[number])

    def _fill(self, own: int, group: int, places: np.ndarray) -> None:
        number, start = self._next(own)
        end = self._filled[number] = start + len(places)
        self.variables[number][start:end] = self._groups[group].scopes.ravel()[places]
        first = start + sum(map(len, self.variables[:number]))
        rows = np.arange(first, first + len(places), dtype=np.int32)
        self.message_rows[group].ravel()[places] = rows
