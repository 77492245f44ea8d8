"""Turning a failed status into an error that gives the cause and the remedy."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from alphamp.numerics.primitives import array_module, is_traced
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.status import InferenceError, Status, one_unless_failed

_R = TypeVar("_R")

EXPLANATIONS = {
    Status.NOT_CONVERGED: (
        "message passing did not converge. Try a larger max_steps, another alpha or a higher "
        "temperature; throw=False returns the last iterate"
    ),
    Status.IMPOSSIBLE_EVIDENCE: (
        "impossible evidence: the observations and hard zeros rule out every assignment, so Z = 0. "
        "Check the evidence; throw=False reports log_z = -inf"
    ),
    Status.INVALID_INPUT: (
        "invalid input: a log-potential is NaN or +inf, alpha is NaN or huge, the temperature is "
        "not positive, or a solver setting is out of range. throw=False shows which members"
    ),
    Status.NO_SUPPORT: (
        "no state is left: at alpha <= 0 any hard zero within reach rules a state out, or else the "
        "evidence is impossible. Use mean_field, which starts from an allowed assignment, or "
        "alpha > 0"
    ),
}


def checked_result(result: Any, status: Any, explanations: Mapping[Status, str]) -> Any:
    """`raise_on_failure` for any arrays, of one solve."""
    if is_traced(status):
        one = one_unless_failed(status, explanations)
        return jax.tree.map(lambda x: x * one.astype(x.dtype), result)
    if failure := Status(int(status)):
        raise InferenceError(explanations[failure], failure)
    return result


def status_of(total: Any) -> Any:
    """From a log Z or a best log-potential, which is NaN for invalid input."""
    xp = array_module(total)
    total = xp.asarray(total)
    status = xp.where(is_dead(total), Status.IMPOSSIBLE_EVIDENCE, Status.OK)
    return xp.where(total < np.inf, status, Status.INVALID_INPUT).astype(np.int32)


def raise_on_failure(result: _R, explanations: Mapping[Status, str] = EXPLANATIONS) -> _R:
    """Raise now if the status is known, and otherwise when the computation runs."""
    outcome: Any = result
    if is_traced(outcome.status):
        return _guarded(outcome, tuple(explanations.items()))
    statuses = np.asarray(outcome.status)
    if not statuses.any():
        return outcome
    member = tuple(np.argwhere(statuses)[0].tolist())
    status = Status(statuses[member])
    message = explanations[status]
    if status == Status.NOT_CONVERGED:
        steps = np.asarray(outcome.steps)[member]
        residual: Any = (
            "" if is_traced(outcome.residual) else f", residual {outcome.residual[member]:.3g}"
        )
        message = f"after {steps} steps{residual}, {message}"
    raise InferenceError(f"member {member[0]}: {message}" if member else message, status)


@functools.partial(jax.jit, static_argnums=1)
def _guarded(outcome: Any, explanations: tuple) -> Any:
    one = one_unless_failed(outcome.status.max(), dict(explanations))
    return jax.tree.map(lambda x: x * one if eqx.is_inexact_array(x) else x, outcome)
