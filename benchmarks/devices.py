"""Memory on each device and collectives, from the compiled programs for 1, 2, 4 and 8 devices."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator

import jax
import numpy as np

import alphamp as amp

COUNTS = (1, 2, 4, 8)
_COLLECTIVE = r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("


def _random_graph(variables: int, factors: int, states: int) -> amp.FactorGraph:
    rng = np.random.default_rng(0)
    first = rng.integers(variables, size=factors)
    scopes = np.stack([first, (first + rng.integers(1, variables, factors)) % variables], axis=1)
    pair = amp.Table(scopes, 0.2 * rng.standard_normal((factors, states, states), np.float32))
    return amp.FactorGraph(rng.normal(size=(variables, states)), factors={"pair": pair})


def _programs(mesh: jax.sharding.Mesh) -> Iterator[tuple[str, Callable, tuple]]:
    def sharded(x: np.ndarray) -> jax.Array:
        return jax.device_put(x.astype(np.float32), jax.NamedSharding(mesh, jax.P("devices")))

    def marginals(graph):
        return amp.infer(graph, throw=False).marginals

    def unrolled(graph):
        return amp.infer(graph, solver=amp.Unroll(20), throw=False).marginals

    small, steps = _random_graph(1000, 2000, 2), amp.Unroll(20)
    batch = jax.vmap(lambda unary: unrolled(small.replace(unary=unary)))
    yield "256 inputs, 20 steps", batch, (sharded(np.zeros((256, 1000, 2))),)
    yield (
        "sweep of 64 alphas, 20 steps",
        lambda alphas: amp.sweep(small, alphas, solver=steps, throw=False).marginals,
        (sharded(np.linspace(0, 2, 64)),),
    )
    yield (
        "split: 200,001 tables of 8x8",
        marginals,
        (amp.shard(_random_graph(20_000, 200_001, 8), mesh),),
    )
    image = amp.grid(np.zeros((500, 500, 2)), amp.Potts, np.full(2 * 500 * 499, 0.4))
    yield "split: 500x500 binary grid", marginals, (amp.shard(image, mesh),)


def _measure() -> None:
    rows = []
    for count in (count for count in COUNTS if count <= jax.device_count()):
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:count]), ("devices",))
        for name, function, args in _programs(mesh):
            compiled = jax.jit(function).lower(*args).compile()
            memory = compiled.memory_analysis()
            held, scratch = memory.argument_size_in_bytes, memory.temp_size_in_bytes
            kinds = Counter(re.findall(_COLLECTIVE, compiled.as_text()))
            listed = ", ".join(f"{n} {kind}" for kind, n in kinds.items()) or "none"
            rows.append((name, count, f"{held / 2**20:.2f}", f"{scratch / 2**20:.1f}", listed))
    print("| program | devices | arguments, MiB | scratch, MiB | collectives in the program |")
    print("|---|--:|--:|--:|---|")
    for row in sorted(rows):
        print("|", " | ".join(map(str, row)), "|")


def report() -> None:
    """In a process of its own, since a CPU is divided into devices before JAX starts."""
    if jax.default_backend() != "cpu":
        return _measure()
    command = [sys.executable, "-m", "benchmarks.devices"]
    print(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout, end="")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", max(COUNTS))
    _measure()
