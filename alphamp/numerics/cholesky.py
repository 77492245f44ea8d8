"""Cholesky factors U of symmetric matrices, U.T @ U, and their inverses.

They are upper triangular because LAPACK reads columns: it then takes and returns XLA's rows as they
lie, and a transposing copy costs about as much as the factorisation.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

_LARGEST_BLOCK = 256


def with_diagonal(matrix: jax.Array, diagonal: jax.Array | float) -> jax.Array:
    """Written in place, where a mask would pass over the whole matrix."""
    places = jnp.arange(len(matrix))
    return matrix.at[places, places].set(diagonal, unique_indices=True, mode="promise_in_bounds")


def cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The factor, and whether it exists."""
    upper = lax.linalg.cholesky(matrix.T, symmetrize_input=False).T
    return upper, jnp.isfinite(upper[-1, -1])


def jittered_cholesky(
    matrix_with: Callable[[jax.Array], jax.Array], like: jax.Array, most: float
) -> tuple[jax.Array, jax.Array]:
    """The factor of `matrix_with(jitter)`, and the jitter: 0 unless rounding makes that fail.

    The factor is NaN if a jitter of about `most` is too little.
    """

    def attempt(state: tuple) -> tuple:
        jitter = jnp.where(
            state[1] < 0, 0, jnp.maximum(4 * state[1], 4 * jnp.finfo(like.dtype).eps)
        )
        upper, exists = cholesky(matrix_with(jitter))
        return upper, jitter, ~exists & (jitter < most)

    first = jnp.zeros_like(like), jnp.array(-1, like.dtype), jnp.array(True)
    return lax.while_loop(lambda state: state[2], attempt, first)[:2]


def _divided(
    rhs: jax.Array, upper: jax.Array, on_left: bool, transposed: bool = False
) -> jax.Array:
    """upper^-1 @ rhs or rhs @ upper^-1, perhaps with upper.T."""
    return lax.linalg.triangular_solve(
        upper.T, rhs.T, left_side=not on_left, lower=True, transpose_a=transposed
    ).T


def triangular_inverse(upper: jax.Array, depth: int = 2) -> jax.Array:
    """By halves, which skips most of the zeros that one solve would work through.

    It has no matrix products: on a CPU, their threads and LAPACK's get in each other's way.
    """
    size = len(upper)
    if size <= _LARGEST_BLOCK or not depth:
        return _divided(jnp.eye(size, dtype=upper.dtype), upper, False)
    half = size // 2
    first, second = upper[:half, :half], upper[half:, half:]
    corner = _divided(_divided(-upper[:half, half:], first, True), second, False)
    blocks = triangular_inverse(first, depth - 1), corner, triangular_inverse(second, depth - 1)
    inverse = jnp.zeros_like(upper)
    for block, place in zip(blocks, ((0, 0), (0, half), (half, half)), strict=True):
        inverse = lax.dynamic_update_slice(inverse, block, place)
    return inverse


def cholesky_solve(upper: jax.Array, rhs: jax.Array) -> jax.Array:
    columns = rhs.reshape(len(rhs), -1)
    return _divided(_divided(columns, upper, True, transposed=True), upper, True).reshape(rhs.shape)


def full_inverse(upper: jax.Array, inverse: jax.Array) -> jax.Array:
    """Of the matrix itself, from its factor and the factor's inverse."""
    return _divided(inverse, upper, False, transposed=True)
