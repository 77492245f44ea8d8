"""Intake of numbers and arrays, and the error that explains a NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.numerics.intake import real_values
from alphamp.numerics.primitives import is_traced


def real_array(values: Any, name: str) -> Any:
    """`values` as floats of at least 32 bits. Host data stays on the host, and keeps its digits."""
    values = real_values(values.toarray() if hasattr(values, "nnz") else values, name)
    if values.dtype.kind in "biu" or values.dtype.itemsize > 8:
        return values.astype(float)
    return values if values.dtype.itemsize >= 4 else values.astype(np.float32)


def checked_alpha(alpha: Any, name: str = "alpha") -> Any:
    alpha = float(alpha) if isinstance(alpha, int | float) else real_array(alpha, name)
    if not is_traced(alpha) and not np.isfinite(alpha).all():
        raise ValueError(f"{name} must be finite, not {alpha}")
    return alpha


def checked_count(value: Any, name: str, least: int) -> int:
    if not hasattr(value, "__index__") or is_traced(value):
        raise TypeError(f"{name} must be a Python integer, not {value!r}")
    if not least <= value <= 2**27:
        raise ValueError(f"{name} must be from {least} to 2**27, not {value}")
    return int(value)


def checked_key(key: Any) -> jax.Array:
    dtype = getattr(key, "dtype", None)
    if dtype is None or not (jnp.issubdtype(dtype, jax.dtypes.prng_key) or dtype == np.uint32):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}")
    return key


def unless_nan(result: jax.Array, cause: Callable[[], str]) -> jax.Array:
    """Kernels answer bad input with NaN, so only a bad call pays for finding the cause."""
    if not is_traced(result) and np.isnan(result).any():
        raise ValueError(cause())
    return result
