"""Divergences between two Gaussians, in the coordinates where the first is standard.

Eigenvectors have no derivative where eigenvalues repeat, as they do at p = q, so none is
differentiated here.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.divergences.normal import Gaussian, signature, whiten
from alphamp.divergences.special import log1p_over
from alphamp.numerics.elementary import scaled_expm1
from alphamp.numerics.products import product

Member = tuple[jax.Array, jax.Array]  # a mean and a scale


def over_batches(function: Callable, p: Gaussian, q: Gaussian, *numbers: Any) -> jax.Array:
    """Map a function of two members, which are both full or both diagonal, and of numbers."""
    dtype = jnp.result_type(p.mean, q.mean)

    def of_members(*args: jax.Array) -> jax.Array:
        args = tuple(x.astype(dtype) for x in args)
        scales = args[1:4:2]
        if p.is_full != q.is_full:
            scales = [jnp.diag(scale) if scale.ndim == 1 else scale for scale in scales]
        return function((args[0], scales[0]), (args[2], scales[1]), *args[4:])

    shapes = ",".join([signature(p), signature(q), *["()"] * len(numbers)])
    mapped = jnp.vectorize(of_members, signature=f"{shapes}->()")
    return mapped(*p.as_vector(), *q.as_vector(), *numbers)


def _relative(p: Member, q: Member) -> tuple[jax.Array, jax.Array, jax.Array]:
    """q's mean, and of its scale the diagonal and the part below (0 if they are diagonal)."""
    offset = whiten(p[1], q[0] - p[0])
    if p[1].ndim == 1:
        return offset, jnp.abs(q[1] / p[1]), jnp.zeros((), offset.dtype)
    own, other = (scale * jnp.sign(jnp.diagonal(scale)) for scale in (p[1], q[1]))
    offset *= jnp.sign(jnp.diagonal(p[1]))
    below = jnp.tril(whiten(own, (other - own).T).T, -1)
    return offset, jnp.diagonal(other) / jnp.diagonal(own), below


def _excess(diagonal: jax.Array, below: jax.Array) -> jax.Array:
    """q's covariance less the identity."""
    cross = below * diagonal
    return product(below, below.T) + cross + cross.T + jnp.diag((diagonal - 1) * (diagonal + 1))


def kl(p: Member, q: Member) -> jax.Array:
    offset, diagonal, below = _relative(q, p)
    spread = (diagonal - 1) * (diagonal + 1) - 2 * jnp.log(diagonal)
    return ((offset**2 + spread).sum() + (below**2).sum()) / 2


def _exponent(p: Member, q: Member, alpha: jax.Array) -> jax.Array:
    """G, where the integral of p^alpha q^(1 - alpha) is exp(-alpha (1 - alpha) G)."""
    swaps = alpha > 0.5
    p, q = jax.tree.map(lambda a, b: jnp.where(swaps, b, a), (p, q), (q, p))
    alpha = jnp.where(swaps, 1 - alpha, alpha)
    offset, diagonal, below = _relative(p, q)
    if below.ndim:
        excess, identity = _excess(diagonal, below), jnp.eye(len(offset), dtype=offset.dtype)
        trial = jnp.linalg.cholesky(lax.stop_gradient(identity + alpha * excess))
        is_improper = ~(jnp.diagonal(trial) > 0).all() & (alpha < 0) & jnp.isfinite(excess).all()
        alpha = jnp.where(is_improper, 0, alpha)
        root = jnp.linalg.cholesky(identity + alpha * excess)
        # Below its diagonal, root = alpha * rows. So its pivots are 1 + alpha * excess.
        rows, pivots = jnp.tril(whiten(root, excess), -1), jnp.diagonal(root) ** 2
        excess = jnp.diagonal(excess) - (alpha * rows * rows).sum(-1)
        distance = (whiten(root, offset) ** 2).sum()
    else:
        excess = (diagonal - 1) * (diagonal + 1)
        is_improper = (alpha * excess <= -1).any()
        alpha = jnp.where(is_improper, 0, alpha)
        pivots = 1 + alpha * excess
        distance = (offset**2 / pivots).sum()
    spread = log1p_over(excess, alpha, jnp.log(pivots)) - 2 * jnp.log(diagonal)
    return jnp.where(is_improper, jnp.inf, (distance + spread.sum() / (1 - alpha)) / 2)


def alpha_divergence(p: Member, q: Member, alpha: jax.Array) -> jax.Array:
    exponent = _exponent(p, q, alpha)
    is_infinite = exponent == jnp.inf
    value = scaled_expm1(jnp.where(is_infinite, 0, exponent), alpha * (alpha - 1))
    return jnp.where(is_infinite, jnp.inf, value)


def renyi(p: Member, q: Member, order: jax.Array) -> jax.Array:
    exponent = _exponent(p, q, order)
    is_infinite = exponent == jnp.inf
    value = order * jnp.where(is_infinite, 0, exponent)
    return jnp.where(is_infinite, jnp.where(order < 0, -jnp.inf, jnp.inf), value)


def jensen_shannon(p: Member, q: Member) -> jax.Array:
    """The integral of Re D(1/2 + it) / (4 cosh(pi t)) over t, with D the alpha-divergence.

    That follows from the Mellin transform of log1p. The integrand is analytic within 1/2 of the
    real line, so the trapezoid rule with step h errs by exp(-pi / h), in any dimension.
    """
    offset, diagonal, below = _relative(p, q)
    step, count = (0.15, 40) if offset.dtype == jnp.float32 else (0.08, 140)
    t = step * np.arange(count)
    weights = np.where(t > 0, 2, 1) * step / (4 * np.cosh(np.pi * t) * (0.25 + t * t))
    alpha = jnp.asarray(0.5 + 1j * t, jnp.result_type(offset, 1j))[:, None]

    excess, coupling = (diagonal - 1) * (diagonal + 1), None
    if below.ndim:
        excess = _excess(diagonal, below)
        basis = jnp.linalg.eigh(lax.stop_gradient(excess))[1]
        offset, excess = product(offset, basis), product(basis.T, product(excess, basis))
        coupling, excess = excess - jnp.diag(jnp.diagonal(excess)), jnp.diagonal(excess)
    inverse = 1 / (1 + alpha * excess)
    distance, log_det = offset**2 * inverse, jnp.log1p(alpha * excess)
    if coupling is not None:  # which is 0 but for rounding, and carries two derivatives
        pulled = alpha * product(offset * inverse, coupling)
        distance += (pulled - offset) * pulled * inverse
        log_det -= alpha**2 * inverse * product(inverse, coupling**2) / 2
    log_overlap = alpha * jnp.log(diagonal) - (log_det + alpha * (1 - alpha) * distance) / 2
    return -(jnp.asarray(weights, offset.dtype) * jnp.expm1(log_overlap.sum(-1)).real).sum()
