"""How a failed solve reaches the user."""

from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.numerics.modules import Record, one_line
from alphamp.solvers.status import InferenceError, Status, checked_result, frozen_unless


class InvalidInputError(InferenceError, ValueError):
    """An entry of an argument has a value that it may not have."""

    def __init__(self, message: str, status: Status = Status.INVALID_INPUT) -> None:
        super().__init__(message, status)


class Result(Record):
    """`status` holds a `Status` for each solve."""

    status: jax.Array

    def __repr__(self) -> str:
        return one_line(self)

    @property
    def converged(self) -> jax.Array:
        return self.status == Status.OK


R = TypeVar("R", bound=Result)


class Causes(NamedTuple):
    """What a method says when it fails."""

    method: str
    invalid: str
    unreachable: str = ""

    def explanations(self) -> dict[Status, str]:
        return {
            Status.NOT_CONVERGED: (
                f"{self.method} did not converge. Try solver=Converge(..) with a larger tol or "
                "max_steps; throw=False returns the last iterate"
            ),
            Status.INVALID_INPUT: f"invalid input: {self.invalid}. throw=False shows which members",
            Status.NO_SUPPORT: self.unreachable,
        }


def status_of(is_valid: Any, converged: Any) -> jax.Array:
    status = jnp.where(converged, Status.OK, Status.NOT_CONVERGED)
    return jnp.where(is_valid, status, Status.INVALID_INPUT).astype(jnp.int32)


def sealed(result: R) -> R:
    """One solve's result, with no gradient if it failed, and NaN if its input was invalid."""
    floats, others = eqx.partition(frozen_unless(result.converged, result), eqx.is_inexact_array)
    is_invalid = result.status == Status.INVALID_INPUT
    return eqx.combine(jax.tree.map(lambda x: jnp.where(is_invalid, jnp.nan, x), floats), others)


def reported(result: R, causes: Causes, throw: bool) -> R:
    return checked_result(result, result.status, causes.explanations(), _typed) if throw else result


def _typed(error: InferenceError, member: tuple[int, ...]) -> InferenceError:
    kind = InferenceError if error.status == Status.NOT_CONVERGED else InvalidInputError
    return kind(f"point {member[0]} of the curve: {error}" if member else str(error), error.status)
