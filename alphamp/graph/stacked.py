"""Unlike graphs padded to one shape, with their structure held as data."""

from collections.abc import Hashable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.graph.evidence import observed_unary
from alphamp.graph.model import DiscreteModel, with_fields
from alphamp.graph.planning import Plan


class StackedTable(eqx.Module):
    """A group of a stack: (B, F, n) scopes, (B, F, K, .., K) tables, and a (B, F) mask."""

    log_table: jax.Array
    scopes: jax.Array
    mask: jax.Array


class Stack(DiscreteModel):
    """B graphs, made by `stack`. Under `jax.vmap` it is one padded graph, without the axis B.

    Attributes:
        unary: (B, N, K). Variable i of graph b, in flat order, is at [b, i].
        states: (B, N) state counts; 0 for padding.
        mask: (B, N), true for real variables.
        factors: the groups by name, each with `scopes`, `log_table` and `mask`.

    Whatever padding holds is ignored, NaN included, and its gradient is exactly 0.
    """

    unary: jax.Array
    groups: tuple[StackedTable, ...]
    states: jax.Array
    plan: Plan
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
    def solver_tables(self) -> tuple[jax.Array, ...]:
        """Of one graph: zero for padded factors, and on padded states a copy of a real entry."""
        tables = []
        for number, group in enumerate(self.groups):
            table, arity = group.log_table, group.scopes.shape[-1]
            corner = table[(slice(None), *[slice(1)] * arity)]
            for slot, counts in enumerate(self.states[group.scopes].T, start=1):
                state = jax.lax.broadcasted_iota(jnp.int32, table.shape, slot)
                table = jnp.where(
                    state < jnp.expand_dims(counts, range(1, arity + 1)), table, corner
                )
            tables.append(self.without_padding(number, table))
        return tuple(tables)

    def without_padding(self, group: int, values: jax.Array) -> jax.Array:
        mask = self.groups[group].mask
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, values.ndim)), values, 0)

    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> "Stack":
        """The same graphs with other parameters, in the padded shapes.

        `factors` maps a group's name to its log-potentials, or to one (K, .., K) table for all.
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
            table, group = as_parameter(table, f"group {name!r}"), groups[name]
            full = group.log_table.shape
            if table.shape not in (full, shared := full[group.mask.ndim :]):
                raise ValueError(
                    f"group {name!r}: log_table has shape {table.shape}, but this stack needs "
                    f"{full}, or {shared} for a shared table"
                )
            groups[name] = with_fields(group, log_table=jnp.broadcast_to(table, full))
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
