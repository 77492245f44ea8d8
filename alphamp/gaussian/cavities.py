"""Taking a site out of a belief, and what to do when that leaves no distribution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.tilt import Power, log_over, times

# After so many improper steps a site keeps its lower power, or it might alternate for ever.
STRIKES = 8.0
_FAR_TAIL = 5.0  # in standard deviations of the cavity
# Near alpha = 0 nothing tempers a site, so one step may sharpen a belief only this many times.
_LARGEST_SHARPENING = 100.0


class Removal(NamedTuple):
    """A belief N(mean, variance), and one of its sites."""

    mean: jax.Array
    variance: jax.Array
    share: jax.Array  # of the belief's precision, that the site supplies
    rest: jax.Array  # 1 - share, which may be known more accurately
    force: jax.Array  # the slope of the site's log at the mean

    def kept(self, alpha: Power) -> jax.Array:
        """The cavity's share of the precision. Rounding must not take it to 0."""
        kept = self.rest if alpha is None else 1 - alpha + alpha * self.rest
        return jnp.maximum(kept, jnp.finfo(kept.dtype).eps)

    def cavity(self, alpha: Power) -> tuple[jax.Array, jax.Array]:
        variance = self.variance / self.kept(alpha)
        return self.mean - times(alpha, variance * self.force), variance

    def log_mean(self, alpha: Power) -> jax.Array:
        """log E[(site(x) / site(mean))^-alpha] / alpha under the belief: its term of log Z."""
        kept = self.kept(alpha)
        pull = times(alpha, self.force * self.variance * self.force / kept)
        return (pull - log_over(alpha, -self.share, kept)) / 2

    def is_far(self) -> jax.Array:
        """Whether the site has drawn the mean far into a tail of what the others believe."""
        distance = self.force * self.variance * self.force
        return (self.rest > 64 * jnp.finfo(self.rest.dtype).eps) & (
            distance > _FAR_TAIL**2 * self.rest
        )


def usable_power(alpha: Power, share: jax.Array, strikes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each site's alpha, and whether the given one would leave an improper cavity.

    A lower power removes less of the site. It is a power of two, which has no derivative to add.
    """
    alpha = jnp.ones_like(share) if alpha is None else alpha
    share = lax.stop_gradient(share) * (1 - 64 * jnp.finfo(share.dtype).eps)
    is_improper = alpha * share >= 1
    fixed = lax.stop_gradient(alpha)
    highest = jnp.where(fixed > 1, 1, _power_of_two_below(jnp.where(fixed > 0, fixed, 1)))
    lowered = jnp.minimum(highest, _power_of_two_below(1 / jnp.maximum(share, 0.1)))
    lowered = jnp.where(fixed > 0, lowered, 0)
    return jnp.where(is_improper | is_lowered(strikes), lowered, alpha), is_improper


def _power_of_two_below(x: jax.Array) -> jax.Array:
    fraction, _ = jnp.frexp(x)
    return x / fraction / jnp.where(fraction == 0.5, 4, 2)


def is_lowered(strikes: jax.Array) -> jax.Array:
    return strikes >= STRIKES


def with_strike(strikes: jax.Array, is_improper: Any) -> jax.Array:
    """Damping and extrapolation blend counts, so the last strike lands well past the limit."""
    strikes = lax.stop_gradient(strikes)
    return jnp.where(is_lowered(strikes), 4 * STRIKES, strikes + is_improper)


def is_undecided(strikes: jax.Array, updated: jax.Array) -> jax.Array:
    """Whether a site is still gathering strikes, so that the iteration has not settled."""
    return jnp.any((updated > strikes) & ~is_lowered(strikes))


def restraint(alpha: Power, sharpening: jax.Array) -> Any:
    """The part of an update to take, given its change of precision over the belief's."""
    if alpha is None:
        return 1.0
    limited = _LARGEST_SHARPENING / jnp.maximum(sharpening, _LARGEST_SHARPENING)
    return jnp.where(alpha < 0.1, limited, 1)


def site_change(old: tuple, new: tuple, mean: jax.Array, variance: jax.Array) -> jax.Array:
    """How far an update moves a belief, in its own standard deviations, beyond rounding."""
    precision, shift, sd = new[0] - old[0], new[1] - old[1], jnp.sqrt(variance)
    noise = 4 * jnp.finfo(mean.dtype).eps * (jnp.abs(new[1]) + jnp.abs(new[0] * mean)) * sd
    # Noise that nears the belief's own width excuses nothing.
    moved = jnp.abs(shift - precision * mean) * sd - jnp.minimum(noise, 0.25)
    return jnp.abs(precision) * variance + jnp.maximum(moved, 0)
