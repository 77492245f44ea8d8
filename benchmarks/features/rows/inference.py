"""Message passing on discrete graphs."""

import jax
import numpy as np

import alphamp as amp
from benchmarks.features import peers
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import normal, saved, sparse, spin_glass, times

STEPS = 20


def _on_grid(rng, shape, answer, command: str = "") -> Case:
    """`answer` takes a spin glass; `command` is the start of a line that ends with its file."""
    graph = spin_glass(rng, shape)
    return Case(
        f"{times(shape)} spins",
        lambda unary: answer(graph.replace(unary=unary)),
        np.asarray(graph.unary),
        command=lambda: f"{command} {saved(graph)}",
    )


@feature((13, 11), (211, 193), f"{TRACED} command", f"{TRACED} command:large")
def infer(rng, shape):
    return _on_grid(rng, shape, lambda g: amp.infer(g).marginals, command="infer --method bp")


@feature(97, 9001, TRACED, TRACED)
def unrolled(rng, variables):
    work = sparse(rng, variables)
    graph, solver = work.graph(), amp.Unroll(STEPS)
    return Case(
        f"{variables:,} x 3 states, {STEPS} steps",
        lambda unary: amp.belief_propagation(graph.replace(unary=unary), solver=solver).marginals,
        work.unary,
        jax_peers={"PGMax": lambda: peers.pgmax_tables(work, STEPS)},
    )


@feature((13, 11), (211, 193), f"{TRACED} command")
def mean_field(rng, shape):
    return _on_grid(rng, shape, lambda g: amp.mean_field(g).marginals, command="infer --method mf")


@feature((13, 11), (131, 127), f"{TRACED} command")
def tree_reweighted(rng, shape):
    def answer(graph):
        return amp.tree_reweighted(graph, weights=amp.tree_weights(graph)).log_z

    return _on_grid(rng, shape, answer, command="infer --method trw")


@feature((13, 11), (131, 127), "jit vmap")
def log_z_bounds(rng, shape):
    return _on_grid(rng, shape, lambda graph: amp.log_z_bounds(graph, max_bytes=0))


@feature((13, 11), (67, 61), "command", "command:small")
def sweep_of_9_alphas(rng, shape):
    alphas = np.linspace(0, 2, 9)
    return _on_grid(rng, shape, lambda g: amp.sweep(g, alphas).marginals, command="sweep")


@feature(7, 301)
def stack_and_infer(rng, count):
    graphs = [sparse(rng, size).graph() for size in rng.integers(17, 150, count)]
    solver = amp.Unroll(STEPS)
    return Case(f"{count} graphs", lambda _: amp.infer(amp.stack(graphs), solver=solver).marginals)


@feature((211, 19), (130_003, 5), TRACED, TRACED)
def chain(rng, shape):
    table = normal(rng, shape[1], shape[1])
    return Case(
        f"{times(shape)} states",
        lambda unary: amp.infer(amp.chain(unary, table)).marginals,
        normal(rng, *shape),
        jax_peers={"dynamax": lambda: peers.dynamax_smoothers(table)},
    )


@feature(173, 70_001, TRACED, "grad:large")
def tree(rng, variables):
    children = np.arange(1, variables)
    edges = np.stack([rng.integers(np.maximum(children - 50, 0), children), children], axis=1)
    pairs = {"pair": amp.Table(edges, normal(rng, len(edges), 3, 3))}
    graph = amp.FactorGraph(states=np.full(variables, 3), factors=pairs)
    return Case(
        f"{variables:,} x 3 states",
        lambda unary: amp.infer(graph.replace(unary=unary)).marginals,
        normal(rng, variables, 3),
    )


@feature((7, 5), (23, 19))
def join_graph(rng, shape):
    return _on_grid(rng, shape, lambda g: amp.infer(g, family=amp.JoinGraph(5)).marginals)


@feature((7, 5), (43, 37))
def clusters(rng, shape):
    rows = amp.Clusters(np.arange(np.prod(shape)).reshape(shape))
    return _on_grid(rng, shape, lambda graph: amp.mean_field(graph, family=rows).marginals)


@feature((7, 5), (43, 37))
def mixture(rng, shape):
    family = amp.Mixture(3, key=jax.random.key(1))
    return _on_grid(rng, shape, lambda graph: amp.mean_field(graph, family=family).marginals)


@feature((13, 11), (37, 31), "command")
def auto_in_5_seconds(rng, shape):
    def answer(graph):
        return amp.auto(graph, max_seconds=5).marginals

    return _on_grid(rng, shape, answer, command="infer --max-seconds 5")
