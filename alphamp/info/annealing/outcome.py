"""What annealing returns."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.info.annealing.cloud import Placed, exact_distances
from alphamp.info.annealing.codebook import Codebook, Quantising, costs_of
from alphamp.info.annealing.cooling import History
from alphamp.info.arithmetic import TINY, safe_log
from alphamp.info.failures import Causes, sealed
from alphamp.numerics import elementary
from alphamp.numerics.products import inner_products, product

CAUSES = Causes(
    "annealing",
    "a point is not finite; a weight, the channel, the temperature or the price has a negative or "
    "NaN entry; or all the weights are zero",
)


class Clustering(Placed):
    """A codebook, and how it encodes the points that it was made for.

    Attributes:
        masses: each cluster's share of the weight. An unused one has 0, and the heaviest's centre.
        memberships: (points, clusters) probabilities; 0 or 1 at a temperature of 0.
        distortion: the mean squared distance from a point to its reproduction.
        rate: I(point; cluster) in nats, which for hard clusters is the entropy of `masses`.
        free_energy: distortion + price * rate.
        price: the temperature, or the price of an entropy-constrained quantiser.
        critical_temperatures: (clusters - 1,) where each split happened, falling; 0 if it did not.
        parents: split i made cluster i + 1 from cluster `parents[i]`; -1 if it did not happen.
        relocations: (4 * clusters, 2) the moves made after cooling, in order. Row (j, k) dropped
            cluster j and made half of cluster k the new j; k is -1 if j stayed unused. The rows
            after the last move are -1.
    """

    offsets: jax.Array
    masses: jax.Array
    memberships: jax.Array
    distortion: jax.Array
    rate: jax.Array
    free_energy: jax.Array
    price: jax.Array
    critical_temperatures: jax.Array
    parents: jax.Array
    relocations: jax.Array
    channel: jax.Array | None

    @property
    def centres(self) -> jax.Array:
        """(clusters, features)."""
        return self.origin[..., None, :] + self.offsets

    @property
    def labels(self) -> jax.Array:
        """Each point's most probable cluster."""
        return self.memberships.argmax(-1)

    @property
    def clusters(self) -> jax.Array:
        """How many are in use."""
        return (self.masses > 0).sum(-1)

    def predict(self, points: ArrayLike) -> jax.Array:
        """The labels of new points."""
        return _labels(self._relative(points), self.offsets, self.masses, self.price, self.channel)


@jax.jit
def _labels(
    points: jax.Array,
    centres: jax.Array,
    masses: jax.Array,
    price: jax.Array,
    channel: jax.Array | None,
) -> jax.Array:
    scale = abs(centres).max() + TINY
    distances = exact_distances(points / scale, centres / scale)
    price = jnp.minimum(price / scale / scale, 1e12)
    return costs_of(distances, Codebook(centres, masses), price, channel).argmin(0)


def describe(
    problem: Quantising,
    x: jax.Array,
    history: History,
    moves: jax.Array,
    origin: jax.Array,
    price: jax.Array,
    status: jax.Array,
) -> Clustering:
    cloud, book = problem.cloud, problem.unpacked(x)
    terms, totals, _ = problem.assign(book)
    book, members = problem.centred(book, terms, totals), terms / totals
    centres, distances = book.centres, cloud.distances(book.centres)
    if problem.channel is None:
        centres = jnp.where(book.is_live[:, None], centres, centres[book.masses.argmax()])
    else:
        distances = product(problem.channel, distances)
    distortion = (
        inner_products(members * distances, cloud.p[None]).sum() * cloud.scale * cloud.scale
    )
    surprise = elementary.log(members + TINY) - safe_log(book.masses)[:, None]
    rate = jnp.maximum(inner_products(members * surprise, cloud.p[None]).sum(), 0)
    result = Clustering(
        status=status,
        origin=origin,
        offsets=cloud.offsets(centres),
        masses=book.masses,
        memberships=members.T,
        distortion=distortion,
        rate=rate,
        free_energy=distortion + jnp.where(book.is_live.sum() > 1, price, 0) * rate,
        price=price,
        critical_temperatures=history.temperatures[1:] * cloud.scale * cloud.scale,
        parents=history.parents[1:],
        relocations=moves,
        channel=problem.channel,
    )
    return sealed(result)
