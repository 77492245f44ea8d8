"""`alphamp infer`."""

import functools
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from alphamp.api.automatic import auto
from alphamp.api.exactness import exact, exact_cost
from alphamp.api.inference import infer
from alphamp.api.maximising import most_probable
from alphamp.api.named import mean_field, tree_reweighted
from alphamp.cli.answers import BestReport, MarginalsReport, formatted
from alphamp.cli.failures import FAILURES
from alphamp.cli.observations import observed
from alphamp.cli.progress import Progress
from alphamp.cli.reports import TOLERANCE, Report
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.junction.cost import TooWideError
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.evidence import read_evidence
from alphamp.io.files import read
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import InferenceError, Status

_NOTHING_ALLOWED = (
    "the search found no assignment that the hard zeros allow. Try a larger --max-steps or "
    "--max-memory"
)


class _Solved(NamedTuple):
    report: MarginalsReport | BestReport
    status: Status
    beliefs: Beliefs | None  # kept only for a picture


def run(arguments: Namespace, progress: Progress) -> Report:
    if arguments.plot and arguments.task == "map":
        raise ValueError("--plot draws marginals, which --task map does not give")
    graph = observed(read(arguments.model), arguments.observe)
    progress.stage("solving")
    if arguments.evidence is None:
        solved = [_solve(graph, arguments, "")]
    else:
        solved = _solve_each(graph, arguments, progress)
    return Report(
        functools.partial(formatted, [one.report for one in solved], arguments.task),
        lambda plot: plot.marginals(solved[0].beliefs),
        FAILURES.get(max(one.status for one in solved)),
    )


def _solve_each(graph: FactorGraph, arguments: Namespace, progress: Progress) -> list[_Solved]:
    rows = read_evidence(arguments.evidence, graph, ignore=arguments.ignore)
    if len(rows) == 0:
        raise ValueError(f"{arguments.evidence}: the file holds no rows of evidence")
    if len(rows) > 1 and arguments.plot:
        raise ValueError(f"--plot draws one sample, but {arguments.evidence} has {len(rows)}")
    solved = []
    for number, row in enumerate(rows):
        progress.stage(f"solving sample {number + 1} of {len(rows)}")
        solved.append(_solve(graph.observe(row), arguments, f"sample {number}: " * (len(rows) > 1)))
    return solved


def _solve(graph: FactorGraph, arguments: Namespace, prefix: str) -> _Solved:
    """An answer that is worth printing, even if it has not converged."""
    try:
        solved = (_best if arguments.task == "map" else _marginals)(graph, arguments)
    except TooWideError as error:
        raise ValueError(f"{error.cause}. Raise --max-memory, or drop --method exact") from None
    if solved.status > Status.NOT_CONVERGED:
        raise InferenceError(prefix + FAILURES[solved.status], solved.status)
    return solved


def _marginals(graph: FactorGraph, arguments: Namespace) -> _Solved:
    method, alpha = _method(arguments)
    beliefs = _beliefs(graph, method, alpha, arguments)
    rows = zip(np.asarray(beliefs.marginals), graph.states, strict=True)
    report = MarginalsReport(
        method=beliefs.method if method == "auto" else method,
        alpha=alpha,
        is_exact=bool(beliefs.is_exact),
        converged=bool(beliefs.converged),
        steps=int(beliefs.steps),
        log_z=float(beliefs.log_z),
        marginals=[row[:count].tolist() for row, count in rows],
        names=graph.names,
        state_names=graph.state_names,
    )
    return _Solved(report, Status(int(beliefs.status)), beliefs if arguments.plot else None)


def _best(graph: FactorGraph, arguments: Namespace) -> _Solved:
    if arguments.alpha is not None or arguments.method in ("mf", "trw"):
        raise ValueError("--task map takes no --alpha, and only --method auto, exact or bp")
    limit = 0 if arguments.method == "bp" else arguments.max_memory
    if arguments.method == "exact" and (cost := exact_cost(graph, max_bytes=limit)).bytes > limit:
        raise TooWideError(cost, limit)
    best = most_probable(graph, max_bytes=limit, max_steps=arguments.max_steps, throw=False)
    status = Status(int(best.status))
    if status == Status.NOT_CONVERGED:
        raise InferenceError(_NOTHING_ALLOWED)
    report = BestReport(
        method="exact" if best.is_exact else "bp",
        is_exact=bool(best.is_exact),
        log_potential=float(best.log_potential),
        upper_bound=float(best.upper_bound),
        assignment=best.assignment.tolist(),
        names=graph.names,
        state_names=graph.state_names,
    )
    return _Solved(report, status, None)


def _method(arguments: Namespace) -> tuple[str, float | None]:
    """Asking for an alpha or for a number of steps is asking for message passing."""
    method, alpha = arguments.method, arguments.alpha
    if method is None:
        method = "auto" if alpha is None and arguments.max_steps is None else "bp"
    if method == "bp":
        return "mf" if alpha == 0 else "bp", 1.0 if alpha is None else alpha
    implied = {"mf": 0.0, "trw": None}.get(method, 1.0)
    if alpha not in (None, implied):
        raise ValueError(
            f"--method {method} sets alpha itself, which contradicts --alpha {alpha:g}"
        )
    return method, implied


def _beliefs(graph: FactorGraph, method: str, alpha: Any, arguments: Namespace) -> Beliefs:
    limit = arguments.max_memory
    if method == "auto":
        return auto(graph, max_seconds=arguments.max_seconds, max_bytes=limit, throw=False)
    if method == "exact":
        return exact(graph, max_bytes=limit, throw=False)
    verbs = {"mf": mean_field, "trw": tree_reweighted, "bp": functools.partial(infer, alpha=alpha)}
    return verbs[method](graph, solver=Converge(TOLERANCE, arguments.max_steps), throw=False)
