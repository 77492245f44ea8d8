"""Derivatives of a fixed point: dx = J dx + dU, solved by the same iteration."""

import dataclasses
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.solvers.acceleration import sketch
from alphamp.solvers.iteration import iterate
from alphamp.solvers.problem import Policy, Problem, State, blended_update, largest_magnitude
from alphamp.solvers.status import Status, one_unless_failed

BACKWARD_FAILURE = (
    "the gradient's linear solve did not converge: the fixed point is unstable (as where a "
    "symmetry is unbroken) or nearly so. Raise max_steps, perturb the unaries, or differentiate "
    "through Unroll; throw=False gives NaN gradients instead of this error"
)


def parameter_slope(problem: Problem, tangent: Problem, x: State) -> State:
    """dU: how the update at `x` moves with the problem."""
    _, source = eqx.filter_jvp(lambda p: p.update(x), (problem,), (tangent,))
    return jax.tree.map(lambda like, t: jnp.zeros_like(like) if t is None else t, x, source)


@eqx.filter_custom_jvp
def attach_implicit_gradient(
    problem: Problem, x: State, converged: jax.Array, settings: tuple, *, throw: bool
) -> State:
    """Return `x`, as a differentiable function of the problem whose fixed point it is.

    `settings` are the ladder, the rung that found `x`, and the limits.
    """
    return x


@attach_implicit_gradient.def_jvp
def _implicit_jvp(primals: tuple, tangents: tuple, *, throw: bool) -> tuple[State, State]:
    problem, _, converged, settings = primals
    # Going through the function again gives `x` its own derivative, which second order needs.
    x = attach_implicit_gradient(*primals, throw=throw)
    if not jax.tree.leaves(tangents[0]) or not jax.tree.leaves(x):
        return x, jax.tree.map(jnp.zeros_like, x)
    source = parameter_slope(problem, tangents[0], x)
    source = jax.tree.map(lambda t: jnp.where(converged, t, 0), source)
    anchor, anchor_slope = jax.linearize(problem.anchor, x)
    update_slope = jax.linearize(problem.update_from, anchor, x)[1]
    slopes, active = (anchor_slope, update_slope), problem.active(x)

    def matvec(v: State) -> State:
        live = _restricted(active, v)
        return jax.tree.map(jnp.subtract, v, update_slope(anchor_slope(live), live))

    def solver(kind: type[_Tangent]) -> Callable:
        def solve(_matvec: Callable, target: State) -> State:
            solution, solved = _solve_linear(kind(problem, slopes, active, target), settings)
            if throw:
                status = jnp.where(converged & ~solved, Status.NOT_CONVERGED, Status.OK)
                one = one_unless_failed(status, {Status.NOT_CONVERGED: BACKWARD_FAILURE})
            else:
                one = jnp.where(solved, 1, jnp.nan)
            return jax.tree.map(lambda v: v * one, solution)

        return solve

    return x, lax.custom_linear_solve(matvec, source, solver(_Tangent), solver(_Adjoint))


def _restricted(active: State | None, tangent: State) -> State:
    if active is None:
        return tangent
    return jax.tree.map(lambda mask, t: jnp.where(mask, t, 0), active, tangent)


class _Tangent(Problem):
    """v = J v + target. Swept as the problem was, it converges at the rate that the problem did."""

    may_drift = False

    problem: Problem
    slopes: tuple[Callable, Callable]  # of its `anchor` and its `update_from`
    mask: State | None
    target: State

    def update(self, x: State) -> State:
        return self.anchored(x, self.anchor(x), jax.tree.map(jnp.zeros_like, self.excess()))[0]

    def residual(self, x: State, updated: State) -> jax.Array:
        """Relative, and infinite once the iteration has blown up."""
        size, gap = map(largest_magnitude, (x, jax.tree.map(jnp.subtract, updated, x)))
        return jnp.where(size * jnp.finfo(size.dtype).eps <= 1, gap / jnp.maximum(1, size), jnp.inf)

    def summary(self, x: State) -> State:
        return sketch(x)

    def policy(self) -> Policy:
        policy = self.problem.policy()
        rounding = jnp.full_like(policy.rounding, 8 * jnp.finfo(policy.rounding.dtype).eps)
        return policy._replace(rounding=rounding, reach=jnp.inf)

    @property
    def alternates(self) -> bool:
        return self.problem.alternates

    def colours(self) -> State | None:
        return self.problem.colours()

    def anchor(self, x: State) -> State:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self.problem.anchor, x))

    def excess(self) -> State:
        return self.problem.excess()

    def anchored(self, x: State, anchor: State, weights: State) -> tuple[State, State]:
        image, anchor = self._linear(x, anchor, weights)
        return jax.tree.map(jnp.add, image, self.target), anchor

    def _linear(self, x: State, anchor: State, weights: State) -> tuple[State, State]:
        return blended_update(*self.slopes, _restricted(self.mask, x), anchor, weights)


class _Adjoint(_Tangent):
    """The transpose, which has the same rate of convergence when swept in the reverse order."""

    sweeps_backward = True

    def _linear(self, x: State, anchor: State, weights: State) -> tuple[State, State]:
        forward = functools.partial(_Tangent._linear, self, weights=weights)
        return jax.linear_transpose(forward, x, anchor)((x, anchor))


def _solve_linear(problem: _Tangent, settings: tuple) -> tuple[State, jax.Array]:
    # At unit size the relative test cannot underflow, however small the cotangent is.
    size = largest_magnitude(problem.target)
    scale = jnp.where(size >= jnp.finfo(size.dtype).tiny, size, 1)
    # A cotangent that is already NaN is the caller's, not a failure of this solve.
    is_finite = jnp.isfinite(size)
    target = jax.tree.map(lambda b: jnp.where(is_finite, b / scale, 0), problem.target)
    zeros = jax.tree.map(jnp.zeros_like, target)
    end = iterate(dataclasses.replace(problem, target=target), zeros, *settings)
    return jax.tree.map(lambda v: v * jnp.where(is_finite, scale, jnp.nan), end.x), end.converged
