"""Derivatives of a fixed point: dx = J dx + dU, solved by the same damped iteration."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.solvers.loops import repeat_while
from alphamp.solvers.problem import Problem, State, damp, largest_magnitude
from alphamp.solvers.status import Status, one_unless_failed

# A test costs a pass over the state, and on a GPU a wait for the device.
STEPS_PER_TEST = 5

BACKWARD_FAILURE = (
    "the gradient's linear solve did not converge: the fixed point is unstable (as where a "
    "symmetry is unbroken) or nearly so. Raise max_steps, perturb the unaries, or differentiate "
    "through Unroll; throw=False gives NaN gradients instead of this error"
)


def advance(
    update: Callable[[State], State], x: State, updated: State, damping: jax.Array, count: jax.Array
) -> tuple[State, State]:
    """Take `count` damped steps from `x`, keeping `updated` equal to `update(x)`."""

    def step(carry: tuple) -> tuple[jax.Array, tuple]:
        x, updated, left = carry
        x = damp(x, updated, jnp.where(left > 0, damping, 1))
        return left > 1, (x, update(x), left - 1)

    return repeat_while(step, (x, updated, count))[:2]


def linearised(problem: Problem, tangent: Problem, x: State) -> tuple[State, Callable]:
    """dU and J: how the update at `x` moves with the problem, and with `x`."""
    _, source = eqx.filter_jvp(lambda p: p.update(x), (problem,), (tangent,))
    source = jax.tree.map(
        lambda t, like: jnp.zeros_like(like) if t is None else t,
        source,
        x,
        is_leaf=lambda t: t is None,
    )
    return source, jax.linearize(problem.update, x)[1]


@eqx.filter_custom_jvp
def attach_implicit_gradient(
    problem: Problem,
    x: State,
    converged: jax.Array,
    damping: jax.Array,
    tol: jax.Array,
    limit: jax.Array,
    *,
    throw: bool,
) -> State:
    """Return `x`, as a differentiable function of the problem whose fixed point it is."""
    return x


@attach_implicit_gradient.def_jvp
def _implicit_jvp(primals: tuple, tangents: tuple, *, throw: bool) -> tuple[State, State]:
    problem, _, converged, damping, tol, limit = primals
    # Going through the function again gives `x` its own derivative, which second order needs.
    x = attach_implicit_gradient(*primals, throw=throw)
    active = problem.active(x)

    def restrict(tangent: State) -> State:
        if active is None:
            return tangent
        return jax.tree.map(lambda mask, t: jnp.where(mask, t, 0), active, tangent)

    if not jax.tree.leaves(tangents[0]) or not jax.tree.leaves(x):
        return x, jax.tree.map(jnp.zeros_like, x)
    source, jacobian = linearised(problem, tangents[0], x)
    source = jax.tree.map(lambda t: jnp.where(converged, t, 0), source)

    def matvec(v: State) -> State:
        return jax.tree.map(jnp.subtract, v, jacobian(restrict(v)))

    def solve(apply: Callable[[State], State], target: State) -> State:
        solution, solved = _solve_linear(apply, target, damping, tol, limit)
        if throw:
            status = jnp.where(converged & ~solved, Status.NOT_CONVERGED, Status.OK)
            one = one_unless_failed(status, {Status.NOT_CONVERGED: BACKWARD_FAILURE})
        else:
            one = jnp.where(solved, 1, jnp.nan)
        return jax.tree.map(lambda v: v * one, solution)

    return x, lax.custom_linear_solve(matvec, source, solve, solve)


def _solve_linear(
    apply: Callable[[State], State],
    target: State,
    damping: jax.Array,
    tol: jax.Array,
    limit: jax.Array,
) -> tuple[State, jax.Array]:
    # At unit size the relative test cannot underflow, however small the cotangent is.
    size = largest_magnitude(target)
    scale = jnp.where(size >= jnp.finfo(tol.dtype).tiny, size, 1)
    target = jax.tree.map(lambda b: b / scale, target)
    relative = tol + 8 * jnp.finfo(tol.dtype).eps

    def update(v: State) -> State:
        return jax.tree.map(lambda b, v, image: b + (v - image), target, v, apply(v))

    def run_and_test(carry: tuple) -> tuple[jax.Array, tuple]:
        v, updated, steps, done, _ = carry
        count = jnp.where(done, 0, STEPS_PER_TEST)
        v, updated = advance(update, v, updated, damping, count)
        reach = largest_magnitude(v)
        gap = largest_magnitude(jax.tree.map(jnp.subtract, updated, v))
        diverged = ~(reach <= 1 / jnp.finfo(tol.dtype).eps)
        solved = (gap <= relative * jnp.maximum(1, reach)) & ~diverged
        # A cotangent that is already NaN is the caller's, not a failure of this solve.
        solved |= ~jnp.isfinite(size)
        done = solved | diverged | (steps + count >= limit)
        return ~done, (v, updated, steps + count, done, solved)

    zeros = jax.tree.map(jnp.zeros_like, target)
    no = jnp.array(False)
    _, solution, _, _, solved = repeat_while(run_and_test, (zeros, target, jnp.int32(0), no, no))
    return jax.tree.map(lambda v: v * scale, solution), solved
