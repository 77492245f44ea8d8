"""The distribution of a latent value at new inputs, and of observations there."""

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.gaussian.likelihood import Likelihood, check_likelihood
from alphamp.gaussian.problem import in_one_dtype


class Predictive(eqx.Module):
    """u ~ N(mean, variance), one point at a time."""

    mean: jax.Array
    variance: jax.Array

    def log_prob(self, likelihood: Likelihood) -> jax.Array:
        """The log probability of each of the likelihood's observations, with u integrated out."""
        points = self.mean.shape[-1]
        check_likelihood(likelihood, points, f"the prediction is for {points} points")
        return _log_prob(self, likelihood)


@jax.jit
def _log_prob(predictive: Predictive, likelihood: Likelihood) -> jax.Array:
    if predictive.mean.ndim > 1:
        return jax.vmap(_log_prob, (0, None))(predictive, likelihood)
    (mean, variance, likelihood), _ = in_one_dtype(
        (predictive.mean, predictive.variance, likelihood)
    )
    tilt = likelihood.tilt(mean, variance, None, likelihood.located(mean, variance))
    return jnp.where(tilt.is_proper, tilt.log_mean, -jnp.inf)
