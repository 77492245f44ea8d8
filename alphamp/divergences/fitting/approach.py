"""From any start to near the fixed point, whatever the target's place and scale.

These are full projection steps in natural parameters, with three guards. While few nodes carry
the tilted density, alpha is lowered, in the end to 0, where the step is Newton's. A variance
changes by a bounded factor. A step that loses mass is taken back and shortened.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.fitting.moments import (
    Blend,
    Moments,
    effective_nodes,
    moments,
    probe,
    view,
    whole,
)
from alphamp.divergences.fitting.nodes import GRIDS, Nodes
from alphamp.divergences.fitting.target import Target
from alphamp.divergences.fitting.tilting import NEGLIGIBLE
from alphamp.divergences.normal import colour
from alphamp.numerics.products import product

# Up to this dimension, a diagonal q's mean is steered by the whole curvature.
STEERED = 256
_MOST_STEPS, _CLOSE = 150, 0.02
_GROWTH, _SHRINKAGE = 4.0, 1e4  # of a variance in one step
_FLATTEST, _WIDEST = 1e-4, 1e14
_REACH = 5.0  # of the tilted density, in q's standard deviations


class Near(NamedTuple):
    q: Blend
    steering: jax.Array  # turns a gradient into the mean's step: (K, d, d), or a number
    reliance: Any
    noise: jax.Array  # the largest in a variance
    log_mass: jax.Array
    is_tempered: jax.Array  # alpha had to be lowered
    is_lost: jax.Array  # the nodes do not cover the tilted density
    steps: jax.Array


class _Plan(NamedTuple):
    """A point, and the step from it."""

    near: Near
    logit_step: jax.Array
    mean_step: jax.Array
    basis: jax.Array
    log_growth: jax.Array  # of the variances along the basis
    size: jax.Array
    order: jax.Array  # of the mass that the step must not lose
    merit: jax.Array


def approach(target: Target, start: Blend, alpha: jax.Array, nodes: Nodes) -> Near:
    def advance(carry: tuple) -> tuple:
        old, rate, steps = carry
        # Once no lower alpha has more to tell, q widens until it meets the tilted density.
        may_widen = (steps > 0) & ((old.size < 0.1) | (old.merit == -jnp.inf))
        new, merit = _plan(target, _stepped(old, rate), alpha, nodes, old.order, may_widen)
        slack = 1 + 16 * jnp.finfo(rate.dtype).eps * jnp.abs(old.merit)
        # Outside [0, 1], a small step can make the tilted density improper.
        is_improper = new.near.is_lost & ~old.near.is_lost & (alpha * (alpha - 1) > 0)
        is_kept = (merit >= old.merit - slack) & ~(is_improper & (old.size < 2))
        is_kept = (is_kept & jnp.isfinite(new.size)) | (steps == 0)
        before, after = (jnp.append(p.mean_step, p.log_growth.mean(-1)) for p in (old, new))
        reverses = (before * after).sum() < -0.7 * (before * before).sum()
        rate *= jnp.where(is_kept, jnp.where(reverses, 0.5, 1.4), 0.25)
        plan = jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), new, old)
        return plan, jnp.minimum(rate, 1), steps + 1

    def is_far(carry: tuple) -> jax.Array:
        plan, rate, steps = carry
        is_close = (plan.size < _CLOSE) | (plan.size * rate < _CLOSE**2)
        return (~is_close | plan.near.is_lost | (steps == 0)) & (steps < _MOST_STEPS)

    shapes = _plan.eval_shape(target, start, alpha, nodes, alpha, alpha > 0)[0]
    rest = jax.tree.map(jnp.zeros_like, shapes)
    basis = rest.basis + (jnp.eye(start.mean.shape[1], dtype=alpha.dtype) if start.is_full else 0)
    rest = rest._replace(near=rest.near._replace(q=start), basis=basis)
    plan, rate, steps = lax.while_loop(is_far, advance, (rest, jnp.ones_like(alpha), jnp.int32(0)))
    steering = plan.near.steering if plan.near.steering.ndim or start.is_full else rate
    is_lost = plan.near.is_lost | ((steps == _MOST_STEPS) & (plan.size > 0.5))
    return plan.near._replace(steering=steering, is_lost=is_lost, steps=steps)


def _stepped(plan: _Plan, rate: jax.Array) -> Blend:
    q, growth = plan.near.q, jnp.exp(rate * plan.log_growth / 2)
    mean = q.mean + jax.vmap(colour)(q.scale, rate * plan.mean_step)
    if q.is_full:
        root = plan.basis * growth[:, None]
        scale = product(q.scale, jnp.linalg.cholesky(product(root, root.mT)))
    else:
        scale = q.scale * growth
    return Blend(jax.nn.log_softmax(q.log_weights + rate * plan.logit_step), mean, scale)


@jax.jit
def _plan(
    target: Target,
    q: Blend,
    alpha: jax.Array,
    nodes: Nodes,
    old_order: jax.Array,
    may_widen: jax.Array,
) -> tuple[_Plan, jax.Array]:
    """The plan at q, and q's log mass of the order that the last plan was judged by."""
    cloud, (dimension, count) = probe(target, q, nodes), nodes.z.shape
    seen, mild = view(cloud, q), jnp.clip(alpha, -1, 1)
    orders = jnp.stack([alpha, mild, mild / 2, mild / 8, 0 * alpha, old_order])
    has_zeros = seen.mass_at(q, ~jnp.isfinite(cloud.log_p)) > NEGLIGIBLE
    orders = jnp.where(has_zeros, jnp.maximum(orders, 1e-6), orders)  # or it would not feel them
    tilts = jax.vmap(seen.tilted)(orders)
    totals = jax.vmap(whole, (None, 0, 0))(q, tilts, orders)
    merits = jnp.where(totals.is_empty, -jnp.inf, totals.log_mass + cloud.level)

    is_carried = effective_nodes(tilts, totals) >= (8 if dimension in GRIDS else count / 4)
    distances = (tilts.weights * (nodes.z**2).mean(0)).sum(-1)
    is_in_reach = (totals.weights * distances).sum(-1) < _REACH**2
    widens = may_widen & ~is_in_reach[0] & (alpha > 0)
    level = jnp.where(widens, 1, jnp.argmax((is_carried & is_in_reach).at[4].set(True)))
    each, order = jax.tree.map(lambda x: x[level], tilts), orders[level]

    found = moments(seen, each, order, q.is_full or dimension <= STEERED, is_central=True)
    steering, mean_step, basis, log_growth = _projection(found, order, q.is_full)
    log_growth = jnp.where((each.is_empty | widens)[:, None], jnp.log(_GROWTH), log_growth)
    log_growth = jnp.where(q.scale.max() < _WIDEST, log_growth, jnp.minimum(log_growth, 0))
    mean_step = jnp.where(each.is_empty[:, None], 0, mean_step)
    gains = jnp.where(each.is_empty, -1, jnp.clip(each.log_mass - totals.log_mass[level], -1, 1))

    sizes = jnp.abs(jnp.concatenate([mean_step, log_growth, gains[:, None]], 1)).max(1)
    size = (sizes * jnp.exp((q.log_weights - q.log_weights.max()) / 2)).max()
    near = Near(
        *(q, steering, found.reliance, found.noise[1].max(), merits[0]),
        *(level > 0, ~is_in_reach[0], jnp.int32(0)),
    )
    judge = jnp.maximum(level, 2)
    merit = jnp.where(widens, -jnp.inf, merits[judge])
    return _Plan(near, gains, mean_step, basis, log_growth, size, orders[judge], merit), merits[-1]


def _projection(found: Moments, alpha: jax.Array, is_full: bool) -> tuple[jax.Array, ...]:
    """Along a direction of spread c, the precision becomes (1 + (alpha - 1) c) / (1 + alpha c)."""
    one = jnp.ones_like(alpha)
    values, basis = jnp.linalg.eigh(found.spread) if found.spread.ndim == 3 else (found.spread, one)
    own = values if is_full else found.variance
    growth = jnp.maximum(1 + alpha * own, 0.05) / jnp.maximum(1 + (alpha - 1) * own, 0.05)
    log_growth = jnp.log(jnp.clip(growth, 1 / _SHRINKAGE, _GROWTH))
    # Once the variances have settled, a flat direction is one along which the target is long.
    is_settled = (not is_full) & (jnp.abs(log_growth).max(-1, keepdims=True) < 0.2)
    flattest = jnp.where(is_settled & (basis.ndim > 0), _FLATTEST, 1 / _GROWTH)
    curvature = jnp.maximum(jnp.abs(1 + (alpha - 1) * values), flattest)
    if not basis.ndim:
        return one, found.mean / curvature, one, log_growth
    steering = product(basis / curvature[:, None], basis.mT)
    mean_step = product(steering, found.mean[..., None])[..., 0]
    return (
        (one, mean_step, basis, log_growth) if is_full else (steering, mean_step, one, log_growth)
    )
