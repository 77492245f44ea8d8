"""256 different graphs, from arrays to marginals with compilation, beside PGMax."""

import time

import jax
import numpy as np

import alphamp as amp
from benchmarks.engine import STEPS
from benchmarks.peers import PGMax
from benchmarks.workloads import Workload, pairwise

GRAPHS = 256


def random_graph(seed: int, states: int = 3) -> Workload:
    """20 to 200 variables: a ring, and as many random chords."""
    rng = np.random.default_rng(seed)
    variables = rng.integers(20, 201)
    ring = np.stack([np.arange(variables), np.roll(np.arange(variables), 1)], axis=1)
    pairs = np.concatenate([ring, rng.integers(variables, size=(variables, 2))])
    return pairwise(
        np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0), states, seed=seed
    )


def report(peer_graphs: int) -> None:
    """PGMax compiles each graph alone, so it is timed on the first `peer_graphs` and scaled up."""
    works = [random_graph(seed) for seed in range(GRAPHS)]

    def solve() -> tuple[np.ndarray, float]:
        start = time.perf_counter()
        stack = amp.stack([work.graph() for work in works])
        marginals = np.asarray(amp.infer(stack, solver=amp.Unroll(STEPS)).marginals)
        return marginals, time.perf_counter() - start

    jax.clear_caches()
    (marginals, first), (_, again) = solve(), solve()
    PGMax(random_graph(GRAPHS)).runs(STEPS)["jit"]()  # numba compiles once, not once a graph
    start = time.perf_counter()
    theirs = [np.asarray(PGMax(work).runs(STEPS)["jit"]()) for work in works[:peer_graphs]]
    peer = (time.perf_counter() - start) * GRAPHS / len(theirs)
    for ours, expected in zip(marginals, theirs, strict=False):
        np.testing.assert_allclose(ours[: len(expected)], expected, atol=1e-4)
    print("| graphs | alphamp, s | next batch, s | PGMax, s | speed-up |\n|---|--:|--:|--:|--:|")
    print(f"| {GRAPHS} | {first:.2f} | {again:.2f} | {peer:.0f} | {peer / first:.0f}x |")
