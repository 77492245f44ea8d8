"""Results on a graph's expansion into tables, in terms of the graph itself."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.beliefs import Beliefs, LazyGroups
from alphamp.discrete.factor_beliefs import slot_marginals
from alphamp.graph.expansion import cropped, expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, on_device


class ExpandedBeliefs(Beliefs):
    """Whatever else `inner` answers, such as `weights` or `clusters`, this does too."""

    inner: Any

    @staticmethod
    def of(graph: FactorGraph, inner: Beliefs) -> Any:
        if not graph.structure.has_kinds:
            return inner
        xp = array_module(inner.log_z)
        local = xp.asarray(inner.local_log_z).ravel()
        local = local[: graph.states.size] + local[graph.states.size :].sum() / graph.states.size
        own = [cropped(xp.asarray(x), graph) for x in (inner.marginals, inner.log_marginals)]
        fields: tuple = (
            *on_device((*own, inner.log_z, local.reshape(graph.shape))),
            *(inner.status, inner.converged, inner.steps, inner.residual, inner.is_exact),
            *((), with_fields(graph, unary=graph.full_unary), 1.0, inner.temperature, inner),
        )
        return ExpandedBeliefs(*fields, method=inner.method)

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def entropy(self) -> jax.Array:
        # Auxiliary variables with an entropy of their own are refused here.
        self._member_by_member(lambda own: expanded(own.graph, summing=False).graph.groups)
        return self.inner.entropy

    def joint(self, *variables: Any) -> jax.Array:
        if len(variables) == 1 and isinstance(variables[0], list):
            (variables,) = variables
        return self.inner.joint(*map(self._single_graph().index, variables))

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        return LazyGroups(self.graph.group_names, self._group_marginals)

    def _group_marginals(self, number: int) -> jax.Array:
        name, kind = self.graph.group_names[number], self.graph.kind_of(number)
        if kind is None:
            return self.inner.factor_marginals[name]
        return self._member_by_member(lambda own: _compact(own, name))


def _compact(beliefs: ExpandedBeliefs, name: str) -> jax.Array:
    """The slopes of log Z in the tables are their marginals, and lead back to the parameters."""
    graph = beliefs._single_graph()
    kind, marginals = graph.factors[name], beliefs.inner.factor_marginals
    if kind.statistic is None:
        return slot_marginals(beliefs.marginals, kind.scopes)
    given = getattr(kind, kind.statistic)
    each = getattr(kind.by_factor(len(kind.scopes)), kind.statistic)

    def mean_log_potential(values: jax.Array) -> jax.Array:
        own = values.reshape(given.shape) if values.size == given.size else values
        expansion = expanded(graph.replace(factors={name: kind.replace(**{kind.statistic: own})}))
        pieces = (new for new, origin in expansion.origins.items() if origin.group == name)
        tables = ((marginals[new], expansion.graph.factors[new].log_table) for new in pieces)
        return jnp.sum(jnp.stack([(p * jnp.where(p > 0, table, 0)).sum() for p, table in tables]))

    return kind.summary(jax.grad(mean_log_potential)(each))
