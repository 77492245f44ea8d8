"""The result of inference on a discrete graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.factor_beliefs import slot_marginals, statistic_means, table_marginals
from alphamp.discrete.form import Messages
from alphamp.factors.table import Table
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.meshes import batched_like
from alphamp.numerics.modules import Record
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.status import Status


class Beliefs(Record):
    """Marginals and log Z, and how the solve went. Under `vmap` every field gains a leading axis.

    Attributes:
        marginals: (*shape, K) probabilities; padded and impossible states are exactly 0.
        log_marginals: their logs, which stay accurate where the probabilities underflow.
        log_z: the estimate of the log partition function.
        local_log_z: (*shape,) terms that sum to `log_z`. Subtracting term by term keeps the digits
            that a difference of two large totals would lose.
        status: a `Status` value.
        converged: whether the messages are a fixed point, to the tolerance.
        steps: the number of updates applied.
        residual: the largest undamped change that one more update would make to a log message.
        is_exact: whether this is the junction tree's answer, or that of a converged solve at
            alpha = 1 on a graph without cycles.
        method: the family or algorithm behind the result, in words. It is static.

    `beliefs["rain"]` is the marginal of a named variable, without padding.
    """

    marginals: jax.Array
    log_marginals: jax.Array
    log_z: jax.Array
    local_log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    is_exact: jax.Array
    # What a warm start and the factor marginals need.
    messages: Messages
    graph: DiscreteModel
    alphas: Any
    temperature: Any
    method: str = eqx.field(static=True, default="factorised", kw_only=True)

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        """(F, K1, .., Kn) probabilities by group, or a structured kind's compact form.

        Each is computed when it is looked up.
        """
        return LazyGroups(self.graph.group_names, self._group_marginals)

    def __getitem__(self, name: str) -> jax.Array:
        if not isinstance(name, str):
            raise TypeError("beliefs[..] takes a variable's name; for an index, use .marginals")
        return self._marginal(self._single_graph().index(name))

    __iter__ = None  # or Python would iterate through `__getitem__`

    def probability(self, variable: Any, state: Any) -> jax.Array:
        """The marginal probability of one state; each is a name or an index."""
        graph = self._single_graph()
        return self._marginal(graph.index(variable))[..., graph.state_index(variable, state)]

    def factor_marginal(self, factor: str | Sequence[Any]) -> jax.Array:
        """One factor's marginal without padding, by its name or by its variables in order."""
        graph = self._single_graph()
        group, row = graph.locate(factor)
        own, marginals = graph.factors[group], self.factor_marginals[group]
        if isinstance(own, Table):
            return marginals[(..., row, *map(slice, graph.structure.states[own.scopes[row]]))]
        axis = self.status.ndim
        is_matrix = marginals.shape[axis] != len(own.scopes)
        return jnp.take(jax.lax.collapse(marginals, axis, axis + 1 + is_matrix), row, axis)

    def to_dict(self) -> dict[Any, dict[Any, Any]]:
        """{variable: {state: probability}}, by name where there are names."""
        graph = self._single_graph()
        marginals = np.asarray(self.marginals).reshape(*self.status.shape, -1, graph.width)
        rows = np.moveaxis(marginals, (-2, -1), (0, 1)).tolist()
        return {
            name: dict(zip(graph.labels(index), rows[index], strict=False))
            for index, name in enumerate(graph.names or range(len(rows)))
        }

    def _marginal(self, index: int) -> jax.Array:
        graph = self._single_graph()
        place = np.unravel_index(index, graph.shape)
        return self.marginals[(..., *place, slice(graph.structure.states[index]))]

    def _single_graph(self) -> FactorGraph:
        if not isinstance(self.graph, FactorGraph):
            raise TypeError("a stack keeps no names; index .marginals by [member, variable]")
        return self.graph

    def _member_by_member(self, of_one: Callable) -> Any:
        for _ in range(self.status.ndim):
            of_one = jax.vmap(of_one)
        return of_one(batched_like(self, self.status))

    def _group_marginals(self, number: int) -> jax.Array:
        is_bp = isinstance(self.alphas, float) and self.alphas == 1

        def of_one(beliefs: Beliefs) -> jax.Array:
            graph, alphas = beliefs.graph, beliefs.alphas
            alpha = alphas[number] if isinstance(alphas, tuple) else alphas
            group = graph.groups[number]
            kind, settings = graph.kind_of(number), (alpha, beliefs.temperature)
            rows = graph.plan.message_rows[number]
            state = graph.plan.layout, beliefs.messages, beliefs.log_marginals, group.scopes, rows
            if kind is None:
                arity = group.scopes.shape[1]
                marginals = table_marginals(*state, group.log_table, *settings, arity=arity)
            elif kind.statistic is None:
                marginals = slot_marginals(beliefs.marginals, group.scopes)
            else:
                own = None if is_bp else alpha
                marginals = kind.summary(statistic_means(*state, kind.tuned(), own, settings[1]))
            marginals = graph.without_padding(number, marginals)
            return jnp.where(
                beliefs.status == Status.OK, marginals, jax.lax.stop_gradient(marginals)
            )

        return self._member_by_member(of_one)

    def __repr__(self) -> str:
        if not hasattr(self.status, "ndim") or is_traced(self.status):
            return "Beliefs(traced)"
        if self.status.ndim:
            solved = int((self.status == Status.OK).sum())
            return f"Beliefs(marginals={self.marginals.shape}, {solved} of {self.status.size} OK)"
        return (
            f"Beliefs(marginals={self.marginals.shape}, log_z={self.log_z:.6g}, "
            f"status={Status(int(self.status)).name}, steps={self.steps}, is_exact={self.is_exact})"
        )


class LazyGroups(Mapping[str, jax.Array]):
    def __init__(self, names: Sequence[str], compute: Callable[[int], jax.Array]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        self._compute = compute

    def __getitem__(self, name: str) -> jax.Array:
        if name not in self:
            raise KeyError(f"there is no group {name!r}; the groups are {list(self)}")
        return self._compute(self._numbers[name])

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return f"factor marginals of the groups {list(self)}"


def _computed(lazy: Any) -> tuple[list[jax.Array], tuple[str, ...]]:
    return list(lazy.values()), tuple(lazy)


def _as_dict(names: Any, values: Any) -> Any:
    return dict(zip(names, values, strict=True))


# Leaving a jitted function counts as asking for every group.
jax.tree_util.register_pytree_node(LazyGroups, _computed, _as_dict)
