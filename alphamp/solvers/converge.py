"""Iteration to a fixed point, differentiated implicitly."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike

from alphamp.numerics.primitives import is_traced, stationary
from alphamp.solvers.implicit import STEPS_PER_TEST, advance, attach_implicit_gradient
from alphamp.solvers.loops import repeat_while
from alphamp.solvers.problem import (
    Problem,
    Solution,
    State,
    default_tolerance,
    largest_magnitude,
)
from alphamp.solvers.settings import step_count

DEFAULT_MAX_STEPS = 5000
# A solve also ends once the problem's summary has stood still for this many steps.
_QUIET_STEPS = 50
_KEPT = "fixed point"


class _Progress(NamedTuple):
    x: State
    updated: State
    summary: State
    steps: jax.Array  # -1 until `updated` has been computed
    residual: jax.Array
    least_motion: jax.Array
    quiet_steps: jax.Array
    converged: jax.Array


class Converge(eqx.Module):
    """Run to a fixed point, and differentiate that point rather than the steps.

    Args:
        tol: the largest undamped change of a log message that counts as converged. The default is
            1e-5 in float32 and 1e-9 in float64.
        max_steps: when to give up. The default is 5,000, or as many as a tree needs.
    """

    tol: ArrayLike | None
    max_steps: ArrayLike | None

    def __init__(self, tol: ArrayLike | None = None, max_steps: int | None = None) -> None:
        if tol is not None and (np.ndim(tol) or not (is_traced(tol) or np.greater_equal(tol, 0))):
            raise ValueError(f"tol must be one number, at least 0, not {tol}")
        self.tol = tol
        unchecked = max_steps is None or is_traced(max_steps)
        self.max_steps = max_steps if unchecked else step_count("max_steps", max_steps)

    def solve(self, problem: Problem, start: State, throw: bool) -> Solution:
        frozen, start, settings = lax.stop_gradient((problem, start, self))
        policy = frozen.policy()
        dtype = policy.rounding.dtype
        tol = jnp.asarray(default_tolerance(dtype) if self.tol is None else settings.tol, dtype)
        limit = policy.finishes_within + DEFAULT_MAX_STEPS
        limit = limit if self.max_steps is None else jnp.asarray(self.max_steps, jnp.int32)

        end = kept(_iterate(frozen, start, tol, limit))
        x = attach_implicit_gradient(
            problem, end.x, end.converged, policy.damping, tol, limit, throw=throw
        )
        stationary_x = jax.tree.map(stationary, x)
        return Solution(x, stationary_x, end.steps, end.residual, end.converged, ~end.converged)

    def economical(self, solve: Callable, unlikely: bool) -> Callable:
        """Wrap a function that calls `solve`, so that its gradient stores only the fixed point."""
        keep = jax.checkpoint_policies.save_only_these_names(_KEPT)
        return jax.checkpoint(solve, policy=keep)

    def is_valid(self) -> ArrayLike:
        return True if self.tol is None else jnp.greater_equal(self.tol, 0)


def kept(fixed_point: State) -> State:
    """Mark what `Converge.economical` stores for a gradient."""
    return jax.tree.map(lambda x: checkpoint_name(x, _KEPT), fixed_point)


def _iterate(problem: Problem, start: State, tol: jax.Array, limit: jax.Array) -> _Progress:
    policy = problem.policy()
    threshold = policy.threshold(tol)

    def run_and_test(old: _Progress) -> tuple[jax.Array, _Progress]:
        count = jnp.where(old.steps < 0, 1, jnp.minimum(STEPS_PER_TEST, limit - old.steps))
        count = jnp.where(old.converged, 0, count)
        x, updated = advance(problem.update, old.x, old.updated, policy.damping, count)
        residual = problem.residual(x, updated).astype(tol.dtype)
        summary = problem.summary(x)
        change = largest_magnitude(jax.tree.map(jnp.subtract, summary, old.summary))
        # On a tree news can travel for long through saturated beliefs, and the wait is finite.
        change = jnp.where(policy.finishes_within == 0, change, jnp.inf)
        motion = jnp.minimum(residual, change)
        # Above the threshold, motion may be rounding; it is, if it has stopped shrinking.
        still = (change <= threshold) | (motion >= old.least_motion)
        quiet = jnp.where(motion <= tol + policy.rounding, old.quiet_steps + still * count, 0)
        least = jnp.minimum(motion, old.least_motion)
        converged = (residual <= threshold) | (quiet >= _QUIET_STEPS)
        new = _Progress(x, updated, summary, old.steps + count, residual, least, quiet, converged)
        return ~converged & (new.steps < limit), new

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.summary, start))
    far, no = jnp.full_like(tol, jnp.inf), jnp.array(False)
    first = _Progress(start, start, nothing, jnp.int32(-1), far, far, jnp.int32(0), no)
    return repeat_while(run_and_test, first)
