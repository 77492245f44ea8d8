"""`vmap` in chunks, for work whose scratch memory is far larger than its inputs and results.

However the batch is nested, and whichever derivatives are taken inside or outside it, the function
sees one batch axis, last and of bounded length.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching

from alphamp.numerics.primitives import define_primitive

Results = tuple[jax.ShapeDtypeStruct, ...]


def in_chunks(
    function: Callable[..., Sequence[jax.Array]],
    arrays: Sequence[jax.Array],
    results: Results,
    most_lanes: int,
) -> list[jax.Array]:
    """Apply a function that treats the *lanes* of an added last axis independently.

    An argument has one lane if the batch shares it. The function returns every result with all
    the lanes; `results` gives their shapes without.
    """
    lanes = (x[..., None] for x in arrays)
    found = _chunks_p.bind(*lanes, function=function, results=results, most_lanes=most_lanes)
    return [x[..., 0] for x in found]


def _lanes(arrays: Sequence[Any]) -> int:
    return next((x.shape[-1] for x in arrays if x.shape[-1] != 1), 1)


def _shapes(*avals: Any, results: Results, **_: Any) -> list:
    return [jax.core.ShapedArray((*r.shape, _lanes(avals)), r.dtype) for r in results]


def _run(*args: jax.Array, function: Callable, results: Results, most_lanes: int) -> list:
    lanes = _lanes(args)
    if 0 < lanes <= most_lanes:
        return list(function(*args))

    def fill(number: jax.Array, found: list[jax.Array]) -> list[jax.Array]:
        # The last chunk is moved back to fit, and repeats some work.
        start = number * most_lanes
        chunk = (
            x if x.shape[-1] == 1 else lax.dynamic_slice_in_dim(x, start, most_lanes, x.ndim - 1)
            for x in args
        )
        pairs = zip(found, function(*chunk), strict=True)
        return [lax.dynamic_update_slice_in_dim(x, new, start, x.ndim - 1) for x, new in pairs]

    empty = [jnp.zeros((*r.shape, lanes), r.dtype) for r in results]
    return lax.fori_loop(0, -(-lanes // most_lanes), fill, empty) if lanes else empty


def _batch(args: Sequence, axes: Sequence, **params: Any) -> tuple[list, list[int]]:
    pairs = zip(args, axes, strict=True)
    moved = [x[..., None] if axis is None else jnp.moveaxis(x, axis, -1) for x, axis in pairs]
    both = jnp.broadcast_shapes(*(x.shape[-2:] for x in moved))
    merged = (
        lax.collapse(x if x.shape[-2:] == (1, 1) else jnp.broadcast_to(x, x.shape[:-2] + both), -2)
        for x in moved
    )
    found = [x.reshape(x.shape[:-1] + both) for x in _chunks_p.bind(*merged, **params)]
    return found, [x.ndim - 1 for x in found]


def _replaced(values: Sequence, places: Sequence[int], new: Sequence) -> list:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(place, value) for place, value in enumerate(values)]


def _jvp(primals: Sequence, tangents: Sequence, *, function: Callable, **params: Any) -> tuple:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def derivative(*args: jax.Array) -> list[jax.Array]:
        points, directions = args[: len(primals)], args[len(primals) :]
        pairs = [
            jnp.broadcast_arrays(points[i], d) for i, d in zip(moving, directions, strict=True)
        ]
        at, along = zip(*pairs, strict=True)
        return jax.jvp(lambda *xs: list(function(*_replaced(points, moving, xs))), at, along)[1]

    return (
        _chunks_p.bind(*primals, function=function, **params),
        _chunks_p.bind(*primals, *(tangents[i] for i in moving), function=derivative, **params),
    )


def _transpose(
    cotangents: Sequence, *args: Any, function: Callable, results: Results, most_lanes: int
) -> list:
    linear = [i for i, x in enumerate(args) if ad.is_undefined_primal(x)]
    known = [i for i in range(len(args)) if i not in linear]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    avals = [args[i].aval for i in linear]
    inputs = tuple(jax.ShapeDtypeStruct(aval.shape[:-1], aval.dtype) for aval in avals)
    nothing = [None] * len(args)

    def transposed(*values: jax.Array) -> list[jax.Array]:
        lanes, fixed = _lanes(values), _replaced(nothing, known, values[: len(known)])

        def of_linear(*xs: jax.Array) -> list[jax.Array]:
            found = function(*_replaced(fixed, linear, xs))
            return [found[i] for i in used]

        _, pull_back = jax.vjp(of_linear, *(jnp.zeros((*x.shape, lanes), x.dtype) for x in inputs))
        weights = values[len(known) :]
        return list(pull_back([jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in weights]))

    if not used:
        return nothing
    operands = [args[i] for i in known] + [cotangents[i] for i in used]
    found = _chunks_p.bind(*operands, function=transposed, results=inputs, most_lanes=most_lanes)
    pairs = zip(found, avals, strict=True)
    summed = [x if x.shape == aval.shape else x.sum(-1, keepdims=True) for x, aval in pairs]
    return _replaced(nothing, linear, summed)


_chunks_p = define_primitive("chunks", _run, _shapes, many=True)
ad.primitive_jvps[_chunks_p] = _jvp
ad.primitive_transposes[_chunks_p] = _transpose
batching.primitive_batchers[_chunks_p] = _batch
