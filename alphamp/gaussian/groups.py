"""The messages of one group of factors in a sparse graph."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.gaussian import cavities
from alphamp.gaussian.cavities import Removal
from alphamp.gaussian.densities import Gaussian
from alphamp.gaussian.factors import GaussianFactor, Projected, Sent, total
from alphamp.gaussian.tilt import Power
from alphamp.numerics.folding import fold

_BALANCED = 1e-3  # the most that weights may sum to, over their length


class Messages(NamedTuple):
    precision: jax.Array  # (arity, F)
    shift: jax.Array
    strikes: jax.Array  # (F,)


def is_log_concave(factor: GaussianFactor) -> bool:
    return isinstance(factor, Projected) and factor.likelihood.is_log_concave


class Group(eqx.Module):
    factor: GaussianFactor
    alpha: Power
    marks: Any  # the likelihood's `Landmarks`, if there is one
    # Whether all the graph's messages have a precision of at least 0, which keeps cavities proper.
    is_tame: bool = eqx.field(static=True)

    def is_hard(self) -> Any:
        return isinstance(self.factor, Projected) and self.factor.likelihood.is_hard(self.marks)

    def usable(self, x: Messages) -> Messages:
        """Extrapolation may have made a precision negative that cannot be."""
        if not is_log_concave(self.factor):
            return x
        return x._replace(precision=jnp.where(x.precision >= 0, x.precision, 0))

    def _sent(
        self, x: Messages, mean: jax.Array, variance: jax.Array
    ) -> tuple[Removal, Power, Sent]:
        share = x.precision * variance
        removal = Removal(mean, variance, share, 1 - share, x.shift - x.precision * mean)
        alpha, is_improper = self.alpha, False
        if alpha is not None and isinstance(getattr(self.factor, "likelihood", None), Gaussian):
            alpha = jnp.where(self.is_hard(), 1, alpha)  # no other power of an equation has a mass
        if alpha is not None or not self.is_tame:
            largest, least = fold(jnp.maximum, share, 0)[0], fold(jnp.minimum, share, 0)[0]
            worst = largest if alpha is None else jnp.where(alpha < 0, least, largest)
            alpha, is_improper = cavities.usable_power(alpha, worst, x.strikes)
        sent = self.factor.send(*removal.cavity(alpha), alpha, self.marks)
        return removal, alpha, sent._replace(is_proper=sent.is_proper & ~jnp.asarray(is_improper))

    def update(self, x: Messages, mean: jax.Array, variance: jax.Array) -> Messages:
        _, alpha, sent = self._sent(x, mean, variance)
        step = cavities.restraint(alpha, (sent.precision - x.precision) * variance)
        is_finite = jnp.isfinite(sent.precision) & jnp.isfinite(sent.shift)
        precision, shift = (
            jnp.where(is_finite, step * new + (1 - step) * old, old)
            for new, old in zip(sent[:2], x[:2], strict=True)
        )
        is_proper = sent.is_proper & fold(jnp.logical_and, is_finite, 0)[0]
        return Messages(precision, shift, cavities.with_strike(x.strikes, ~is_proper))

    def estimate(self, x: Messages, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, ...]:
        """The group's part of log Z, and its counts."""
        removal, alpha, sent = self._sent(x, mean, variance)
        is_lowered = cavities.is_lowered(x.strikes) | ~sent.is_proper
        terms = sent.log_mean + total(removal.log_mean(alpha))
        is_far = fold(jnp.logical_or, removal.is_far(), 0)
        return tuple(map(jnp.sum, (terms, (x.strikes != 0) | is_lowered, is_lowered, is_far)))

    def anchoring(self, x: Messages, mean: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
        """How each factor pulls on the common level of its variables, how stiffly, and whether it
        sees only their differences.
        """
        forces = x.shift - x.precision * mean
        if not isinstance(self.factor, Projected):
            return total(forces), total(jnp.abs(x.precision)), False
        w = self.factor.columns
        imbalance, squares = total(w), total(w * w)
        is_balanced = imbalance**2 < _BALANCED**2 * squares
        slight = imbalance * total(w * forces) / jnp.where(is_balanced, squares, 1)
        pull = jnp.where(is_balanced, slight, total(forces))
        return pull, jnp.where(is_balanced, 0, total(jnp.abs(x.precision))), is_balanced
