"""Cholesky factors of matrices that rounding may have left slightly indefinite."""

import jax
import jax.numpy as jnp
from jax import lax

_BLOCK = 128


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")


def cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The factor of the lower triangle, and whether it exists."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return factor, jnp.isfinite(jnp.diagonal(factor)).all()


def jittered_cholesky(matrix: jax.Array, most: float) -> tuple[jax.Array, jax.Array]:
    """The factor of matrix + jitter * its diagonal, and the jitter: 0 unless that fails.

    The factor is NaN if a jitter of about `most` is too little.
    """
    eps, is_diagonal = jnp.finfo(matrix.dtype).eps, jnp.eye(len(matrix), dtype=bool)

    def attempt(state: tuple) -> tuple:
        jitter = jnp.where(state[1] < 0, 0, jnp.maximum(4 * state[1], 4 * eps))
        factor, exists = cholesky(jnp.where(is_diagonal, matrix * (1 + jitter), matrix))
        return factor, jitter, ~exists & (jitter < most)

    first = matrix, jnp.array(-1, matrix.dtype), jnp.array(True)
    return lax.while_loop(lambda state: state[2], attempt, first)[:2]


def triangular_inverse(lower: jax.Array) -> jax.Array:
    """By halves, which skips most of the zeros that a triangular solve would work through."""
    size = len(lower)
    if size <= 2 * _BLOCK:
        identity = jnp.eye(size, dtype=lower.dtype)
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    half = size // 2
    first, second = triangular_inverse(lower[:half, :half]), triangular_inverse(lower[half:, half:])
    corner = -dot(second, dot(lower[half:, :half], first))
    return jnp.block([[first, jnp.zeros((half, size - half), lower.dtype)], [corner, second]])
