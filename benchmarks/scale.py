"""What size costs: ten times the work, a million factors, a hub, a huge grid and a sweep."""

import resource
import sys

import jax
import jax.numpy as jnp
import numpy as np

import alphamp as amp
from benchmarks.engine import alphamp_program
from benchmarks.processes import in_new_process
from benchmarks.timing import best_seconds, seconds
from benchmarks.workloads import pairwise

HUGE_SIDE = 2000


def random_edges(variables: int, factors: int) -> np.ndarray:
    first, step = np.random.default_rng(0).integers((0, 1), variables, (factors, 2)).T
    return np.stack([first, (first + step) % variables], axis=1)


def _grid(side: int) -> np.ndarray:
    return amp.grid_edges((side, side))


def _steady(work, solver=None) -> float:
    program, arguments = alphamp_program(work, solver)
    return best_seconds(lambda: program(*arguments))


def report_growth() -> None:
    print("| ten times the | from | ms | to | ms | time grows | arithmetic grows |")
    print("|---|---|--:|---|--:|--:|--:|")
    cases = {
        "variables": ("{0}x{0} grid", (120, 380), lambda n: pairwise(_grid(n), 2)),
        "factors": ("{}", (30_000, 300_000), lambda n: pairwise(random_edges(5000, n), 3)),
        "batch": ("{}", (40, 400), lambda n: pairwise(_grid(24), 2, batch=n)),
        "states": ("{}", (6, 60), lambda n: pairwise(_grid(24), n)),
    }
    for name, (label, sizes, build) in cases.items():
        works = list(map(build, sizes))
        small, large = map(_steady, works)
        products = [work.messages * work.unary.shape[1] ** 2 for work in works]
        print(
            f"| {name} | {label.format(sizes[0])} | {small * 1e3:.3g} | {label.format(sizes[1])} "
            f"| {large * 1e3:.3g} | {large / small:.1f}x | {products[1] / products[0]:.1f}x |",
            flush=True,
        )


def _million_factors(shape: str) -> tuple[float, float]:
    rng, edges = np.random.default_rng(0), random_edges(250_000, 10**6)
    edges = _grid(708) if shape == "a grid" else edges
    states = rng.integers(2, 5 if "to" in shape else 3, edges.max() + 1)
    unary = rng.standard_normal((len(states), states.max()), np.float32)
    tables = rng.standard_normal((len(edges), *[states.max()] * 2), np.float32) / 4
    graphs = []

    def compile_graph():
        graphs.append(amp.FactorGraph(unary, states, {"pair": amp.Table(edges, tables)}))
        return graphs[0].plan.layout

    return seconds(compile_graph), seconds(lambda: amp.infer(graphs[0]))


def report_compilation() -> None:
    print("| a million factors | arrays to layout, s | then the first `infer`, s |\n|---|--:|--:|")
    for shape in ("a grid", "a random graph", "a random graph, 2 to 4 states"):
        print("| {} | {:.2f} | {:.1f} |".format(shape, *in_new_process(_million_factors, shape)))


def report_hub() -> None:
    print("| 200x200 grid | ms | with a hub of degree 10,000, ms | ratio |\n|---|--:|--:|--:|")
    edges, hub = _grid(200), 200 * 200
    # On one side of the grid, so that the hub changes the degrees and not the schedule.
    cells = np.flatnonzero(np.indices((200, 200)).sum(axis=0) % 2 == 0)
    for name, solver, ends in (
        ("20 steps", None, np.arange(0, hub, 4)),
        ("`Converge`", amp.Converge(), cells[::2]),
    ):
        spokes = np.stack([np.full(len(ends), hub), ends], axis=1)
        plain, with_hub = (
            _steady(pairwise(own, 2), solver) for own in (edges, np.concatenate([edges, spokes]))
        )
        print(f"| {name} | {plain * 1e3:.3g} | {with_hub * 1e3:.3g} | {with_hub / plain:.2f} |")


def _huge_grid(task: str) -> tuple[float, float, float]:
    graph = pairwise(_grid(HUGE_SIDE), 2).graph()

    def marginals(graph):
        return amp.infer(graph).marginals

    gradient = jax.grad(lambda graph: jnp.square(marginals(graph)).sum())
    function = gradient if "gradient" in task else marginals
    function = jax.jit(function) if "jit" in task else function
    times = [seconds(lambda: function(graph)) for _ in range(2)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return *times, peak / 2 ** (30 if sys.platform == "darwin" else 20)


def report_memory() -> None:
    print(f"| {HUGE_SIDE}x{HUGE_SIDE} binary grid | first call, s | again, s | peak, GiB |")
    print("|---|--:|--:|--:|")
    for task in ("`infer`", "`infer` under `jit`", "its gradient", "its gradient under `jit`"):
        print("| {} | {:.1f} | {:.1f} | {:.2f} |".format(task, *in_new_process(_huge_grid, task)))


def report_sweeps() -> None:
    print("| 64 alphas on a 32x32 grid | `vmap`, ms | one by one, ms | ratio |\n|---|--:|--:|--:|")
    work = pairwise(_grid(32), 2, sweep=64)
    for name, solver in (("20 steps", amp.Unroll(20)), ("`Converge`", amp.Converge())):
        together, graph = _steady(work, solver), work.graph()
        one = jax.jit(lambda graph, alpha, s=solver: amp.infer(graph, alpha, solver=s).marginals)
        apart = best_seconds(lambda f=one, g=graph: [f(g, alpha) for alpha in work.alphas])
        print(f"| {name} | {together * 1e3:.3g} | {apart * 1e3:.3g} | {together / apart:.2f} |")


def report() -> None:
    for part in (report_growth, report_compilation, report_hub, report_memory, report_sweeps):
        part()
        print(flush=True)
