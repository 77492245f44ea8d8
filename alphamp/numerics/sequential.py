"""Batches of long solves, one member after another."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

# From this many entries a step, one member keeps a CPU busy.
_LARGE = 256


def undifferentiated(search: Callable, entries: int, *arguments: Any) -> Any:
    """Call `search` with no gradient. Under `vmap`, a CPU takes large members in turn.

    Each then stays in cache and stops when it is done, rather than with the slowest. `search` may
    close over no tracer.
    """
    if entries >= _LARGE and jax.default_backend() == "cpu":
        search = jax.custom_batching.sequential_vmap(search)
    return search(*lax.stop_gradient(arguments))
