"""A fixed number of damped steps."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from alphamp.numerics.modules import Record
from alphamp.solvers.loops import repeat
from alphamp.solvers.problem import Problem, Solution, State, damp, default_tolerance
from alphamp.solvers.settings import check_damping, is_usable_damping, step_count


class Unroll(Record):
    """Exactly `steps` parallel updates, `m <- damping * m + (1 - damping) * U(m)`.

    Gradients pass through the steps, and reach `damping` and a warm start too. Not converging is
    no error; the result's `residual` and `converged` describe the state after the last step.
    """

    steps: int = eqx.field(static=True)
    damping: ArrayLike

    def __init__(self, steps: int, damping: ArrayLike = 0.5) -> None:
        check_damping(damping)
        self.steps = step_count("steps", steps)
        self.damping = damping

    def solve(self, problem: Problem, start: State, throw: bool) -> Solution:
        policy = problem.policy()
        dtype = policy.rounding.dtype
        damping = jnp.where(self.is_valid(), jnp.asarray(self.damping, dtype), 0)
        x = repeat(lambda x: damp(x, problem.update(x), damping), start, self.steps)
        frozen_problem, frozen = lax.stop_gradient((problem, x))
        residual = frozen_problem.residual(frozen, frozen_problem.update(frozen))
        converged = residual <= policy.threshold(default_tolerance(dtype))
        return Solution(x, x, jnp.int32(self.steps), residual, converged, jnp.array(False))

    def economical(self, solve: Callable, unlikely: bool) -> Callable:
        """Wrap a function that calls `solve`, for the memory that its gradient needs.

        The states that a branch of a `cond` stores are filled with zeros even when the other branch
        runs, so an unlikely one stores nothing and runs twice.
        """
        return jax.checkpoint(solve) if unlikely else solve

    def is_valid(self) -> ArrayLike:
        return is_usable_damping(self.damping)
