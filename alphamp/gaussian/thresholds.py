"""Likelihoods of labels and of intervals."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.checks import Condition, not_negative, values_of
from alphamp.gaussian.likelihood import Likelihood
from alphamp.gaussian.tilt import Landmarks, Power, Tilt
from alphamp.numerics.truncation import BEYOND_REACH, Truncated, above, between, log_tail


def _truncation_tilt(found: Truncated, variance: jax.Array, noise: Any) -> Tilt:
    """At alpha = 1, from the standardised moments of u + noise."""
    total = variance + noise
    shrink = (noise + variance * found.variance) / total
    return Tilt(found.log_mass, found.mean / jnp.sqrt(total), found.loss / total, shrink)


class _Labels(Likelihood):
    y: jax.Array

    def __init__(self, y: ArrayLike) -> None:
        self.y = as_parameter(y, "y")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        _, y = values_of(self.y)
        yield "y must be -1 or +1 (for labels 0 and 1, pass 2 * y - 1)", abs(y) == 1


class Probit(_Labels):
    """P(y | u) = Phi(y u), for y in {-1, +1}."""

    def log_prob(self, u: jax.Array) -> jax.Array:
        return log_tail(-self.y * u)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        return Landmarks((0.0,), (1.0,))

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        return is_crowded * 2 / np.pi, is_crowded * self.y * (2 / np.pi) ** 0.5

    def tilt(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Tilt:
        if alpha is not None:
            return super().tilt(mean, variance, alpha, marks)
        found = above(-self.y * mean / jnp.sqrt(1 + variance))
        return _truncation_tilt(found._replace(mean=self.y * found.mean), variance, 1.0)


class Logistic(_Labels):
    """P(y | u) = sigmoid(y u), for y in {-1, +1}."""

    def log_prob(self, u: jax.Array) -> jax.Array:
        return _log_sigmoid(self.y * u)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        return Landmarks((0.0,), (2.0,))

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        return is_crowded / 4, is_crowded * self.y / 2


@jax.custom_jvp
def _log_sigmoid(x: jax.Array) -> jax.Array:
    return jax.nn.log_sigmoid(x)


_log_sigmoid.defjvps(lambda dx, _, x: dx * jax.nn.sigmoid(-x))


class Interval(Likelihood):
    """lower < u + noise < upper. Either end may be infinite.

    With the noise's variance at 0 it is a hard constraint, which needs alpha > 0. With noise it
    serves ordinal and censored observations.
    """

    lower: jax.Array
    upper: jax.Array | None  # None if infinite throughout, which is quicker
    variance: jax.Array | None  # and None if 0 throughout

    def __init__(
        self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf, variance: ArrayLike = 0.0
    ) -> None:
        def unless(usual: float, value: Any, name: str) -> jax.Array | None:
            is_usual = isinstance(value, int | float) and value == usual
            return None if is_usual else as_parameter(value, name)

        self.lower = as_parameter(lower, "lower")
        self.upper, self.variance = unless(np.inf, upper, "upper"), unless(0, variance, "variance")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        _, lower, upper = values_of(self.lower, np.inf if self.upper is None else self.upper)
        yield "lower must be below upper", lower < upper
        if self.variance is not None:
            yield not_negative("variance", self.variance)

    def _truncated(self, mean: jax.Array, sd: jax.Array) -> Truncated:
        def standardised(end: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            is_finite = jnp.isfinite(end)
            end = jnp.where(is_finite, end, mean)
            return is_finite, end, (end - mean) / sd

        has_lower, lower, start = standardised(self.lower)
        if self.upper is None:
            return above(jnp.where(has_lower, start, -BEYOND_REACH))
        has_upper, upper, stop = standardised(self.upper)
        start = jnp.where(has_lower, start, jnp.minimum(stop, 0) - BEYOND_REACH)
        stop = jnp.where(has_upper, stop, jnp.maximum(start, 0) + BEYOND_REACH)
        width = jnp.where(has_lower & has_upper, (upper - lower) / sd, stop - start)
        return between(start, stop, width)

    def log_prob(self, u: jax.Array) -> jax.Array:
        is_inside = (u > self.lower) & (self.upper is None or u < self.upper)
        hard = jnp.where(is_inside, jnp.zeros_like(u), -jnp.inf)
        if self.variance is None:
            return hard
        sd = jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1))
        return jnp.where(self.variance > 0, self._truncated(u, sd).log_mass, hard)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        noise = 1.0 if self.variance is None else jnp.where(self.variance > 0, self.variance, 1)
        if self.upper is None:
            ends = [self.lower]
        else:
            pairs = (self.lower, self.upper), (self.upper, self.lower)
            ends = [jnp.where(jnp.isfinite(end), end, other) for end, other in pairs]
        places = tuple(jnp.where(jnp.isfinite(end), end, mean) for end in ends)
        return Landmarks(places, (jnp.sqrt(noise),) * len(places))

    def is_hard(self, marks: Landmarks) -> Any:
        has_end = jnp.isfinite(self.lower) | (self.upper is not None and jnp.isfinite(self.upper))
        return has_end & (self.variance is None or self.variance == 0)

    def tilt(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Tilt:
        noise = 0.0 if self.variance is None else self.variance
        variance = jnp.maximum(variance, jnp.finfo(mean.dtype).tiny ** 0.5)
        found = _truncation_tilt(self._truncated(mean, jnp.sqrt(variance + noise)), variance, noise)
        if alpha is None:
            return found
        # A positive power leaves a hard constraint as it is.
        power = jnp.where(alpha > 0, alpha, 1)
        hard = Tilt(
            found.log_mean / power, found.slope / power, found.curvature / power, found.shrink
        )
        if self.variance is None:
            return hard
        upper = np.inf if self.upper is None else self.upper
        softened = Interval(self.lower, upper, jnp.where(noise > 0, noise, 1))
        soft = Likelihood.tilt(softened, mean, variance, alpha, marks)
        return Tilt(*(jnp.where(noise > 0, a, b) for a, b in zip(soft, hard, strict=True)))
