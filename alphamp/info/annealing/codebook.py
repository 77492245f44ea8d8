"""Centres and their masses, and the iteration that moves them at one temperature."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info.annealing.cloud import Cloud
from alphamp.info.arithmetic import TINY, best_rows, fold, gibbs, ratio, safe_log
from alphamp.info.duplicates import merger
from alphamp.numerics import elementary
from alphamp.numerics.primitives import materialise
from alphamp.numerics.products import product
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Descent, Rest, Step, descend
from alphamp.solvers.problem import default_tolerance

_DEAD_MASS = 1e-20


class Codebook(NamedTuple):
    """An unused slot has a mass of zero."""

    centres: jax.Array
    masses: jax.Array

    @property
    def is_live(self) -> jax.Array:
        return self.masses > _DEAD_MASS


def costs_of(
    distances: jax.Array, book: Codebook, price: jax.Array, channel: jax.Array | None
) -> jax.Array:
    """Of sending each index for each point. Over a channel, every index may be sent."""
    if channel is not None:
        return product(channel, distances)
    return distances + jnp.where(book.is_live, -price * safe_log(book.masses), 1e30)[:, None]


class Quantising(Descent):
    """The state has a row for each cluster: its centre over `unit`, then the root of its mass."""

    cloud: Cloud
    temperature: jax.Array | None  # None for hard assignments
    price: jax.Array  # of a nat of code length; mass-constrained annealing pays the temperature
    channel: jax.Array | None
    unit: jax.Array  # about the radius of a cluster

    @staticmethod
    def near(
        book: Codebook,
        cloud: Cloud,
        temperature: jax.Array | None,
        price: jax.Array,
        channel: jax.Array | None = None,
    ) -> "Quantising":
        """The problem, in units that suit `book`."""
        least = fold(jnp.minimum, costs_of(cloud.distances(book.centres), book, 0 * price, channel))
        squared = (cloud.p * least).sum() + (0 if temperature is None else temperature)
        unit = jnp.sqrt(lax.stop_gradient(jnp.maximum(squared, jnp.finfo(price.dtype).eps ** 2)))
        return Quantising(cloud, temperature, price, channel, unit)

    def packed(self, book: Codebook) -> jax.Array:
        return jnp.column_stack([book.centres / self.unit, jnp.sqrt(book.masses + TINY)])

    def unpacked(self, x: jax.Array) -> Codebook:
        return Codebook(x[:, :-1] * self.unit, x[:, -1] ** 2)

    def assign(self, book: Codebook) -> tuple[jax.Array, jax.Array, jax.Array]:
        """P(k | x) as terms over totals, and each point's free energy."""
        scores = -costs_of(self.cloud.distances(book.centres), book, self.price, self.channel)
        if self.temperature is not None:
            terms, totals, peaks = gibbs(scores, elementary.reciprocal(self.temperature))
            return terms, totals, -peaks - self.temperature * elementary.log(totals)
        labels, peaks = best_rows(scores)
        members = jax.nn.one_hot(labels, len(scores), dtype=scores.dtype, axis=0)
        return members, jnp.ones_like(peaks), -peaks

    def centred(self, book: Codebook, terms: jax.Array, totals: jax.Array) -> Codebook:
        centres, masses = self.cloud.means(terms, materialise(self.cloud.p / totals))
        received = masses
        if self.channel is not None:
            received = product(masses, self.channel)
            sums = product(self.channel.T, masses[:, None] * centres)
            centres = elementary.divide(sums, received[:, None] + TINY)
        return Codebook(jnp.where(received[:, None] > _DEAD_MASS, centres, book.centres), masses)

    def advance(self, x: jax.Array) -> Step:
        book = self.unpacked(x)
        terms, totals, energies = self.assign(book)
        updated = self.packed(self.centred(book, terms, totals))
        residual = jnp.sqrt((self.importance(updated) * (updated - x) ** 2).sum())
        return Step(updated, (self.cloud.p * energies).sum() / self.unit**2, residual)

    def importance(self, x: jax.Array) -> jax.Array:
        return jnp.where(jnp.arange(x.shape[1]) < x.shape[1] - 1, x[:, -1:] ** 2, 1)

    def admitted(self, x: jax.Array) -> jax.Array:
        return x.at[:, -1].set(abs(x[:, -1]) * lax.rsqrt((x[:, -1] ** 2).sum()))

    def rounding(self) -> jax.Array:
        radius = jnp.sqrt(lax.stop_gradient(self.cloud.variance()))
        return 32 * jnp.finfo(self.unit.dtype).eps * (1 + radius / self.unit)

    def active(self, x: jax.Array) -> jax.Array:
        return x[:, -1:] ** 2 > default_tolerance(x.dtype)

    def merged(self, book: Codebook, tol: jax.Array) -> tuple[Codebook, jax.Array]:
        """Soft clusters without their duplicates, and whether there were any."""
        reach = jnp.minimum(100 * tol, 1e-2) * self.price
        matrix, moves = merger(book.centres, book.is_live, reach)
        masses = product(matrix, jnp.where(book.is_live, book.masses, 0))
        centres = ratio(product(matrix, book.masses[:, None] * book.centres), masses[:, None])
        return Codebook(centres, masses), moves

    def settled(self, book: Codebook, limits: Limits, spare: int = 0) -> tuple[Codebook, Rest]:
        rest = descend(self, self.packed(book), limits, spare=spare)
        return self.unpacked(rest.x), rest


def brief(limits: Limits) -> Limits:
    """For the solves along the way, which need not be finished."""
    tol = jnp.maximum(limits.tol, 3e-4)
    return Limits(tol, jnp.minimum(limits.steps, 60), jnp.minimum(limits.quiet_steps, 5))
