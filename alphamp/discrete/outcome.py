"""What a solve found and how it ended, turned into a status and the values that go with it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.form import Messages
from alphamp.numerics.sentinels import DEAD, dead_to_minus_infinity
from alphamp.solvers.status import Status


class Outcome(NamedTuple):
    marginals: jax.Array
    log_marginals: jax.Array
    log_z: jax.Array
    local_log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    is_exact: jax.Array
    messages: Messages


class Answer(NamedTuple):
    """In the user's shapes, but with hard zeros as `DEAD`, and meaningless after a failure."""

    marginals: jax.Array
    log_marginals: jax.Array
    log_z: jax.Array
    local_log_z: jax.Array
    messages: Messages


class Verdict(NamedTuple):
    """The defaults describe the two passes on a forest, which update each message once."""

    is_valid: Any
    is_impossible: Any
    lacks_support: Any = False
    failed: Any = False
    converged: Any = True
    steps: Any = 1
    residual: Any = 0
    is_exact_if_converged: Any = True


def reported(answer: Answer, verdict: Verdict) -> Outcome:
    status = jnp.where(verdict.failed, Status.NOT_CONVERGED, Status.OK)
    status = jnp.where(verdict.lacks_support, Status.NO_SUPPORT, status)
    status = jnp.where(verdict.is_impossible, Status.IMPOSSIBLE_EVIDENCE, status)
    status = jnp.where(verdict.is_valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    answered = status <= Status.NOT_CONVERGED

    def shown(value: jax.Array, otherwise: Any) -> jax.Array:
        return jnp.where(
            status == Status.OK, value, jnp.where(answered, lax.stop_gradient(value), otherwise)
        )

    log_marginals = shown(answer.log_marginals, DEAD)
    converged = verdict.converged & answered
    no_log_z = jnp.where(verdict.is_valid, -jnp.inf, jnp.nan)
    return Outcome(
        marginals=shown(answer.marginals, 0),
        log_marginals=dead_to_minus_infinity(log_marginals),
        log_z=shown(answer.log_z, no_log_z),
        local_log_z=shown(answer.local_log_z, no_log_z),
        status=status,
        converged=converged,
        steps=jnp.where(verdict.is_valid, verdict.steps, 0).astype(jnp.int32),
        residual=jnp.asarray(verdict.residual, log_marginals.dtype),
        is_exact=converged & verdict.is_exact_if_converged,
        messages=tuple(shown(m, 0) for m in answer.messages),
    )
