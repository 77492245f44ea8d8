"""What the two kinds of Gaussian model share: how they are solved, and how that is reported."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.checks import Checked, is_valid
from alphamp.gaussian.tilt import Power
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.modules import one_line
from alphamp.numerics.primitives import stationary
from alphamp.solvers.converge import DEFAULT_MAX_STEPS, Converge
from alphamp.solvers.implicit import attach_implicit_gradient
from alphamp.solvers.iteration import Limits, iterate
from alphamp.solvers.ladder import Rung, ladder
from alphamp.solvers.problem import Policy, Problem, Solution, State, default_tolerance
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll

LARGEST_ALPHA = 1e4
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
        dtype = policy.rounding.dtype
        tol = jnp.asarray(default_tolerance(dtype) if solver.tol is None else solver.tol, dtype)
        steps = self.default_steps if solver.max_steps is None else solver.max_steps
        # EP's noise is a floor under the residual, which takes few steps to recognise.
        quiet = jnp.asarray(solver.quiet_steps, jnp.int32) // 5 + 1
        limits = Limits(tol, jnp.where(may_run, jnp.asarray(steps, jnp.int32), 0), quiet)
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


class Solvable(Checked):
    """A model as arrays alone, so that those of equal shapes share a compilation."""

    @abc.abstractmethod
    def propagation(self, alphas: tuple[Power, ...]) -> Propagation: ...


class GaussianModel(Checked):
    @property
    @abc.abstractmethod
    def group_sizes(self) -> Mapping[str, int]:
        """The names that an alpha dict must have, and the number of sites under each."""

    @abc.abstractmethod
    def solvable(self) -> Solvable: ...

    @abc.abstractmethod
    def result(self, outcome: "Outcome") -> "Result": ...

    @abc.abstractmethod
    def warm_start(self, init: Any) -> Any:
        """What `Propagation.start` takes, from an earlier result. Raises if that does not fit."""

    @abc.abstractmethod
    def is_batched(self) -> bool: ...

    @abc.abstractmethod
    def working_floats(self) -> int:
        """Roughly how many numbers a solve holds."""


class Outcome(NamedTuple):
    log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    improper: jax.Array
    lowered: jax.Array
    far_tails: jax.Array
    arrays: Any


class Result(eqx.Module):
    """How a solve of a Gaussian model went.

    Attributes:
        log_z: the estimate of the log evidence.
        residual: the most that one more update would move a belief, in standard deviations.
        improper: how many sites met an improper cavity or tilted density on the way.
        lowered: how many of those ended with a lower alpha than was asked for.
        far_tails: how many sites lie over 5 standard deviations into a tail of their cavity.
    """

    log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    improper: jax.Array
    lowered: jax.Array
    far_tails: jax.Array

    def __repr__(self) -> str:
        return one_line(self)


def as_reported(tree: Any, status: jax.Array) -> Any:
    """A member that failed adds no gradient, and one that has no answer reports zeros."""
    has_values = (status == Status.OK) | (status == Status.NOT_CONVERGED)
    return jax.tree.map(lambda x: jnp.where(has_values, x, 0), frozen_unless(status == 0, tree))


def frozen_unless(flag: jax.Array, tree: Any) -> Any:
    """Also stops a NaN on its way back, which a factor of zero would not."""
    return jax.tree.map(lambda x: jnp.where(flag, x, lax.stop_gradient(x)), tree)


def in_one_dtype(tree: Any) -> Any:
    dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array)))
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree), dtype


def _run(
    model: Solvable, alphas: tuple, solver: Converge | Unroll, init: Any, throw: bool
) -> Outcome:
    model, dtype = in_one_dtype(model)
    alphas, init = jax.tree.map(lambda x: jnp.asarray(x, dtype), (alphas, init))
    sizes = [jnp.all(jnp.abs(alpha) <= LARGEST_ALPHA) for alpha in jax.tree.leaves(alphas)]
    starts = [jnp.isfinite(x).all() for x in jax.tree.leaves(init)]
    valid = jnp.array([is_valid(model), solver.is_valid(), *sizes, *starts]).all()
    obstacle = lax.stop_gradient(model).propagation(lax.stop_gradient(alphas)).obstacle()
    status = jnp.where(valid, obstacle, Status.INVALID_INPUT)

    model, alphas, init = frozen_unless(status == 0, (model, alphas, init))
    solution, found = model.propagation(alphas).solve(solver, init, status == 0, throw)
    is_lost = solution.failed | ~jnp.isfinite(found.log_z)
    status = jnp.where((status == 0) & is_lost, Status.NOT_CONVERGED, status).astype(jnp.int32)
    arrays, log_z = as_reported((found.arrays, found.log_z), status)
    log_z = jnp.where(status == Status.INVALID_INPUT, jnp.nan, log_z)
    is_empty = (status == Status.IMPOSSIBLE_EVIDENCE) | (status == Status.NO_SUPPORT)
    log_z, converged = jnp.where(is_empty, -jnp.inf, log_z), solution.converged & (status == 0)
    improper, lowered, far_tails = (jnp.asarray(count, jnp.int32) for count in found[2:])
    steps, residual = solution.steps, solution.residual
    return Outcome(log_z, status, converged, steps, residual, improper, lowered, far_tails, arrays)


run = quick_jit(_run, static_argnames="throw")
