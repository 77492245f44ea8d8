"""How the tilted density's moments differ from q's. A single Gaussian is a mixture of one.

Each component has its own nodes, and is tilted by (p / q)^alpha with q the whole mixture. The
differences are divided by alpha, which makes them the natural gradient at every alpha.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.fitting.nodes import GRIDS, Nodes
from alphamp.divergences.fitting.target import Target, at_points, finite_at_points
from alphamp.divergences.fitting.tilting import NEGLIGIBLE, Tilt, tilt
from alphamp.divergences.normal import colour, log_density, log_volume, whiten
from alphamp.divergences.special import product
from alphamp.numerics.elementary import scaled_expm1


class Blend(NamedTuple):
    log_weights: jax.Array  # (K,)
    mean: jax.Array  # (K, d)
    scale: jax.Array  # (K, d), or lower triangular (K, d, d)

    @property
    def is_full(self) -> bool:
        return self.scale.ndim == 3


class Cloud(NamedTuple):
    """The target at each component's nodes."""

    x: jax.Array  # (K, n, d)
    log_cells: jax.Array
    log_p: jax.Array  # (K, n), less `level`
    level: jax.Array
    slopes: jax.Array | None  # of log p


class View(NamedTuple):
    """A cloud as q's components see it."""

    z: jax.Array
    log_cells: jax.Array
    log_p: jax.Array  # with the component's share of it
    log_q: jax.Array  # the component's
    slopes: jax.Array | None  # of log(p / q), by z

    def tilted(self, alpha: jax.Array) -> Tilt:
        return tilt(self.log_p, self.log_q, self.log_cells, alpha)


class Moments(NamedTuple):
    """In each component's own units."""

    mean: jax.Array  # (K, d)
    spread: jax.Array  # of the covariance (K, d, d), or only the variances
    mean_noise: jax.Array  # standard errors, if the nodes are independent draws
    variance_noise: jax.Array

    @property
    def variance(self) -> jax.Array:
        is_matrix = self.spread.ndim == 3
        return jnp.diagonal(self.spread, 0, 1, 2) if is_matrix else self.spread


def probe(target: Target, q: Blend, nodes: Nodes) -> Cloud:
    """In few dimensions values are enough. In many, slopes give far less noise."""
    x = q.mean[:, None] + jax.vmap(colour, (0, None))(q.scale, nodes.z)
    if x.shape[-1] in GRIDS:
        log_p, slopes = finite_at_points(target, x), None
    else:
        log_p, slopes = at_points(jax.value_and_grad(target), x)
    level = lax.stop_gradient(jnp.where(jnp.isfinite(log_p), log_p, -jnp.inf).max())
    level = jnp.where(jnp.isfinite(level), level, 0)
    return Cloud(x, nodes.log_cells, log_p - level, level, slopes)


def view(cloud: Cloud, q: Blend, z: jax.Array | None = None) -> View:
    """`z` gives the nodes, if they were placed around this very q."""
    if z is None:
        z = jax.vmap(whiten)(q.scale, cloud.x - q.mean[:, None])
    z = jnp.broadcast_to(z, cloud.x.shape)
    log_q = -(z * z).sum(-1) / 2 - jax.vmap(log_volume)(q.scale)[:, None]
    log_p, slopes = cloud.log_p, cloud.slopes
    if len(z) == 1:
        slopes = None if slopes is None else jax.vmap(_pulled_back)(q.scale, slopes) + z
        return View(z, cloud.log_cells, log_p, log_q, slopes)

    def each_component(x: jax.Array) -> jax.Array:
        at_nodes = jax.vmap(log_density, (0, 0, None))(q.mean, q.scale, x.reshape(-1, x.shape[-1]))
        return at_nodes.reshape(-1, *x.shape[:-1]) + q.log_weights[:, None, None]

    shares = jnp.diagonal(jax.nn.log_softmax(each_component(cloud.x), 0)).T
    if slopes is not None:
        slopes -= jax.grad(lambda x: jax.nn.logsumexp(each_component(x), 0).sum())(cloud.x)
        slopes = jax.vmap(_pulled_back)(q.scale, slopes)
    return View(z, cloud.log_cells, log_p + shares - q.log_weights[:, None], log_q, slopes)


def _pulled_back(scale: jax.Array, slopes: jax.Array) -> jax.Array:
    return product(slopes, scale) if scale.ndim == 2 else slopes * scale


def whole(q: Blend, each: Tilt, alpha: jax.Array) -> Tilt:
    """The mixture's tilt, whose nodes are its components."""
    if len(q.log_weights) == 1:
        one = jnp.ones_like(each.log_mass)
        return Tilt(each.log_mass[0], one, 0 * one, each.stray[0], each.is_empty[0])
    masses = jnp.where(each.is_empty, -jnp.inf, each.log_mass + q.log_weights)
    total = tilt(masses, q.log_weights, 0.0, alpha)
    return total._replace(stray=(jnp.exp(q.log_weights) * each.stray).sum())


def moments(
    seen: View, each: Tilt, alpha: jax.Array, as_matrix: bool, baseline: jax.Array | None = None
) -> Moments:
    """With a `baseline` in place of the nodes' own log mass, draws estimate them without bias."""
    z, weights, excess = seen.z, each.weights, each.excess
    if baseline is not None:
        gain = scaled_expm1(each.log_mass - baseline, alpha)[:, None]
        weights, excess = weights * (1 + alpha * gain), excess + gain * weights
    pulls, own = excess[..., None] * z, excess[..., None]
    if seen.slopes is not None:
        # Stein's identity, which fails at the edge of a region where p is 0.
        is_smooth = (each.stray < NEGLIGIBLE)[:, None, None]
        slopes = jnp.where(jnp.isfinite(seen.slopes), seen.slopes, 0)
        pulls = jnp.where(is_smooth, weights[..., None] * slopes, pulls)
        own = jnp.where(is_smooth, 0, own)
    if baseline is None:
        z = z - (weights[..., None] * z).sum(1, keepdims=True)
    squares = pulls * z - own
    spread = squares.sum(1)
    if as_matrix:
        spread = product(pulls.mT, z)
        spread = (spread + spread.mT) / 2 - own.sum(1)[..., None] * jnp.eye(
            z.shape[-1], dtype=z.dtype
        )
    noise = (jnp.sqrt((lax.stop_gradient(x) ** 2).sum(1)) for x in (pulls, squares))
    return Moments(pulls.sum(1), spread, *noise)
