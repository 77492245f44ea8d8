"""The benchmark's models as plain arrays, so that every library gets the same numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import alphamp as amp

UAI_MODELS = ("Segmentation_11", "ObjectDetection_12", "relational_4")


@dataclass
class Workload:
    unary: np.ndarray  # (variables, K), -inf on padded states
    groups: list[tuple[np.ndarray, np.ndarray]]  # (scopes, log-table), arity two and up
    states: np.ndarray | None = None
    batch: np.ndarray | None = None  # (members, variables, K): unaries to map over
    alphas: np.ndarray | None = None  # a sweep; the peers run BP once for each

    @property
    def members(self) -> int:
        mapped = self.batch if self.alphas is None else self.alphas
        return 1 if mapped is None else len(mapped)

    @property
    def messages(self) -> int:
        return self.members * sum(scopes.size for scopes, _ in self.groups)

    @property
    def state_counts(self) -> np.ndarray:
        return np.full(len(self.unary), self.unary.shape[1]) if self.states is None else self.states

    def graph(self) -> "amp.FactorGraph":
        factors = {f"group{i}": amp.Table(*group) for i, group in enumerate(self.groups)}
        return amp.FactorGraph(unary=self.unary, states=self.states, factors=factors)


def pairwise(
    edges: np.ndarray, states: int, *, shared=False, scale=0.5, batch=0, sweep=0, seed=0
) -> Workload:
    rng = np.random.default_rng(seed)
    variables = edges.max() + 1

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    table = scale * (normal(states, states) if shared else normal(len(edges), states, states))
    return Workload(
        normal(variables, states),
        [(edges, table)],
        batch=normal(batch, variables, states) if batch else None,
        alphas=np.linspace(-1, 2, sweep, dtype=np.float32) if sweep else None,
    )


def bipartite_edges(visible: int, hidden: int) -> np.ndarray:
    return np.indices((visible, hidden)).reshape(2, -1).T + np.array([0, visible])


def regular_edges(variables: int, seed: int = 0) -> np.ndarray:
    """A random 4-regular graph: two Hamiltonian cycles that share no edge."""
    rng = np.random.default_rng(seed)
    while True:
        cycles = [rng.permutation(variables) for _ in range(2)]
        edges = np.concatenate([np.stack([c, np.roll(c, 1)], axis=1) for c in cycles])
        if len(np.unique(np.sort(edges, axis=1), axis=0)) == len(edges):
            return edges


def from_uai(path: Path) -> Workload:
    """A real model, with its one-variable factors and its evidence folded into the unaries."""
    graph = amp.read(path, evidence=f"{path}.evid")
    unary = np.where(np.arange(graph.width) < graph.states[:, None], graph.unary, -np.inf)
    groups = [(group.scopes, np.asarray(group.log_table)) for group in graph.factors.values()]
    return Workload(unary, [group for group in groups if group[0].shape[1] > 1], graph.states)


def engine_workloads(
    data: Path | None, scale: float = 1.0, models: tuple[str, ...] = UAI_MODELS
) -> dict[str, Callable[[], Workload]]:
    """The named workloads; `scale` multiplies every side length."""
    big, rbm, mid, small = (round(side * scale) for side in (100, 200, 32, 16))
    nodes = round(2000 * scale**2)

    def grid(side: int) -> np.ndarray:
        return amp.grid_edges((side, side))

    workloads = {
        f"Ising {big}x{big}": lambda: pairwise(grid(big), 2),
        f"RBM {rbm}x{rbm}": lambda: pairwise(bipartite_edges(rbm, rbm), 2, scale=0.1),
        f"4-regular, {nodes} x 5 states": lambda: pairwise(regular_edges(nodes), 5),
        f"{mid}x{mid}, 16 states": lambda: pairwise(grid(mid), 16),
        f"{mid}x{mid}, 32 states, shared": lambda: pairwise(grid(mid), 32, shared=True),
        f"64 x Ising {mid}x{mid}": lambda: pairwise(grid(mid), 2, batch=64),
        f"32 x {small}x{small}, 8 states": lambda: pairwise(grid(small), 8, batch=32),
        f"64 alphas, Ising {mid}x{mid}": lambda: pairwise(grid(mid), 2, sweep=64),
    }
    for name in models if data else ():
        workloads[name] = lambda name=name: from_uai(data / "uai" / f"{name}.uai")
    return workloads
