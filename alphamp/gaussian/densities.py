"""Likelihoods of real-valued observations and of counts."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.checks import Condition, finite, not_negative, positive, values_of
from alphamp.gaussian.likelihood import Likelihood
from alphamp.gaussian.tilt import Landmarks, Power, Tilt, log_over
from alphamp.numerics.truncation import LOG_ROOT_TWO_PI

_STIRLING_FROM = 16.0
# Beyond this, a Poisson rate grows linearly in u, so that a wide cavity cannot overflow.
_LARGEST_LOG_RATIO = 35.0


def log_normal(gap: jax.Array, variance: jax.Array) -> jax.Array:
    return -(gap * (gap / variance) + jnp.log(variance)) / 2 - LOG_ROOT_TWO_PI


def _stirling_error(x: jax.Array) -> jax.Array:
    """lgamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), whose terms cancel for large x."""
    is_large = x >= _STIRLING_FROM
    small, r = jnp.where(is_large, 1, x), 1 / jnp.where(is_large, x, 1)
    series = r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260 - r * r / 1680)))
    direct = lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - LOG_ROOT_TWO_PI
    return jnp.where(is_large, series, direct)


class Gaussian(Likelihood):
    """y = u + noise of the given variance. In a `LatentGaussian` it is exact at every alpha."""

    y: jax.Array
    variance: jax.Array

    def __init__(self, y: ArrayLike, variance: ArrayLike = 1.0) -> None:
        self.y, self.variance = as_parameter(y, "y"), as_parameter(variance, "variance")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield finite("y", self.y)
        yield not_negative("variance", self.variance)

    def log_prob(self, u: jax.Array) -> jax.Array:
        return log_normal(self.y - u, self.variance)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        return Landmarks((self.y,), (jnp.sqrt(self.variance),))

    def is_hard(self, marks: Landmarks) -> Any:
        return self.variance == 0

    def tilt(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Tilt:
        gap = self.y - mean
        if alpha is None:
            total = self.variance + variance
            return Tilt(log_normal(gap, total), gap / total, 1 / total, self.variance / total)
        is_exact = self.variance == 0  # then alpha is 1
        is_proper = self.variance + alpha * variance > 0
        alpha = jnp.where(is_proper, alpha, 0)
        total = self.variance + alpha * variance
        noise = jnp.where(is_exact, total, self.variance)
        widening = log_over(alpha, jnp.where(is_exact, 0, variance / noise), total / noise)
        log_mean = log_normal(jnp.zeros_like(gap), noise) - (widening + gap * (gap / total)) / 2
        return Tilt(log_mean, gap / total, 1 / total, self.variance / total, is_proper)


class Poisson(Likelihood):
    """Counts y, at the rate exposure * exp(u)."""

    y: jax.Array
    exposure: jax.Array

    def __init__(self, y: ArrayLike, exposure: ArrayLike = 1.0) -> None:
        self.y, self.exposure = as_parameter(y, "y"), as_parameter(exposure, "exposure")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield not_negative("y", self.y)
        yield positive("exposure", self.exposure)

    def log_prob(self, u: jax.Array) -> jax.Array:
        # Around the peak, because y u - exp(u) - log y! loses every digit for large counts.
        is_large = self.y >= 1
        y, small = jnp.where(is_large, self.y, 1), jnp.where(is_large, 0, self.y)
        height = -_stirling_error(y) - jnp.log(y) / 2 - LOG_ROOT_TWO_PI
        peak, height = (
            jnp.log(y / self.exposure),
            jnp.where(is_large, height, -lax.lgamma(small + 1)),
        )
        gap = u - peak
        capped = jnp.minimum(gap, _LARGEST_LOG_RATIO)
        excess = jnp.expm1(capped)
        excess += (excess + 1) * (gap - capped)
        return height + jnp.where(is_large, y * (gap - excess), small * gap - (excess + 1))

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        count = self.y + 0.5
        return Landmarks((jnp.log(count / self.exposure),), (lax.rsqrt(count),))

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        return marks.as_sites()


class StudentT(Likelihood):
    """y = u + scale * noise, where the noise is Student's t with `df` degrees of freedom."""

    is_log_concave = False

    y: jax.Array
    df: jax.Array
    scale: jax.Array

    def __init__(self, y: ArrayLike, df: ArrayLike = 4.0, scale: ArrayLike = 1.0) -> None:
        self.y, self.df = as_parameter(y, "y"), as_parameter(df, "df")
        self.scale = as_parameter(scale, "scale")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield from (finite("y", self.y), positive("df", self.df), positive("scale", self.scale))

    def log_prob(self, u: jax.Array) -> jax.Array:
        half = self.df / 2
        height = _stirling_error(half + 0.5) - _stirling_error(half) - LOG_ROOT_TWO_PI
        height += half * jnp.log1p(1 / self.df) - 0.5 - jnp.log(self.scale)
        return height - (half + 0.5) * jnp.log1p(((self.y - u) / self.scale) ** 2 / self.df)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        return Landmarks((self.y,), (self.scale,))

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        return marks.as_sites()


class Clutter(Likelihood):
    """(1 - weight) N(y; u, variance) + weight N(y; 0, clutter_variance)."""

    is_log_concave = False

    y: jax.Array
    weight: jax.Array
    variance: jax.Array
    clutter_variance: jax.Array

    def __init__(
        self,
        y: ArrayLike,
        weight: ArrayLike = 0.5,
        variance: ArrayLike = 1.0,
        clutter_variance: ArrayLike = 10.0,
    ) -> None:
        self.y, self.weight = as_parameter(y, "y"), as_parameter(weight, "weight")
        self.variance = as_parameter(variance, "variance")
        self.clutter_variance = as_parameter(clutter_variance, "clutter_variance")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        _, weight = values_of(self.weight)
        yield "weight must be from 0 to 1", (weight >= 0) & (weight <= 1)
        yield from (finite("y", self.y), positive("variance", self.variance))
        yield positive("clutter_variance", self.clutter_variance)

    def _parts(self, gap: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        signal = jnp.log1p(-self.weight) + log_normal(gap, variance)
        return signal, jnp.log(self.weight) + log_normal(self.y, self.clutter_variance)

    def log_prob(self, u: jax.Array) -> jax.Array:
        return jnp.logaddexp(*self._parts(self.y - u, self.variance))

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        """Where the signal sinks into the clutter, on either side."""
        signal, clutter = self._parts(jnp.zeros_like(self.y), self.variance)
        sd, reach = jnp.sqrt(self.variance), jnp.sqrt(2 * jnp.clip(signal - clutter, 0.5, 1e4))
        return Landmarks((self.y - reach * sd, self.y + reach * sd), (sd, sd))

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        return marks.as_sites()

    def tilt(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Tilt:
        if alpha is not None:
            return super().tilt(mean, variance, alpha, marks)
        total = self.variance + variance
        signal, clutter = self._parts(self.y - mean, total)
        share, rest = jax.nn.sigmoid(signal - clutter), jax.nn.sigmoid(clutter - signal)
        pull = (self.y - mean) / total
        doubt = share * rest * pull * pull
        shrink = rest + share * self.variance / total + variance * doubt
        return Tilt(jnp.logaddexp(signal, clutter), share * pull, share / total - doubt, shrink)
