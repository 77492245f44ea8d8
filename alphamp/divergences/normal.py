"""The Gaussian, and other libraries' Gaussians read as one."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from alphamp.divergences.arguments import real_array
from alphamp.numerics.primitives import array_module, is_traced, on_device
from alphamp.numerics.products import product


class Gaussian(eqx.Module):
    """A scalar, diagonal or full Gaussian. `jax.vmap(Gaussian)` makes a batch.

    Args:
        mean: a number, or a vector of length d.
        cov: a variance, d variances, or a positive definite (d, d) matrix.
        scale: in place of `cov`, standard deviations or a lower Cholesky factor. This is what is
            stored, so it is what gradients and optimisers see; its signs do not matter.
    """

    mean: jax.Array
    scale: jax.Array
    event_shape: tuple[int, ...] = eqx.field(static=True)
    is_full: bool = eqx.field(static=True)

    def __init__(self, mean: Any, cov: Any = None, *, scale: Any = None) -> None:
        if (cov is None) == (scale is None):
            raise TypeError("Gaussian needs either cov (variances) or scale (standard deviations)")
        name = "cov" if scale is None else "scale"
        mean, spread = real_array(mean, "mean"), real_array(cov if scale is None else scale, name)
        shape = mean.shape or spread.shape[:1]
        if len(shape) > 1 or 0 in shape or spread.shape not in ((), shape, shape * 2):
            raise ValueError(
                f"mean has shape {mean.shape} and {name} {spread.shape}. A mean is a number or "
                f"(d,), and {name} a number, (d,) or (d, d); for a batch use jax.vmap(Gaussian)"
            )
        self.event_shape, self.is_full = shape, spread.ndim == 2
        if not is_traced(mean) and not np.isfinite(mean).all():
            raise ValueError("mean must be finite")
        spread = _root(spread) if scale is None else _checked_scale(spread)
        dtype = jnp.result_type(mean, spread)
        self.mean = _stored(mean, shape, dtype)
        self.scale = _stored(spread, shape * (1 + self.is_full), dtype)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.mean.shape[: self.mean.ndim - len(self.event_shape)]

    @property
    def cov(self) -> jax.Array:
        """The matrix if the Gaussian is full, and otherwise the variances."""
        factor = jnp.tril(self.scale) if self.is_full else self.scale
        return product(factor, factor.mT) if self.is_full else factor**2

    @property
    def variance(self) -> jax.Array:
        return (jnp.tril(self.scale) ** 2).sum(-1) if self.is_full else self.scale**2

    def log_prob(self, x: Any) -> jax.Array:
        x, shape = real_array(x, "x"), self.event_shape
        if x.shape[x.ndim - len(shape) :] != shape:
            raise ValueError(f"x has shape {x.shape}, which does not end in {shape}")
        return _log_prob(self, x)

    def sample(self, key: jax.Array, sample_shape: int | tuple[int, ...] = ()) -> jax.Array:
        """Reparameterised draws."""
        return _sample(self, key, as_shape(sample_shape))

    def as_vector(self) -> tuple[jax.Array, jax.Array]:
        """The mean and the scale, with an axis for the coordinates even if there is one only."""
        if not self.event_shape:
            return self.mean[..., None], self.scale[..., None]
        return self.mean, jnp.tril(self.scale) if self.is_full else self.scale


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).astype(int).tolist())


def _stored(x: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    if isinstance(x, jax.Array) and x.shape == shape and x.dtype == dtype:
        return x
    xp = array_module(x)
    return on_device(xp.broadcast_to(xp.asarray(x, dtype), shape))


def _root(cov: Any) -> Any:
    if is_traced(cov):
        return jnp.linalg.cholesky(cov) if cov.ndim == 2 else jnp.sqrt(cov)
    dtype, cov = cov.dtype, np.asarray(cov, np.float64)
    variances = np.diag(cov) if cov.ndim == 2 else cov
    if not (np.isfinite(cov).all() and (variances > 0).all()):
        raise ValueError("cov must be finite, and its variances above 0")
    root = np.sqrt(variances)
    if cov.ndim < 2:
        return root.astype(dtype)
    if (np.abs(cov - cov.T) > 1e-3 * np.outer(root, root)).any():
        raise ValueError("cov must be symmetric; pass a Cholesky factor as scale=")
    try:
        return np.linalg.cholesky((cov + cov.T) / 2).astype(dtype)
    except np.linalg.LinAlgError:
        raise ValueError("cov must be positive definite, or there is no density") from None


def _checked_scale(scale: Any) -> Any:
    if not is_traced(scale):
        host = np.asarray(scale)
        if not np.isfinite(host).all() or not (np.diag(host) if host.ndim == 2 else host).all():
            raise ValueError("scale must be finite, with no standard deviation of 0")
        if host.ndim == 2 and np.triu(host, 1).any():
            raise ValueError("a matrix scale must be lower triangular; pass a covariance as cov=")
    return scale


def whiten(scale: jax.Array, offsets: jax.Array) -> jax.Array:
    """Rows of offsets from the mean, in units of one Gaussian's `scale`."""
    return solve_triangular(scale, offsets.T, lower=True).T if scale.ndim == 2 else offsets / scale


def colour(scale: jax.Array, z: jax.Array) -> jax.Array:
    """The inverse of `whiten`."""
    return product(z, scale.T) if scale.ndim == 2 else z * scale


def log_volume(scale: jax.Array) -> jax.Array:
    """Minus the log density at the mean."""
    diagonal = jnp.diagonal(scale) if scale.ndim == 2 else scale
    return jnp.log(jnp.abs(diagonal)).sum() + len(diagonal) * math.log(2 * math.pi) / 2


def log_density(mean: jax.Array, scale: jax.Array, x: jax.Array) -> jax.Array:
    return -(whiten(scale, x - mean) ** 2).sum(-1) / 2 - log_volume(scale)


def signature(gaussian: Gaussian) -> str:
    """Of `as_vector`, for `jnp.vectorize`."""
    return "(d),(d,d)" if gaussian.is_full else "(d),(d)"


@jax.jit
def _log_prob(gaussian: Gaussian, x: jax.Array) -> jax.Array:
    at_points = jnp.vectorize(log_density, signature=f"{signature(gaussian)},(d)->()")
    return at_points(*gaussian.as_vector(), x if gaussian.event_shape else x[..., None])


@jax.jit(static_argnums=2)
def _sample(gaussian: Gaussian, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    z = jax.random.normal(key, shape + gaussian.mean.shape, gaussian.mean.dtype)
    if not gaussian.is_full:
        return gaussian.mean + gaussian.scale * z
    factor = jnp.tril(gaussian.scale)
    return gaussian.mean + jnp.einsum("...ij,...j->...i", factor, z, precision="highest")


def assemble(mean: Any, scale: Any, event_shape: tuple[int, ...], is_full: bool) -> Gaussian:
    """A Gaussian, or a batch of them, without checks."""
    gaussian = object.__new__(Gaussian)
    vars(gaussian).update(mean=mean, scale=scale, event_shape=event_shape, is_full=is_full)
    return gaussian


def as_gaussian(given: Any) -> Gaussian | None:
    """Also numpyro's and distrax's normals. Their class is tested: a Cauchy has a `loc` too."""
    if isinstance(given, Gaussian):
        return given
    kind, rank = type(given).__name__, len(getattr(given, "event_shape", ()))
    if kind == "Independent" and rank == 1:
        given = given.base_dist if hasattr(given, "base_dist") else given.distribution
        kind = type(given).__name__
    if kind in ("Normal", "MultivariateNormalDiag"):
        scale = given.scale if kind == "Normal" else given.scale_diag
        mean, scale = jnp.broadcast_arrays(real_array(given.loc, "loc"), real_array(scale, "scale"))
        return assemble(mean, scale, mean.shape[mean.ndim - rank :], False)
    if "MultivariateNormal" in kind:
        scale = getattr(given, "scale_tril", None)
        scale = jnp.linalg.cholesky(given.covariance()) if scale is None else scale
        mean = real_array(given.loc, "loc")
        shape = np.broadcast_shapes(mean.shape, scale.shape[:-1])
        scale = jnp.broadcast_to(scale, (*shape, shape[-1]))
        return assemble(jnp.broadcast_to(mean, shape), scale, shape[-1:], True)
    return None
