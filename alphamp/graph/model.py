"""What a single graph and a stack of graphs have in common."""

import abc
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.factors.kind import Kind
from alphamp.graph.evidence import checked_states
from alphamp.graph.layout import Layout
from alphamp.numerics.meshes import mesh_jit
from alphamp.numerics.modules import Record, assembled


class Compiled(Record):
    """A model as the kernels see it: arrays only, so that equal shapes share a compilation."""

    layout: Layout
    unary: jax.Array
    tables: tuple[Any, ...]

    @property
    def parameters(self) -> list[jax.Array]:
        return jax.tree.leaves((self.unary, self.tables))

    def operands(self) -> tuple[Layout, jax.Array, tuple[Any, ...]]:
        return self.layout, self.unary, self.tables

    def real_alphas(self, by_group: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        """The alphas, with 1 for factors that are padding."""
        return by_group


class DiscreteModel(abc.ABC):
    # Each is a field of one subclass and a property of the other.
    groups: Any  # a tuple; each has `scopes`
    group_names: Any
    structure: Any  # equal for models whose messages fit each other
    states: Any
    full_unary: Any
    plan: Any
    colours: Any  # of the variables, in flat order; no factor holds one twice

    @abc.abstractmethod
    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> Self: ...

    @abc.abstractmethod
    def observe(self, evidence: Any) -> Self: ...

    @property
    def factors(self) -> dict[str, Any]:
        return dict(zip(self.group_names, self.groups, strict=True))

    @property
    @abc.abstractmethod
    def tables(self) -> tuple[Any, ...]:
        """For each group its log-potentials, or its bare kind if the messages come from that."""

    def kind_of(self, group: int) -> Kind | None:
        """None for a table."""
        own = self.groups[group]
        return own if isinstance(own, Kind) else None

    def compiled(self) -> Compiled:
        return self.compiled_in(self.plan.layout)

    def compiled_in(self, layout: Layout) -> Compiled:
        return assembled(Compiled, layout=layout, unary=self.full_unary, tables=self.tables)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    def without_padding(self, group: int, values: jax.Array) -> jax.Array:
        """`values`, one entry a factor of the group, with zero for factors that are padding."""
        return values

    def log_potential(self, assignment: Mapping[Any, Any] | ArrayLike) -> jax.Array:
        """The unnormalised log-probability of (..., *shape) assignments.

        A graph also takes {variable: state}, with every variable.
        """
        return self.local_log_potential(assignment).sum(self.variable_axes)

    @property
    def variable_axes(self) -> tuple[int, ...]:
        return tuple(range(len(self.batch_shape) - self.states.ndim, 0))

    def local_log_potential(self, assignment: Mapping[Any, Any] | ArrayLike) -> jax.Array:
        """`log_potential` as one term a variable; a factor counts toward its first variable."""
        return _local_log_potential(self, checked_states("assignment", assignment, self.states, 0))


@mesh_jit
def _local_log_potential(model: DiscreteModel, assignment: jax.Array) -> jax.Array:
    if assignment.ndim > model.states.ndim:
        return jax.vmap(_local_log_potential, (None, 0))(model, assignment)
    if model.batch_shape:
        return jax.vmap(_local_log_potential)(model, assignment)
    x, states = assignment.ravel(), model.states.ravel()
    unary = model.full_unary.reshape(len(x), -1)
    terms = jnp.where((x >= 0) & (x < states), unary[jnp.arange(len(x)), x], -jnp.inf)
    terms = jnp.where(states > 0, terms, 0)
    for number, group in enumerate(model.groups):
        (count, arity), chosen = group.scopes.shape, x[group.scopes.T]
        if (kind := model.kind_of(number)) is not None:
            chosen = jnp.where(group.scopes.T < 0, kind.neutral or 0, chosen)
            values = kind.bare().log_potential(chosen)
        else:
            factor = () if group.log_table.ndim == arity else (jnp.arange(count),)
            values = group.log_table[(*factor, *chosen)]
        values, terms = (
            jnp.broadcast_to(values, count),
            terms.astype(jnp.result_type(terms, values)),
        )
        first = group.scopes[:, 0] if arity else jnp.zeros(count, int)
        terms = terms.at[first].add(model.without_padding(number, values))
    return terms.reshape(assignment.shape)
