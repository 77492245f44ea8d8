"""Builders, other libraries' objects and pictures."""

import alphamp as amp
from alphamp import info, interop, plot
from benchmarks.features import peers
from benchmarks.features.feature import Case, feature
from benchmarks.features.inputs import (
    masses,
    network,
    network_tables,
    normal,
    spin_glass,
    times,
)
from benchmarks.workloads import regular_edges

NETWORKS = 41, 3001


@feature(*NETWORKS)
def bayesian_network(rng, variables):
    parts = network_tables(rng, variables)
    return Case(f"{variables:,} nodes", lambda _: amp.bayesian_network(*parts))


@feature(41, 10_007)
def markov_network(rng, variables):
    edges = regular_edges(variables, rng.integers(2**31))
    states = {f"v{i}": 3 for i in range(variables)}
    factors = [([f"v{a}", f"v{b}"], rng.random((3, 3))) for a, b in edges]
    return Case(f"{len(edges):,} factors", lambda _: amp.markov_network(states, factors))


@feature(41, 10_007)
def forney_graph(rng, count):
    edges = {f"e{i}": 3 for i in range(count + 1)}
    nodes = {f"n{i}": ([f"e{i}", f"e{i + 1}"], rng.random((3, 3))) for i in range(count)}
    return Case(f"{count:,} nodes", lambda _: amp.forney_graph(edges, nodes))


@feature(41, 30_011)
def from_networkx(rng, variables):
    import networkx

    model = networkx.Graph(regular_edges(variables, rng.integers(2**31)).tolist())
    return Case(f"{variables:,} nodes", lambda _: interop.from_networkx(model, 3, amp.Potts, 0.5))


@feature(41, 1009)
def from_pgmpy(rng, variables):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    states, tables = network_tables(rng, variables)
    model = DiscreteBayesianNetwork([(p, v) for v, (parents, _) in tables.items() for p in parents])
    for name, (parents, table) in tables.items():
        columns = table.reshape(-1, len(states[name])).T
        model.add_cpds(TabularCPD(name, len(columns), columns, parents, table.shape[:-1]))
    return Case(f"network of {variables:,}", lambda _: interop.from_pgmpy(model))


@feature(41, 1009)
def from_pyagrum(rng, variables):
    model = peers.pyagrum_network(network(rng, variables))
    return Case(f"network of {variables:,}", lambda _: interop.from_pyagrum(model))


@feature(41, 100_003)
def to_pandas(rng, variables):
    import pandas  # noqa: F401 (its import is not timed)

    beliefs = amp.exact(amp.FactorGraph(normal(rng, variables, 3)))
    return Case(f"{variables:,} variables", lambda _: interop.to_pandas(beliefs))


@feature((5, 7, 9, 2), (13, 61, 67, 2))
def torch_gradient(rng, shape):
    import torch

    arrays, solver = [normal(rng, *shape), normal(rng, 2, 2)], amp.Unroll(10)
    graph = amp.grid(arrays[0][0], amp.Table, arrays[1])
    unary, table = tensors = [torch.tensor(array, requires_grad=True) for array in arrays]

    def gradient(_):
        found = interop.torch_infer(graph, unary=unary, factors={"pair": table}, solver=solver)
        return torch.autograd.grad(found.marginals.square().sum(), tensors)

    return Case(f"{times(shape[:3])} spins", gradient)


def _drawing(label: str, *pictures) -> Case:
    """Each picture is a function and what it draws, and is rendered."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    def draw(_):
        for function, subject in pictures:
            function(subject, ax=(figure := Figure()).subplots())
            FigureCanvasAgg(figure).draw()

    return Case(label, draw)


@feature((5, 3), (43, 37))
def plot_graph_and_marginals(rng, shape):
    graph = spin_glass(rng, shape)
    beliefs = amp.exact(amp.FactorGraph(graph.unary))
    return _drawing(f"{times(shape)} spins", (plot.factor_graph, graph), (plot.marginals, beliefs))


@feature(13, 701)
def plot_information_plane(rng, rows):
    merges = info.agglomerative_bottleneck(masses(rng, rows, 5))
    return _drawing(f"{rows} points", (plot.information_plane, merges))
