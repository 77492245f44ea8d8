"""Blahut's iteration for one point of a rate-distortion curve."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info import inputs
from alphamp.info.arithmetic import safe_log
from alphamp.info.failures import Result
from alphamp.numerics.elementary import divide, reciprocal
from alphamp.numerics.products import product
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Rest, Step, select
from alphamp.solvers.simplex import LEAST_LOG_WEIGHT, SimplexProblem, minimise

_LARGEST_BETA = 1e30
_FAR = 80.0  # a kernel entry below exp(-80) counts as zero


class RateDistortion(Result):
    """An encoder, and its place on the curve: `rate - gap <= R(distortion) <= rate`.

    Attributes:
        rate: I(X;Y), in nats.
        distortion: the expected distortion.
        encoder: (sources, reproductions) probabilities Q(y | x).
        output: the distribution of Y.
        beta: minus the slope of the curve.
    """

    rate: jax.Array
    distortion: jax.Array
    encoder: jax.Array
    output: jax.Array
    beta: jax.Array
    gap: jax.Array
    steps: jax.Array


class Source(NamedTuple):
    """A distortion is split into its row's least and an excess, so no row underflows."""

    p: jax.Array
    least_distortion: jax.Array
    excess: jax.Array  # 0 where it is infinite
    is_allowed: jax.Array
    is_valid: jax.Array

    @staticmethod
    def of(counts: jax.Array, distortion: jax.Array) -> "Source":
        p, is_valid = inputs.distribution(counts)
        has_choice = (distortion < jnp.inf).any(1)
        is_valid &= (distortion >= 0).all() & (has_choice | (p == 0)).all()
        distortion = jnp.where(is_valid & has_choice[:, None], distortion, 0)
        is_allowed = distortion < jnp.inf
        # The least entry's excess is a constant, or a huge beta would amplify its gradient's noise.
        is_least = jnp.arange(distortion.shape[1]) == distortion.argmin(1)[:, None]
        least = jnp.where(is_least, distortion, 0).sum(1)
        excess = jnp.where(is_allowed & ~is_least, distortion - least[:, None], 0)
        return Source(p, (p * least).sum(), excess, is_allowed, is_valid)

    def at(self, beta: jax.Array) -> "Coding":
        exponent = _finite(beta) * self.excess
        is_near = self.is_allowed & (exponent < _FAR)
        return Coding(self.p, jnp.where(is_near, jnp.exp(-jnp.where(is_near, exponent, 0)), 0))

    def constant_excesses(self) -> jax.Array:
        """Of each encoder that always gives the same reproduction."""
        is_usable = (self.is_allowed | (self.p == 0)[:, None]).all(0)
        return jnp.where(is_usable, product(self.p, self.excess), jnp.inf)

    def uniform(self) -> jax.Array:
        return jax.nn.log_softmax(jnp.zeros(self.excess.shape[1], self.p.dtype))


def _finite(beta: jax.Array) -> jax.Array:
    return jnp.where(beta < _LARGEST_BETA, beta, _LARGEST_BETA)


class Coding(SimplexProblem):
    """The weights are the distribution of the reproduction."""

    p: jax.Array
    kernel: jax.Array

    def growth(self, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The factor by which a step multiplies each weight, and each source's normaliser."""
        totals = product(self.kernel, weights)
        return product(divide(self.p, totals), self.kernel), totals

    def advance(self, x: jax.Array) -> Step:
        weights = jnp.exp(x)
        growth, totals = self.growth(weights)
        logs = safe_log(growth)
        gap = logs.max() - (weights * growth * logs).sum()
        return Step(jnp.maximum(x + logs, LEAST_LOG_WEIGHT), -(self.p * jnp.log(totals)).sum(), gap)

    def slopes(self, weights: jax.Array) -> jax.Array:
        return 1 - self.growth(weights)[0]

    def curvature(self, weights: jax.Array) -> jax.Array:
        root = jnp.where(self.p > 0, jnp.sqrt(jnp.where(self.p > 0, self.p, 1)), 0)
        return (
            jnp.sqrt(weights)[:, None] * self.kernel.T * divide(root, product(self.kernel, weights))
        )

    def rounding(self) -> jax.Array:
        return jnp.array(8 * jnp.finfo(self.p.dtype).eps, self.p.dtype)


def best_weights(
    source: Source, beta: jax.Array, limits: Limits, accelerate: bool, near: Rest | None = None
) -> Rest:
    problem, start = source.at(beta), source.uniform()
    # At a small beta nearly any weights close the gap, but one symbol has the least distortion.
    is_best = jnp.arange(len(start)) == source.constant_excesses().argmin()
    constant = jnp.where(is_best, 0, LEAST_LOG_WEIGHT).astype(start.dtype)
    _, objective, gap = problem.advance(constant)
    silent = Rest(constant, objective, gap, jnp.int32(0), gap <= problem.rounding())
    limits = limits._replace(steps=jnp.where(silent.converged, 0, limits.steps))
    return select(silent.converged, silent, minimise(problem, start, limits, accelerate, near))


def describe(
    source: Source, beta: jax.Array, x: jax.Array, steps: jax.Array, status: jax.Array
) -> RateDistortion:
    problem, weights = source.at(beta), jnp.exp(x)
    growth, totals = problem.growth(weights)
    encoder = problem.kernel * weights * reciprocal(totals)[:, None]
    excess = (divide(source.p, totals) * product(problem.kernel * source.excess, weights)).sum()
    _, objective, gap = problem.advance(x)
    output = weights * growth
    rate = objective - _finite(beta) * excess - (output * safe_log(growth)).sum()
    return RateDistortion(
        status=status,
        rate=jnp.maximum(rate, 0),
        distortion=source.least_distortion + excess,
        encoder=encoder,
        output=output,
        beta=beta,
        gap=lax.stop_gradient(jnp.maximum(gap, 0)),
        steps=steps,
    )
