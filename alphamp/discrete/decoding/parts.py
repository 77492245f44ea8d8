"""What the search needs from a set of factors, and the part that serves a group of tables.

An *edge* joins a factor to one of its variables, and owns a row of the message array. A factor kind
with a faster max-contraction than its table's joins the search as another `Part`.
"""

import abc
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.decoding.chunks import Seating
from alphamp.discrete.potentials import below_top, usable
from alphamp.factors import dense
from alphamp.factors.table import real_entries
from alphamp.graph.layout import Indices
from alphamp.graph.structure import Structure
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import larger, smaller
from alphamp.numerics.folding import LONGEST_UNROLLED
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD

# A smaller shared table is copied for each factor, so that its slots can share a kernel.
_MOST_COPIED_ENTRIES = 50_000


class Shifted(NamedTuple):
    """A part's parameters, with each factor's largest entry taken out."""

    values: jax.Array  # the entries, or typical ones
    weights: Any  # the same, arranged for `contract`
    tops: jax.Array  # one a factor: `DEAD` if it allows nothing, +inf if it holds NaN or +inf


class Frame(NamedTuple):
    """Where the schedule has put things, for the parts to plan their reads by."""

    rows: Rows
    shape: tuple[int, int]  # messages and states; the last message is always zero
    chunk: np.ndarray  # of each variable
    message_rows: dict[int, np.ndarray]  # for each group, (arity, factors)


class Part(eqx.Module):
    @abc.abstractmethod
    def shifted(self, tables: Sequence[jax.Array]) -> Shifted: ...

    @abc.abstractmethod
    def contract(self, weights: Any, messages: jax.Array, chunk: jax.Array) -> list[jax.Array]:
        """For each edge of a chunk, the maximum of its factor plus the other edges' messages."""

    @abc.abstractmethod
    def scores(self, shifted: Shifted, assignment: jax.Array) -> jax.Array:
        """The shifted log-potential of each factor."""


def at(x: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def row_maxima(x: jax.Array, rows: Rows) -> jax.Array:
    """`rows.max`, but in one kernel however long the rows are."""
    is_short = x.shape[rows.state_axis] <= LONGEST_UNROLLED
    return materialise(rows.max(x) if is_short else x.max(rows.state_axis, keepdims=True))


def comparable(values: jax.Array) -> jax.Array:
    """Values with +inf for NaN and `DEAD` for -inf, so that their maximum reveals both."""
    return larger(smaller(values, jnp.inf), DEAD)


def less_top(values: jax.Array, top: jax.Array) -> jax.Array:
    return materialise(below_top(values, usable(top), None))


def table_runs(structure: Structure, number: int) -> list[dense.Run]:
    """The slots of a group, in runs that can share a kernel."""
    group = structure.groups[number]
    keys = range(group.arity) if _stays_shared(structure, number) else group.widths
    return [tuple(run) for _, run in itertools.groupby(range(group.arity), keys.__getitem__)]


def _stays_shared(structure: Structure, number: int) -> bool:
    group = structure.groups[number]
    is_large = group.size > 1 and group.size * math.prod(group.widths) > _MOST_COPIED_ENTRIES
    return group.is_shared and is_large


class Tables(Part):
    """One group, contracted as dense arrays."""

    group: int = eqx.field(static=True)
    widths: tuple[int, ...] = eqx.field(static=True)
    runs: tuple[dense.Run, ...] = eqx.field(static=True)
    rows: Rows = eqx.field(static=True)
    scopes: Indices  # (arity, factors)
    counts: Indices | None  # (tables, arity) states that are not padding, unless all are
    # For each run, (chunks, edges) rows of its arranged tables; None if one row serves all.
    chosen: tuple[Indices | None, ...]
    inputs: tuple[tuple[Indices, ...], ...]  # likewise, the messages of each other slot

    def __init__(
        self, structure: Structure, number: int, seatings: Sequence[Seating], frame: Frame
    ) -> None:
        group = structure.groups[number]
        self.group, self.widths, self.rows = number, group.widths, frame.rows
        self.runs = tuple(table_runs(structure, number))
        self.scopes = group.scopes.T
        counts = structure.states[group.scopes]
        counts = counts.max(axis=0, keepdims=True) if group.is_shared else counts
        self.counts = None if (counts == group.widths).all() else counts

        chosen, inputs = [], []
        for run, seating in zip(self.runs, seatings, strict=True):
            edge = np.maximum(seating.items, 0)
            within, factor = np.divmod(edge, group.size)
            others = (k + (k >= run[0] + within) for k in range(group.arity - 1))
            inputs.append(tuple(frame.message_rows[number][slot, factor] for slot in others))
            own = within if group.is_shared else edge
            chosen.append(None if _stays_shared(structure, number) else own)
        self.chosen, self.inputs = tuple(chosen), tuple(inputs)

    def shifted(self, tables: Sequence[jax.Array]) -> Shifted:
        table = tables[self.group].reshape(-1, *self.widths)
        if self.counts is not None:
            table = jnp.where(real_entries(table.shape, self.counts), table, DEAD)
        table = table.reshape(len(table), -1)
        tops = row_maxima(comparable(table), Rows(1))
        values = less_top(table, tops)

        axis, weights = 1 + self.rows.row_axis, []
        stacks = dense.arrange(self.rows.oriented(values), self.widths, self.runs, self.rows)
        for stack, chosen in zip(stacks, self.chosen, strict=True):
            is_shared = chosen is None
            weights.append(stack if is_shared else jnp.moveaxis(take(stack, chosen, axis), axis, 0))
        return Shifted(values, weights, jnp.broadcast_to(tops.ravel(), self.scopes.shape[1]))

    def contract(self, weights: Any, messages: jax.Array, chunk: jax.Array) -> list[jax.Array]:
        rows, results = self.rows, []
        for run, stack, chosen, inputs in zip(
            self.runs, weights, self.chosen, self.inputs, strict=True
        ):
            widths = self.widths[: run[0]] + self.widths[run[0] + 1 :]
            heard = [
                rows.resized(take(messages, at(indices, chunk), rows.row_axis), width, DEAD)
                for indices, width in zip(inputs, widths, strict=True)
            ]
            best = dense.max_sum(stack if chosen is None else at(stack, chunk), heard, rows)
            results.append(rows.resized(materialise(best), messages.shape[rows.state_axis], DEAD))
        return results

    def scores(self, shifted: Shifted, assignment: jax.Array) -> jax.Array:
        values = shifted.values
        index = jnp.arange(self.scopes.shape[1]) % len(values)
        for scope, width in zip(self.scopes, self.widths, strict=True):
            index = index * width + take(assignment, scope, 0)
        return take(values.ravel(), index, 0)
