"""What a solve found and how it ended, turned into a status and the values that go with it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from alphamp.discrete.form import Messages
from alphamp.numerics.primitives import array_module, constant, on_device
from alphamp.numerics.sentinels import DEAD, is_dead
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
    xp = array_module((answer, verdict))
    status = xp.where(verdict.failed, Status.NOT_CONVERGED, Status.OK)
    status = xp.where(verdict.lacks_support, Status.NO_SUPPORT, status)
    status = xp.where(verdict.is_impossible, Status.IMPOSSIBLE_EVIDENCE, status)
    status = xp.where(verdict.is_valid, status, Status.INVALID_INPUT).astype(np.int32)
    answered = status <= Status.NOT_CONVERGED

    def shown(value: jax.Array, otherwise: Any) -> jax.Array:
        return xp.where(status == Status.OK, value, xp.where(answered, constant(value), otherwise))

    log_marginals = shown(answer.log_marginals, DEAD)
    converged = xp.logical_and(verdict.converged, answered)
    no_log_z = xp.where(verdict.is_valid, -np.inf, np.nan).astype(log_marginals.dtype)
    outcome = Outcome(
        marginals=shown(answer.marginals, 0),
        log_marginals=xp.where(is_dead(log_marginals), -np.inf, log_marginals),
        log_z=shown(answer.log_z, no_log_z),
        local_log_z=shown(answer.local_log_z, no_log_z),
        status=status,
        converged=converged,
        steps=xp.where(verdict.is_valid, verdict.steps, 0).astype(np.int32),
        residual=xp.asarray(verdict.residual, log_marginals.dtype),
        is_exact=xp.logical_and(converged, verdict.is_exact_if_converged),
        messages=tuple(shown(m, 0) for m in answer.messages),
    )
    return on_device(outcome)
