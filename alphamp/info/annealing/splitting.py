"""The direction in which a cluster is widest, and the split along it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info import noise
from alphamp.info.annealing.cloud import Cloud
from alphamp.info.annealing.codebook import Codebook
from alphamp.info.arithmetic import TINY, ratio
from alphamp.numerics.products import product

_MOST_STEPS = 500


def jittered(axes: jax.Array, bits: jax.Array, turn: Any) -> jax.Array:
    """Symmetric data can leave an old axis at right angles to the new one."""
    shake = noise.uniform(bits, turn, axes.shape, axes.dtype) - 0.5
    return axes + shake / axes.shape[1] ** 0.5


def principal_axes(
    cloud: Cloud, members: jax.Array, axes: jax.Array, tol: Any
) -> tuple[jax.Array, jax.Array]:
    """Each cluster's largest variance and its direction, by power iteration from `axes`."""
    centres, masses = cloud.means(members, cloud.p)
    shares = members * cloud.p * ratio(jnp.ones_like(masses), masses)[:, None]

    def normalised(axes: jax.Array) -> jax.Array:
        axes = axes / (abs(axes).max(1, keepdims=True) + TINY)
        return axes * lax.rsqrt((axes**2).sum(1, keepdims=True) + TINY)

    def step(carry: tuple) -> tuple:
        before, axes, steps, _ = carry
        along = product(axes, cloud.points) - (axes * centres).sum(1, keepdims=True)
        pulls = shares * along
        drift = pulls.sum(1)
        variances = (pulls * along).sum(1) - drift**2
        axes = product(cloud.points, pulls.T).T - drift[:, None] * centres
        is_moving = (variances - before).max() > tol * variances.max()
        return variances, normalised(axes), steps + 1, is_moving & (steps < _MOST_STEPS)

    first = jnp.zeros_like(masses), normalised(axes), 0, jnp.array(True)
    variances, axes, *_ = lax.while_loop(lambda carry: carry[-1], step, first)
    # Copies of one point have no width but rounding.
    noise_floor = (2 * jnp.finfo(masses.dtype).eps) ** 2 * (centres**2).sum(1) + 1e-25
    return jnp.where(variances > noise_floor, variances, 0), axes


def split(book: Codebook, parents: jax.Array, steps: jax.Array) -> Codebook:
    """Slot k becomes half of `parents[k]`, if that is not -1; the halves move by +-`steps`."""
    is_child = parents >= 0
    is_parent = (parents == jnp.arange(len(parents))[:, None]).any(1)
    kept = book.centres - jnp.where(is_parent[:, None], steps, 0)
    masses = jnp.where(is_parent, book.masses / 2, book.masses)
    centres = jnp.where(is_child[:, None], (book.centres + steps)[parents], kept)
    return Codebook(centres, jnp.where(is_child, masses[parents], masses))
