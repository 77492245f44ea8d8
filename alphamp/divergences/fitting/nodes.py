"""Points at which to integrate against a standard normal."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.divergences.normal import whiten
from alphamp.numerics.products import product

# By dimension: the nodes along an axis, and how many standard deviations they reach.
GRIDS = {1: (2048, 1e4), 2: (128, 300.0), 3: (40, 30.0)}
_CORE = 7.0
# By dimension, the root of x**(d + 1) = x + 1, whose inverse powers step evenly through a cube.
_ROOTS = {1: 1.6180339887498949, 2: 1.3247179572447460, 3: 1.2207440846057596}


class Nodes(NamedTuple):
    z: Any  # (d, n): XLA is slow on a short last axis
    log_cells: Any  # (n,)
    # Shaped draws cannot tell a standard normal's mass. This is the log of what they make it.
    shortfall: Any = None
    is_shaped: Any = None


class Shape(NamedTuple):
    root: jax.Array
    is_used: jax.Array


def reshaped(nodes: Nodes, shape: Shape | None) -> Nodes:
    """Normal draws with the covariance that `shape` is the root of."""
    if shape is None:
        return nodes
    z = product(shape.root, nodes.z)
    volume = jnp.log(jnp.diagonal(shape.root)).sum() - np.log(z.shape[1]).item()
    shortfall = jax.nn.logsumexp(nodes.log_cells - (z * z).sum(0) / 2) + volume
    return Nodes(z, nodes.log_cells, shortfall, shape.is_used)


@functools.lru_cache(maxsize=16)
def grid(dimension: int, side: int, dtype: Any, is_check: bool = False) -> Nodes:
    """The trapezoid rule, even near the centre and stretched into the tails.

    Unlike Gauss-Hermite's, its nodes resolve modes much narrower than q and reach heavy tails. It
    is turned, so that no row of nodes runs along an edge of a box. A check has other nodes.
    """
    usual, reach = GRIDS[dimension]
    reach *= min(1, side / usual) ** 4 * (3 if is_check else 1)
    u = (2 * np.arange(side) + 1 + 0.76 * is_check) / side - 1
    axis, log_width = _CORE * u + reach * u**9, np.log(_CORE + 9 * reach * u**8)
    index = np.indices((side,) * dimension).reshape(dimension, -1)
    turn = np.linalg.qr(np.sqrt(np.arange(2.0, 2 + dimension**2)).reshape(dimension, -1))[0]
    z = (turn.T if is_check else turn) @ axis[index]
    return Nodes(z.astype(dtype), log_width[index].sum(0).astype(dtype))


def independent_draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    if dimension in GRIDS:
        return _heavy_tailed(jax.random.uniform(key, (dimension, count), dtype, -1, 1))
    return _normal(jax.random.normal(key, (dimension, count), dtype))


def paired_draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    """Each draw and its mirror image, so that odd terms cancel. In few dimensions, a lattice."""
    pairs = -(-count // 2)
    if dimension not in GRIDS:
        z = jax.random.normal(key, (dimension, pairs), dtype)
        return _normal(jnp.concatenate([z, -z], 1))
    strides = _ROOTS[dimension] ** -np.arange(1.0, dimension + 1)
    lattice = jnp.asarray(np.outer(strides, np.arange(pairs)) % 1, dtype)
    u = (lattice + jax.random.uniform(key, (dimension, 1), dtype)) % 1 * 2 - 1
    return _heavy_tailed(jnp.concatenate([u, -u], 1))


def matched_draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    """Normal pairs with exactly the right variances, and covariances too if they are enough."""
    z = paired_draws(key, count, dimension, dtype).z
    if count < 4 * dimension:
        return _normal(z / jnp.sqrt((z * z).mean(1, keepdims=True)))
    return _normal(whiten(jnp.linalg.cholesky(product(z, z.T) / z.shape[1]), z.T).T)


def _normal(z: jax.Array) -> Nodes:
    return Nodes(z, (z * z).sum(0) / 2)


def _heavy_tailed(u: jax.Array) -> Nodes:
    """Student's t with two degrees of freedom, from uniforms on (-1, 1)."""
    stretch = 2 / jnp.maximum((1 - u) * (1 + u), 1e-7)
    return Nodes(u * jnp.sqrt(stretch), 1.5 * jnp.log(stretch).sum(0))
