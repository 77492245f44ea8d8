"""Batches of long solves, one member after another."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from alphamp.numerics.lanewise import lanewise

# From this many entries a step, one member keeps a CPU busy.
_LARGE = 256


def undifferentiated(search: Callable, entries: int, *arguments: Any) -> Any:
    """Call `search` with no gradient. Under `vmap`, a CPU takes large members in turn.

    Each then stays in cache and stops when it is done, rather than with the slowest. `search` may
    close over no tracer.
    """
    arguments = lax.stop_gradient(arguments)
    if entries < _LARGE or jax.default_backend() != "cpu":
        return search(*arguments)
    once = jax.jit(search, inline=True)  # traced for its shapes, and then found in the cache

    def of_one_lane(*arguments: Any) -> Any:
        found = once(*jax.tree.map(lambda x: x[..., 0], arguments))
        return jax.tree.map(lambda x: x[..., None], found)

    return lanewise(of_one_lane, arguments, once.eval_shape(*arguments), most_lanes=1)
