"""Turning a failed status into an error that gives the cause and the remedy."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from alphamp.numerics.primitives import array_module, is_traced
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.status import InferenceError, Status, checked_result, on_host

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


def status_of(total: Any) -> Any:
    """From a log Z or a best log-potential, which is NaN for invalid input."""
    xp = array_module(total)
    total = xp.asarray(total)
    status = xp.where(is_dead(total), Status.IMPOSSIBLE_EVIDENCE, Status.OK)
    return xp.where(total < np.inf, status, Status.INVALID_INPUT).astype(np.int32)


def raise_on_failure(result: _R, explanations: Mapping[Status, str] = EXPLANATIONS) -> _R:
    """`checked_result` for a result with `status`, `steps` and `residual`."""
    outcome: Any = result

    def detailed(error: InferenceError, member: tuple[int, ...]) -> InferenceError:
        message = str(error)
        if error.status == Status.NOT_CONVERGED:
            facts = f"after {on_host(outcome.steps)[member]} steps"
            if not is_traced(outcome.residual):
                facts += f", residual {on_host(outcome.residual)[member]:.3g}"
            message = f"{facts}, {message}"
        if member:
            message = f"member {member[0]}: {message}"
        return InferenceError(message, error.status)

    return checked_result(result, outcome.status, explanations, detailed)
