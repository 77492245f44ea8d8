"""Iteration to a fixed point, differentiated implicitly."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike

from alphamp.numerics.modules import Record
from alphamp.numerics.primitives import is_traced, stationary
from alphamp.solvers.implicit import attach_implicit_gradient
from alphamp.solvers.iteration import iterate
from alphamp.solvers.ladder import SCHEDULES, ladder
from alphamp.solvers.problem import (
    Problem,
    Solution,
    State,
)
from alphamp.solvers.settings import check_damping, is_usable_damping, limits_within, step_count

DEFAULT_MAX_STEPS = 10_000
_KEPT = "fixed point"


class Converge(Record):
    """Run to a fixed point, and differentiate that point rather than the steps.

    It starts with the quickest way to iterate, and whenever that stalls takes a surer one: more
    damping, sequential sweeps, a double loop. The keyword arguments fix such choices.

    Args:
        tol: the largest undamped change of a log message that counts as converged. The default is
            1e-5 in float32 and 1e-9 in float64.
        max_steps: when to give up. The default is 10,000, or as many as a tree needs.
        schedule: "parallel", "sequential" (one colour class at a time) or "double_loop".
        damping: the weight of the old message, from 0 to below 1.
        accelerate: whether Anderson extrapolation may be used.
        quiet_steps: for how long the marginals must stand still to end a solve whose messages
            still drift, as they can for ever around hard zeros.
    """

    tol: ArrayLike | None
    max_steps: ArrayLike | None
    damping: ArrayLike | None
    quiet_steps: ArrayLike
    schedule: str | None = eqx.field(static=True)
    accelerate: bool = eqx.field(static=True)

    def __init__(
        self,
        tol: ArrayLike | None = None,
        max_steps: int | None = None,
        *,
        schedule: str | None = None,
        damping: ArrayLike | None = None,
        accelerate: bool = True,
        quiet_steps: int = 50,
    ) -> None:
        self.quiet_steps = max(1, step_count("quiet_steps", quiet_steps))
        if schedule not in (None, *SCHEDULES):
            raise ValueError(f"schedule must be None or one of {SCHEDULES}, not {schedule!r}")
        if damping is not None:
            check_damping(damping)
        self.schedule, self.damping, self.accelerate = schedule, damping, bool(accelerate)
        if tol is not None and (np.ndim(tol) or not (is_traced(tol) or np.greater_equal(tol, 0))):
            raise ValueError(f"tol must be one number, at least 0, not {tol}")
        self.tol = tol
        unchecked = max_steps is None or is_traced(max_steps)
        self.max_steps = max_steps if unchecked else step_count("max_steps", max_steps)

    def solve(self, problem: Problem, start: State, throw: bool) -> Solution:
        frozen, start, settings = lax.stop_gradient((problem, start, self))
        policy = frozen.policy()
        usual_steps = policy.finishes_within + DEFAULT_MAX_STEPS
        limits = limits_within(settings, policy.rounding.dtype, usual_steps)

        has_anchor = bool(jax.tree.leaves(jax.eval_shape(frozen.anchor, start)))
        damping = (
            None if settings.damping is None else jnp.where(self.is_valid(), settings.damping, 0)
        )
        rungs = ladder(policy, has_anchor, self.schedule, damping, self.accelerate)
        end = kept(iterate(frozen, start, rungs, 0, limits))
        x = attach_implicit_gradient(
            problem, end.x, end.converged, (rungs, end.rung, limits), throw=throw
        )
        stationary_x = jax.tree.map(stationary, x)
        return Solution(x, stationary_x, end.steps, end.residual, end.converged, ~end.converged)

    def economical(self, solve: Callable, unlikely: bool) -> Callable:
        """Wrap a function that calls `solve`, so that its gradient stores only the fixed point."""
        keep = jax.checkpoint_policies.save_only_these_names(_KEPT)
        return jax.checkpoint(solve, policy=keep)

    def is_valid(self) -> ArrayLike:
        has_tol = self.tol is None or jnp.greater_equal(self.tol, 0)
        return jnp.logical_and(has_tol, self.damping is None or is_usable_damping(self.damping))


def kept(fixed_point: State) -> State:
    """Mark what `Converge.economical` stores for a gradient."""
    return jax.tree.map(lambda x: checkpoint_name(x, _KEPT), fixed_point)
