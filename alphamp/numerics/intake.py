"""A caller's numbers as an array, before any choice of precision."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.numerics.primitives import is_traced


def real_values(given: Any, name: str) -> Any:
    """A JAX array if it is one or holds a tracer, and otherwise a NumPy array."""
    if isinstance(given, jax.Array | np.ndarray | np.generic):
        values = given if isinstance(given, jax.Array) else np.asarray(given)
    else:
        values = jnp.asarray(given) if is_traced(given) else np.asarray(given)
    if values.dtype.kind not in "biufV":  # NumPy files bfloat16 under V
        is_array = isinstance(given, jax.Array | np.ndarray | list)
        what = values.dtype if is_array else type(given).__name__
        raise TypeError(f"{name} must hold real numbers, not {what}")
    return values
