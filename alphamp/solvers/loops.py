"""Loops whose state keeps its batch axes last under `vmap`.

JAX moves the batch axis of a loop's state to the front, which turns every gather into scattered
scalar reads. With the batch last, a gather copies whole rows and all arithmetic vectorises. Here a
loop is a primitive with that batching rule. Differentiation replaces it by an ordinary `scan`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching

from alphamp.numerics.lanes import map_lanes, with_lanes
from alphamp.numerics.primitives import define_primitive, materialise

Carry = TypeVar("Carry")

# Longer differentiated runs keep about 2 * sqrt(steps) states and recompute the others.
_LONGEST_STORED_RUN = 64


def repeat(step: Callable[[Carry], Carry], carry: Carry, steps: int) -> Carry:
    """Apply `step` a fixed number of times. Differentiable in both modes."""
    return _bind(step, carry, steps) if steps else carry


def repeat_while(step: Callable[[Carry], tuple[jax.Array, Carry]], carry: Carry) -> Carry:
    """Apply `step`, at least once, until it returns a false flag.

    Under `vmap` it runs until every member's flag is false, so `step` must leave a finished member
    as it is. Not differentiable in reverse mode.
    """
    leaves, tree = jax.tree.flatten(carry)
    leaves = list(map(jnp.asarray, leaves))
    # Each array of a loop's state is a kernel to compile, so the scalars share a few.
    places: dict[Any, list[int]] = {}
    for place, leaf in enumerate(leaves):
        shared = jnp.dtype("int32") if leaf.dtype == bool else leaf.dtype
        places.setdefault(place if leaf.ndim else str(shared), []).append(place)

    def pack(carry: Carry) -> list[jax.Array]:
        values = tree.flatten_up_to(carry)
        return [
            jnp.stack([values[p] for p in own], dtype=key) if isinstance(key, str) else values[key]
            for key, own in places.items()
        ]

    def unpack(packed: list[jax.Array]) -> Carry:
        values: list[Any] = [None] * len(leaves)
        for (key, own), array in zip(places.items(), packed, strict=True):
            for k, place in enumerate(own):
                values[place] = (
                    array[k].astype(leaves[place].dtype) if isinstance(key, str) else array
                )
        return tree.unflatten(values)

    def packed_step(flagged: tuple) -> tuple:
        flag, new = step(unpack(flagged[1]))
        return flag, pack(new)

    return unpack(_bind(packed_step, (jnp.array(True), pack(carry)), None)[1])


def only_if(flag: jax.Array, change: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """`change(x)` where `flag` holds. Unlike `cond`, it saves the work under `vmap` too."""

    def step(state: tuple) -> tuple:
        return jnp.array(False), jnp.where(state[0], change(state[1]), state[1]).astype(x.dtype)

    return _bind(step, (flag, x), None)[1]


def _bind(step: Callable, carry: Any, steps: int | None) -> Any:
    leaves, tree = jax.tree.flatten(carry)
    traced = jax.make_jaxpr(lambda *xs: jax.tree.leaves(step(tree.unflatten(xs))))(*leaves)
    jaxpr, size = traced.jaxpr, len(leaves)

    def body(*state_and_constants: jax.Array) -> list[jax.Array]:
        state, constants = state_and_constants[:size], state_and_constants[size:]
        return jax.core.eval_jaxpr(jaxpr, constants, *state)

    results = _loop_p.bind(*leaves, *traced.consts, body=body, size=size, steps=steps)
    return tree.unflatten(results)


def _run(*args: jax.Array, body: Callable, size: int, steps: int | None) -> list[jax.Array]:
    def step(state: list[jax.Array]) -> list[jax.Array]:
        return list(body(*state, *args[size:]))

    if steps is None:
        return lax.while_loop(lambda state: jnp.any(state[0]), step, list(args[:size]))
    return _scan(step, list(args[:size]), steps)


def _scan(step: Callable, state: list[jax.Array], steps: int) -> list[jax.Array]:
    return lax.scan(lambda x, _: (step(x), None), state, None, steps)[0] if steps else state


def _run_checkpointed(*args: jax.Array, body: Callable, size: int, steps: int) -> list[jax.Array]:
    def recomputed(function: Callable) -> Callable:
        return jax.checkpoint(function, prevent_cse=False)

    step = recomputed(lambda state: list(body(*state, *args[size:])))
    state = list(args[:size])
    if steps > _LONGEST_STORED_RUN:
        stretch = math.isqrt(steps)
        state = _scan(recomputed(lambda x: _scan(step, x, stretch)), state, steps // stretch)
        steps %= stretch
    return _scan(step, state, steps)


def _jvp(primals: Sequence, tangents: Sequence, **params: Any) -> tuple[list, list]:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    run = _run if params["steps"] is None else _run_checkpointed

    def of_moving(*values: jax.Array) -> list[jax.Array]:
        replaced = dict(enumerate(primals)) | dict(zip(moving, values, strict=True))
        return run(*(replaced[i] for i in range(len(primals))), **params)

    return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])


def _batch(
    args: Sequence, axes: Sequence, *, body: Callable, size: int, steps: int | None
) -> tuple[list, list[int]]:
    members = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)

    mapped = [i < size or axis is not None for i, axis in enumerate(axes)]
    moved = [
        jnp.moveaxis(x, axis, -1) if axis is not None else with_lanes(x, members) if flag else x
        for x, axis, flag in zip(args, axes, mapped, strict=True)
    ]

    def mapped_body(*values: jax.Array) -> list[jax.Array]:
        return map_lanes(body, list(zip(values, mapped, strict=True)), members)

    moved[size:] = map(materialise, moved[size:])
    results = _loop_p.bind(*moved, body=mapped_body, size=size, steps=steps)
    return results, [x.ndim - 1 for x in results]


_loop_p = define_primitive("loop", _run, lambda *avals, size, **_: avals[:size], many=True)
ad.primitive_jvps[_loop_p] = _jvp
batching.primitive_batchers[_loop_p] = _batch
