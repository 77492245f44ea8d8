"""A weighted sample that stands in for many points while their clusters are searched for."""

import jax
import jax.numpy as jnp

from alphamp.info import noise
from alphamp.info.annealing.cloud import Cloud
from alphamp.info.annealing.codebook import Codebook, Quantising
from alphamp.info.annealing.cooling import History
from alphamp.info.annealing.splitting import jittered, principal_axes
from alphamp.info.arithmetic import ratio
from alphamp.numerics.products import product

_FEWEST, _FOR_EACH_CLUSTER = 16_384, 1024


def coreset_size(points: int, slots: int) -> int | None:
    """None where it would save little."""
    size = max(_FEWEST, _FOR_EACH_CLUSTER * slots)
    return size if points > 2 * size else None


def coreset(cloud: Cloud, book: Codebook, size: int, bits: jax.Array) -> Cloud:
    """Half of the draws go by distortion and half evenly to the clusters, so none is missed."""
    members, _, costs = Quantising.near(book, cloud, None, 0 * cloud.scale).assign(book)
    costs, masses = jnp.maximum(costs, 0), product(members, cloud.p)
    evenly = product(ratio((masses > 0) / (masses > 0).sum(dtype=masses.dtype), masses), members)
    density = ratio(costs, product(costs, cloud.p)) + evenly
    totals = jnp.cumsum(cloud.p * density)
    strata = (jnp.arange(size) + noise.uniform(bits, len(masses), (size,), totals.dtype)) / size
    drawn = jnp.searchsorted(totals[:-1], strata * totals[-1])
    p = jnp.where(cloud.p[drawn] > 0, ratio(jnp.ones(size, totals.dtype), density[drawn]), 0)
    return cloud._replace(
        points=cloud.points[:, drawn], squares=cloud.squares[drawn], p=p / p.sum()
    )


def with_exact_onset(history: History, cloud: Cloud, bits: jax.Array) -> History:
    """The first critical temperature is that of all the points."""
    axis = jittered(jnp.zeros_like(cloud.middle)[None], bits, 0)
    whole, eps = jnp.ones_like(cloud.p)[None], jnp.finfo(cloud.p.dtype).eps
    onset = 2 * principal_axes(cloud, whole, axis, eps)[0]
    is_first = (jnp.arange(len(history.parents)) == 1) & (history.parents >= 0)
    earlier = jnp.minimum(history.temperatures, onset)
    return history._replace(temperatures=jnp.where(is_first, onset, earlier))
