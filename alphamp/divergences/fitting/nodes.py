"""Points at which to integrate against a standard normal."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.divergences.normal import whiten
from alphamp.divergences.special import product

# By dimension: the nodes along an axis, and how many standard deviations they reach.
GRIDS = {1: (2048, 1e4), 2: (128, 300.0), 3: (40, 30.0)}
_CORE = 7.0


class Nodes(NamedTuple):
    z: Any  # (n, d)
    log_cells: Any  # (n,)


@functools.lru_cache(maxsize=16)
def grid(dimension: int, points: int, dtype: Any, is_check: bool = False) -> Nodes:
    """The trapezoid rule, even near the centre and stretched into the tails.

    Unlike Gauss-Hermite's, its nodes resolve modes much narrower than q and reach heavy tails. It
    is turned so that no edge along an axis runs with a row of nodes. A check shares no node with it.
    """
    side = round(points ** (1 / dimension))
    reach = GRIDS[dimension][1] * min(1, side / GRIDS[dimension][0]) ** 4 * (3 if is_check else 1)
    u = (2 * np.arange(side) + 1 + 0.76 * is_check) / side - 1
    axis, log_width = _CORE * u + reach * u**9, np.log(_CORE + 9 * reach * u**8)
    index = np.indices((side,) * dimension).reshape(dimension, -1).T
    turn = np.linalg.qr(np.sqrt(np.arange(2.0, 2 + dimension**2)).reshape(dimension, -1))[0]
    z = axis[index] @ (turn.T if is_check else turn) * (-1 if dimension == 1 else 1)
    return Nodes(z.astype(dtype), log_width[index].sum(-1).astype(dtype))


def draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    return _weighted(jax.random.normal(key, (count, dimension), dtype))


def paired_draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    """Each draw and its mirror image, so that odd terms cancel."""
    z = jax.random.normal(key, (-(-count // 2), dimension), dtype)
    return _weighted(jnp.concatenate([z, -z]))


def matched_draws(key: jax.Array, count: int, dimension: int, dtype: Any) -> Nodes:
    """Pairs with exactly the right variances, and covariances too where they are enough."""
    z = paired_draws(key, count, dimension, dtype).z
    if count < 4 * dimension:
        return _weighted(z / jnp.sqrt((z * z).mean(0)))
    return _weighted(whiten(jnp.linalg.cholesky(product(z.T, z) / len(z)), z))


def _weighted(z: jax.Array) -> Nodes:
    return Nodes(z, (z * z).sum(-1) / 2)
