"""A function of lanes run a chunk at a time, and its derivatives as functions of lanes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def lanes_of(arrays: Any) -> int:
    return next((x.shape[-1] for x in jax.tree.leaves(arrays) if x.shape[-1] != 1), 1)


def replaced(values: Sequence, places: Sequence[int], new: Sequence) -> list:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(place, value) for place, value in enumerate(values)]


def in_chunks(function: Callable, arrays: Sequence, shapes: Sequence, most_lanes: int) -> list:
    def fill(number: jax.Array, found: list[jax.Array]) -> list[jax.Array]:
        # The last chunk is moved back to fit, and repeats some work.
        start = number * most_lanes
        chunk = (
            x if x.shape[-1] == 1 else lax.dynamic_slice_in_dim(x, start, most_lanes, x.ndim - 1)
            for x in arrays
        )
        pairs = zip(found, function(*chunk), strict=True)
        return [lax.dynamic_update_slice_in_dim(x, new, start, x.ndim - 1) for x, new in pairs]

    lanes = lanes_of(arrays)
    empty = [jnp.zeros((*x.shape, lanes), x.dtype) for x in shapes]
    return lax.fori_loop(0, -(-lanes // most_lanes), fill, empty) if lanes else empty


def derivative(function: Callable, moving: Sequence[int]) -> Callable:
    """From the arguments, and then the tangents of those that move, to the results' tangents."""

    def slopes(*arrays: jax.Array) -> list[jax.Array]:
        points, directions = arrays[: -len(moving)], arrays[-len(moving) :]
        pairs = zip(moving, directions, strict=True)
        at, along = zip(*(jnp.broadcast_arrays(points[i], d) for i, d in pairs), strict=True)
        return jax.jvp(lambda *xs: function(*replaced(points, moving, xs)), at, along)[1]

    return slopes


def transposed(function: Callable, linear: dict[int, Any], used: Sequence[int]) -> Callable:
    """From the other arguments, and then the cotangents of the `used` results, to the cotangents of
    the `linear` arguments, whose shapes are given by place.
    """

    def cotangents(*arrays: jax.Array) -> list[jax.Array]:
        lanes, fixed, weights = lanes_of(arrays), arrays[: -len(used)], arrays[-len(used) :]

        def of_linear(*xs: jax.Array) -> list[jax.Array]:
            arguments = list(fixed)
            for place, x in zip(linear, xs, strict=True):
                arguments.insert(place, x)
            found = function(*arguments)
            return [found[i] for i in used]

        zeros = (jnp.zeros((*x.shape, lanes), x.dtype) for x in linear.values())
        _, pull_back = jax.vjp(of_linear, *zeros)
        return list(pull_back([jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in weights]))

    return cotangents
