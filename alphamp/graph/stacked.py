"""Unlike graphs padded to one shape, with their structure held as data."""

from collections.abc import Hashable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.factors.group import FactorGroup
from alphamp.factors.kind import Kind
from alphamp.factors.table import real_entries
from alphamp.graph.evidence import observed_unary
from alphamp.graph.layout import Layout
from alphamp.graph.model import Compiled, DiscreteModel
from alphamp.graph.planning import Plan
from alphamp.graph.schedule import Schedule
from alphamp.numerics.modules import with_fields


class StackedTable(eqx.Module):
    """A group of a stack: (B, F, n) scopes, (B, F, K, .., K) tables, and a (B, F) mask."""

    log_table: jax.Array
    scopes: jax.Array
    mask: jax.Array


class StackedKind(eqx.Module):
    """A structured group of a stack. Each parameter of `kind` starts with the axes (B, F)."""

    kind: Kind
    scopes: jax.Array
    mask: jax.Array
    table_widths: tuple[int, ...] | None = eqx.field(static=True)  # None unless it is tabulated

    def operand(self) -> Any:
        if self.mask.ndim > 1:
            return jax.vmap(StackedKind.operand)(self)
        if (widths := self.table_widths) is None:
            return self.cleaned()
        return jnp.broadcast_to(self.cleaned().table(widths), (len(self.mask), *widths))

    def cleaned(self) -> Kind:
        return jax.tree.map(lambda x: _masked(self.mask, x), self.kind)

    def replaced(self, name: str, values: ArrayLike) -> "StackedKind":
        """With another first parameter: one for each factor, or one for all."""
        kind = self.kind.with_parameter(values)
        (field, old), (_, new) = next(self.kind.parameters()), next(kind.parameters())
        shared = _fitted(name, field, new, old.shape, self.mask.ndim)
        return with_fields(self, kind=kind.with_parameter(shared))


def _fitted(
    name: str, field: str, values: jax.Array, full: tuple[int, ...], axes: int
) -> jax.Array:
    if values.shape not in (full, full[axes:]):
        raise ValueError(
            f"group {name!r}: {field} has shape {values.shape}, but this stack needs "
            f"{full}, or {full[axes:]} to be shared"
        )
    return jnp.broadcast_to(values, full)


def _masked(mask: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, values.ndim)), values, 0)


def with_real_padding(tables: jax.Array, counts: Any) -> jax.Array:
    """(F, K, .., K) tables, with a copy of a real entry beyond the (F, n) state counts."""
    corner = tables[(slice(None), *[slice(1)] * counts.shape[1])]
    return jnp.where(real_entries(tables.shape, counts), tables, corner)


class _CompiledMember(Compiled):
    """One graph of a stack, whose padding may hold anything."""

    states: jax.Array
    scopes: tuple[jax.Array, ...]
    masks: tuple[jax.Array, ...]

    def operands(self) -> tuple[Layout, jax.Array, tuple[Any, ...]]:
        unary = jnp.pad(_masked(self.states > 0, self.unary), [(0, 1), (0, 0)])
        return self.layout, unary, tuple(map(self._cleaned, self.tables, self.scopes, self.masks))

    def _cleaned(self, table: Any, scopes: jax.Array, mask: jax.Array) -> Any:
        """Zero for padded factors, and on padded states a copy of a real entry."""
        if isinstance(table, Kind):
            return table
        return _masked(mask, with_real_padding(table, self.states[scopes]))

    def real_alphas(self, by_group: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        pairs = zip(self.masks, by_group, strict=True)
        return tuple(jnp.where(mask, alpha, 1) if alpha.ndim else alpha for mask, alpha in pairs)


class Stack(DiscreteModel, eqx.Module):
    """B graphs, made by `stack`. Under `jax.vmap` it is one padded graph, without the axis B.

    Attributes:
        unary: (B, N, K). Variable i of graph b, in flat order, is at [b, i].
        states: (B, N) state counts; 0 for padding.
        mask: (B, N), true for real variables.
        factors: the groups by name, each with `scopes`, `mask`, and `log_table` or `kind`.

    Whatever padding holds is ignored, NaN included, and its gradient is exactly 0.
    """

    unary: jax.Array
    groups: tuple[Any, ...]  # each a `StackedTable` or a `StackedKind`
    states: jax.Array
    plan: Plan
    colours: jax.Array
    schedule: Schedule | None  # None unless every member is a forest
    group_names: tuple[str, ...] = eqx.field(static=True)

    @property
    def mask(self) -> jax.Array:
        return self.states > 0

    @property
    def full_unary(self) -> jax.Array:
        return self.unary

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.states.shape[:-1]

    @property
    def structure(self) -> Hashable:
        return jax.tree.structure(self.plan)

    @property
    def tables(self) -> tuple[Any, ...]:
        return tuple(
            g.operand() if isinstance(g, StackedKind) else g.log_table for g in self.groups
        )

    def kind_of(self, group: int) -> Kind | None:
        own = self.groups[group]
        return own.cleaned() if isinstance(own, StackedKind) else None

    def compiled_in(self, layout: Layout) -> Compiled:
        scopes, masks = tuple(g.scopes for g in self.groups), tuple(g.mask for g in self.groups)
        return _CompiledMember(layout, self.unary, self.tables, self.states, scopes, masks)

    def without_padding(self, group: int, values: jax.Array) -> jax.Array:
        return _masked(self.groups[group].mask, values)

    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> "Stack":
        """The same graphs with other parameters, in the padded shapes.

        `factors` maps a group's name to its log-potentials, or to one (K, .., K) table for all.
        For a structured kind it gives the first parameter, likewise.
        """
        unary = self.unary if unary is None else as_parameter(unary, "unary")
        if unary.shape != self.unary.shape:
            raise ValueError(
                f"unary has shape {unary.shape}, but this stack needs {self.unary.shape}"
            )
        groups = self.factors
        for name, table in (factors or {}).items():
            if name not in groups:
                raise ValueError(f"there is no group {name!r}; the groups are {list(groups)}")
            if isinstance(table, FactorGroup):
                raise TypeError(f"group {name!r}: a stack keeps its scopes, so pass only an array")
            table, group = as_parameter(table, f"group {name!r}"), groups[name]
            if isinstance(group, StackedKind):
                groups[name] = group.replaced(name, table)
                continue
            table = _fitted(name, "log_table", table, group.log_table.shape, group.mask.ndim)
            groups[name] = with_fields(group, log_table=table)
        return with_fields(self, unary=unary, groups=tuple(groups.values()))

    def observe(self, evidence: Any) -> "Stack":
        """Condition on a (B, N) integer array, with -1 for unobserved. Padding is ignored."""
        if isinstance(evidence, Mapping):
            raise TypeError(
                "a stack takes evidence as an array; for a dict, observe before stacking"
            )
        return self.replace(unary=observed_unary(self.unary, evidence, self.states))

    def __repr__(self) -> str:
        shapes = {name: group.scopes.shape for name, group in self.factors.items()}
        return f"Stack(unary={self.unary.shape}, scopes={shapes})"
