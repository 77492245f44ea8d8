"""Reading a few rows of a large array, in each step of a long loop."""

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.primitives import materialise

# From about this many bytes read, XLA shares a fusion among threads.
_SHARED_FROM = 2**18


def on_one_thread(rows: jax.Array, source: jax.Array) -> jax.Array:
    """`materialise(rows)`, for a few values that were gathered from `source`.

    On jax 0.10, XLA takes a gather to read all of its source, and so wakes other threads for it,
    which takes far longer than the gather. It never does so for an update of a slice.
    """
    is_needed = jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11)
    if not is_needed or source.size * source.dtype.itemsize < _SHARED_FROM:
        return materialise(rows)
    start = lax.optimization_barrier(jnp.int32(0))
    spare = jnp.zeros((len(rows) + 1, *rows.shape[1:]), rows.dtype)
    stored = lax.dynamic_update_slice_in_dim(spare, rows, start, 0, allow_negative_indices=False)
    return materialise(stored)[:-1]
