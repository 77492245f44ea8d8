"""How a solve ended, and how a failure reaches the user."""

import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.numerics.alarms import checked_everywhere
from alphamp.numerics.primitives import is_traced

_R = TypeVar("_R")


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


def checked_result(
    result: _R,
    status: Any,
    explanations: Mapping[Status, str],
    detailed: Callable[[InferenceError, tuple[int, ...]], InferenceError] | None = None,
) -> _R:
    """`result`, unless a solve failed. Raises now if `status` is known, and otherwise at run time.

    `detailed` rewrites an error that is raised now, given the first failed member's index.
    """
    if is_traced(status):
        return _guarded(result, status, tuple(explanations.items()))
    statuses = on_host(status)
    if not statuses.any():
        return result
    member = tuple(np.argwhere(statuses)[0].tolist())
    failure = Status(statuses[member])
    error = InferenceError(explanations[failure], failure)
    raise detailed(error, member) if detailed else error


def frozen_unless(flag: Any, tree: _R) -> _R:
    """The same values, with no gradient unless `flag`. It stops a NaN, as a factor of 0 cannot."""

    def frozen(x: Any) -> Any:
        return jnp.where(flag, x, jax.lax.stop_gradient(x)) if eqx.is_inexact_array(x) else x

    return jax.tree.map(frozen, tree)


def on_host(x: Any) -> np.ndarray:
    """All of `x`. Where other processes hold parts of it, each of them must make this call too."""
    if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(x, tiled=True)
    return np.asarray(x)


@functools.partial(jax.jit, static_argnums=2)
def _guarded(result: _R, status: jax.Array, explanations: tuple) -> _R:
    one = one_unless_failed(status.max(initial=Status.OK), dict(explanations))
    return jax.tree.map(lambda x: x * one.astype(x.dtype), result)


def one_unless_failed(status: jax.Array, explanations: Mapping[Status, str]) -> jax.Array:
    """1.0, or an error at run time. Multiply results by it.

    A check attached to a value is dropped when only the value's gradient is used. A factor is
    needed by the backward pass too, so this one survives `jit(grad)`.
    """
    messages = [explanations.get(member, "") for member in Status]

    def check(worst: jax.Array) -> jax.Array:
        return eqx.branched_error_if(jnp.ones((), jnp.float32), worst != Status.OK, worst, messages)

    return checked_everywhere(check, status)
