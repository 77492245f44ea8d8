"""Random inputs that several rows share."""

import numpy as np

import alphamp as amp
from benchmarks.workloads import Workload, pairwise, regular_edges


def normal(rng, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def masses(rng, *shape: int, concentration: float = 1.0) -> np.ndarray:
    """Rows that sum to one."""
    return rng.dirichlet(np.full(shape[-1], concentration), shape[:-1]).astype(np.float32)


def times(shape) -> str:
    return " x ".join(f"{side:,}" for side in shape)


def spin_glass(rng, shape: tuple[int, int], coupling: float = 0.4) -> amp.FactorGraph:
    weights = coupling * normal(rng, len(amp.grid_edges(shape)))
    return amp.grid(0.5 * normal(rng, *shape, 2), amp.Ising, weights)


def sparse(rng, variables: int, states: int = 3, scale: float = 0.5) -> Workload:
    """A table on each edge of a 4-regular graph."""
    seed = rng.integers(2**31)
    return pairwise(regular_edges(variables, seed), states, scale=scale, seed=seed)


def network_tables(rng, variables: int) -> tuple[dict, dict]:
    """A Bayesian network: 2 to 4 states, and up to three parents among the eleven nodes before."""
    counts = rng.integers(2, 5, variables)
    states = {f"v{i}": [f"s{k}" for k in range(count)] for i, count in enumerate(counts)}
    tables = {}
    for i, count in enumerate(counts):
        near = np.arange(max(0, i - 11), i)
        parents = rng.choice(near, min(i, rng.choice([1, 1, 2, 2, 3])), replace=False)
        table = rng.dirichlet(np.ones(count), tuple(counts[parents]))
        tables[f"v{i}"] = ([f"v{p}" for p in parents], table)
    return states, tables


def network(rng, variables: int) -> amp.FactorGraph:
    return amp.bayesian_network(*network_tables(rng, variables))


def evidence(rng, graph: amp.FactorGraph, *rows: int) -> np.ndarray:
    """A fifth of the variables observed."""
    shape = (*rows, graph.states.size)
    return np.where(rng.random(shape) < 0.2, rng.integers(graph.states, size=shape), -1)


def checks(rng, bits: int) -> np.ndarray:
    """The scopes of a (3, 6)-regular parity-check code."""
    return np.concatenate([rng.permutation(bits).reshape(-1, 6) for _ in range(3)])


def blobs(rng, points: int, features: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(groups, size=points)
    return 3 * normal(rng, groups, features)[labels] + normal(rng, points, features), labels


def saved(graph: amp.FactorGraph, name: str = "model.uai") -> str:
    amp.write(graph, name)
    return name


def sheet(table: np.ndarray) -> str:
    np.savetxt("table.csv", table, "%.7g", ",")
    return "table.csv"
