"""Functions that do their own batching, along a last axis of lanes.

`vmap` hides the size of a batch and chooses where its axis goes. A function called through
`lanewise` sees the whole batch instead, so it can pick a layout and an algorithm to suit it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax.interpreters import ad, batching

from alphamp.numerics.primitives import define_primitive, materialise


def lanewise(function: Callable, arguments: Sequence[Any], results: Any) -> Any:
    """Call `function` on pytrees whose arrays have gained a last axis, one lane a member.

    An array that all members share has one lane. `results` is a pytree of `ShapeDtypeStruct`s for
    one member; `function` returns it with a last axis too. It may close over no tracer.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes, result_tree = jax.tree.flatten(results)

    def flat(*arrays: jax.Array) -> list[jax.Array]:
        lanes = lanes_of(arrays)
        found = jax.tree.leaves(function(*tree.unflatten(arrays)))
        return [jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in found]

    arrays = (jnp.expand_dims(x, -1) for x in leaves)
    found = _lanewise_p.bind(*arrays, function=flat, shapes=tuple(shapes))
    return result_tree.unflatten(jnp.squeeze(x, -1) for x in found)


def lanes_of(arrays: Any) -> int:
    return next((x.shape[-1] for x in jax.tree.leaves(arrays) if x.shape[-1] != 1), 1)


def _shapes(*avals: Any, function: Callable, shapes: tuple) -> list:
    return [jax.core.ShapedArray((*x.shape, lanes_of(avals)), x.dtype) for x in shapes]


def _jvp(primals: Sequence, tangents: Sequence, *, function: Callable, shapes: tuple) -> tuple:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*values: jax.Array) -> list[jax.Array]:
        return function(
            *(dict(enumerate(primals)) | dict(zip(moving, values, strict=True))).values()
        )

    return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])


def _transposed(x: jax.Array, leading: int) -> jax.Array:
    """The first `leading` axes moved last. XLA runs a lone matrix transpose fastest."""
    front, back = x.shape[:leading], x.shape[leading:]
    matrix = materialise(x.reshape(math.prod(front), math.prod(back)))
    return materialise(matrix.T).reshape(*back, *front)


def _batch(args: Sequence, axes: Sequence, **params: Any) -> tuple[list, list[int]]:
    moved = [
        x[..., None] if axis is None else jnp.moveaxis(x, axis, -1) if axis else _transposed(x, 1)
        for x, axis in zip(args, axes, strict=True)
    ]
    both = jnp.broadcast_shapes(*(x.shape[-2:] for x in moved))

    def merged(x: jax.Array) -> jax.Array:
        x = x if x.shape[-2:] == (1, 1) else jnp.broadcast_to(x, (*x.shape[:-2], *both))
        return jax.lax.collapse(x, x.ndim - 2)

    found = _lanewise_p.bind(*map(merged, moved), **params)
    return [_transposed(x.reshape(*x.shape[:-1], *both), x.ndim) for x in found], [0] * len(found)


def _run(*arrays: jax.Array, function: Callable, shapes: tuple) -> list[jax.Array]:
    return function(*arrays)


_lanewise_p = define_primitive("lanewise", _run, _shapes, many=True)
ad.primitive_jvps[_lanewise_p] = _jvp
batching.primitive_batchers[_lanewise_p] = _batch
