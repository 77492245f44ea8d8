"""Matrix products that keep their digits on a GPU, whose default keeps about three."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_RUN = 2048


def product(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")


def inner_products(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b.T for long rows, summed in runs: one float32 sum of 40,000 terms can be off by 4e-4."""
    if a.shape[1] <= 4 * _RUN:
        return product(a, b.T)
    cut = a.shape[1] // _RUN * _RUN
    left, right = (x[:, :cut].reshape(len(x), -1, _RUN) for x in (a, b))
    runs = jnp.einsum("irk,jrk->ijr", left, right, precision="highest")
    return runs.sum(-1) + product(a[:, cut:], b[:, cut:].T)
