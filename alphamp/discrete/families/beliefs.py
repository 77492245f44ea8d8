"""The results of the richer families."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.beliefs import Beliefs, LazyGroups
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.solvers.status import Status


class FamilyBeliefs(Beliefs):
    """Its messages mean nothing to the factorised family."""


class _EagerGroups(FamilyBeliefs):
    by_group: tuple[jax.Array, ...]

    @property
    def factor_marginals(self) -> Mapping[str, jax.Array]:
        return LazyGroups(self.graph.group_names, self.by_group.__getitem__)


class JoinGraphBeliefs(_EagerGroups):
    """The messages are (F, arity, K) for each group, whichever variables were split."""


def reported_with(answer: Answer, verdict: Verdict, extras: Any) -> tuple[Outcome, Any]:
    """`reported`, and more arrays that are zero after a failure, as its messages are."""
    outcome = reported(answer, verdict)

    def shown(x: jax.Array) -> jax.Array:
        kept = jnp.where(outcome.status == Status.NOT_CONVERGED, lax.stop_gradient(x), 0)
        return jnp.where(outcome.status == Status.OK, x, kept)

    return outcome, jax.tree.map(shown, extras)
