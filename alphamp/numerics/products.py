"""Matrix products that keep their digits on a GPU, whose default keeps about three."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def product(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")
