"""`alphamp demo`: what turning alpha does, beside the exact answer."""

from argparse import Namespace

import numpy as np

from alphamp.api.exactness import exact
from alphamp.api.sweeping import sweep
from alphamp.cli.progress import Progress
from alphamp.cli.reports import TOLERANCE, Report, rows_of, texts
from alphamp.cli.sweeping import sweep_columns
from alphamp.factors.table import Table
from alphamp.graph.builders import grid_edges
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.files import write
from alphamp.solvers.converge import Converge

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


def run(arguments: Namespace, progress: Progress) -> Report:
    graph = _ising_grid()
    if arguments.save:
        write(graph, arguments.save)
    progress.stage("compiling and solving")
    truth = exact(graph)
    swept = sweep(graph, np.array(list(_ALPHAS)), solver=Converge(TOLERANCE), progress=False)
    columns, log_z = sweep_columns(swept, truth), float(truth.log_z)

    title = f"A {_SIDE}x{_SIDE} Ising grid, solved at {len(_ALPHAS)} alphas in one call."
    lines = [f"{'alpha':>6}{'log Z':>10}{'marginal error':>16}{'steps':>7}"]
    for alpha, estimate, error, steps, _ in rows_of(columns)[1:]:
        lines.append(f"{alpha:6.2f}{estimate:10.4f}{error:16.4f}{steps:7}  {_ALPHAS[alpha]}")
    lines.append(f"{'exact':>6}{log_z:10.4f}{'':25}the junction tree")
    tables = [[title]], [[line] for line in lines]
    text = texts({"exact_log_z": log_z, **columns}, rows_of(columns), *tables)
    return Report(text, lambda plot: plot.alpha_sweep(swept, bounds=False, exact=log_z))
