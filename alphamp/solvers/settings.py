"""The solvers' settings: their checks, and their defaults."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.numerics.primitives import is_traced
from alphamp.solvers.iteration import Limits
from alphamp.solvers.problem import default_tolerance


def step_count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or is_traced(value):
        raise TypeError(f"{name} must be a Python integer, not {value!r}")
    if not 0 <= value < 2**30:
        raise ValueError(f"{name} must be at least 0 and below 2**30, not {value}")
    return operator.index(value)


def check_damping(damping: Any) -> None:
    if np.ndim(damping) or not (is_traced(damping) or 0 <= damping < 1):
        raise ValueError(f"damping must be one number, at least 0 and below 1, not {damping}")


def is_usable_damping(damping: Any) -> jax.Array:
    """`check_damping` for a traced value."""
    return jnp.greater_equal(damping, 0) & jnp.less(damping, 1)


def limits_within(solver: Any, dtype: Any, default_steps: Any) -> Limits:
    """A `Converge`'s settings as arrays, with the defaults filled in."""
    tol = default_tolerance(dtype) if solver.tol is None else solver.tol
    steps = default_steps if solver.max_steps is None else solver.max_steps
    counts = (jnp.asarray(count, jnp.int32) for count in (steps, solver.quiet_steps))
    return jax.lax.stop_gradient(Limits(jnp.asarray(tol, dtype), *counts))
