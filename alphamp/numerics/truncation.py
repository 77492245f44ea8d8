"""The mass and moments of a truncated standard normal, accurate in far tails and narrow windows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# No mass that a float can hold lies this many standard deviations further out.
BEYOND_REACH = 40.0


class Truncated(NamedTuple):
    log_mass: jax.Array
    mean: jax.Array
    variance: jax.Array
    loss: jax.Array  # 1 - variance, which keeps its digits where it is small


def legendre_rule(count: int, dtype: jnp.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return ((nodes + 1) / 2).astype(dtype), (weights / 2).astype(dtype)


@jax.jit
def _tail(t: jax.Array) -> tuple[Truncated, jax.Array]:
    """z > t, and the mean of z - t."""
    switch, terms = (2.5, 16) if t.dtype == jnp.float32 else (5.0, 24)
    is_far = t > switch

    near = jnp.where(is_far, 0, jnp.maximum(t, -BEYOND_REACH))
    outer = lax.erfc(jnp.where(near < 0, -near, near) / math.sqrt(2)) / 2
    mean = jnp.exp(-near * near / 2 - LOG_ROOT_TWO_PI) / jnp.where(near < 0, 1 - outer, outer)
    loss = mean * (mean - near)

    # Laplace's continued fraction, s_n = n / (1 + s_(n+1) / t^2), without its divisions.
    far = jnp.where(is_far, t, switch)
    x = (1 / far) ** 2
    above, below = 1.0, 1.0 / terms + x
    for n in range(terms - 1, 1, -1):
        above, below = below, (below + x * above) / n
    second = above / below
    first = 1 / (1 + x * second)
    excess, variance = first / far, x * first * (second - first)

    log_mass = jnp.where(
        near < 0,
        jnp.log1p(-outer),
        jnp.log(jnp.where(is_far, 1 / (far + excess), outer + (near < 0))),
    )
    moments = Truncated(
        jnp.where(is_far, log_mass - far * far / 2 - LOG_ROOT_TWO_PI, log_mass),
        jnp.where(is_far, far + excess, mean),
        jnp.where(is_far, variance, 1 - loss),
        jnp.where(is_far, 1 - variance, loss),
    )
    return moments, jnp.where(is_far, excess, mean - t)


@jax.custom_jvp
def log_tail(t: jax.Array) -> jax.Array:
    """log P(z > t)."""
    return _tail(t)[0].log_mass


log_tail.defjvps(lambda dt, _, t: -dt * _tail(t)[0].mean)


def above(t: jax.Array) -> Truncated:
    """z > t."""
    return _tail(t)[0]


@jax.jit
def between(lower: jax.Array, upper: jax.Array, width: jax.Array) -> Truncated:
    """lower < z < upper, both finite. The caller can form their difference more accurately."""
    flips = lower + upper < 0
    start = jnp.where(flips, -upper, lower)
    is_narrow = width * jnp.maximum(1, start + width / 2) < 1.5
    wide = _difference_of_tails(start, jnp.where(is_narrow, 2, width))
    narrow = _window(start, jnp.where(is_narrow, width, 1 / (1 + jnp.abs(start))))
    found = Truncated(*(jnp.where(is_narrow, a, b) for a, b in zip(narrow, wide, strict=True)))
    return found._replace(mean=jnp.where(flips, -found.mean, found.mean))


def _difference_of_tails(start: jax.Array, width: jax.Array) -> Truncated:
    (first, excess), (second, second_excess) = _tail(start), _tail(start + width)
    # In a far tail the two log masses are large and nearly equal, but their ratio is simple.
    is_far = start > 1
    by_hazards = jnp.log(jnp.where(is_far, first.mean, 1) / jnp.where(is_far, second.mean, 1))
    by_hazards -= width * (start + width / 2)
    share = jnp.exp(jnp.where(is_far, by_hazards, second.log_mass - first.log_mass))
    odds, gap = share / (1 - share), width + second_excess - excess
    spread = odds * gap * (1 + odds) * gap
    return Truncated(
        first.log_mass + jnp.log1p(-share),
        first.mean - odds * gap,
        first.variance + odds * (first.variance - second.variance) - spread,
        first.loss + odds * (first.loss - second.loss) + spread,
    )


def _window(start: jax.Array, width: jax.Array) -> Truncated:
    middle = start + width / 2
    nodes, weights = legendre_rule(6 if start.dtype == jnp.float32 else 10, start.dtype)
    mass = first = second = jnp.zeros_like(middle)
    for node, weight in zip((nodes - 0.5).tolist(), weights.tolist(), strict=True):
        term = weight * jnp.exp(-node * width * (middle + node * width / 2))
        mass, first, second = mass + term, first + node * term, second + node * node * term
    shift = first / mass
    variance = width * width * (second / mass - shift * shift)
    log_mass = jnp.log(width * mass) - middle * middle / 2 - LOG_ROOT_TWO_PI
    return Truncated(log_mass, middle + width * shift, variance, 1 - variance)
