"""The prior as x = basis @ w with w ~ N(0, I): for more sites than variables, or negative sites.

The basis is a constant. Derivatives reach the prior through w's covariance, whose value is I.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.prior import Marginals, Prior, correlation, indefiniteness_allowed
from alphamp.numerics.cholesky import cholesky, full_inverse, triangular_inverse
from alphamp.numerics.products import product


@jax.custom_jvp
def _posterior(unit: jax.Array, information: jax.Array) -> tuple[jax.Array, ...]:
    """Of w: the covariance, (I + unit @ information)^-1 and the log determinant of its inverse.

    The last is 1 if the posterior is proper. If not, the rest describes the prior.
    """
    identity = jnp.eye(len(unit), dtype=unit.dtype)
    upper, is_proper = cholesky(identity + information)
    upper = jnp.where(is_proper, upper, identity)
    inverse = triangular_inverse(upper)
    cov = full_inverse(upper, inverse)
    return cov, cov, 2 * jnp.log(jnp.diagonal(upper)).sum(), is_proper.astype(unit.dtype)


@_posterior.defjvp
def _posterior_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    information, (d_unit, d_information) = primals[1], tangents
    found = cov, gain, _, is_proper = _posterior(*primals)
    spread, weighted = product(product(gain, d_unit), gain.T), product(cov, d_information)
    return found, (
        spread - product(weighted, cov),
        -product(spread, information) - product(weighted, gain),
        (product(information, gain) * d_unit).sum() + (cov * d_information).sum(),
        jnp.zeros_like(is_proper),
    )


def _quadratic(rows: jax.Array, cov: jax.Array) -> jax.Array:
    return jnp.maximum((product(rows, cov) * rows).sum(1), 0)


class BasisPrior(Prior):
    basis: jax.Array
    dual: jax.Array  # the basis's inverse
    unit: jax.Array  # the covariance of w
    features: jax.Array  # u = mean + features @ w
    least_eigenvalue: jax.Array  # of the correlations
    rounding: jax.Array  # of the variances, where that matters

    @classmethod
    def of(cls, mean: jax.Array, cov: jax.Array, design: jax.Array | None) -> Self:
        """`mean` is that of u, and `cov` is a matrix or its diagonal."""
        eps, is_diagonal = jnp.finfo(cov.dtype).eps, cov.ndim == 1
        cov = jnp.diag(cov) if is_diagonal else cov
        fixed = lax.stop_gradient(cov)
        scaled, sd = correlation(fixed)
        if is_diagonal:
            values, vectors = jnp.diagonal(scaled), jnp.eye(len(cov), dtype=cov.dtype)
        else:
            vectors = jnp.linalg.eigh(scaled)[1]
            values = (vectors * product(scaled, vectors)).sum(
                0
            )  # more accurate where they are small
        lengths = jnp.sqrt(jnp.where(values > 2 * eps, values, eps * eps))
        basis, dual = sd[:, None] * vectors * lengths, (vectors / lengths).T / sd
        features = basis
        if design is not None:
            # Nearly orthogonal features keep their digits in the normal equations.
            features = product(lax.stop_gradient(design), basis)
            turn = jnp.linalg.eigh(product(features.T, features))[1]
            # Directions of no variance must stay apart, or their dual would swamp the others.
            turn = jnp.where(values.min() > eps**0.5, turn, jnp.eye(len(cov), dtype=cov.dtype))
            basis, dual = product(basis, turn), product(turn.T, dual)
            features = product(design, basis)
        unit = jnp.eye(len(cov), dtype=cov.dtype) + product(product(dual, cov - fixed), dual.T)
        variance, least = (features**2).sum(1), values.min()
        rounding = jnp.where((design is None) & (least < 100 * eps), eps * variance, 0)
        return cls(mean, basis, dual, unit, features, least, lax.stop_gradient(rounding))

    @property
    def variance(self) -> jax.Array:
        return (self.features**2).sum(1)

    def is_semidefinite(self) -> jax.Array:
        return self.least_eigenvalue >= -indefiniteness_allowed(len(self.basis))

    def _information(self, precision: jax.Array) -> jax.Array:
        return product(self.features.T, precision[:, None] * self.features)

    def marginals(self, precision: jax.Array, shift: jax.Array, factor: Any = None) -> Marginals:
        cov, gain, log_det, is_proper = _posterior(self.unit, self._information(precision))
        pull = product(shift - precision * self.mean, self.features)
        w = product(cov, pull)
        mean = self.mean + product(self.features, w)
        variance = _quadratic(self.features, cov)
        log_mass = -(product(w, product(pull, gain)) + log_det) / 2
        force = shift - precision * mean
        rest = 1 - precision * variance
        blur = jnp.abs(self.rounding * precision * jnp.clip(rest, 0, 1)) * is_proper
        return Marginals(mean, variance, rest, force, log_mass, is_proper > 0, blur)

    def posterior_cov(self, precision: jax.Array) -> jax.Array:
        cov = _posterior(self.unit, self._information(precision))[0]
        return product(product(self.basis, cov), self.basis.T)

    def posterior_shift(self, precision: jax.Array, shift: jax.Array) -> jax.Array:
        """The change of x's mean."""
        cov = _posterior(self.unit, self._information(precision))[0]
        return product(
            self.basis, product(cov, product(shift - precision * self.mean, self.features))
        )

    def spread(self, precision: jax.Array, design: jax.Array) -> jax.Array:
        """The posterior variances of design @ x."""
        cov = _posterior(self.unit, self._information(precision))[0]
        return _quadratic(product(design, self.basis), cov)

    def explained(
        self, precision: jax.Array, shift: jax.Array, cross: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        information, cross = self._information(precision), product(cross, self.dual.T)
        gain = _posterior(self.unit, information)[1]
        pull = product(product(shift - precision * self.mean, self.features), gain)
        return product(cross, pull), cross, product(product(information, gain), cross.T)
