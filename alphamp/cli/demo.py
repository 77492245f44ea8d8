"""`alphamp demo`: what turning alpha does, beside the exact answer."""

from argparse import Namespace

import numpy as np

from alphamp.api.exactness import exact
from alphamp.api.sweeping import sweep
from alphamp.factors.table import Table
from alphamp.graph.builders import grid_edges
from alphamp.graph.factor_graph import FactorGraph

_SIDE = 4
_ALPHAS = {
    -1.0: "lower bound",
    0.0: "mean field, a lower bound",
    0.5: "",
    1.0: "belief propagation",
    1.25: "",
    1.5: "",
    2.0: "",
    4.0: "upper bound",
}


def _ising_grid() -> FactorGraph:
    rng = np.random.default_rng(0)
    edges, spins = grid_edges((_SIDE, _SIDE)), np.array([-1.0, 1.0])
    fields = rng.uniform(-0.25, 0.25, (_SIDE**2, 1))
    couplings = rng.uniform(0, 1, (len(edges), 1, 1))
    pair = Table(edges, couplings * np.outer(spins, spins))
    return FactorGraph(unary=fields * spins, factors={"pair": pair})


def run(_arguments: Namespace) -> None:
    graph = _ising_grid()
    truth = exact(graph)
    beliefs = sweep(graph, np.array(list(_ALPHAS)))
    errors = np.abs(np.asarray(beliefs.marginals) - np.asarray(truth.marginals)).mean(axis=(1, 2))

    print(f"A {_SIDE}x{_SIDE} Ising grid, solved at {len(_ALPHAS)} alphas in one call.\n")
    print(f"{'alpha':>6}{'log Z':>10}{'marginal error':>16}{'steps':>7}")
    columns = (_ALPHAS.items(), beliefs.log_z.tolist(), errors, beliefs.steps.tolist())
    for (alpha, note), log_z, error, steps in zip(*columns, strict=True):
        print(f"{alpha:6.2f}{log_z:10.4f}{error:16.4f}{steps:7}  {note}".rstrip())
    print(f"{'exact':>6}{truth.log_z:10.4f}{'':25}the junction tree")
