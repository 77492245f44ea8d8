"""Intake of the two sorts of array that a model holds: fixed integers and float parameters."""

import hashlib
from typing import Any

import jax
import numpy as np

from alphamp.numerics.intake import real_values
from alphamp.numerics.primitives import is_traced


class FrozenIndices:
    """A read-only integer array that is hashed once, by content, so it can be static under jit."""

    def __init__(self, values: Any, name: str) -> None:
        if is_traced(values):
            raise TypeError(
                f"{name} must be concrete, not traced: build it with NumPy, outside jit or closed "
                "over; to map over different structures, use alphamp.stack"
            )
        array = np.asarray(values)
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold integers, not {array.dtype}")
        if array.size and max(-int(array.min()), int(array.max())) >= 2**31:
            raise ValueError(f"{name} holds a number beyond the limit of 2**31 - 1")
        self.array = array.astype(np.int32, order="C")
        self.array.flags.writeable = False
        self._key = (array.shape, hashlib.sha256(self.array.ravel().data).digest())

    def __hash__(self) -> int:
        return int.from_bytes(self._key[1][:7])  # the same in every process

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenIndices) and self._key == other._key

    def __repr__(self) -> str:
        return f"i32{list(self.array.shape)}"


def as_parameter(values: Any, name: str) -> jax.Array:
    """`values` as a JAX array of at least float32; concrete values stay concrete under jit."""
    values = real_values(values, name)
    wide = values.dtype.kind in "biu" or values.dtype.itemsize > 4
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)
    if isinstance(values, jax.Array):
        return values if values.dtype == dtype else values.astype(dtype)
    with jax.ensure_compile_time_eval(), np.errstate(over="ignore"):
        return jax.device_put(np.array(values, dtype))
