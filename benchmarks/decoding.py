"""The search for a most probable assignment: value, bound and time, and PGMax's max-product."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import alphamp as amp
from alphamp.discrete.decoding.search import search
from benchmarks.peers import PGMax
from benchmarks.timing import seconds
from benchmarks.workloads import Workload

# Each model gets a new process, so that nothing is compiled or cached yet.
_FIRST_ANSWER = """
import json, sys, time
import jax
from alphamp import read
from alphamp.discrete.decoding.search import search
jax.devices()
start = time.perf_counter()
graph = read(*sys.argv[1:])
found = jax.block_until_ready(search(graph))
seconds = time.perf_counter() - start
value = graph.log_potential(found.assignment)
print(json.dumps([float(value), float(found.upper_bound), int(found.steps), seconds]))
"""
_PGMAX_STEPS = 200


def report(data: Path) -> None:
    report_files(data)
    print()
    report_grids()


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def report_files(data: Path) -> None:
    models = [
        ([data / "protein" / row["file"]], row["map_lnp"])
        for row in _rows(data / "protein" / "MAP.tsv")
    ]
    for row in _rows(data / "uai" / "reference.tsv"):
        path = data / "uai" / f"{row['name']}.uai"
        models.append(([path, f"{path}.evid"], row["map_log_potential"]))

    print("| model | value | optimum | bound | sweeps | file to answer, s |")
    print("|---|--:|--:|--:|--:|--:|")
    misses, allowed = [], 0
    for files, known in models:
        output = subprocess.check_output([sys.executable, "-c", _FIRST_ANSWER, *files])
        value, bound, steps, time = json.loads(output)
        allowed += value > -np.inf
        if known != "NA":
            misses.append((float(known) - value) / abs(float(known)))
        optimum = "unknown" if known == "NA" else f"{float(known):.3f}"
        print(
            f"| {files[0].stem} | {value:.3f} | {optimum} | {bound:.3f} | {steps} | {time:.1f} |",
            flush=True,
        )
    print(
        f"\nOf {len(models)} assignments, {allowed} are allowed. Of {len(misses)} known optima, "
        f"{sum(miss < 1e-5 for miss in misses)} are reached; the worst miss is {max(misses):.2%}."
    )


def _potts(side: int) -> Workload:
    unary = np.random.default_rng(0).standard_normal((side * side, 8), np.float32)
    return Workload(unary, [(amp.grid_edges((side, side)), np.eye(8, dtype=np.float32))])


def _spin_glass(side: int) -> Workload:
    rng, edges = np.random.default_rng(0), amp.grid_edges((side, side))
    tables = rng.standard_normal((len(edges), 1, 1)) * (2 * np.eye(2) - 1)
    unary = 0.1 * rng.standard_normal((side * side, 2), np.float32)
    return Workload(unary, [(edges, tables.astype(np.float32))])


def _max_product(work: Workload) -> tuple[jax.Array, float]:
    """PGMax's assignment, and its time once compiled."""
    peer = PGMax(work)
    from pgmax import infer

    @jax.jit
    def decode(start: infer.BPArrays) -> jax.Array:
        end = peer.bp.run(start, num_iters=_PGMAX_STEPS, damping=0.5, temperature=0.0)
        return infer.decode_map_states(peer.bp.get_beliefs(end))[peer.variables]

    start = peer.bp.init(evidence_updates={peer.variables: work.unary})
    return jax.block_until_ready(decode(start)), seconds(lambda: decode(start))


def report_grids() -> None:
    print("| grid | method | value | bound | first call, s | later calls, s |")
    print("|---|---|--:|--:|--:|--:|")
    for name, work, has_peer in [
        ("Potts 100x100, 8 states", _potts(100), True),
        ("spin glass 100x100", _spin_glass(100), True),
        ("Potts 300x300, 8 states", _potts(300), False),
    ]:
        graph = work.graph()
        for method, steps in [("default", None), (f"{_PGMAX_STEPS} sweeps", _PGMAX_STEPS)]:
            jax.clear_caches()
            first, later = (seconds(lambda g=graph, n=steps: search(g, n)) for _ in range(2))
            found = search(graph, steps)
            print(
                f"| {name} | alphamp, {method} | {graph.log_potential(found.assignment):.1f} "
                f"| {found.upper_bound:.1f} | {first:.1f} | {later:.2f} |",
                flush=True,
            )
        if has_peer:
            assignment, time = _max_product(work)
            value = graph.log_potential(assignment)
            print(f"| {name} | PGMax, {_PGMAX_STEPS} steps | {value:.1f} | | | {time:.2f} |")
