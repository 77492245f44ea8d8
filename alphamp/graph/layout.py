"""The compiled form of a graph: a few padded shapes, and index arrays that kernels take as data.

Variables fall into *classes* by padded state count, and each class has one message array, with a
row for each (factor, slot) that points into it. Factors fall into *blocks* of one padded table
shape, and each slot of a block owns a contiguous run of rows.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.factors.dense import Run, slot_runs
from alphamp.graph.wiring import Wiring, take
from alphamp.numerics.modules import Record
from alphamp.numerics.rows import Rows

# A NumPy array while it is planned, and a JAX array after.
Indices = Any


class Slot(NamedTuple):
    state_class: int
    start: int


class StateClass(Record):
    width: int = eqx.field(static=True)
    members: Indices | None  # its variables, in its order; None for all, in the user's order
    wiring: Wiring


class Block(Record):
    size: int = eqx.field(static=True)
    widths: tuple[int, ...] = eqx.field(static=True)
    slots: tuple[Slot, ...] = eqx.field(static=True)
    runs: tuple[Run, ...] = eqx.field(static=True)
    # The group that the block consists of, if it is one whole group in its own order.
    group: int | None = eqx.field(static=True)
    # Where each table entry lies in the pool; None if the group's tables serve as they are.
    # A padded state repeats the last real one, which changes neither range nor support.
    entries: Indices | None
    factors: Indices | None  # each factor's number in the whole graph, unless `group` is set
    flipped: Indices | None = None  # which of a group's pairs have their slots the other way round

    @property
    def abreast(self) -> tuple[Run, ...]:
        """Its slots, class by class: `runs`, except that a shared table does not part them."""
        return slot_runs([slot.state_class for slot in self.slots], shared=False)


class KindBlock(Record):
    """A group whose messages come from its kind. Its rows are one run: slot after slot."""

    group: int = eqx.field(static=True)
    shape: tuple[int, int, int] = eqx.field(static=True)  # states, slots and factors
    slots: tuple[Slot] = eqx.field(static=True)
    has_odds: bool = eqx.field(static=True)  # whether its kind's log-odds form can serve
    real: Indices | None  # (slots, factors); false on padding

    runs: ClassVar[tuple[Run, ...]] = ((0,),)

    @property
    def size(self) -> int:
        return self.shape[1] * self.shape[2]


class Layout(Record):
    rows: Rows = eqx.field(static=True)
    classes: tuple[StateClass, ...]
    blocks: tuple[Block, ...]
    group_sizes: tuple[int, ...] = eqx.field(static=True)
    # The groups whose raveled tables, followed by one zero, make the pool.
    pooled: tuple[int, ...] = eqx.field(static=True)
    states: Indices | None  # None if no state is padding
    position: Indices | None  # of each variable in the joined classes; None for the identity
    unary_entries: Indices | None  # the tables of one-variable factors
    unary_variables: Indices | None
    constant_entries: Indices | None  # the factors without a variable
    # On a forest, a bound on the steps of undamped belief propagation; 0 if there is a cycle.
    forest_steps: Any
    # In a stack, which variables are real. One more follows them, which the padded factors join.
    real: Indices | None = None
    kinds: tuple[KindBlock, ...] = ()

    @property
    def every_block(self) -> tuple[Block | KindBlock, ...]:
        """In the order of their rows."""
        return self.blocks + self.kinds

    @property
    def alternates(self) -> bool:
        """Whether the classes are the two sides of a bipartite graph. No others share a width."""
        return len(self.classes) == 2 and self.classes[0].width == self.classes[1].width

    def visible(self, by_variable: jax.Array, fill: float) -> jax.Array:
        """Results, with a stack's padding hidden."""
        if self.real is None:
            return by_variable
        real = jnp.expand_dims(self.real, range(1, by_variable.ndim))
        return jnp.where(real, by_variable[:-1], fill)

    def slots_of(self, block: Block | KindBlock, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        """Cut a block's rows, slot by slot, from one array a class."""
        return [self.rows.part(arrays[s.state_class], s.start, block.size) for s in block.slots]

    def join_runs(self, by_block: Sequence[Sequence[jax.Array]]) -> tuple[jax.Array, ...]:
        """One array a class, from an array for each run of each block."""
        parts: list[list[jax.Array]] = [[] for _ in range(self.linked)]
        for block, arrays in zip(self.every_block, by_block, strict=True):
            for run, array in zip(block.runs, arrays, strict=True):
                parts[block.slots[run[0]].state_class].append(array)
        return tuple(map(self.rows.join, parts))

    def join_slots(self, by_block: Sequence[Sequence[jax.Array]]) -> tuple[jax.Array, ...]:
        """The inverse of `slots_of`, for all blocks."""
        pairs = zip(self.every_block, by_block, strict=True)
        return self.join_runs(
            [[self.rows.join([x[s] for s in run]) for run in b.runs] for b, x in pairs]
        )

    @property
    def linked(self) -> int:
        """The classes that have a message array. Those without a factor come after them."""
        return len({slot.state_class for block in self.every_block for slot in block.slots})

    def split_variables(self, values: jax.Array, fill: float) -> tuple[jax.Array, ...]:
        """From a row a variable in the user's order to one array a class."""
        axis = self.rows.row_axis
        chosen = (
            values if c.members is None else take(values, c.members, axis) for c in self.classes
        )
        return tuple(
            self.rows.resized(x, c.width, fill) for x, c in zip(chosen, self.classes, strict=True)
        )

    def join_variables(self, arrays: Sequence[jax.Array], width: int, fill: float) -> jax.Array:
        """The inverse of `split_variables`."""
        joined = self.rows.join([self.rows.resized(x, width, fill) for x in arrays])
        return joined if self.position is None else take(joined, self.position, self.rows.row_axis)
