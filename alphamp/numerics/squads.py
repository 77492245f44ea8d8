"""A batch of solves, a few members at a time."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp

from alphamp.numerics.chunks import lanes_of
from alphamp.numerics.lanes import map_lanes
from alphamp.numerics.lanewise import lanewise

_VECTOR = 8  # floats
_ENTRIES_A_CORE = 16_384


def in_squads(solve: Callable[[], Any], entries: int) -> Any:
    """Call `solve`, which works on so many `entries` a step and carries no gradient.

    Under `vmap` a CPU takes as many members as keep it busy. They stay in cache, and stop when they
    are done rather than with the batch's slowest.
    """
    if jax.default_backend() != "cpu":
        return solve()
    traced, results = jax.make_jaxpr(solve, return_shape=True)()
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)
    vectors = (os.cpu_count() or 1) * _ENTRIES_A_CORE // (_VECTOR * max(entries, 1))
    run = functools.partial(_each, traced.jaxpr)
    return lanewise(run, traced.consts, shapes, most_lanes=_VECTOR * max(vectors, 1))


def _each(jaxpr: Any, *arrays: jax.Array) -> list[jax.Array]:
    def solve(*constants: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(jaxpr, constants)

    own = [(x[..., 0], False) if x.shape[-1] == 1 else (x, True) for x in arrays]
    if (members := lanes_of(arrays)) == 1:
        return [jnp.expand_dims(x, -1) for x in solve(*(x for x, _ in own))]
    return map_lanes(solve, own, members)
