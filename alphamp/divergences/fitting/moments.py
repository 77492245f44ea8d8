"""How the tilted density's moments differ from q's. A single Gaussian is a mixture of one.

Each component has its own nodes, and is tilted by (p / q)^alpha with q the whole mixture. The
differences are divided by alpha, which makes them the natural gradient at every alpha.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.fitting.nodes import GRIDS, Nodes
from alphamp.divergences.fitting.target import Target, at_points, finite_at_points
from alphamp.divergences.fitting.tilting import NEGLIGIBLE, Tilt, tilt
from alphamp.divergences.normal import log_volume, whiten
from alphamp.numerics.elementary import scaled_expm1
from alphamp.numerics.products import product

# Above alpha = 1, far tails that hold none of p's mass would decide the fit, as they do for a
# logistic posterior. So a grid leaves out where log p is this far below its peak.
_FAINT = -18.0


class Blend(NamedTuple):
    log_weights: jax.Array  # (K,)
    mean: jax.Array  # (K, d)
    scale: jax.Array  # (K, d), or lower triangular (K, d, d)

    @property
    def is_full(self) -> bool:
        return self.scale.ndim == 3

    @property
    def inverse_scale(self) -> jax.Array:
        if not self.is_full:
            return 1 / self.scale
        identity = jnp.eye(self.mean.shape[1], dtype=self.mean.dtype)
        return jax.vmap(whiten, (0, None))(self.scale, identity).mT


class Cloud(NamedTuple):
    """The target at each component's nodes."""

    x: jax.Array  # (K, d, n)
    nodes: Nodes
    log_p: jax.Array  # (K, n), less `level`
    level: jax.Array
    slopes: jax.Array | None  # of log p


class View(NamedTuple):
    """A cloud as q's components see it."""

    z: jax.Array
    nodes: Nodes
    log_p: jax.Array  # with the component's share of it
    log_q: jax.Array  # the component's
    slopes: jax.Array | None  # of log(p / q), by z
    is_faint: jax.Array

    def tilted(self, alpha: jax.Array) -> Tilt:
        log_p = jnp.where(self.is_faint & (alpha > 1), -jnp.inf, self.log_p)
        found = tilt(log_p, self.log_q, self.nodes.log_cells, alpha)
        is_shaped = self.nodes.is_shaped
        if is_shaped is None:
            return found
        scale = jnp.where(is_shaped, 1 / jnp.where(is_shaped, alpha, 1), 0)
        return found._replace(
            log_mass=found.log_mass + scale * self.nodes.shortfall,
            excess=jnp.where(is_shaped, scale * found.weights, found.excess),
        )

    def mass_at(self, q: Blend, chosen: jax.Array) -> jax.Array:
        """What q puts on these nodes."""
        masses = jax.nn.softmax(self.log_q + self.nodes.log_cells) * jnp.exp(q.log_weights)[:, None]
        return jnp.where(chosen, masses, 0).sum()


class Moments(NamedTuple):
    """In each component's own units."""

    mean: jax.Array  # (K, d)
    spread: jax.Array  # of the covariance (K, d, d), or only the variances
    noise: jax.Array  # of the means and the variances, if the nodes are independent draws
    kurtosis: jax.Array  # (K,), the largest variance of a squared coordinate
    reliance: Any  # (K,), on the target's values as against its slopes

    @property
    def variance(self) -> jax.Array:
        return jnp.diagonal(self.spread, 0, 1, 2) if self.spread.ndim == 3 else self.spread


def scaled(scales: jax.Array, z: jax.Array) -> jax.Array:
    """Each component's diagonal or matrix, times columns."""
    if scales.ndim == 2:
        return scales[..., None] * z
    if z.shape[-2] not in GRIDS:
        return product(scales, z)
    return sum(scales[..., k, None] * z[..., k, None, :] for k in range(z.shape[-2]))  # pyright: ignore[reportReturnType]


def probe(target: Target, q: Blend, nodes: Nodes) -> Cloud:
    """In few dimensions values are enough. In many, slopes give far less noise."""
    x = q.mean[..., None] + scaled(q.scale, nodes.z)
    if x.shape[1] in GRIDS:
        log_p, slopes = finite_at_points(target, x.mT), None
    else:
        log_p, slopes = at_points(jax.value_and_grad(target), x.mT)
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0).mT
    level = lax.stop_gradient(jnp.where(jnp.isfinite(log_p), log_p, -jnp.inf).max())
    level = jnp.where(jnp.isfinite(level), level, 0)
    return Cloud(x, nodes, log_p - level, level, slopes)


@jax.jit(static_argnums=2)
def view(cloud: Cloud, q: Blend, has_moved: bool = False) -> View:
    """`has_moved` tells that the cloud was laid around another q."""
    inverse, volumes = q.inverse_scale, jax.vmap(log_volume)(q.scale)[:, None]

    def standardised(x: jax.Array) -> jax.Array:
        return scaled(inverse, x - q.mean[..., None])

    def each_component(x: jax.Array) -> jax.Array:
        return q.log_weights[:, None] - volumes - (standardised(x) ** 2).sum(1) / 2

    z = standardised(cloud.x) if has_moved else jnp.broadcast_to(cloud.nodes.z, cloud.x.shape)
    log_p, log_q, slopes = cloud.log_p, -(z * z).sum(1) / 2 - volumes, cloud.slopes
    is_faint = (log_p < _FAINT) & (slopes is None)
    transposed = q.scale.mT if q.is_full else q.scale
    if len(z) == 1:
        slopes = None if slopes is None else scaled(transposed, slopes) + z
        return View(z, cloud.nodes, log_p, log_q, slopes, is_faint)

    logs, pull_back = jax.vjp(jax.vmap(each_component), cloud.x)
    shares = jax.nn.log_softmax(logs, 1)
    if slopes is not None:
        slopes = scaled(transposed, slopes - pull_back(jnp.exp(shares))[0])
    log_p += jnp.diagonal(shares).T - q.log_weights[:, None]
    return View(z, cloud.nodes, log_p, log_q, slopes, is_faint)


def has_power_tails(cloud: Cloud) -> jax.Array:
    """Whether p is not yet faint 25 of its standard deviations out. An exponential is, by 18."""
    log_p = jnp.where(jnp.isfinite(cloud.log_p), cloud.log_p, -jnp.inf)[:, None]
    weights = jax.nn.softmax(log_p + cloud.nodes.log_cells)
    squares = (cloud.x - (weights * cloud.x).sum(-1, keepdims=True)) ** 2
    is_far = squares > 25**2 * (weights * squares).sum(-1, keepdims=True)
    return (is_far & (log_p >= _FAINT)).any((1, 2)).all()


def whole(q: Blend, each: Tilt, alpha: jax.Array) -> Tilt:
    """The mixture's tilt, whose nodes are its components."""
    if len(q.log_weights) == 1:
        one = jnp.ones_like(each.log_mass)
        return Tilt(each.log_mass[0], one, 0 * one, each.stray[0], each.is_empty[0])
    masses = jnp.where(each.is_empty, -jnp.inf, each.log_mass + q.log_weights)
    total = tilt(masses, q.log_weights, 0.0, alpha)
    return total._replace(stray=(jnp.exp(q.log_weights) * each.stray).sum())


def effective_nodes(each: Tilt, total: Tilt) -> jax.Array:
    return 1 / (total.weights**2 / jnp.maximum(each.effective_nodes, 1)).sum(-1)


@jax.jit(static_argnames=("as_matrix", "is_central"))
def moments(
    seen: View,
    each: Tilt,
    alpha: jax.Array,
    as_matrix: bool,
    reliance: jax.Array | None = None,
    baseline: jax.Array | None = None,
    is_central: bool = False,
) -> Moments:
    """From the target's values, or by Stein's identity from its slopes: whichever is less noisy.

    With a `baseline` in place of the nodes' own log mass, draws estimate them without bias.
    Spreads are about q's mean, so that a far tilted density widens q, unless `is_central`.
    """
    z, weights, excess = seen.z, each.weights[:, None], each.excess[:, None]
    kurtosis = ((weights * z**4).sum(-1) - (weights * z**2).sum(-1) ** 2).max(-1)
    if baseline is not None:
        gain = scaled_expm1(each.log_mass - baseline, alpha)[:, None, None]
        weights, excess = weights * (1 + alpha * gain), excess + gain * weights
    pulls = excess * z
    if seen.slopes is not None:
        by_slopes = weights * seen.slopes
        if reliance is None:
            noises = [((x * z) ** 2).sum((1, 2)) for x in (by_slopes, pulls)]
            reliance = jnp.clip(noises[0] / (noises[1] + 1e-12) - 1, 0, 1)
        # The identity fails at the edge of a region where p is 0.
        share = jnp.where(each.stray < NEGLIGIBLE, reliance, 1)[:, None, None]
        pulls, excess = share * pulls + (1 - share) * by_slopes, share * excess
    if is_central:
        z = z - (weights * z).sum(-1, keepdims=True)
    squares = pulls * z - excess
    spread = squares.sum(-1)
    if as_matrix:
        spread, identity = product(pulls, z.mT), jnp.eye(z.shape[1], dtype=z.dtype)
        spread = (spread + spread.mT) / 2 - excess.sum(-1, keepdims=True) * identity
    noise = jnp.sqrt(lax.stop_gradient(jnp.stack([(pulls**2).sum(-1), (squares**2).sum(-1)])))
    return Moments(pulls.sum(-1), spread, noise, kurtosis, reliance)
