"""Whole fits of a Gaussian or a mixture: approach, solve, and check on fresh nodes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.families import GaussianMixture
from alphamp.divergences.fitting.approach import STEERED, Near, approach
from alphamp.divergences.fitting.moments import Blend, moments, probe, view, whole
from alphamp.divergences.fitting.nodes import Nodes, draws, matched_draws
from alphamp.divergences.fitting.projection import NoisyProjection, Offset, Projection
from alphamp.divergences.fitting.results import GlobalFit, concluded, only_if
from alphamp.divergences.fitting.stochastic import CHECK_DRAWS, descend
from alphamp.divergences.fitting.target import Target
from alphamp.divergences.fitting.tilting import NEGLIGIBLE, Tilt
from alphamp.divergences.normal import Gaussian, assemble
from alphamp.numerics.primitives import stationary

Family = Gaussian | GaussianMixture

# How far fresh nodes may disagree: in the log mass, and in the moments' own units.
_GRID_TOLERANCE, _DRAW_TOLERANCE, _STANDARD_ERRORS = 0.05, 0.25, 8


def fit_on_grid(
    target: Target, start: Family, alpha: Any, grids: tuple[Nodes, Nodes], solver: Any, throw: bool
) -> GlobalFit:
    target, alpha, near = _approached(target, start, alpha, grids[0])
    cloud = probe(target, near.q, grids[0])
    solution = solver.solve(Projection(near, alpha, cloud), Offset.none(near.q), throw)
    q = solution.stationary_x.of(near.q)
    log_mass = whole(q, view(cloud, q).tilted(alpha), alpha).log_mass + cloud.level

    check, total, is_valid, step = _checked(*lax.stop_gradient((target, q, alpha)), grids[1], 0)
    error = jnp.abs(check.log_mass - log_mass)
    tolerance = _GRID_TOLERANCE + 4 * jnp.finfo(error.dtype).eps * jnp.abs(log_mass)
    failed = solution.failed | ~(error < tolerance) | (solution.converged & ~(step < tolerance))
    fitted, steps = _like(start, solution.x.of(near.q)), near.steps + solution.steps
    residual = jnp.where(failed, jnp.maximum(step, solution.residual), solution.residual)
    fit = GlobalFit(fitted, log_mass, error, jnp.full_like(error, jnp.inf), failed, steps, residual)
    return concluded(fit, total, alpha, is_valid & solver.is_valid())


def fit_on_draws(
    target: Target, start: Family, alpha: Any, key: jax.Array, solver: Any, throw: bool, count: int
) -> GlobalFit:
    key, check_key = jax.random.split(key)
    nodes = matched_draws(key, count, *_form(start))
    target, alpha, near = _approached(target, start, alpha, nodes)
    solution = solver.solve(Projection(near, alpha, (target, nodes)), Offset.none(near.q), throw)
    nodes = draws(check_key, count, *_form(start))
    q = solution.stationary_x.of(near.q)
    check, total, is_valid, step = _checked(target, q, alpha, nodes, _STANDARD_ERRORS)
    failed = solution.failed | (solution.converged & ~(step < _DRAW_TOLERANCE))
    fitted, steps = _like(start, solution.x.of(near.q)), near.steps + solution.steps
    fit = GlobalFit(fitted, *_estimate(check), failed, steps, solution.residual)
    return concluded(fit, total, alpha, is_valid & solver.is_valid())


def fit_by_descent(
    target: Target, start: Family, alpha: Any, key: jax.Array, steps: int, samples: int
) -> GlobalFit:
    (dimension, dtype), keys = _form(start), jax.random.split(key, 3)
    is_full = _blend(start).is_full
    count = max(256, samples, 4 * dimension if is_full or dimension <= STEERED else 0)
    target, alpha, near = _approached(
        target, start, alpha, matched_draws(keys[0], count, dimension, dtype)
    )
    # The noise in a full covariance grows with the dimensions a draw.
    rate = min(0.25, samples / (4 * dimension)) if is_full else 0.25
    stepper = NoisyProjection(near, alpha, target, samples)
    log_mass = jnp.where(jnp.isfinite(near.log_mass), near.log_mass, 0)
    x = descend(stepper, Offset.none(near.q), log_mass, keys[1], rate, steps)
    nodes = draws(keys[2], max(CHECK_DRAWS, samples), dimension, dtype)
    q = jax.tree.map(stationary, x).of(near.q)
    check, total, is_valid, step = _checked(target, q, alpha, nodes, _STANDARD_ERRORS)
    failed, fitted = ~(step < _DRAW_TOLERANCE), _like(start, x.of(near.q))
    fit = GlobalFit(fitted, *_estimate(check), failed, near.steps + steps, check.residual)
    return concluded(fit, total, alpha, is_valid)


def _estimate(check: GlobalFit) -> tuple[jax.Array, jax.Array, jax.Array]:
    return check.log_mass, check.standard_error, check.effective_samples


def _approached(target: Target, start: Family, alpha: Any, nodes: Nodes) -> tuple[Any, Any, Near]:
    alpha = jnp.asarray(alpha, _form(start)[1])
    near = approach(*lax.stop_gradient((target, _blend(start), alpha, nodes)))
    return *only_if(jnp.isfinite(near.log_mass), (target, alpha)), near


def _checked(
    target: Target, q: Blend, alpha: jax.Array, nodes: Nodes, standard_errors: float
) -> tuple[GlobalFit, Tilt, jax.Array, jax.Array]:
    """What fresh nodes say of q; whether the input is valid; and the step beyond their noise."""
    cloud = probe(target, q, nodes)
    seen = view(cloud, q, nodes.z)
    each = seen.tilted(alpha)
    total, weights = whole(q, each, alpha), jnp.exp(q.log_weights)
    # The components' shares of the tilted density multiply their nodes' own.
    error = jnp.sqrt((total.weights**2 * (each.excess**2).sum(-1)).sum())
    effective = 1 / (total.weights**2 / jnp.maximum(each.effective_nodes, 1)).sum()
    is_faulty = jnp.where(cloud.log_p < jnp.inf, 0, -jnp.inf).astype(alpha.dtype)
    faulty_mass = (weights * seen._replace(log_p=is_faulty).tilted(0 * alpha).stray).sum()
    is_valid = (faulty_mass <= NEGLIGIBLE) & jnp.isfinite(alpha)

    found = moments(seen, each, alpha, False)
    sizes = jnp.abs(jnp.stack([found.mean, found.spread]))
    noise = standard_errors * jnp.stack([found.mean_noise, found.variance_noise])
    residual, step = ((x * weights[:, None]).max() for x in (sizes, sizes - noise))
    log_mass = total.log_mass + cloud.level
    return GlobalFit(q, log_mass, error, effective, is_valid, step, residual), total, is_valid, step


def _form(start: Family) -> tuple[int, Any]:
    mean = start.mean if isinstance(start, Gaussian) else start.components.mean
    return (start.event_shape or (1,))[0], mean.dtype


def _blend(start: Family) -> Blend:
    if isinstance(start, GaussianMixture):
        return Blend(jax.nn.log_softmax(start.logits), *start.components.as_vector())
    mean, scale = start.as_vector()
    return Blend(jnp.zeros(1, mean.dtype), mean[None], scale[None])


def _like(start: Family, q: Blend) -> Family:
    if isinstance(start, GaussianMixture):
        parts = _like(start.components, q), q.log_weights
        return eqx.tree_at(lambda m: (m.components, m.logits), start, parts)
    mean, scale = q.mean.reshape(start.mean.shape), q.scale.reshape(start.scale.shape)
    return assemble(mean, scale, start.event_shape, start.is_full)
