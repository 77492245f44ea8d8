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

from alphamp.numerics.chunks import derivative, in_chunks, lanes_of, replaced, transposed
from alphamp.numerics.meshes import member_axes, mesh_of
from alphamp.numerics.primitives import define_primitive, materialise


def lanewise(
    function: Callable, arguments: Sequence[Any], results: Any, most_lanes: int | None = None
) -> Any:
    """Call `function` on pytrees whose arrays have gained a last axis, one lane a member.

    An array that all members share has one lane. `results` is a pytree of `ShapeDtypeStruct`s for
    one member; `function` returns it with a last axis too. It may close over no tracer.

    With `most_lanes`, a longer batch runs in chunks, whichever derivatives are taken inside or
    outside `vmap`. That bounds the memory of work whose scratch is far larger than its results.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes, result_tree = jax.tree.flatten(results)

    def flat(*arrays: jax.Array) -> list[jax.Array]:
        lanes = lanes_of(arrays)
        found = jax.tree.leaves(function(*tree.unflatten(arrays)))
        return [jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in found]

    arrays = (jnp.expand_dims(x, -1) for x in leaves)
    found = _lanewise_p.bind(*arrays, function=flat, shapes=tuple(shapes), most_lanes=most_lanes)
    return result_tree.unflatten(jnp.squeeze(x, -1) for x in found)


def _shapes(*avals: Any, shapes: tuple, **_: Any) -> list:
    return [jax.core.ShapedArray((*x.shape, lanes_of(avals)), x.dtype) for x in shapes]


def _jvp(primals: Sequence, tangents: Sequence, *, function: Callable, **params: Any) -> tuple:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    at, along = [primals[i] for i in moving], [tangents[i] for i in moving]
    if params["most_lanes"] is None:
        return jax.jvp(lambda *xs: function(*replaced(primals, moving, xs)), at, along)
    # The derivative runs in chunks too, and so repeats the function rather than store its steps.
    return (
        _lanewise_p.bind(*primals, function=function, **params),
        _lanewise_p.bind(*primals, *along, function=derivative(function, moving), **params),
    )


def _transpose(cotangents: Sequence, *args: Any, function: Callable, **params: Any) -> list:
    avals = {i: x.aval for i, x in enumerate(args) if ad.is_undefined_primal(x)}
    linear = {i: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) for i, x in avals.items()}
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not used:
        return [None] * len(args)
    found = _lanewise_p.bind(
        *(x for i, x in enumerate(args) if i not in linear),
        *(cotangents[i] for i in used),
        function=transposed(function, linear, used),
        shapes=tuple(linear.values()),
        most_lanes=params["most_lanes"],
    )
    pairs = zip(found, avals.values(), strict=True)
    summed = [x if x.shape == aval.shape else x.sum(-1, keepdims=True) for x, aval in pairs]
    return replaced([None] * len(args), list(linear), summed)


def _rotated(x: jax.Array, leading: int) -> jax.Array:
    """The first `leading` axes moved last. XLA runs a lone matrix transpose fastest."""
    front, back = x.shape[:leading], x.shape[leading:]
    matrix = materialise(x.reshape(math.prod(front), math.prod(back)))
    return materialise(matrix.T).reshape(*back, *front)


def _batch(args: Sequence, axes: Sequence, **params: Any) -> tuple[list, list[int]]:
    moved = [
        x[..., None] if axis is None else jnp.moveaxis(x, axis, -1) if axis else _rotated(x, 1)
        for x, axis in zip(args, axes, strict=True)
    ]
    both = jnp.broadcast_shapes(*(x.shape[-2:] for x in moved))

    def merged(x: jax.Array) -> jax.Array:
        x = x if x.shape[-2:] == (1, 1) else jnp.broadcast_to(x, (*x.shape[:-2], *both))
        return jax.lax.collapse(x, x.ndim - 2)

    found = _lanewise_p.bind(*map(merged, moved), **params)
    return [_rotated(x.reshape(*x.shape[:-1], *both), x.ndim) for x in found], [0] * len(found)


def _run(*arrays: jax.Array, function: Callable, shapes: tuple, most_lanes: int | None) -> list:
    def run(*arrays: jax.Array) -> list:
        if most_lanes is None or 0 < lanes_of(arrays) <= most_lanes:
            return function(*arrays)
        return in_chunks(function, arrays, shapes, most_lanes)

    mesh = mesh_of(arrays)
    if not (names := member_axes(mesh, lanes_of(arrays))):
        return run(*arrays)

    # The compiler cannot share out lanes that are interleaved or taken in turn.
    def split(rank: int) -> jax.P:
        return jax.P(*[None] * rank, names)

    return jax.shard_map(
        run,
        mesh=mesh,
        in_specs=tuple(jax.P() if x.shape[-1] == 1 else split(x.ndim - 1) for x in arrays),
        out_specs=[split(len(x.shape)) for x in shapes],
        axis_names=set(mesh.auto_axes),
        check_vma=False,
    )(*arrays)


_lanewise_p = define_primitive("lanewise", _run, _shapes, many=True)
ad.primitive_jvps[_lanewise_p] = _jvp
ad.primitive_transposes[_lanewise_p] = _transpose
batching.primitive_batchers[_lanewise_p] = _batch
