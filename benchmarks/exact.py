"""The junction tree: competition models from file to answer, and evidence rows beside pyAgrum."""

import csv
import gzip
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import alphamp as amp
from benchmarks.processes import in_new_process
from benchmarks.timing import best_seconds, seconds

NETWORKS = ("alarm", "hepar2", "win95pts", "pigs", "andes")
OBSERVED_SHARE = 0.2
PEER_ROWS = 50


def references(data: Path) -> list[dict]:
    with (data / "uai" / "reference.tsv").open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def true_marginals(model: Path, graph) -> np.ndarray:
    """The model's MAR file, padded like `marginals`."""
    numbers = iter(Path(f"{model}.MAR").read_text().split()[2:])
    padded = np.zeros((graph.states.size, graph.width))
    for row in padded:
        count = int(next(numbers))
        row[:count] = [float(next(numbers)) for _ in range(count)]
    return padded


def _first_answer(model: Path):
    found = {}

    def answer():
        found["graph"] = amp.read(model, f"{model}.evid")
        found["beliefs"] = amp.exact(found["graph"])

    marginal_seconds, graph, beliefs = seconds(answer), found["graph"], found["beliefs"]
    map_seconds = seconds(lambda: found.update(best=amp.most_probable(graph)))
    error = np.abs(np.asarray(beliefs.marginals) - true_marginals(model, graph)).max()
    values = float(beliefs.log_z), float(found["best"].log_potential)
    return amp.exact_cost(graph), error, *values, marginal_seconds, map_seconds


def report_models(data: Path) -> None:
    print(
        "| model | width | operations | errors: marginals | log Z | MAP | from file, s | MAP, s |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for row in references(data):
        if float(row["log10_exact_ops"]) > 8.5:
            continue
        model = data / "uai" / f"{row['name']}.uai"
        cost, error, log_z, best, first, decoding = in_new_process(_first_answer, model)
        errors = (error, log_z - float(row["log_z"]), best - float(row["map_log_potential"]))
        print(
            f"| {row['name']} | {cost.width} | {cost.operations:.1e} | "
            f"{' | '.join(f'{abs(e):.0e}' for e in errors)} | {first:.2f} | {decoding:.2f} |",
            flush=True,
        )


def _pyagrum(path: Path, graph, rows):
    """Seconds a row for the faster of its two exact engines, and the last row's posteriors."""
    import pyagrum

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / path.stem
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        network = pyagrum.loadBN(str(plain))
    nodes = [network.idFromName(name) for name in graph.names]
    evidence = [{n: int(s) for n, s in zip(nodes, row, strict=True) if s >= 0} for row in rows]
    times, posteriors = [], []
    for kind in (pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference):
        for threads in (1, 2):
            engine = kind(network)
            engine.setNumberOfThreads(threads)

            def solve(engine=engine):
                for row in evidence:
                    engine.setEvidence(row)
                    engine.makeInference()
                    posteriors[:] = [engine.posterior(node) for node in nodes]

            times.append(seconds(solve) / len(rows))
            last = [posterior.toarray() for posterior in posteriors]
    return min(times), last


def _evidence_rows(path: Path, count: int) -> tuple[float, float, float, float]:
    graph = amp.read(path)
    drawn = np.asarray(amp.sample(graph, jax.random.key(0), count))
    seen = np.random.default_rng(0).random(drawn.shape) < OBSERVED_SHARE
    rows = np.where(seen, drawn, -1).astype(np.int32)
    solve = jax.jit(jax.vmap(lambda row: amp.exact(graph.observe(row)).marginals))
    began = time.perf_counter()
    compiled = solve.lower(rows).compile()
    compiling, found = time.perf_counter() - began, []
    ours = seconds(lambda: found.append(compiled(rows)) or found)
    ours = ours if ours > 3 else best_seconds(lambda: compiled(rows))
    peer, posteriors = _pyagrum(path, graph, rows[:PEER_ROWS])
    for mine, theirs in zip(np.asarray(found[0][PEER_ROWS - 1]), posteriors, strict=True):
        np.testing.assert_allclose(mine[: len(theirs)], theirs, atol=2e-4)
    eager = seconds(lambda: [amp.exact(graph.observe(row)) for row in rows[:20]]) / 20
    return compiling, ours / count, peer, eager


def report_rows(data: Path, count: int = 10_000) -> None:
    print(
        "| network | compile, s | alphamp, µs a row | pyAgrum, µs | speed-up | one eager call, µs |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in NETWORKS:
        compiling, ours, peer, eager = _evidence_rows(data / "bif" / f"{name}.bif.gz", count)
        print(
            f"| {name} | {compiling:.1f} | {ours * 1e6:.1f} | {peer * 1e6:.0f} | "
            f"{peer / ours:.0f}x | {eager * 1e6:.0f} |",
            flush=True,
        )
