"""How a solve ended, and how a failure reaches the user."""

import enum
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp


class Status(enum.IntEnum):
    """The values of a result's integer `status` array."""

    OK = 0
    NOT_CONVERGED = 1
    IMPOSSIBLE_EVIDENCE = 2
    INVALID_INPUT = 3
    NO_SUPPORT = 4


class InferenceError(RuntimeError):
    """A solve failed. `status` says how."""

    def __init__(self, message: str, status: Status = Status.NOT_CONVERGED) -> None:
        super().__init__(message)
        self.status = status


def one_unless_failed(status: jax.Array, explanations: Mapping[Status, str]) -> jax.Array:
    """1.0, or an error at run time. Multiply results by it.

    A check attached to a value is dropped when only the value's gradient is used. A factor is
    needed by the backward pass too, so this one survives `jit(grad)`.
    """
    messages = [explanations.get(member, "") for member in Status]
    return eqx.branched_error_if(jnp.ones((), jnp.float32), status != Status.OK, status, messages)
