"""Whole fits of a Gaussian or a mixture: approach, solve, and check on fresh nodes."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.families import GaussianMixture
from alphamp.divergences.fitting.approach import STEERED, Near, approach
from alphamp.divergences.fitting.moments import (
    Blend,
    effective_nodes,
    has_power_tails,
    moments,
    probe,
    view,
    whole,
)
from alphamp.divergences.fitting.nodes import (
    GRIDS,
    Nodes,
    Shape,
    grid,
    independent_draws,
    matched_draws,
    reshaped,
)
from alphamp.divergences.fitting.projection import NoisyProjection, Offset, Projection
from alphamp.divergences.fitting.results import GlobalFit, concluded
from alphamp.divergences.fitting.shaping import shaped
from alphamp.divergences.fitting.stochastic import CHECK_DRAWS, descend
from alphamp.divergences.fitting.target import Target
from alphamp.divergences.fitting.tilting import NEGLIGIBLE, Tilt
from alphamp.divergences.normal import Gaussian, assemble
from alphamp.numerics.primitives import stationary
from alphamp.solvers.status import frozen_unless

Family = Gaussian | GaussianMixture

# How far fresh nodes may disagree: in the log mass, and in the moments' own units.
_GRID_TOLERANCE, _DRAW_TOLERANCE, _STANDARD_ERRORS = 0.05, 0.25, 8


class _Check(NamedTuple):
    """What fresh nodes say of q."""

    total: Tilt
    estimate: tuple[jax.Array, jax.Array, jax.Array]  # the log mass, its error, its samples
    step: jax.Array
    is_settled: jax.Array  # but for the noise of independent draws
    is_valid: jax.Array
    is_unbounded: Any  # the divergence, but for the faint tails that were left out


def fit_on_grid(
    target: Target, start: Family, alpha: Any, grids: tuple[Nodes, Nodes], solver: Any, throw: bool
) -> GlobalFit:
    target, alpha, near, _ = _approached(target, start, alpha, grids[0])
    cloud = probe(target, near.q, grids[0])
    solution = solver.solve(Projection(near, alpha, cloud), Offset.none(near.q), throw)
    q = solution.stationary_x.of(near.q)
    log_mass = whole(q, view(cloud, q, True).tilted(alpha), alpha).log_mass + cloud.level

    check = _checked(*lax.stop_gradient((target, q, alpha)), near, grids[1])
    error = jnp.abs(check.estimate[0] - log_mass)
    tolerance = _GRID_TOLERANCE + 4 * jnp.finfo(error.dtype).eps * jnp.abs(log_mass)
    is_unsettled = solution.converged & ~(check.step < tolerance)
    failed = solution.failed | is_unsettled | check.is_unbounded | ~(error < tolerance)
    fitted, steps = _like(start, solution.x.of(near.q)), near.steps + solution.steps
    residual = jnp.where(is_unsettled, check.step, solution.residual)
    fit = GlobalFit(fitted, log_mass, error, jnp.full_like(error, jnp.inf), failed, steps, residual)
    return concluded(fit, check.total, alpha, check.is_valid & solver.is_valid())


def fit_on_draws(
    target: Target, start: Family, alpha: Any, key: jax.Array, solver: Any, throw: bool, count: int
) -> GlobalFit:
    key, check_key = jax.random.split(key)
    nodes = matched_draws(key, count, *_form(start))
    target, alpha, near, shape = _approached(target, start, alpha, nodes)
    problem = Projection(near, alpha, (target, reshaped(nodes, shape)))
    solution = solver.solve(problem, Offset.none(near.q), throw)
    nodes = reshaped(independent_draws(check_key, count, *_form(start)), shape)
    check = _checked(target, solution.stationary_x.of(near.q), alpha, near, nodes)
    failed = solution.failed | (solution.converged & ~check.is_settled)
    fitted, steps = _like(start, solution.x.of(near.q)), near.steps + solution.steps
    fit = GlobalFit(fitted, *check.estimate, failed, steps, solution.residual)
    return concluded(fit, check.total, alpha, check.is_valid & solver.is_valid())


def fit_by_descent(
    target: Target, start: Family, alpha: Any, key: jax.Array, steps: int, samples: int
) -> GlobalFit:
    (dimension, dtype), keys = _form(start), jax.random.split(key, 3)
    is_full = _blend(start).is_full
    if dimension in GRIDS:
        nodes = grid(dimension, GRIDS[dimension][0] * 3 // 5, dtype)
    else:
        count = max(256, samples, 4 * dimension if is_full or dimension <= STEERED else 0)
        nodes = matched_draws(keys[0], count, dimension, dtype)
    target, alpha, near, shape = _approached(target, start, alpha, nodes)
    # The noise in a full covariance grows with the dimensions a draw.
    rate = min(0.25, samples / (4 * dimension)) if is_full else 0.25
    if dimension not in GRIDS:  # and any noise, if it is large, biases the mean of the iterates
        rate = jnp.minimum(
            rate, jnp.maximum(0.1 * samples / (near.noise**2 * nodes.z.shape[1]), 0.03)
        )
    stepper = NoisyProjection(near, alpha, target, shape, samples)
    log_mass = jnp.where(jnp.isfinite(near.log_mass), near.log_mass, 0)
    x = descend(stepper, Offset.none(near.q), log_mass, keys[1], rate, steps)
    nodes = reshaped(independent_draws(keys[2], max(CHECK_DRAWS, samples), dimension, dtype), shape)
    check = _checked(target, jax.tree.map(stationary, x).of(near.q), alpha, near, nodes)
    fitted = _like(start, x.of(near.q))
    # A grid sees tails that draws miss.
    failed = (
        ~check.is_settled
        | check.is_unbounded
        | ((near.is_lost | (check.step > 0.35)) & (dimension in GRIDS))
    )
    fit = GlobalFit(fitted, *check.estimate, failed, near.steps + steps, check.step)
    return concluded(fit, check.total, alpha, check.is_valid)


def _approached(
    target: Target, start: Family, alpha: Any, nodes: Nodes
) -> tuple[Any, Any, Near, Shape | None]:
    alpha = jnp.asarray(alpha, _form(start)[1])
    frozen, q, order = lax.stop_gradient((target, _blend(start), alpha))
    near, shape, (dimension, count) = approach(frozen, q, order, nodes), None, nodes.z.shape
    is_diagonal = len(q.mean) == 1 and not q.is_full
    if is_diagonal and dimension not in GRIDS and dimension <= min(STEERED, count // 4):
        near, shape = shaped(frozen, near, order, nodes)
    return *frozen_unless(jnp.isfinite(near.log_mass), (target, alpha)), near, shape


def _checked(target: Target, q: Blend, alpha: jax.Array, near: Near, nodes: Nodes) -> _Check:
    cloud = probe(target, q, nodes)
    seen = view(cloud, q)
    each = seen.tilted(alpha)
    total = whole(q, each, alpha)
    # The components' shares of the tilted density multiply their nodes' own.
    error = jnp.sqrt((total.weights**2 * each.excess.var(-1)).sum() * nodes.z.shape[1])
    estimate = total.log_mass + cloud.level, error, effective_nodes(each, total)

    found, weights = moments(seen, each, alpha, False, near.reliance), jnp.exp(q.log_weights)
    sizes = jnp.abs(jnp.stack([found.mean, found.spread]))
    is_settled = (
        weights[:, None] * (sizes - _STANDARD_ERRORS * found.noise)
    ).max() < _DRAW_TOLERANCE
    is_valid = (seen.mass_at(q, ~(cloud.log_p < jnp.inf)) <= NEGLIGIBLE) & jnp.isfinite(alpha)
    is_unbounded = (alpha > 1) & has_power_tails(cloud) if cloud.slopes is None else False
    step = (weights[:, None] * sizes).max()
    return _Check(total, estimate, step, is_settled, is_valid, is_unbounded)


def _form(start: Family) -> tuple[int, Any]:
    mean = start.mean if isinstance(start, Gaussian) else start.components.mean
    return (start.event_shape or (1,))[0], mean.dtype


def _blend(start: Family) -> Blend:
    if isinstance(start, GaussianMixture):
        return Blend(jax.nn.log_softmax(start.logits), *start.components.as_vector())
    mean, scale = start.as_vector()
    return Blend(jnp.zeros(1, mean.dtype), mean[None], scale[None])


def _like(start: Any, q: Blend) -> Family:
    if isinstance(start, GaussianMixture):
        parts = _like(start.components, q), q.log_weights
        return eqx.tree_at(lambda m: (m.components, m.logits), start, parts)
    mean, scale = q.mean.reshape(start.mean.shape), q.scale.reshape(start.scale.shape)
    return assemble(mean, scale, start.event_shape, start.is_full)
