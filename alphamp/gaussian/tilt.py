"""The tilted density, cavity x likelihood^alpha, in terms that stay finite at alpha = 0."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.numerics.elementary import scaled_log1p

Power = jax.Array | None  # alpha; None is a literal 1, for which more closed forms exist


class Tilt(NamedTuple):
    """For a cavity N(m, v), the tilted mean is m + alpha v slope, and the variance v shrink."""

    log_mean: jax.Array  # log E[f^alpha] / alpha under the cavity
    slope: jax.Array  # its derivative in m
    curvature: jax.Array  # minus its second derivative
    shrink: jax.Array  # 1 - alpha v curvature, without the cancellation
    is_proper: Any = True  # if not, the rest describes alpha = 0


class Landmarks(NamedTuple):
    """One or two places where a likelihood changes fast, in ascending order, and how fast."""

    places: tuple[Any, ...]
    scales: tuple[Any, ...]
    # Known only for a function that was searched.
    jumps: Any = None
    is_hard: Any = None

    def as_sites(self) -> tuple[Any, Any]:
        """The precision and shift of a Gaussian that covers them."""
        first, last = self.places[0], self.places[-1]
        precision = 1 / (self.scales[0] * self.scales[-1] + (last - first) ** 2 / 4)
        return precision, precision * (first + last) / 2


def times(alpha: Power, x: Any) -> Any:
    return x if alpha is None else alpha * x


def log_over(alpha: Power, x: jax.Array, whole: jax.Array) -> jax.Array:
    """log(whole) / alpha, where whole = 1 + alpha x; smooth through alpha = 0."""
    power = jnp.ones_like(x) if alpha is None else alpha
    near = jnp.abs(power * x) < 0.25
    far = jnp.log(jnp.where(near, 1, whole)) / jnp.where(near, 1, power)
    return jnp.where(near, scaled_log1p(jnp.where(near, x, 0), power), far)
