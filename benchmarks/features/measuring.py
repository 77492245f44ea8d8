"""One cell of the table, measured in a process where nothing is compiled or cached yet."""

import contextlib
import functools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.features.feature import Case
from benchmarks.features.rows import FEATURES

MEMBERS = {"small": 61, "large": 3}  # of a batch
_STEADY_SECONDS = 0.15
_COMPILATION = "/jax/core/compile/backend_compile_duration"
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(name: str, size: str, interface: str, seed: int) -> tuple[str, dict]:
    """The input's label, and the cell."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        case = FEATURES[name].case(size, seed)
        if interface == "command":
            return case.label, on_command_line(case.command().split())
        return case.label, in_python(case, interface, MEMBERS[size] if interface == "vmap" else 1)


def _timed(call: Callable) -> tuple[float, object]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _steady(call: Callable) -> float:
    times = []
    while sum(times) < _STEADY_SECONDS:
        times.append(_timed(call)[0])
    return min(times)


def _peak_bytes() -> int:
    if statistics := jax.devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT


def _through(interface: str, function: Callable) -> Callable:
    def loss(x):
        return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(function(x)))

    return jax.jit({"vmap": jax.vmap(function), "grad": jax.grad(loss)}.get(interface, function))


def _batch(x: np.ndarray, members: int) -> np.ndarray:
    """Floats differ a little between members, so that solves end at different steps."""
    scales = np.linspace(1, 0.9, members) if x.dtype.kind == "f" else np.ones(members)
    return np.multiply.outer(scales, x).astype(x.dtype)


def in_python(case: Case, interface: str, members: int) -> dict:
    x = _batch(case.x, members) if interface == "vmap" else case.x
    on_device = jax.device_put(x) if isinstance(x, np.ndarray) else x
    function = case.call if interface == "eager" else _through(interface, case.call)
    call, events = functools.partial(function, on_device), []
    before = _peak_bytes()
    first, answer = _timed(call)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    cell = {"first": first, "steady": _steady(call) / members, "bytes": _peak_bytes() - before}
    cell["recompilations"] = events.count(_COMPILATION)

    cell["peers"] = {}
    for name, set_up in (case.jax_peers | (case.peers if interface == "eager" else {})).items():
        try:
            variants = set_up()
        except ImportError:
            continue
        if name in case.jax_peers:
            looped = [jax.jit(functools.partial(jax.lax.map, f)) for f in variants]
            variants = [_through(interface, f) for f in variants] + looped * (interface == "vmap")
        runs = [functools.partial(f, on_device if name in case.jax_peers else x) for f in variants]
        cell["peers"][name] = min(_peer_seconds(name, run, case, answer) for run in runs) / members
    return cell


def _peer_seconds(name: str, run: Callable, case: Case, answer) -> float:
    first, theirs = _timed(run)
    if not case.agree(answer, theirs):
        raise AssertionError(f"{name} gives another answer")
    return first if first > 1 and name in case.peers else min(first, _steady(run))


def on_command_line(arguments: list[str]) -> dict:
    """Two whole processes; the second finds the first one's compilation cache."""
    root = Path(__file__).parents[2]
    environment = os.environ | {"XDG_CACHE_HOME": str(Path.cwd()), "PYTHONPATH": str(root)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-m", "alphamp", *arguments]
    run = functools.partial(
        subprocess.run, command, env=environment, check=True, stdout=subprocess.DEVNULL
    )
    first, again = (_timed(run)[0] for _ in range(2))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _MAXRSS_UNIT
    return {"first": first, "steady": again, "bytes": peak, "recompilations": 0, "peers": {}}
