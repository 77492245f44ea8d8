"""What `infer` returns for a `LatentGaussian`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.predictive import Predictive
from alphamp.gaussian.problem import Result, as_reported, in_one_dtype
from alphamp.numerics.meshes import mesh_jit
from alphamp.numerics.products import product
from alphamp.solvers.status import frozen_unless


class LatentPosterior(Result):
    """The prior times one Gaussian site an observation. Its moments are computed when asked for.

    Attributes:
        site_precision, site_shift: (n,). A site is exp(shift u - precision u^2 / 2).
        latent: the marginals of u at the observations.
    """

    site_precision: jax.Array
    site_shift: jax.Array
    latent: Predictive
    model: Any

    @property
    def mean(self) -> jax.Array:
        """(d,)."""
        return self.latent.mean if self.model.design is None else _query(_mean, self)

    @property
    def cov(self) -> jax.Array:
        """(d, d)."""
        return _query(_cov, self)

    @property
    def variance(self) -> jax.Array:
        """The diagonal of `cov`, which it does not form if the observations are few."""
        return self.latent.variance if self.model.design is None else _query(_variance, self)

    def predict(
        self,
        design: ArrayLike | None = None,
        *,
        cross_cov: ArrayLike | None = None,
        prior_variance: ArrayLike | None = None,
        prior_mean: ArrayLike = 0.0,
    ) -> Predictive:
        """The latent values at m new inputs.

        Args:
            design: (m, d), for the values design @ x.
            cross_cov: instead, for a Gaussian process: their prior covariance with x, (m, d).
            prior_variance, prior_mean: their own prior, with `cross_cov`; (m,) or scalars.
        """
        if (cross_cov is None) != (prior_variance is None) or (design is None) == (
            cross_cov is None
        ):
            raise TypeError("predict takes either design, or both cross_cov and prior_variance")
        name, rows = ("design", design) if cross_cov is None else ("cross_cov", cross_cov)
        rows, size = as_parameter(rows, name), self.model.mean.shape[-1]
        if rows.ndim != 2 or rows.shape[1] != size:
            raise ValueError(f"{name} must have shape (points, {size}), not {rows.shape}")
        if cross_cov is None:
            return _query(_at_rows, self, rows)
        prior = (
            as_parameter(prior_mean, "prior_mean"),
            as_parameter(prior_variance, "prior_variance"),
        )
        if any(x.shape not in ((), rows.shape[:1]) for x in prior):
            raise ValueError(
                f"prior_mean and prior_variance must be scalars or have shape {rows.shape[:1]}, "
                f"not {prior[0].shape} and {prior[1].shape}"
            )
        return _query(_at_points, self, rows, *prior)


@functools.partial(mesh_jit, static_argnums=0)
def _query(function: Callable, posterior: LatentPosterior, *arguments: jax.Array) -> Any:
    if posterior.status.ndim:
        return jax.vmap(lambda member: _query(function, member, *arguments))(posterior)
    sites = posterior.site_precision, posterior.site_shift
    inputs = frozen_unless(posterior.status == 0, (posterior.model, sites, *arguments))
    return as_reported(function(*in_one_dtype(inputs)[0]), posterior.status)


def _explained(model: Any, sites: tuple, cross: jax.Array) -> tuple[jax.Array, ...]:
    """`Prior.explained`, for a covariance with x."""
    if model.design is not None and model.has_few_sites:
        cross = product(cross, model.design.T)
    return model.prior().explained(*sites, cross)


def _explained_x(model: Any, sites: tuple) -> tuple[jax.Array, ...]:
    return model.prior().explained(*sites, model.times_cov(model.design).T)


def _mean(model: Any, sites: tuple) -> jax.Array:
    if model.has_few_sites:
        return model.mean + _explained_x(model, sites)[0]
    return model.mean + model.prior().posterior_shift(*sites)


def _cov(model: Any, sites: tuple) -> jax.Array:
    if model.design is None or not model.has_few_sites:
        cov = model.prior().posterior_cov(sites[0])
    else:
        cov = model.covariance()
        cov = (jnp.diag(cov) if cov.ndim == 1 else cov) - product(*_explained_x(model, sites)[1:])
    return (cov + cov.T) / 2


def _variance(model: Any, sites: tuple) -> jax.Array:
    if not model.has_few_sites:
        return jnp.diagonal(_cov(model, sites))
    cov = model.covariance()
    return _remaining(cov if cov.ndim == 1 else jnp.diagonal(cov), *_explained_x(model, sites)[1:])


def _remaining(variance: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.maximum(variance - (left * right.T).sum(1), jnp.finfo(left.dtype).eps * variance)


def _at_rows(model: Any, sites: tuple, design: jax.Array) -> Predictive:
    if not model.has_few_sites:
        return Predictive(
            product(design, _mean(model, sites)), model.prior().spread(sites[0], design)
        )
    cross = model.times_cov(design)
    return _at_points(model, sites, cross, product(design, model.mean), (cross * design).sum(1))


def _at_points(
    model: Any, sites: tuple, cross: jax.Array, mean: jax.Array, variance: jax.Array
) -> Predictive:
    change, left, right = _explained(model, sites, cross)
    return Predictive(mean + change, _remaining(variance, left, right))
