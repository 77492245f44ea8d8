"""Convex problems on the simplex: momentum first, then an interior-point method.

Multiplicative updates crawl where a weight is about to die or the optimum is flat. Newton's method
does not, and its matrix also gives derivatives that an iterated adjoint would never finish.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from alphamp.numerics.products import product
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Descent, Rest, descend, select

LEAST_LOG_WEIGHT = -55.0
FEW_WEIGHTS = 64  # up to here Newton's method is no slower, and more accurate
_MOST_NEWTON_STEPS = 200
_TO_BOUNDARY = 0.99


class SimplexProblem(Descent):
    """The state is the logs of weights w that sum to 1, and the residual is a duality gap.

    The objective is extended off the simplex so that its gradient g and its Hessian H satisfy
    g . w = 0 and H w = 1. The constraint on the sum can then be met by rescaling.
    """

    @abc.abstractmethod
    def slopes(self, weights: jax.Array) -> jax.Array:
        """g."""

    @abc.abstractmethod
    def curvature(self, weights: jax.Array) -> jax.Array:
        """B, with a row for each weight, such that sqrt(w) H sqrt(w) = B B'."""

    def admitted(self, x: jax.Array) -> jax.Array:
        return jnp.maximum(jax.nn.log_softmax(x), LEAST_LOG_WEIGHT)

    def importance(self, x: jax.Array) -> jax.Array:
        return jnp.exp(x)


def minimise(
    problem: SimplexProblem,
    start: jax.Array,
    limits: Limits,
    accelerate: bool,
    near: Rest | None = None,
) -> Rest:
    """`near` solved a similar problem. If it converged, the solve starts from it."""
    limits = limits._replace(tol=jnp.maximum(limits.tol, problem.rounding()))
    if not accelerate:
        return descend(problem, start, limits, accelerate=False)
    if len(start) <= FEW_WEIGHTS:
        return _interior_point(problem, Rest.before(start), limits)
    # Momentum gets about the work that Newton's method would take.
    budget = 200 + 4 * min(jax.eval_shape(problem.curvature, start).shape)
    if near is not None:
        start = jnp.where(near.converged, _blurred(problem, near.x), start)
    rest = descend(problem, start, limits._replace(steps=jnp.minimum(limits.steps, budget)))
    return _interior_point(problem, rest, limits)


def _blurred(problem: SimplexProblem, x: jax.Array) -> jax.Array:
    """Mixed with as much of the uniform weights as its gap, so that dead weights can return."""
    share = jnp.clip(problem.advance(x).residual, problem.rounding(), 1)
    return problem.admitted(jnp.log((1 - share) * jnp.exp(x) + share / len(x)))


class _Path(NamedTuple):
    best: Rest
    weights: jax.Array
    slacks: jax.Array
    caution: jax.Array  # the share of the barrier that the next step keeps
    is_done: jax.Array


def _interior_point(problem: SimplexProblem, rest: Rest, limits: Limits) -> Rest:
    """Follow the central path from near `rest`, unless that has converged."""
    size, eps = len(rest.x), jnp.finfo(rest.x.dtype).eps
    last = jnp.minimum(limits.steps, rest.steps + _MOST_NEWTON_STEPS)
    # A gap is second order in a weight that is nearly dead, so the barrier must fall further.
    low_enough = limits.tol**2

    def step(old: _Path) -> _Path:
        w, s = old.weights, old.slacks
        slopes, root = problem.slopes(w), jnp.sqrt(w)
        barrier = old.caution * jnp.maximum((w * s).sum(), 0.1 * low_enough) / size
        dw = root * _solve(problem.curvature(w), s, barrier / root - root * slopes)
        ds = (barrier - s * dw) / w - s
        forward, dual = _stride(w, dw), _stride(s, ds)
        x = problem.admitted(jnp.log(w + forward * dw))
        w, s = jnp.exp(x), jnp.maximum(s + dual * ds, eps**2)

        _, objective, gap = problem.advance(x)
        new = Rest(x, objective, gap, old.best.steps + 1, gap <= limits.tol)
        is_better = new.converged | (gap < old.best.residual)
        best = select(is_better, new, old.best._replace(steps=new.steps))
        is_done = (new.converged & ((w * s).sum() <= low_enough)) | (new.steps >= last)
        caution = jnp.clip((1 - jnp.minimum(forward, dual)) ** 2, 0.03, 0.8)
        return _Path(best, w, s, caution, is_done | jnp.isnan(gap))

    # The path is joined well inside the simplex, where the barrier is the root of the gap.
    share = jnp.sqrt(jnp.fmin(jnp.maximum(rest.residual, limits.tol), 1))
    weights = jnp.where(share < 1, (1 - share) * jnp.exp(rest.x), 0) + share / size
    slacks = share / size / weights
    is_done = rest.converged | (rest.steps >= last)
    first = _Path(rest, weights, slacks, jnp.full_like(share, 0.25), is_done)
    return lax.while_loop(lambda path: ~path.is_done, step, first).best


def _stride(value: jax.Array, change: jax.Array) -> jax.Array:
    return _TO_BOUNDARY / jnp.maximum(_TO_BOUNDARY, (-change / value).max())


def _solve(factor: jax.Array, diagonal: jax.Array, target: jax.Array) -> jax.Array:
    """(B B' + diag) \\ target. A ridge as large as rounding keeps duplicate rows solvable."""
    rows, columns = factor.shape
    eps = jnp.finfo(factor.dtype).eps
    ridge = eps * (8 + min(rows, columns) / 4) * (factor * factor).sum(1)
    diagonal = diagonal + lax.stop_gradient(ridge) + eps**2
    if rows <= max(4 * columns, 512):
        gram = product(factor, factor.T) + jnp.diag(diagonal)
        # It is symmetric, so its transpose is the layout that LAPACK wants, with no copy.
        root = lax.linalg.cholesky(gram.T, symmetrize_input=False)
        return cho_solve((root, True), target)
    return _solve_tall(factor, diagonal, target)


def _solve_tall(factor: jax.Array, diagonal: jax.Array, target: jax.Array) -> jax.Array:
    """Block elimination. Woodbury's identity alone would divide by live weights' tiny slacks."""
    columns = factor.shape[1]
    order = jnp.argsort(diagonal / ((factor * factor).sum(1) + diagonal))
    live, others = order[: 2 * columns], order[2 * columns :]
    with jax.default_matmul_precision("highest"):
        scaled = factor[others] / diagonal[others, None]
        inner = factor[others].T @ scaled
        inner += jnp.diag(1 + 8 * jnp.finfo(inner.dtype).eps * jnp.diag(inner))
        root = jnp.linalg.cholesky(inner)
        known = jnp.vstack([factor[live], target[others] @ scaled])
        whitened = jax.scipy.linalg.solve_triangular(root, known.T, lower=True).T
        reduced, pull = whitened[:-1], whitened[-1]
        first = _solve(reduced, diagonal[live], target[live] - reduced @ pull)
        shared = jax.scipy.linalg.solve_triangular(root.T, pull + first @ reduced)
        second = target[others] / diagonal[others] - scaled @ shared
    return jnp.concatenate([first, second])[jnp.argsort(order)]


@eqx.filter_custom_jvp
def attach_sensitivity(problem: SimplexProblem, x: jax.Array) -> jax.Array:
    """Return `x`, as a differentiable function of the problem that it solves.

    This differentiates w * g = 0, so a dying weight, whose slope is positive, drops out by itself.
    """
    return x


@attach_sensitivity.def_jvp
def _sensitivity(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    problem, x = primals[0], attach_sensitivity(*primals)
    if not jax.tree.leaves(tangents[0]):
        return x, jnp.zeros_like(x)
    weights, root = jnp.exp(x), jnp.exp(x / 2)
    slopes, moved = eqx.filter_jvp(lambda p: p.slopes(weights), (problem,), (tangents[0],))
    is_live = x > LEAST_LOG_WEIGHT + 1
    diagonal = jnp.where(is_live, lax.stop_gradient(jnp.maximum(slopes, 0)), 1)
    target = jnp.where(is_live, -root * moved, 0)
    change = jnp.where(is_live, _solve(problem.curvature(weights), diagonal, target) / root, 0)
    return x, change - (weights * change).sum()
