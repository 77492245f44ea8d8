"""Small groups of any shapes as one list of table entries.

Real files have dozens of table shapes. A list needs no padding and compiles as one kernel, which
more than pays for reading each entry through an index.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.decoding.chunks import Seating, seat
from alphamp.discrete.decoding.parts import Frame, Part, Shifted, at, comparable, less_top
from alphamp.graph.layout import Indices
from alphamp.graph.structure import Structure
from alphamp.graph.wiring import take
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD


class Listed(Part):
    """Scopes are padded to one arity. A *term* is a table entry as one of its edges sees it."""

    groups: tuple[int, ...] = eqx.field(static=True)
    shape: tuple[int, int] = eqx.field(static=True)  # of a chunk's result
    addresses: Indices  # of each entry, in the groups' raveled tables
    factors: Indices  # of each entry
    starts: Indices  # of each factor, its first entry
    scopes: Indices  # (arity, factors)
    strides: Indices  # likewise; zero on padding
    # Each is (chunks, terms).
    entries: Indices  # one past the last on padding
    targets: Indices  # in the raveled result
    inputs: tuple[Indices, ...]  # for each other slot, in the raveled messages

    def __init__(
        self, structure: Structure, numbers: Sequence[int], edges: Seating, frame: Frame
    ) -> None:
        groups = [structure.groups[number] for number in numbers]
        arity = max(1, *(group.arity for group in groups))

        def joined(arrays: Sequence[np.ndarray], fill: int) -> np.ndarray:
            padded = (
                np.pad(x, [(0, arity - len(x)), (0, 0)], constant_values=fill) for x in arrays
            )
            return np.concatenate(list(padded), axis=1).astype(int)

        scopes = joined([group.scopes.T for group in groups], -1)
        counts = np.where(scopes < 0, 1, structure.states[scopes])
        sizes, strides = counts.prod(axis=0), _strides(counts)
        self.groups, self.starts = tuple(numbers), np.cumsum(sizes) - sizes
        self.scopes, self.strides = np.maximum(scopes, 0), np.where(scopes < 0, 0, strides)
        self.factors = factor = np.repeat(np.arange(len(sizes)), sizes)
        states = (np.arange(len(factor)) - self.starts[factor]) // strides[:, factor]
        states %= counts[:, factor]

        widths = joined([np.tile(np.array(g.widths)[:, None], g.size) for g in groups], 1)
        owns_table = np.concatenate([(np.arange(g.size) == 0) | (not g.is_shared) for g in groups])
        first = np.cumsum(widths.prod(axis=0) * owns_table) - widths.prod(axis=0)
        self.addresses = first[factor] + (states * _strides(widths)[:, factor]).sum(axis=0)

        ends = np.cumsum([group.scopes.size for group in groups])
        by_group = zip(np.split(edges.seats, ends[:-1]), groups, strict=True)
        seats = joined([own.reshape(group.arity, group.size) for own, group in by_group], 0)
        rows = joined([frame.message_rows[number] for number in numbers], frame.shape[0] - 1)
        shape = (edges.items.shape[1], structure.width)
        self.shape = shape if frame.rows.state_axis else (shape[1], shape[0])

        # In this order neighbouring terms rarely have one target, and need not wait for each other.
        entry, slot = np.nonzero(scopes.T[factor] >= 0)
        order = np.argsort(entry - self.starts[factor[entry]], kind="stable")
        entry, slot = entry[order], slot[order]
        terms = seat(frame.chunk[scopes[slot, factor[entry]]], len(edges.items)).items
        entry, slot = entry[terms], slot[terms]
        self.entries = np.where(terms < 0, len(factor), entry)
        self.targets = _raveled(seats[slot, factor[entry]], states[slot, entry], shape, frame.rows)
        self.inputs = tuple(
            _raveled(rows[other, factor[entry]], states[other, entry], frame.shape, frame.rows)
            for other in (k + (k >= slot) for k in range(arity - 1))
        )

    def shifted(self, tables: Sequence[jax.Array]) -> Shifted:
        pool = jnp.concatenate([tables[number].ravel() for number in self.groups])
        entries = take(pool, self.addresses, 0)
        tops = scatter_max(len(self.starts), self.factors, comparable(entries))
        values = less_top(entries, take(tops, self.factors, 0))
        return Shifted(values, take(jnp.append(values, DEAD), self.entries, 0), tops)

    def contract(self, weights: Any, messages: jax.Array, chunk: jax.Array) -> list[jax.Array]:
        heard = (take(messages.ravel(), at(indices, chunk), 0) for indices in self.inputs)
        terms = sum(heard, at(weights, chunk))
        best = scatter_max(self.shape[0] * self.shape[1], at(self.targets, chunk), terms)
        return [best.reshape(self.shape)]

    def scores(self, shifted: Shifted, assignment: jax.Array) -> jax.Array:
        values = shifted.values
        pairs = zip(self.scopes, self.strides, strict=True)
        offsets = (take(assignment, scope, 0) * stride for scope, stride in pairs)
        return take(values, sum(offsets, self.starts), 0)


def scatter_max(length: int, indices: jax.Array, values: jax.Array) -> jax.Array:
    lowest = jnp.full(length, DEAD, values.dtype)
    return lowest.at[indices].max(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _strides(widths: np.ndarray) -> np.ndarray:
    """C-order strides of the shapes that are the columns."""
    return np.cumprod(widths[::-1], axis=0)[::-1] // widths


def _raveled(row: np.ndarray, state: np.ndarray, shape: tuple[int, int], rows: Rows) -> np.ndarray:
    return row * shape[1] + state if rows.state_axis else state * shape[0] + row
