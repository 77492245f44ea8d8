"""`alphamp infer`."""

import functools
from argparse import Namespace
from typing import Any

import jax
import numpy as np

from alphamp.api.automatic import auto
from alphamp.api.exactness import exact, exact_cost
from alphamp.api.inference import infer
from alphamp.api.maximising import most_probable
from alphamp.api.named import mean_field, tree_reweighted
from alphamp.cli.observations import observed
from alphamp.cli.reports import BestReport, MarginalsReport, formatted
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES, TooWideError
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.evidence import read_evidence
from alphamp.io.files import read
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import InferenceError, Status

_FAILURES = {
    Status.NOT_CONVERGED: "not converged, so the output is only the last iterate. Try a larger "
    "--max-steps or --max-seconds",
    Status.IMPOSSIBLE_EVIDENCE: "impossible evidence: no assignment has a positive probability, "
    "so Z = 0",
    Status.INVALID_INPUT: "the model holds a value that cannot be used",
    Status.NO_SUPPORT: "no state is left: at alpha <= 0 any zero within reach rules a state out, "
    "or else the evidence is impossible. Try --method bp",
}
_NOTHING_ALLOWED = (
    "the search found no assignment that the hard zeros allow. Try a larger --max-steps or "
    "--max-memory"
)


def run(arguments: Namespace) -> None:
    if arguments.max_memory is None:
        arguments.max_memory = DEFAULT_MAX_BYTES
    # Every printed digit should be right, and log Z can be in the thousands.
    with jax.enable_x64(True):
        graph = observed(read(arguments.model), arguments.observe)
        if arguments.evidence is None:
            outcomes = [_solve(graph, arguments, "")]
        else:
            outcomes = _solve_each(graph, arguments)
    print(formatted([report for report, _ in outcomes], arguments.format, arguments.task), end="")
    if any(status != Status.OK for _, status in outcomes):
        raise InferenceError(_FAILURES[Status.NOT_CONVERGED], Status.NOT_CONVERGED)


def _solve_each(graph: FactorGraph, arguments: Namespace) -> list[tuple[Any, Status]]:
    rows = read_evidence(arguments.evidence, graph, ignore=arguments.ignore)
    if len(rows) == 0:
        raise ValueError(f"{arguments.evidence}: the file holds no rows of evidence")
    return [
        _solve(graph.observe(row), arguments, f"sample {number}: " * (len(rows) > 1))
        for number, row in enumerate(rows)
    ]


def _solve(graph: FactorGraph, arguments: Namespace, prefix: str) -> tuple[Any, Status]:
    """A report that is worth printing, even if it has not converged."""
    try:
        report, status = (_best if arguments.task == "map" else _marginals)(graph, arguments)
    except TooWideError as error:
        raise ValueError(f"{error.cause}. Raise --max-memory, or drop --method exact") from None
    if status > Status.NOT_CONVERGED:
        raise InferenceError(prefix + _FAILURES[status], status)
    return report, status


def _marginals(graph: FactorGraph, arguments: Namespace) -> tuple[MarginalsReport, Status]:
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
    return report, Status(int(beliefs.status))


def _best(graph: FactorGraph, arguments: Namespace) -> tuple[BestReport, Status]:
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
    return report, status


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
    return verbs[method](graph, solver=Converge(1e-6, arguments.max_steps), throw=False)
