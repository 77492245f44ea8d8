"""Reading and writing."""

import numpy as np
from scipy.sparse import csr_matrix

import alphamp as amp
from alphamp import io
from benchmarks.features.feature import Case, feature
from benchmarks.features.inputs import checks, evidence, network, normal, saved, sheet, times

NETWORKS = 41, 3001


def _reading(rng, variables: int, name: str) -> Case:
    saved(network(rng, variables), name)

    def pyagrum():
        from pyagrum import loadBN

        return [lambda _: loadBN(name).size()]

    return Case(
        f"network of {variables:,}",
        lambda _: amp.read(name).states.size,
        peers={"pyAgrum": pyagrum} if name.endswith("bif") else {},
        command=lambda: f"convert {name} converted.uai",
    )


@feature(*NETWORKS, "command", "command:large")
def read_bif(rng, variables):
    return _reading(rng, variables, "model.bif")


@feature(*NETWORKS, "command")
def read_uai(rng, variables):
    return _reading(rng, variables, "model.uai")


@feature(*NETWORKS)
def write_bif_and_uai(rng, variables):
    graph = network(rng, variables)
    label = f"network of {variables:,}"
    return Case(label, lambda _: [amp.write(graph, name) for name in ("a.bif", "a.uai")])


@feature(11, 20_011)
def evidence_out_and_in(rng, count):
    graph = network(rng, 41)
    rows = evidence(rng, graph, count)

    def round_trip(_):
        io.write_evidence(rows, "rows.csv", graph)
        return io.read_evidence("rows.csv", graph)

    return Case(f"{times(rows.shape)} states", round_trip)


@feature(41, 100_003)
def results_out_and_in(rng, variables):
    graph = amp.FactorGraph(normal(rng, variables, 3))
    beliefs = amp.exact(graph)
    results = {"a.MAR": beliefs, "a.PR": beliefs, "a.MAP": amp.most_probable(graph)}

    def round_trip(_):
        for name, result in results.items():
            io.write_result(result, name)
        return io.read_marginals("a.MAR"), io.read_log_z("a.PR"), io.read_assignment("a.MAP")

    return Case(f"{variables:,} variables", round_trip)


@feature(402, 60_006)
def alist_out_and_in(rng, bits):
    scopes = checks(rng, bits)
    matrix = csr_matrix((np.ones(scopes.size), scopes.ravel(), 6 * np.r_[: len(scopes) + 1]))
    return Case(
        f"{bits:,} bits", lambda _: (io.write_alist(matrix, "a.alist"), io.read_alist("a.alist"))
    )


def _sheet(rng, shape, read) -> Case:
    name = sheet(np.abs(normal(rng, *shape)))
    peers = {"NumPy": lambda: [lambda _: np.loadtxt(name, delimiter=",")]}
    return Case(times(shape), lambda _: read(name).values, peers=peers)


@feature((211, 3), (100_003, 7))
def read_points(rng, shape):
    return _sheet(rng, shape, io.read_points)


@feature((13, 5), (1009, 503))
def read_joint(rng, shape):
    return _sheet(rng, shape, io.read_joint)
