"""EP as a fixed-point problem, and the ladder that solves it."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.primitives import stationary
from alphamp.solvers.converge import DEFAULT_MAX_STEPS, Converge
from alphamp.solvers.implicit import attach_implicit_gradient
from alphamp.solvers.iteration import Limits, iterate
from alphamp.solvers.ladder import Rung, ladder
from alphamp.solvers.problem import Policy, Problem, Solution, State
from alphamp.solvers.settings import limits_within
from alphamp.solvers.unroll import Unroll

TURNS = 8  # in a sequential sweep; sites take them in rotation


class Estimate(NamedTuple):
    arrays: Any  # what the model's kind of result keeps
    log_z: jax.Array
    improper: Any
    lowered: Any
    far_tails: Any


class Propagation(Problem):
    """EP's fixed point, for one model and its alphas."""

    may_drift = False
    default_steps: ClassVar[int] = DEFAULT_MAX_STEPS

    @abc.abstractmethod
    def start(self, init: Any, may_guess: bool) -> State: ...

    @abc.abstractmethod
    def obstacle(self) -> jax.Array:
        """A `Status`: why there is no answer, if that shows before solving."""

    @abc.abstractmethod
    def estimate(self, solution: Solution, is_fixed_point: bool) -> Estimate: ...

    def prepared(self, init: Any, solver: Converge, limits: Limits) -> tuple[Self, State, Any]:
        """For `Converge`: a problem with the same fixed points, its start, and the steps spent."""
        return self, lax.stop_gradient(self).start(init, True), 0

    def solve(
        self, solver: Converge | Unroll, init: Any, may_run: Any, throw: bool
    ) -> tuple[Solution, Estimate]:
        if isinstance(solver, Unroll):
            solution = solver.solve(self, self.start(init, False), throw)
            return solution, self.estimate(solution, False)
        init, solver = lax.stop_gradient((init, solver))
        policy = lax.stop_gradient(self).policy()
        tol, steps, quiet = limits_within(solver, policy.rounding.dtype, self.default_steps)
        # EP's noise is a floor under the residual, which takes few steps to recognise.
        limits = Limits(tol, jnp.where(may_run, steps, 0), quiet // 5 + 1)
        problem, start, spent = self.prepared(init, solver, limits)
        rungs, left = _ladder(policy, solver), limits._replace(steps=limits.steps - spent)
        end = iterate(lax.stop_gradient(problem), start, rungs, 0, left)
        converged = end.converged & may_run
        settings = rungs, end.rung, limits._replace(tol=tol + policy.rounding / 16)
        x = attach_implicit_gradient(problem, end.x, converged, settings, throw=throw)
        still = jax.tree.map(stationary, x)
        solution = Solution(x, still, end.steps + spent, end.residual, converged, ~converged)
        return solution, problem.estimate(solution, True)


@jax.custom_jvp
def tied(x: State) -> State:
    """An update's result. JAX cannot transpose a linear solve unless all of it has a tangent."""
    return x


@tied.defjvp
def _tied_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    nothing = 0 * sum(leaf.ravel()[:1].sum() for leaf in jax.tree.leaves(tangents))
    return tied(*primals), jax.tree.map(lambda tangent: tangent + nothing, tangents[0])


def _ladder(policy: Policy, solver: Converge) -> jax.Array:
    """The shared ladder's parallel rungs, and then sequential ones in place of a double loop."""
    damping = solver.damping
    damping = None if damping is None else jnp.where(solver.is_valid(), damping, 0)
    rungs = ladder(policy, False, solver.schedule, damping, solver.accelerate)
    if solver.schedule is not None:
        return rungs
    sequential = [
        Rung(
            TURNS - 1, usual if damping is None else damping, 0, 3, 16, leaps and solver.accelerate
        )
        for usual, leaps in ((0.5, True), (0.9, False))
    ]
    return jnp.concatenate([rungs, jnp.array(sequential, rungs.dtype)])
