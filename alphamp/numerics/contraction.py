"""One bilinear primitive for products, sums and broadcasts along short axes.

Written out by slices, a short sum is fast, but its derivative is a chain of pads; a broadcast is
free, but its derivative is XLA's slow `reduce`. `summed_product` transposes into itself, so a
backward pass gets the same kernels as the forward one.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching

from alphamp.numerics.folding import LONGEST_UNROLLED, combine_all, fold
from alphamp.numerics.meshes import member_axes, mesh_of
from alphamp.numerics.primitives import define_primitive

# From here on, a sum that reuses both of its operands is worth a matrix product.
_FEWEST_FOR_MATMUL = 12
_SHORT_BATCH = 3  # of matrix products, such as a shared table's slots


def summed_product(a: jax.Array, b: jax.Array, shape: Sequence[int]) -> jax.Array:
    """a * b, summed along the axes where `shape` is 1 and broadcast to it along the others.

    The operands have the rank of `shape`, and broadcast against each other.
    """
    return _product_p.bind(a, b, shape=tuple(shape))


def resize(x: jax.Array, axis: int, length: int) -> jax.Array:
    """Sum an axis down to length one, or repeat an axis of length one."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return summed_product(x, jnp.ones((1,) * x.ndim, x.dtype), shape)


def _evaluate(a: jax.Array, b: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    full = jnp.broadcast_shapes(a.shape, b.shape)
    if 0 in (*full, *shape):
        return jnp.zeros(shape, a.dtype)
    summed = [axis for axis, length in enumerate(full) if length != 1 and shape[axis] == 1]
    terms = math.prod(full[axis] for axis in summed)
    kept = [axis for axis in range(len(full)) if axis not in summed]

    # A matrix product reuses each operand along an axis of the other; axes in both must be short.
    reuse = [math.prod(full[axis] // x.shape[axis] for axis in kept) for x in (a, b)]
    reused = min(reuse) > 1 and math.prod(reuse) >= _FEWEST_FOR_MATMUL
    batched = math.prod(min(a.shape[axis], b.shape[axis]) for axis in kept) > _SHORT_BATCH
    if reused and terms >= _FEWEST_FOR_MATMUL and (terms > LONGEST_UNROLLED or not batched):
        result = _matmul(a, b, kept)
    elif len(full) - 1 in summed and member_axes(mesh_of((a, b)), full[-1]):
        result = jnp.sum(a * b, summed, keepdims=True)  # slices of a batch would cross devices
    elif terms <= LONGEST_UNROLLED * (2 if shape[-1] > LONGEST_UNROLLED else 1):
        places = itertools.product(*(range(full[axis]) for axis in summed))
        result = combine_all(lax.add, (_at(a, summed, p) * _at(b, summed, p) for p in places))
    elif len(summed) == 1 and summed[0] < len(full) - 1:
        result = fold(lax.add, a * b, summed[0])
    else:
        result = jnp.sum(a * b, summed, keepdims=True)
    return jnp.broadcast_to(result, shape)


def _at(x: jax.Array, axes: Sequence[int], place: Sequence[int]) -> jax.Array:
    for axis, index in zip(axes, place, strict=True):
        x = x if x.shape[axis] == 1 else lax.index_in_dim(x, index, axis)
    return x


def _matmul(a: jax.Array, b: jax.Array, kept: Sequence[int]) -> jax.Array:
    a_axes, b_axes = ([k for k, length in enumerate(x.shape) if length != 1] for x in (a, b))
    axes = [axis for axis in kept if axis in a_axes + b_axes]
    result = jnp.einsum(a.squeeze(), a_axes, b.squeeze(), b_axes, axes, precision="highest")
    return jnp.expand_dims(result, [axis for axis in range(a.ndim) if axis not in axes])


def _transpose(cotangent: Any, a: Any, b: Any, *, shape: tuple[int, ...]) -> list:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(a):
        return [summed_product(cotangent, b, a.aval.shape), None]
    return [None, summed_product(a, cotangent, b.aval.shape)]


def _batch(args: Sequence, axes: Sequence, *, shape: tuple[int, ...]) -> tuple[jax.Array, int]:
    a, b = (
        jnp.expand_dims(x, -1) if axis is None else jnp.moveaxis(x, axis, -1)
        for x, axis in zip(args, axes, strict=True)
    )
    return summed_product(a, b, (*shape, *jnp.broadcast_shapes(a.shape[-1:], b.shape[-1:]))), len(
        shape
    )


_product_p = define_primitive(
    "summed_product", _evaluate, lambda a, b, *, shape: jax.core.ShapedArray(shape, a.dtype), False
)
ad.defjvp(
    _product_p,
    lambda da, a, b, *, shape: summed_product(da, b, shape),
    lambda db, a, b, *, shape: summed_product(a, db, shape),
)
ad.primitive_transposes[_product_p] = _transpose
batching.primitive_batchers[_product_p] = _batch
