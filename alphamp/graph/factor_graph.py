"""The discrete model."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.factors.table import Table
from alphamp.graph import evidence as observations
from alphamp.graph.model import DiscreteModel, with_fields
from alphamp.graph.planning import Plan, plan
from alphamp.graph.structure import Group, Structure
from alphamp.graph.validation import check_values, checked


class FactorGraph(DiscreteModel, eqx.Module):
    """A distribution over discrete variables: log p(x) = unaries + factors - log Z.

    Args:
        unary: (*shape, K) log-potentials of the variables, which may be arranged in any shape.
        states: (*shape,) state counts, where they differ from K or there is no `unary`.
            Entries of `unary` and of tables beyond a variable's count are padding, and ignored.
        factors: groups of factors by name. Scopes hold flat variable indices, in C order.

    The leaves are the float parameters. The rest is static, and is compiled once.
    """

    unary: jax.Array | None
    groups: tuple[Table, ...]
    structure: Structure = eqx.field(static=True)

    def __init__(
        self,
        unary: ArrayLike | None = None,
        states: ArrayLike | None = None,
        factors: Mapping[str, Table] | None = None,
    ) -> None:
        self.unary = None if unary is None else as_parameter(unary, "unary")
        counts, width = _state_counts(self.unary, states)
        factors = {} if factors is None else factors
        self.structure = _structure(counts, width, factors)
        self.groups = tuple(factors.values())
        check_values(self.structure, self.unary, self.tables)

    @property
    def group_names(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.structure.groups)

    @property
    def states(self) -> np.ndarray:
        """The number of states of each variable."""
        return self.structure.counts.array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.structure.shape

    @property
    def width(self) -> int:
        """K, the length of the state axis of `unary` and of marginals."""
        return self.structure.width

    @property
    def plan(self) -> Plan:
        return plan(self.structure)

    @property
    def has_batched_parameters(self) -> bool:
        """True of a graph that has come out of `vmap`, and can only go back into one."""
        shapes = zip(self.tables, self.structure.groups, strict=True)
        batched_unary = self.unary is not None and self.unary.ndim != len(self.shape) + 1
        return batched_unary or any(table.shape != group.table_shape for table, group in shapes)

    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> "FactorGraph":
        """A graph with other parameters.

        `factors` maps a name to a new `Table`, or to new log-potentials for the same scopes.
        Groups that it does not name stay, and a new name adds a group.
        """
        if unary is not None:
            unary = as_parameter(unary, "unary")
            if unary.shape != (*self.shape, self.width):
                raise ValueError(
                    f"unary has shape {unary.shape}, but this graph needs "
                    f"{(*self.shape, self.width)}; for a batch, use jax.vmap"
                )
        merged, given = self.factors, factors or {}
        for name, group in given.items():
            is_array = name in merged and not isinstance(group, Table)
            merged[name] = merged[name].replace(log_table=group) if is_array else group
        structure = self.structure
        if given:
            structure = _structure(structure.counts, structure.width, merged)
        check_values(
            structure, unary, [g.log_table if n in given else None for n, g in merged.items()]
        )
        new_unary = self.unary if unary is None else unary
        return with_fields(
            self, unary=new_unary, groups=tuple(merged.values()), structure=structure
        )

    def observe(self, evidence: Mapping[Any, Any] | ArrayLike) -> "FactorGraph":
        """Condition on observations; `log_z` becomes the log mass of the evidence.

        `evidence` is {variable: state}, with flat or tuple indices, or an integer array of the
        variables' shape with -1 for unobserved, which may be traced. Nothing is recompiled.
        """
        if isinstance(evidence, Mapping):
            evidence = observations.as_array(evidence, self.structure)
        return self.replace(
            unary=observations.observed_unary(self.full_unary, evidence, self.states)
        )

    @property
    def full_unary(self) -> jax.Array:
        """`unary`, or zeros if the graph has none."""
        if self.unary is not None:
            return self.unary
        dtype = np.result_type(*(table.dtype for table in self.tables)) if self.groups else float
        return as_parameter(np.zeros((*self.shape, self.width), dtype), "unary")

    def __repr__(self) -> str:
        groups = ", ".join(
            f"{g.name!r}: {g.size} of arity {g.arity}" for g in self.structure.groups
        )
        return f"FactorGraph(shape={self.shape}, states<={self.width}, factors={{{groups}}})"


def _state_counts(unary: jax.Array | None, states: Any) -> tuple[FrozenIndices, int]:
    if unary is None:
        if states is None:
            raise ValueError("a graph needs unary or states, to know its variables")
        counts = FrozenIndices(states, "states")
        return counts, int(counts.array.max(initial=1))
    if unary.ndim < 2:
        raise ValueError(f"unary must have shape (*variables, states), not {unary.shape}")
    shape, width = unary.shape[:-1], unary.shape[-1]
    counts = FrozenIndices(np.full(shape, width, np.int32) if states is None else states, "states")
    if counts.array.shape != shape:
        raise ValueError(f"states has shape {counts.array.shape}, but unary needs {shape}")
    return counts, width


def _structure(counts: FrozenIndices, width: int, factors: Mapping[str, Table]) -> Structure:
    if not isinstance(factors, Mapping):
        raise TypeError('factors must be a dict of groups by name, such as {"pair": Table(..)}')
    for name, group in factors.items():
        if not isinstance(group, Table):
            raise TypeError(f"group {name!r} must be a Table, not {type(group).__name__}")
    groups = tuple(Group(name, g.indices, g.log_table.shape) for name, g in factors.items())
    return checked(Structure(counts, width, groups))
