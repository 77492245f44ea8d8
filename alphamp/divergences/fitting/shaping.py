"""Draws for a diagonal q of a correlated target.

At alpha away from 0 the tilted density is then far thinner than q, and few of q's draws fall in
it. So the draws are shaped like it. Its shape comes from the Gaussian with the target's mean
curvature, whose fit is also a close start.
"""

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.fitting.approach import Near
from alphamp.divergences.fitting.moments import probe
from alphamp.divergences.fitting.nodes import Nodes, Shape
from alphamp.divergences.fitting.target import Target
from alphamp.numerics.products import product

_ROUNDS, _FLATTEST = 60, 1e-4


def shaped(target: Target, near: Near, alpha: jax.Array, nodes: Nodes) -> tuple[Near, Shape]:
    """`nodes` must have the identity as their covariance."""
    cloud, scale = probe(target, near.q, nodes), near.q.scale[0]
    assert cloud.slopes is not None
    curvature = -product(scale[:, None] * cloud.slopes[0], nodes.z.T) / nodes.z.shape[1]
    values, basis = jnp.linalg.eigh(curvature)
    curvature = product(basis * jnp.maximum(values, _FLATTEST), basis.T)
    identity = jnp.eye(len(scale), dtype=scale.dtype)

    def tilted_cov(spread: jax.Array) -> jax.Array:
        precision = alpha * curvature * jnp.outer(spread, spread) + (1 - alpha) * identity
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(precision), True), identity)

    def fit_further(carry: tuple) -> tuple:
        spread, _, rounds = carry
        step = jnp.log(jnp.diagonal(tilted_cov(spread))) / (2 * jnp.maximum(alpha, 2 * alpha - 1))
        step = jnp.where(jnp.isfinite(step).all(), jnp.clip(step, -0.5, 0.5), 0.3)  # if improper
        return spread * jnp.exp(step), jnp.abs(step).max(), rounds + 1

    is_wanted = near.is_tempered & (alpha > 0) & jnp.isfinite(cloud.log_p).all()
    spread, *_ = lax.while_loop(
        lambda carry: is_wanted & (carry[1] > 1e-3) & (carry[2] < _ROUNDS),
        fit_further,
        (jnp.ones_like(scale), jnp.ones_like(alpha), 0),
    )
    cov, curvature = tilted_cov(spread), curvature * jnp.outer(spread, spread)
    root = jnp.linalg.cholesky(cov)
    is_used = is_wanted & jnp.isfinite(root).all()
    inverse = product(basis / jnp.maximum(values, _FLATTEST), basis.T) / jnp.outer(spread, spread)
    better = near._replace(
        q=near.q._replace(scale=near.q.scale * spread),
        steering=(alpha * identity + (1 - alpha) * inverse)[None],
        noise=jnp.full_like(alpha, jnp.inf),  # a q that jitters takes the draws off target
        reliance=(alpha**2 * jnp.diagonal(curvature).mean() > 2).astype(alpha.dtype)[None],
    )
    near = jax.tree.map(lambda a, b: jnp.where(is_used, a, b), better, near)
    return near, Shape(jnp.where(is_used, root, identity), is_used)
