"""Small forms that the algorithms share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from alphamp.numerics import elementary, folding
from alphamp.numerics.primitives import materialise

TINY = 1e-30  # stands for a mass of zero under a logarithm or a root
_NEGLIGIBLE = -50.0


def safe_log(x: jax.Array) -> jax.Array:
    return jnp.log(jnp.where(x > TINY, x, TINY))


def ratio(x: jax.Array, y: jax.Array) -> jax.Array:
    """x / y, and 0 where the mass y is zero."""
    return jnp.where(y > TINY, elementary.divide(x, jnp.where(y > TINY, y, 1)), 0)


def fold(combine: Callable, rows: jax.Array) -> jax.Array:
    """Reduce the first axis."""
    return materialise(folding.fold(combine, rows, 0))[0]


def best_rows(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first row that holds each column's peak, and the peaks."""
    scores = materialise(scores)
    peaks, own = fold(elementary.larger, scores), jnp.arange(len(scores))[:, None]
    return fold(jnp.minimum, jnp.where(scores == peaks, own, len(own) - 1)), peaks


def gibbs(scores: jax.Array, sharpness: jax.Array | float = 1.0) -> tuple[jax.Array, ...]:
    """exp(sharpness * (scores - peak)), its sums and the peaks, over the first axis."""
    scores = materialise(scores)
    peak = fold(elementary.larger, scores)
    gap = (scores - peak) * sharpness
    terms = materialise(jnp.where(gap > _NEGLIGIBLE, elementary.exp(gap), 0))
    return terms, fold(jnp.add, terms), peak
