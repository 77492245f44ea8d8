"""The factors that cross between clusters, as index arrays.

Such a factor has a *part* in each cluster that it touches, and sends it a message with one *cell*
for each joint state of the part. All cells lie in one array. So do all table entries, the *pool*.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from alphamp.discrete.junction.cost import size_in_words
from alphamp.discrete.junction.plan import MOST_BYTES_COMPILED, Plan, planned
from alphamp.discrete.junction.support import possible_entries
from alphamp.factors.arrays import FrozenIndices
from alphamp.graph.colouring import colours
from alphamp.graph.structure import Group, Structure

# Indices from the end. The pool ends in a hard zero; the cells in one of weight 1 and one of 0.
NO_ENTRY, NEUTRAL_CELL, NO_CELL = -1, -2, -1
# Of indices and temporaries, for each entry of a crossing factor and each pair of its parts.
_BYTES_A_LINK = 24


class Terms(NamedTuple):
    """Rows that each average some entries of a factor, weighted by some of its parts."""

    entries: Any  # (terms, rows), in the pool
    cells: Any  # (parts, terms, rows)
    factors: Any  # (rows,)


class Crossings(eqx.Module):
    """The clusters make a graph of their own, with a table for each part of several slots."""

    plan: Plan = eqx.field(static=True)
    colours: int = eqx.field(static=True)
    parts: int = eqx.field(static=True)
    inner_entries: tuple[Any, ...]  # the tables of the factors within clusters, in the pool
    updates: tuple[Terms, ...]  # a row for each cell, over the factor's other parts
    totals: tuple[Terms, ...]  # a row for each factor, over all its parts
    update_of_cell: Any  # among the rows of all `updates`
    part_of_cell: Any
    colour_of_cell: Any  # clusters of one colour share no factor
    place_of_cell: Any  # in the unary and the parts' tables, raveled and joined
    states_of_cell: Any  # (slots, cells), in the raveled unary; one past its end for no slot


@functools.lru_cache(maxsize=16)
def crossings(structure: Structure, labels: FrozenIndices) -> Crossings:
    return _Builder(structure, labels.array).finished()


class _Builder:
    def __init__(self, structure: Structure, labels: np.ndarray) -> None:
        self.structure, self.labels = structure, labels
        self.real = np.arange(structure.width) < structure.states[:, None]
        self.inner: list[tuple[np.ndarray, np.ndarray]] = []  # scopes, entries
        self.parts: list[tuple[np.ndarray, tuple[int, ...]]] = []  # scopes, widths
        self.updates: list[Terms] = []
        self.totals: list[Terms] = []
        self.neighbours: list[np.ndarray] = []
        self.cells = self.bytes = entries = factors = 0
        for group in structure.groups:
            own, size = labels[group.scopes], math.prod(group.widths)
            # Each slot is marked with the first one in its cluster.
            same = own[:, :, None] == own[:, None, :]
            patterns, kinds = np.unique((same.cumsum(2) == 0).sum(2), axis=0, return_inverse=True)
            for kind, pattern in enumerate(patterns):
                rows = np.flatnonzero(kinds == kind)
                self._charge(len(rows) * size * max(1, len(set(pattern))) ** 2)
                places = entries + size * rows[:, None] + np.arange(size)
                if group.arity > 1 and not pattern.any():
                    self.inner.append((group.scopes[rows], places.reshape(-1, *group.widths)))
                else:
                    self._cross(group.scopes[rows], group.widths, pattern, places, factors + rows)
            entries, factors = entries + size * group.size, factors + group.size

    def _charge(self, links: int) -> None:
        self.bytes += _BYTES_A_LINK * links
        if self.bytes > MOST_BYTES_COMPILED:
            raise ValueError(
                "this graph's tables are too large for Clusters, which may take "
                f"{size_in_words(MOST_BYTES_COMPILED)}; use the factorised family"
            )

    def _cross(
        self,
        scopes: np.ndarray,
        widths: tuple[int, ...],
        pattern: np.ndarray,
        entries: np.ndarray,
        factors: np.ndarray,
    ) -> None:
        """Factors whose slots fall into parts in the same way."""
        count, parts = len(scopes), [np.flatnonzero(pattern == p) for p in np.unique(pattern)]
        entries = np.where(possible_entries(self.real, scopes, widths), entries, NO_ENTRY)
        cells = np.zeros((len(parts), count, *widths), np.int32)
        for own, slots in zip(cells, parts, strict=True):
            shape = [width if slot in slots else 1 for slot, width in enumerate(widths)]
            size = count * math.prod(shape)
            own[...] = self.cells + np.arange(size).reshape(count, *shape)
            self.parts.append((scopes[:, slots], tuple(widths[slot] for slot in slots)))
            self.cells += size
        joined = np.concatenate([entries.reshape(1, count, *widths), cells], dtype=np.int32)

        def terms(arrays: np.ndarray, kept: Sequence[int]) -> Terms:
            summed = [slot for slot in range(len(widths)) if slot not in kept]
            size = math.prod(widths[slot] for slot in kept)
            arrays = arrays.transpose(0, *(2 + s for s in summed), 1, *(2 + s for s in kept))
            arrays = arrays.reshape(len(arrays), -1, count * size)
            return Terms(arrays[0], arrays[1:], np.repeat(factors, size))

        self.totals.append(terms(joined, []))
        for number, slots in enumerate(parts):
            self.updates.append(terms(np.delete(joined, 1 + number, 0), slots.tolist()))
        self.neighbours.append(self.labels[scopes[:, np.unique(pattern)]])

    def finished(self) -> Crossings:
        width, end = self.structure.width, self.real.size
        colour = colours(
            _graph_of(np.ones(self.labels.max() + 1, int), 1, [(s, ()) for s in self.neighbours])
        )
        by_widths = defaultdict(list)
        for number, (_, widths) in enumerate(self.parts):
            by_widths[widths].append(number)
        states = [_unary_places(scopes, widths, width) for scopes, widths in self.parts]
        places, tables = [own[0] for own in states], [(s, e.shape) for s, e in self.inner]
        for widths, numbers in by_widths.items():
            if len(widths) > 1:
                for number in numbers:
                    places[number] = np.arange(end, end := end + len(places[number]))
                scopes = np.concatenate([self.parts[number][0] for number in numbers])
                tables.append((scopes, (len(scopes), *widths)))

        graph = _graph_of(self.structure.states, width, tables)
        plan = planned(graph, self.real, MOST_BYTES_COMPILED, repeated=False)
        if plan.cost.bytes > MOST_BYTES_COMPILED:
            raise ValueError(
                f"a cluster is too wide to sum exactly: its junction tree has width "
                f"{plan.cost.width} and needs {size_in_words(plan.cost.bytes)}; use smaller ones"
            )
        sizes = _joined([np.full(len(s), math.prod(widths)) for s, widths in self.parts])
        leaders = _joined([scopes[:, 0] for scopes, _ in self.parts])
        slots = max(map(len, states), default=1)
        updates, rows = _in_buckets(self.updates)
        found = Crossings(
            plan=plan,
            colours=int(colour.max()) + 1,
            parts=len(sizes),
            inner_entries=tuple(entries.astype(np.int32) for _, entries in self.inner),
            updates=updates,
            totals=_in_buckets(self.totals)[0],
            update_of_cell=rows,
            part_of_cell=np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
            colour_of_cell=np.repeat(colour[self.labels[leaders]], sizes),
            place_of_cell=_joined(places),
            states_of_cell=_joined(
                [_padded(own, [slots], self.real.size) for own in states], slots
            ),
        )
        with jax.ensure_compile_time_eval():
            return jax.device_put(found)


def _graph_of(states: np.ndarray, width: int, tables: Sequence[tuple]) -> Structure:
    groups = (Group("", FrozenIndices(scopes, "scopes"), shape) for scopes, shape in tables)
    return Structure(FrozenIndices(states, "states"), width, tuple(groups))


def _unary_places(scopes: np.ndarray, widths: tuple[int, ...], width: int) -> np.ndarray:
    """(slots, cells): where each slot's state lies in the raveled unary."""
    states = np.indices(widths).reshape(len(widths), 1, -1)
    return (width * scopes.T[:, :, None] + states).reshape(len(widths), -1)


def _joined(arrays: Sequence[np.ndarray], *leading: int) -> np.ndarray:
    return np.concatenate([np.zeros((*leading, 0), int), *arrays], axis=-1, dtype=np.int32)


def _padded(x: np.ndarray, leading: Sequence[int], fill: int) -> np.ndarray:
    edges = [(0, size - own) for size, own in zip(leading, x.shape, strict=False)]
    return np.pad(x, edges + [(0, 0)] * (x.ndim - len(edges)), constant_values=fill)


def _in_buckets(blocks: Sequence[Terms]) -> tuple[tuple[Terms, ...], np.ndarray]:
    """Blocks of about as many terms joined, to compile fewer kernels; and where each row went."""
    buckets: dict[int, list[int]] = defaultdict(list)
    starts = np.cumsum([0, *(len(b.factors) for b in blocks)])
    for number, block in enumerate(blocks):
        buckets[math.ceil(math.log2(len(block.entries)))].append(number)
    found, rows = [], []
    for numbers in buckets.values():
        own = [blocks[number] for number in numbers]
        parts, terms = np.max([block.cells.shape[:2] for block in own], axis=0).tolist()
        entries = [_padded(block.entries, [terms], NO_ENTRY) for block in own]
        cells = [
            _padded(_padded(b.cells, [parts], NEUTRAL_CELL), [parts, terms], NO_CELL) for b in own
        ]
        factors = _joined([block.factors for block in own])
        found.append(Terms(_joined(entries, terms), _joined(cells, parts, terms), factors))
        rows += [np.arange(starts[number], starts[number + 1]) for number in numbers]
    return tuple(found), np.argsort(_joined(rows)).astype(np.int32)
