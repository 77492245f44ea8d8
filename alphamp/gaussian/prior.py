"""A dense Gaussian prior, multiplied by sites on linear functions u of it."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp


class Marginals(NamedTuple):
    """Of each u under prior x sites."""

    mean: jax.Array
    variance: jax.Array
    rest: jax.Array  # 1 - the site's precision x variance
    force: jax.Array  # the site's shift - its precision x mean
    log_mass: jax.Array  # of prior x sites, with each site scaled to be 1 at the mean
    is_proper: Any
    # The rounding of the prior's variance, over the variance with which the site is predicted.
    blur: Any = 0.0


class Prior(eqx.Module):
    """Over a variable of its own, which is either u or the model's x."""

    mean: jax.Array  # of u

    @property
    @abc.abstractmethod
    def variance(self) -> jax.Array: ...

    @abc.abstractmethod
    def is_semidefinite(self) -> jax.Array: ...

    def factor(self, precision: jax.Array) -> Any:
        """Work that calls of `marginals` with equal precisions may share."""
        return None

    @abc.abstractmethod
    def marginals(
        self, precision: jax.Array, shift: jax.Array, factor: Any = None
    ) -> Marginals: ...

    @abc.abstractmethod
    def posterior_cov(self, precision: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def explained(
        self, precision: jax.Array, shift: jax.Array, cross: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For other variables, with the prior covariance `cross` (theirs, own) to this one: the
        change of their mean, and two matrices whose product their covariance loses.
        """


def indefiniteness_allowed(size: int) -> float:
    """In a correlation matrix's eigenvalues. Even in float64 it may have been made in float32."""
    return float(jnp.finfo(jnp.float32).eps) * (1000 + 16 * size)


def correlation(cov: jax.Array) -> tuple[jax.Array, jax.Array]:
    """It, and the standard deviations, with 1 in place of 0."""
    variance = jnp.diagonal(cov)
    sd = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    return cov * (1 / sd) * (1 / sd[:, None]), sd
