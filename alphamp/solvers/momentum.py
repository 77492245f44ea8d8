"""Nesterov's momentum, for fixed-point iterations that lower an objective, as EM does.

It restarts when the update points against the motion, and steps back if the objective rises. So it
is as safe as the plain iteration, and it leaves a saddle, to which extrapolation is drawn.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.solvers.converge import DEFAULT_MAX_STEPS, Converge
from alphamp.solvers.implicit import attach_implicit_gradient
from alphamp.solvers.iteration import Limits
from alphamp.solvers.ladder import ladder
from alphamp.solvers.problem import Policy, Problem, State
from alphamp.solvers.settings import limits_within

_CHEAP = 200_000  # the entries that a step can touch in well under a millisecond


class Step(NamedTuple):
    updated: jax.Array
    # These two describe the state before the update.
    objective: jax.Array
    residual: jax.Array


class Descent(Problem):
    """A problem whose state is one array, and whose update never raises an objective."""

    may_drift = False

    @abc.abstractmethod
    def advance(self, x: jax.Array) -> Step: ...

    @abc.abstractmethod
    def admitted(self, x: jax.Array) -> jax.Array:
        """A legal state near an extrapolated one."""

    @abc.abstractmethod
    def rounding(self) -> jax.Array:
        """The largest residual that rounding alone might cause."""

    def importance(self, x: jax.Array) -> Any:
        """The weight of each entry in a dot product."""
        return 1.0

    def update(self, x: State) -> State:
        return self.advance(x).updated

    def residual(self, x: State, updated: State) -> jax.Array:
        return self.advance(x).residual

    def summary(self, x: State) -> State:
        return x

    def policy(self) -> Policy:
        rounding = self.rounding()
        return Policy(jnp.zeros_like(rounding), rounding, jnp.int32(0))


class Rest(NamedTuple):
    """Where a descent stopped."""

    x: jax.Array
    objective: jax.Array
    residual: jax.Array
    steps: jax.Array
    converged: jax.Array

    @staticmethod
    def before(start: jax.Array) -> "Rest":
        far = jnp.array(jnp.inf, start.dtype)
        return Rest(start, far, far, jnp.int32(0), jnp.array(False))


class _Motion(NamedTuple):
    rest: Rest
    image: jax.Array  # the update of `rest.x`
    trial: jax.Array
    run: jax.Array  # the steps since momentum last restarted
    least_residual: jax.Array
    quiet_steps: jax.Array
    settled_steps: jax.Array


def limits_of(solver: Converge, dtype: Any, entries: int = _CHEAP) -> Limits:
    """By default, a problem whose steps touch few entries may take up to 20 times as many."""
    return limits_within(solver, dtype, DEFAULT_MAX_STEPS * min(max(_CHEAP // entries, 1), 20))


def select(flag: Any, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, other)


def spare_steps(entries: int) -> int:
    """Steps that a small problem can afford after it converges.

    Near a bifurcation the error is many times the residual, and they close that gap.
    """
    return min(_CHEAP // entries, 100)


def descend(
    problem: Descent, start: jax.Array, limits: Limits, accelerate: bool = True, spare: Any = 0
) -> Rest:
    """Iterate until the residual is within the tolerance, or is rounding that no longer shrinks."""
    noise, eps = limits.tol + problem.rounding(), jnp.finfo(start.dtype).eps

    def step(old: _Motion) -> _Motion:
        updated, objective, residual = problem.advance(old.trial)
        slack = 16 * eps * (1 + abs(objective))
        is_kept = (old.run == 0) | (objective <= old.rest.objective + slack)
        stalls = (old.least_residual <= noise) & (residual >= old.least_residual)
        quiet = jnp.where(stalls, old.quiet_steps + 1, 0)
        settled = (residual <= limits.tol) | ((quiet >= limits.quiet_steps) & (residual <= noise))
        steps = old.rest.steps + 1
        rest = Rest(old.trial, objective, residual, steps, settled)
        rest = select(is_kept, rest, old.rest._replace(steps=steps))

        motion = updated - old.image
        agrees = (problem.importance(old.trial) * (updated - old.trial) * motion).sum() > 0
        run = jnp.where(is_kept & agrees & accelerate, old.run + 1, 0)
        image = jnp.where(is_kept, updated, old.image)
        push = jnp.where(run > 0, (run / (run + 3)).astype(start.dtype) * motion, 0)
        least = jnp.fmin(old.least_residual, residual)
        trial = problem.admitted(image + push)
        return _Motion(rest, image, trial, run, least, quiet, old.settled_steps + settled)

    def is_running(motion: _Motion) -> jax.Array:
        rest = motion.rest
        is_done = rest.converged & ((motion.settled_steps > spare) | (rest.residual <= eps))
        return ~is_done & (rest.steps < limits.steps) & ~jnp.isnan(rest.residual)

    # The first pass only tests the start.
    rest, zero = Rest.before(start)._replace(steps=jnp.int32(-1)), jnp.int32(0)
    first = _Motion(rest, start, start, zero, rest.residual, zero, zero)
    return lax.while_loop(is_running, step, first).rest


def with_implicit_gradient(
    problem: Descent, rest: Rest, solver: Converge, limits: Limits, throw: bool
) -> jax.Array:
    """`rest.x`, as a differentiable function of the problem."""
    frozen, damping = lax.stop_gradient((problem, solver.damping))
    rungs = ladder(frozen.policy(), False, "parallel", damping, solver.accelerate)
    # The linear iteration rounds as the problem does, but knows only of its own tolerance.
    tol = jnp.maximum(limits.tol, jnp.minimum(frozen.rounding() / 10, 1e-3))
    settings = rungs, jnp.int32(0), limits._replace(tol=tol)
    return attach_implicit_gradient(problem, rest.x, rest.converged, settings, throw=throw)
