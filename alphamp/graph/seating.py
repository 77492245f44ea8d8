"""Which row of which message array each slot of each factor gets."""

import functools
import math
from collections.abc import Callable, Sequence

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
        variables: for each class in that order, the variable of each row. Laying out
            the classes takes these away, to spare memory.
    """

    def __init__(self, structure: Structure, sides: np.ndarray | None = None) -> None:
        self._groups = groups = structure.groups
        kinds = {n: groups[n].scopes for n in structure.contracted}
        kinds = {n: scopes for n, scopes in kinds.items() if scopes.max(initial=-1) >= 0}
        width_of = padded_widths(structure, list(kinds.values()))
        widths = np.flatnonzero(np.bincount(width_of)).astype(np.int32)
        self.class_of = (
            np.searchsorted(widths, width_of).astype(np.int32) if sides is None else sides
        )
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
        self._offsets = np.cumsum([0, *map(len, self.variables)]).tolist()
        self._filled = [0] * len(counts)
        self._seats: list[tuple[int, Callable[[], np.ndarray], Slot]] = []
        self.blocks = [(parts, self._seat_block(parts)) for parts in blocks]
        self.kinds = [(n, self._seat_kind(n, own)) for n, own in kind_classes.items()]

    @functools.cached_property
    def message_rows(self) -> list[np.ndarray]:
        """For each group, each slot's row in the joined classes; -1 for none."""
        found = [np.full(group.scopes.shape, -1, np.int32) for group in self._groups]
        for group, places, slot in self._seats:
            own, first = places(), self._offsets[slot.state_class] + slot.start
            found[group].ravel()[own] = np.arange(first, first + len(own), dtype=np.int32)
        return found

    def _seat_block(self, parts: Sequence[Part]) -> tuple[Slot, ...]:
        by_slot = (
            [self._seat(own, part.group, functools.partial(part.places, k)) for part in parts]
            for k, own in enumerate(parts[0].classes)
        )
        return tuple(seats[0] for seats in by_slot)

    def _seat_kind(self, group: int, own: int) -> Slot:
        shape = self._groups[group].scopes.shape
        return self._seat(own, group, lambda: np.arange(math.prod(shape)).reshape(shape).T.ravel())

    def _seat(self, own: int, group: int, places: Callable[[], np.ndarray]) -> Slot:
        """Give a class's next rows to some `places` in a group's raveled scopes."""
        number, variables = self.order.index(own), self._groups[group].scopes.ravel()[places()]
        slot = Slot(number, self._filled[number])
        self._filled[number] += len(variables)
        self.variables[number][slot.start : self._filled[number]] = variables
        self._seats.append((group, places, slot))
        return slot
