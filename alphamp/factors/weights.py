"""From log-potentials to masses, at one alpha and temperature."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.factors.masses import Mass, Probabilities, Series
from alphamp.numerics.elementary import exp, larger, scaled_expm1, smaller
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD, LOWEST, VETO, is_dead

_LEAST_POSITIVE_ALPHA = 1e-15


def powered(finite: jax.Array, forbidden: jax.Array, alpha: Any) -> jax.Array:
    """alpha * theta. A hard zero weighs nothing above alpha = 0, and otherwise outweighs all."""
    return jnp.where(
        forbidden, jnp.where(alpha > _LEAST_POSITIVE_ALPHA, DEAD, VETO), alpha * finite
    )


def series_slopes(finite: jax.Array, forbidden: jax.Array, alpha: Any, is_tame: Any) -> jax.Array:
    """expm1(alpha * theta) / alpha, for the factors where that `is_tame`."""
    positive = alpha > _LEAST_POSITIVE_ALPHA
    at_zero = jnp.where(positive, -1 / jnp.where(positive, alpha, 1), 0)
    return jnp.where(forbidden, at_zero, scaled_expm1(jnp.where(is_tame, finite, 0), alpha))


@dataclass(frozen=True)
class Weigh:
    """`weigh(theta)` is the mass of a log-potential; theta broadcasts to (states, slots, factors).

    Each configuration must get one such weight. `weigh.more` multiplies further terms in.

    Attributes:
        skips_zeros: whether forbidden configurations may be left out. Near and below alpha = 0
            they may not: each needs `weigh(-inf)`.
        keeps_scale: whether the messages' constant factors are wanted too.
    """

    arithmetic: type[Mass]
    top: jax.Array  # the largest log-potential, which the engine adds back
    alpha: jax.Array | None = None
    temperature: jax.Array | None = None
    skips_zeros: bool = True
    keeps_scale: bool = True
    is_tame: Any = True  # for a series, the factors whose weights cannot overflow

    @property
    def is_plain(self) -> bool:
        """Whether alpha and the temperature are known to be 1."""
        return self.alpha is None and self.temperature is None

    def __call__(self, theta: ArrayLike) -> Mass:
        return self.more(theta - self.top)

    def more(self, theta: ArrayLike) -> Mass:
        theta = jnp.asarray(theta, self.top.dtype)
        theta = theta.reshape((1,) * (3 - theta.ndim) + theta.shape)
        forbidden = is_dead(theta)
        theta = jnp.where(forbidden, 0, theta)
        theta = larger(theta if self.temperature is None else theta / self.temperature, LOWEST)
        alpha = 1 if self.alpha is None else self.alpha
        if self.arithmetic is Series:
            alpha = jnp.asarray(alpha, theta.dtype)
            slopes = materialise(series_slopes(theta, forbidden, alpha, self.is_tame))
            return Series(jnp.ones_like(slopes), slopes, alpha)
        logs = powered(theta, forbidden, alpha).astype(theta.dtype)
        if self.arithmetic is Probabilities:
            return Probabilities(materialise(exp(smaller(logs, 80))))
        return self.arithmetic(logs)
