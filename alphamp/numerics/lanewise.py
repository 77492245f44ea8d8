"""Functions that do their own batching, along a last axis of lanes.

`vmap` hides the size of a batch and chooses where its axis goes. A function called through
`lanewise` sees the whole batch instead, so it can pick a layout and an algorithm to suit it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from alphamp.numerics.chunks import derivative, in_chunks, lanes_of, replaced, transposed
from alphamp.numerics.meshes import member_axes
from alphamp.numerics.primitives import (
    define_primitive,
    lower_without_mesh,
    materialise,
    partitioned_devices,
)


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
        # The outer batch leads, since it is the one that a mesh is likely to share out.
        return jax.lax.collapse(x.swapaxes(-1, -2), x.ndim - 2)

    def parted(x: jax.Array) -> jax.Array:
        return _rotated(x.reshape(*x.shape[:-1], *both[::-1]).swapaxes(-1, -2), x.ndim)

    found = _lanewise_p.bind(*map(merged, moved), **params)
    return list(map(parted, found)), [0] * len(found)


def _run(*arrays: jax.Array, function: Callable, shapes: tuple, most_lanes: int | None) -> list:
    if most_lanes is None or 0 < lanes_of(arrays) <= most_lanes:
        return function(*arrays)
    return in_chunks(function, arrays, shapes, most_lanes)


def _lower(context: Any, *args: Any, **params: Any) -> Any:
    """Each device takes its own lanes: the compiler cannot share out chunks or interleavings."""
    avals = context.avals_in
    mesh = context.avals_out[0].sharding.mesh
    names = member_axes(mesh, lanes_of(avals)) if partitioned_devices(context) > 1 else ()
    if not names:
        return mlir.lower_fun(_run)(context, *args, **params)

    def spec(aval: Any) -> jax.P:
        return jax.P() if aval.shape[-1] == 1 else jax.P(*[None] * (aval.ndim - 1), names)

    shared_out = jax.shard_map(
        lambda *arrays: _own_lanes_p.bind(*arrays, **params),
        mesh=mesh,
        in_specs=tuple(map(spec, avals)),
        out_specs=list(map(spec, context.avals_out)),
        check_vma=False,
    )
    return mlir.lower_fun(shared_out)(context, *args)


# The function may hold jaxprs that were traced outside the `shard_map`, and would reject its types.
_own_lanes_p = define_primitive("own_lanes", _run, _shapes, many=True)
mlir.register_lowering(_own_lanes_p, functools.partial(lower_without_mesh, _run))

_lanewise_p = define_primitive("lanewise", _run, _shapes, many=True)
mlir.register_lowering(_lanewise_p, _lower)
ad.primitive_jvps[_lanewise_p] = _jvp
ad.primitive_transposes[_lanewise_p] = _transpose
batching.primitive_batchers[_lanewise_p] = _batch
