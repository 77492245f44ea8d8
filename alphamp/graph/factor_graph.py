"""The discrete model."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.factors.group import FactorGroup
from alphamp.graph import evidence as observations
from alphamp.graph import lookup
from alphamp.graph.colouring import colours
from alphamp.graph.model import DiscreteModel
from alphamp.graph.names import Labels, Names, checked_names, state_labels
from alphamp.graph.planning import Plan, plan
from alphamp.graph.structure import Structure
from alphamp.graph.validation import check_values, checked, described
from alphamp.numerics.modules import Record, with_fields


class FactorGraph(DiscreteModel, Record):
    """A distribution over discrete variables: log p(x) = unaries + factors - log Z.

    Args:
        unary: (*shape, K) log-potentials of the variables, which may be arranged in any shape.
        states: (*shape,) state counts, where they differ from K or there is no `unary`.
            Entries of `unary` and of tables beyond a variable's count are padding, and ignored.
        factors: groups of factors by name. Scopes hold flat variable indices, in C order.
        names: a distinct string for each variable, in flat order.
        state_names: a list of names for each variable, in flat order, or one list for all.
            Their lengths stand in for `states`.

    The leaves are the float parameters. The rest is static, and is compiled once.
    """

    unary: jax.Array | None
    groups: tuple[Any, ...]  # each a `Table` or a `Kind`
    structure: Structure = eqx.field(static=True)

    def __init__(
        self,
        unary: ArrayLike | None = None,
        states: ArrayLike | None = None,
        factors: Mapping[str, FactorGroup] | None = None,
        names: Iterable[str] | None = None,
        state_names: Iterable[Any] | None = None,
    ) -> None:
        self.unary = None if unary is None else as_parameter(unary, "unary")
        labels = None
        if state_names is not None:
            labels, states = _labels_and_states(state_names, self.unary, states)
        counts, width = _state_counts(self.unary, states)
        is_named = names is not None or labels is not None
        naming = checked_names(names, counts.array, labels) if is_named else None
        factors = {} if factors is None else factors
        self.structure = _structure(counts, width, factors, naming)
        self.groups = tuple(factors.values())
        check_values(self.structure, self.unary, self.groups)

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
    def names(self) -> Labels | None:
        """The variables' names, in flat order."""
        return self.structure.names.variables if self.structure.names else None

    @property
    def state_names(self) -> tuple[Labels, ...] | None:
        """The names of each variable's states, in flat order."""
        return self.structure.names.states if self.structure.names else None

    def index(self, variable: Any) -> int:
        """The flat index of a variable, from its name, its flat index or a tuple index."""
        return lookup.variable_index(self.structure, variable)

    def state_index(self, variable: Any, state: Any) -> int:
        """The position of a state. A string is a name, and an integer is a position.

        Among named states, a boolean means the one called true, yes or 1 (false, no or 0).
        Beside a variable's name, an integer that spells another state's name is refused.
        """
        return lookup.state_index(self.structure, variable, state)

    def labels(self, variable: Any) -> Labels | tuple[int, ...]:
        """A variable's state names, or its state numbers if it has none."""
        index = self.index(variable)
        numbers = range(self.structure.states[index])
        return lookup.state_names(self.structure, index) or tuple(numbers)

    def locate(self, factor: str | Sequence[Any]) -> tuple[str, int]:
        """The group and the row of a factor, from its name or from its variables in order.

        In a Bayesian network each conditional table has its child's name.
        """
        return lookup.factor_place(self.structure, factor)

    def scope(self, factor: str | Sequence[Any]) -> Labels | tuple[int, ...]:
        """The variables along the axes of a factor's table, by name if they have names."""
        group, row = self.locate(factor)
        scope, names = self.factors[group].scopes[row], self.names
        indices = scope[scope >= 0].tolist()
        return tuple(names[index] for index in indices) if names else tuple(indices)

    @property
    def plan(self) -> Plan:
        return plan(self.structure)

    @property
    def tables(self) -> tuple[Any, ...]:
        if not self.structure.has_kinds:
            return tuple(group.log_table for group in self.groups)
        contracted = self.structure.contracted
        return tuple(
            own.tuned() if n in contracted else own.table(g.widths) if g.formula else own.log_table
            for n, (g, own) in enumerate(zip(self.structure.groups, self.groups, strict=True))
        )

    @property
    def colours(self) -> np.ndarray:
        return colours(self.structure)

    @property
    def has_batched_parameters(self) -> bool:
        """True of a graph that has come out of `vmap`, and can only go back into one."""
        batched_unary = self.unary is not None and self.unary.ndim != len(self.shape) + 1
        return batched_unary or self.structure.shapes != [
            x.shape for x in jax.tree.leaves(self.groups)
        ]

    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> "FactorGraph":
        """A graph with other parameters.

        `factors` maps a name to a new group, or to an array for the same scopes: a table's
        log-potentials, or a kind's first parameter. Groups that it does not name stay, and a new
        name adds a group.
        """
        if unary is not None:
            unary = as_parameter(unary, "unary")
            if unary.shape != (*self.shape, self.width):
                raise ValueError(
                    f"unary has shape {unary.shape}, but this graph needs "
                    f"{(*self.shape, self.width)}; for a batch, use jax.vmap"
                )
        new_unary = self.unary if unary is None else unary
        if not factors:
            check_values(self.structure, unary, [None] * len(self.groups))
            return with_fields(self, unary=new_unary)
        merged = self.factors
        for name, group in factors.items():
            is_array = name in merged and not isinstance(group, FactorGroup)
            merged[name] = merged[name].with_parameter(group) if is_array else group
        counts, names = self.structure.counts, self._names_in(merged)
        structure = _structure(counts, self.width, merged, names)
        check_values(structure, unary, [g if n in factors else None for n, g in merged.items()])
        return with_fields(
            self, unary=new_unary, groups=tuple(merged.values()), structure=structure
        )

    def _names_in(self, factors: Mapping[str, Any]) -> Names | None:
        """The names that still hold: a group with new scopes loses those of its factors."""
        names, old = self.structure.names, self.structure.groups
        moved = {g.name for g in old if getattr(factors[g.name], "indices", None) != g.indices}
        return names and names.without_groups(moved)

    def observe(self, evidence: Mapping[Any, Any] | ArrayLike) -> "FactorGraph":
        """Condition on observations; `log_z` becomes the log mass of the evidence.

        `evidence` is {variable: state}, by name or by index, or an integer array of the
        variables' shape with -1 for unobserved, which may be traced. Nothing is recompiled.
        """
        if isinstance(evidence, Mapping):
            evidence = observations.as_array(evidence, self.structure, "evidence")
        return self.replace(
            unary=observations.observed_unary(self.full_unary, evidence, self.states)
        )

    def evidence_array(self, rows: Iterable[Mapping[Any, Any]]) -> np.ndarray:
        """Evidence dicts as a (rows, *shape) array, with -1 for unobserved, for `jax.vmap`."""
        return observations.as_rows(rows, self.structure)

    def local_log_potential(self, assignment: Mapping[Any, Any] | ArrayLike) -> jax.Array:
        if isinstance(assignment, Mapping):
            assignment = observations.as_assignment(assignment, self.structure)
        return super().local_log_potential(assignment)

    @property
    def full_unary(self) -> jax.Array:
        """`unary`, or zeros if the graph has none."""
        if self.unary is not None:
            return self.unary
        dtype = np.result_type(*[x.dtype for x in jax.tree.leaves(self.groups)] or [float])
        return as_parameter(np.zeros((*self.shape, self.width), dtype), "unary")

    def __repr__(self) -> str:
        groups = ", ".join(
            f"{g.name!r}: {g.size} of arity {g.arity}" for g in self.structure.groups
        )
        return f"FactorGraph(shape={self.shape}, states<={self.width}, factors={{{groups}}})"


def with_names(graph: FactorGraph, names: Names) -> FactorGraph:
    """The graph under names that a builder has already checked."""
    return with_fields(graph, structure=checked(dataclasses.replace(graph.structure, names=names)))


def _labels_and_states(
    state_names: Any, unary: jax.Array | None, states: Any
) -> tuple[tuple[Labels, ...], Any]:
    if states is not None:
        return state_labels(state_names, np.size(states)), states
    shape = None if unary is None else _state_counts(unary, None)[0].array.shape
    labels = state_labels(state_names, math.prod(shape) if shape else None)
    return labels, np.array([len(own) for own in labels]).reshape(shape or -1)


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


def _structure(
    counts: FrozenIndices, width: int, factors: Mapping[str, Any], names: Names | None
) -> Structure:
    if not isinstance(factors, Mapping):
        raise TypeError('factors must be a dict of groups by name, such as {"pair": Table(..)}')
    groups = tuple(described(name, group, counts) for name, group in factors.items())
    return checked(Structure(counts, width, groups, names))
