"""A batch of solves, a few members at a time."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from alphamp.numerics.chunks import lanes_of
from alphamp.numerics.lanes import map_lanes
from alphamp.numerics.lanewise import lanewise

_VECTOR = 8  # floats
_ENTRIES_A_CORE = 16_384


def in_squads(solve: Callable, arguments: tuple, results: Any, entries: int) -> Any:
    """Call `solve`, which closes over no tracer and works on so many `entries` a step.

    Under `vmap` a CPU takes as many members as keep it busy. They stay in cache, and stop when they
    are done rather than with the batch's slowest. `results` has the shapes of one member's.
    """
    if jax.default_backend() != "cpu":
        return solve(*arguments)
    vectors = (os.cpu_count() or 1) * _ENTRIES_A_CORE // (_VECTOR * max(entries, 1))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)
    return lanewise(functools.partial(_each, solve), arguments, shapes, _VECTOR * max(vectors, 1))


def _each(solve: Callable, *arguments: Any) -> list[jax.Array]:
    leaves, tree = jax.tree.flatten(arguments)

    def flat(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(solve(*tree.unflatten(leaves)))

    own = [(x[..., 0], False) if x.shape[-1] == 1 else (x, True) for x in leaves]
    if (members := lanes_of(leaves)) == 1:
        return [x[..., None] for x in flat(*(x for x, _ in own))]
    return map_lanes(flat, own, members)
