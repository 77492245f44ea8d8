"""What one device sees of a split graph: all the variables, and its own factors."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.kind import Kind
from alphamp.graph.layout import Layout
from alphamp.graph.model import Compiled
from alphamp.graph.stacked import Stack, with_real_padding
from alphamp.graph.structure import Structure


class ShareGroup(eqx.Module):
    parameters: Any  # tables, or a bare kind
    scopes: jax.Array
    mask: jax.Array  # false for repeats

    @property
    def log_table(self) -> jax.Array:
        return self.parameters


class _CompiledShare(Compiled):
    """Its `tables` are the groups' parameters as they are stored."""

    states: jax.Array
    scopes: tuple[jax.Array, ...]
    whole: Structure = eqx.field(static=True)

    def operands(self) -> tuple[Layout, jax.Array, tuple[Any, ...]]:
        return self.layout, self.unary, tuple(map(self._operand, range(len(self.tables))))

    def _operand(self, number: int) -> Any:
        """A kind, or tables that are as wide as the one state class."""
        group, table = self.whole.groups[number], self.tables[number]
        if number in self.whole.contracted or not group.size:
            return table
        table = table.table(group.widths) if isinstance(table, Kind) else table
        width = self.layout.classes[0].width
        if not self.whole.is_padded and set(group.widths) <= {width}:
            return table
        table = table[None] if group.is_shared else table
        table = jnp.pad(table, [(0, 0), *((0, width - own) for own in group.widths)])
        if group.is_shared:
            counts = np.max(self.whole.states[group.scopes], axis=0, keepdims=True)
        else:
            counts = self.states.ravel()[self.scopes[number]]
        return with_real_padding(table, counts)


class Share(Stack):
    """Like a member of a stack, it holds its structure as data."""

    whole: Structure = eqx.field(static=True)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def tables(self) -> tuple[Any, ...]:
        return tuple(group.parameters for group in self.groups)

    def kind_of(self, group: int) -> Kind | None:
        own = self.groups[group].parameters
        return own if isinstance(own, Kind) else None

    def compiled_in(self, layout: Layout) -> Compiled:
        scopes = tuple(group.scopes for group in self.groups)
        return _CompiledShare(layout, self.unary, self.tables, self.states, scopes, self.whole)
