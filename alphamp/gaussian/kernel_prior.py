"""The prior as the covariance K of u, for sites whose precisions S are not negative.

Everything follows from the inverse Cholesky factor of B = I + sqrt(S) K sqrt(S). K is never
inverted, so it may be singular. Derivatives go round the factor and its square roots.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.prior import Marginals, Prior, correlation, indefiniteness_allowed
from alphamp.numerics.cholesky import (
    cholesky,
    cholesky_solve,
    full_inverse,
    jittered_cholesky,
    triangular_inverse,
    with_diagonal,
)
from alphamp.numerics.primitives import for_all_members
from alphamp.numerics.products import product


class _Factor(NamedTuple):
    root: jax.Array  # of the precisions
    upper: jax.Array  # B's Cholesky factor
    inverse: jax.Array  # of that
    variance: jax.Array
    rest: jax.Array
    log_det: jax.Array
    jitter: jax.Array


def _factor(cov: jax.Array, precision: jax.Array) -> _Factor:
    prior, info = jnp.diagonal(cov), jnp.finfo(cov.dtype)
    precision = jnp.maximum(precision, 1e-3 * info.eps / jnp.where(prior > 0, prior, 1))
    root, gain = jnp.sqrt(precision), precision * prior
    upper, jitter = jittered_cholesky(
        lambda jitter: with_diagonal(root[:, None] * cov * root, 1 + gain * (1 + jitter)), cov, 0.01
    )
    inverse, pivots = triangular_inverse(upper), jnp.diagonal(upper)
    # 1 - diag(B^-1) is precision x variance. Summed without the 1s, it is accurate however small.
    gain = gain * (1 + jitter) - (jnp.triu(upper, 1) ** 2).sum(0)
    later = (jnp.triu(inverse, 1) ** 2).sum(1)
    rest = later + 1 / pivots**2
    share = jnp.where(rest < 0.5, 1 - rest, gain / (1 + gain) - later)
    variance = jnp.maximum(share / precision, jnp.where(rest < 0.5, 0, info.eps * prior))
    return _Factor(root, upper, inverse, variance, rest, 2 * jnp.log(pivots).sum(), jitter)


def _solve(cov: jax.Array, precision: jax.Array, factor: _Factor, rhs: jax.Array) -> jax.Array:
    """(I + S K)^-1 rhs."""
    shape = (-1, *(1,) * (rhs.ndim - 1))
    root = factor.root.reshape(shape)
    return lax.custom_linear_solve(
        lambda x: x + precision.reshape(shape) * product(cov, x),
        rhs,
        lambda _, y: root * cholesky_solve(factor.upper, y / root),
        lambda _, y: cholesky_solve(factor.upper, y * root) / root,
    )


@jax.custom_jvp
def _matrices(cov: jax.Array, precision: jax.Array, factor: _Factor) -> tuple[jax.Array, jax.Array]:
    """(I + K S)^-1, and the posterior covariance."""
    root, inverse = factor.root, full_inverse(factor.upper, factor.inverse)
    posterior = with_diagonal(-inverse * (1 / root) * (1 / root[:, None]), factor.variance)
    return inverse * root / root[:, None], posterior


@_matrices.defjvp
def _matrices_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (_, precision, _), (d_cov, d_precision, _) = primals, tangents
    gain, posterior = _matrices(*primals)
    spread, weighted = product(product(gain, d_cov), gain.T), posterior * d_precision
    slopes = -spread * precision - product(weighted, gain), spread - product(weighted, posterior)
    return (gain, posterior), slopes


@eqx.filter_custom_jvp
def _diagonals(cov: jax.Array, precision: jax.Array, factor: _Factor) -> tuple[jax.Array, ...]:
    return factor.variance, factor.rest, factor.log_det


@_diagonals.def_jvp
def _diagonals_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """A change of the sites alone costs n^2, and that is what a backward solve repeats."""
    precision, (d_cov, d_precision, _) = primals[1], tangents
    variance, rest, log_det = _diagonals(*primals)
    gain, posterior = _matrices(*primals)
    slopes: list[Any] = [jnp.zeros_like(x) for x in (variance, rest, log_det)]
    if d_precision is not None:
        by_sites = (
            product(posterior * posterior, d_precision),
            product(posterior * gain.T, d_precision),
        )
        slopes = [-by_sites[0], -by_sites[1], product(variance, d_precision)]
    if d_cov is not None:
        spread = (product(gain, d_cov) * gain).sum(1)
        by_cov = spread, -precision * spread, (precision[:, None] * gain * d_cov).sum()
        slopes = list(map(jnp.add, slopes, by_cov))
    return (variance, rest, log_det), tuple(slopes)


class KernelPrior(Prior):
    cov: jax.Array
    known: tuple[jax.Array, _Factor] | None = None  # the factor at these precisions

    @property
    def variance(self) -> jax.Array:
        return jnp.diagonal(self.cov)

    def is_semidefinite(self) -> jax.Array:
        scaled = correlation(self.cov)[0].astype(jnp.float32)
        diagonal = jnp.full(len(scaled), 1 + indefiniteness_allowed(len(scaled)), jnp.float32)
        return cholesky(with_diagonal(scaled, diagonal))[1]

    def factor(self, precision: jax.Array) -> _Factor:
        cov, precision, known = lax.stop_gradient((self.cov, precision, self.known))
        if known is None:
            return _factor(cov, precision)
        is_known = for_all_members((precision == known[0]).all())
        return lax.cond(is_known, lambda: known[1], lambda: _factor(cov, precision))

    def marginals(self, precision: jax.Array, shift: jax.Array, factor: Any = None) -> Marginals:
        factor = factor or self.factor(precision)
        variance, rest, log_det = _diagonals(self.cov, precision, factor)
        force = _solve(self.cov, precision, factor, shift - precision * self.mean)
        # A site that outweighs the prior says more accurately where the mean is.
        rules = precision * self.variance > 1
        by_site = (shift - force) / jnp.where(rules, precision, 1)
        mean = jnp.where(rules, by_site, self.mean + product(self.cov, force))
        log_mass = -(product(force, mean - self.mean) + log_det) / 2
        rounding = jnp.finfo(mean.dtype).eps + factor.jitter
        blur = lax.stop_gradient(rounding * self.variance * precision * rest)
        return Marginals(mean, variance, rest, force, log_mass, jnp.isfinite(log_mass), blur)

    def posterior_cov(self, precision: jax.Array, factor: Any = None) -> jax.Array:
        return _matrices(self.cov, precision, factor or self.factor(precision))[1]

    def explained(
        self, precision: jax.Array, shift: jax.Array, cross: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        factor = self.factor(precision)
        force = _solve(self.cov, precision, factor, shift - precision * self.mean)
        return (
            product(cross, force),
            cross,
            _solve(self.cov, precision, factor, (cross * precision).T),
        )
