"""The results of the richer families."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.beliefs import Beliefs, LazyGroups
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.warm_start import same_parameters
from alphamp.factors.arrays import FrozenIndices
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.solvers.status import Status

Found = tuple[Outcome, tuple[jax.Array, ...]]  # with the factor marginals


class FamilyBeliefs(Beliefs):
    """Its messages mean nothing to the factorised family."""

    @classmethod
    def of(cls, outcome: Outcome, settings: tuple, *own: Any, method: str) -> Self:
        return cls(*outcome, *settings, *own, method=method)


class _EagerGroups(FamilyBeliefs):
    by_group: tuple[jax.Array, ...]

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        return LazyGroups(self.graph.group_names, self.by_group.__getitem__)


class JoinGraphBeliefs(_EagerGroups):
    """The messages are (F, arity, K) for each group, whichever variables were split."""


class ClusterBeliefs(_EagerGroups):
    """`clusters` lists the flat variables of each, as `Clusters` takes them."""

    labels: FrozenIndices = eqx.field(static=True)

    @property
    def clusters(self) -> list[list[int]]:
        order = np.argsort(self.labels.array, kind="stable")
        ends = np.cumsum(np.bincount(self.labels.array))
        return [members.tolist() for members in np.split(order, ends[:-1])]


class MixtureBeliefs(FamilyBeliefs):
    """`components` are factorised `Beliefs` with a leading axis, and `weights` sum to one."""

    components: Beliefs
    weights: jax.Array

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        def mixed(number: int) -> jax.Array:
            own = self.components.factor_marginals[self.graph.group_names[number]]
            weights = jnp.expand_dims(self.weights, range(self.weights.ndim, own.ndim))
            return (weights * own).sum(self.weights.ndim - 1)

        return LazyGroups(self.graph.group_names, mixed)


def settings_of(graph: FactorGraph, alphas: Any, temperature: Any) -> tuple[Any, Any, Any]:
    """The last fields of `Beliefs`. A literal 1 is a leaf like any other value."""
    alphas, temperature = (1.0 if value is None else value for value in (alphas, temperature))
    return with_fields(graph, unary=graph.full_unary), alphas, temperature


def has_parameters_of(beliefs: Beliefs, graph: FactorGraph) -> jax.Array:
    return same_parameters(*((own.full_unary, *own.tables) for own in (beliefs.graph, graph)))


def reported_with(answer: Answer, verdict: Verdict, extras: Any) -> tuple[Outcome, Any]:
    """`reported`, and more arrays that are zero after a failure, as its messages are."""
    outcome = reported(answer, verdict)

    def shown(x: jax.Array) -> jax.Array:
        kept = jnp.where(outcome.status == Status.NOT_CONVERGED, lax.stop_gradient(x), 0)
        return jnp.where(outcome.status == Status.OK, x, kept)

    return outcome, jax.tree.map(shown, extras)
