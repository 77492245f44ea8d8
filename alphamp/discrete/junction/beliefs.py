"""The result of exact inference."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.beliefs import Beliefs, LazyGroups
from alphamp.discrete.junction.cost import Cost, TooWideError
from alphamp.discrete.junction.queries import UNARIES, Query, ask, is_usable, result_array
from alphamp.factors.table import Table
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.peaks import peaked
from alphamp.numerics.primitives import array_module, is_traced

_JOINT = "\0joint"


class ExactBeliefs(Beliefs):
    """`Beliefs` that also answer joint queries and give the entropy, each when asked for."""

    max_bytes: float = eqx.field(static=True)
    method: str = eqx.field(static=True, default="exact", kw_only=True)

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        if self.messages:  # of a forest's two passes
            return super().factor_marginals
        groups = functools.cache(self._all_groups)
        return LazyGroups(self.graph.group_names, lambda number: groups()[number])

    @property
    def entropy(self) -> jax.Array:
        """Of the whole distribution, in nats; 0 after a failure."""
        return self._member_by_member(_forest_entropy if self.messages else _entropy)

    def joint(self, *variables: Any) -> jax.Array:
        """The (K1, .., Kn) joint marginal of any variables, by name or by index."""
        graph = self._single_graph()
        if len(variables) == 1 and isinstance(variables[0], list):
            (variables,) = variables
        indices = [graph.index(variable) for variable in variables]
        if not 0 < len(set(indices)) == len(indices):
            raise ValueError(f"joint needs one or more distinct variables, not {list(variables)}")
        counts = graph.structure.states[indices].tolist()
        # The table, its plan and its answer take this much, however many states are possible.
        if (needed := 48 * math.prod(counts)) > self.max_bytes:
            raise TooWideError(Cost(len(counts) - 1, needed, needed, True), self.max_bytes)
        # The marginal of an added factor that changes nothing.
        neutral = {_JOINT: Table(np.array([indices]), np.zeros(counts, np.float32))}

        def of_one(beliefs: ExactBeliefs) -> jax.Array:
            joined = beliefs._single_graph().replace(factors=neutral)
            last = len(joined.groups)
            _, (marginals,) = _marginals(joined, range(last, last + 1), self.max_bytes)
            return result_array(marginals[0], joined)

        return self._member_by_member(of_one)

    def _all_groups(self) -> list[jax.Array]:
        """One more solve finds all the factor marginals, so concrete ones are kept."""
        groups = vars(self).get("_kept") or self._member_by_member(_factor_marginals)
        if not is_traced(groups):
            vars(self)["_kept"] = groups
        return groups


def _marginals(graph: FactorGraph, families: range, max_bytes: float) -> tuple[Any, list[Any]]:
    total, logs = ask(graph, Query(tuple(families)), max_bytes)
    xp = array_module(total)
    return total, [xp.where(is_usable(total), xp.exp(x), 0) for x in logs]


def _factor_marginals(beliefs: ExactBeliefs) -> list[jax.Array]:
    graph = beliefs._single_graph()
    _, marginals = _marginals(graph, range(1, 1 + len(graph.groups)), beliefs.max_bytes)
    return [result_array(p, graph) for p in marginals]


def _entropy(beliefs: ExactBeliefs) -> jax.Array:
    """log Z less the mean log-potential."""
    graph, limit = beliefs._single_graph(), beliefs.max_bytes
    xp = array_module(graph)
    graph = peaked(graph)[0] if is_traced(graph) else graph  # or large offsets would cancel
    finite = jax.tree.map(lambda x: xp.where(is_usable(xp.asarray(x)), x, 0), graph)
    if is_traced(graph):
        # As a slope, the mean does not multiply float32 errors in marginals by large potentials.
        total, mean = jax.jvp(lambda g: ask(g, Query((UNARIES,)), limit).total, [graph], [finite])
    else:
        total, marginals = _marginals(graph, range(1 + len(graph.groups)), limit)
        parameters = (finite.unary.reshape(-1, graph.width), *finite.tables)
        mean = sum((p * theta).sum() for p, theta in zip(marginals, parameters, strict=True))
    return result_array(xp.where(is_usable(total) & (total >= mean), total - mean, 0), graph)


@jax.jit
def _forest_entropy(beliefs: ExactBeliefs) -> jax.Array:
    """Bethe's formula, which on a forest is exact and subtracts no large numbers."""
    graph: FactorGraph = beliefs._single_graph()

    def entropies(p: jax.Array) -> jax.Array:
        return -(p * jnp.log(jnp.where(p > 0, p, 1))).sum(range(1, p.ndim))

    own = entropies(beliefs.marginals.reshape(-1, graph.width))
    return own.sum() + sum(
        (entropies(beliefs.factor_marginals[name]) - own[group.scopes].sum(1)).sum()
        for name, group in graph.factors.items()
    )
