"""Noise that breaks symmetries. A hash will do, and compiles in a fraction of Threefry's time."""

import math
from typing import Any

import jax
import jax.numpy as jnp


def _scrambled(word: jax.Array) -> jax.Array:
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def uniform(bits: jax.Array, turn: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Numbers strictly between 0 and 1, which depend on a key's two words and on `turn`."""
    seed = _scrambled(_scrambled(_scrambled(bits[0] + 1) + bits[1]) + jnp.uint32(turn))
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    words = _scrambled(places * jnp.uint32(0x9E3779B1) + seed)
    return ((words >> 9).astype(dtype) + 0.5) / 2**23
