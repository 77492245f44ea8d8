"""Wall-clock measurement."""

import time
from collections.abc import Callable

import jax


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def best_seconds(call: Callable[[], object], budget: float = 0.3) -> float:
    """The fastest of at least three calls, repeated for `budget` seconds after a warm-up."""
    seconds(call)
    times = []
    while len(times) < 3 or sum(times) < budget:
        times.append(seconds(call))
    return min(times)
