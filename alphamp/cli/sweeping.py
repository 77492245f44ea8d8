"""`alphamp sweep`."""

import contextlib
from argparse import Namespace
from typing import Any

import numpy as np

from alphamp.api.bounding import log_z_bounds
from alphamp.api.exactness import exact
from alphamp.api.named import mean_field
from alphamp.api.sweeping import sweep
from alphamp.cli.failures import FAILURES, failure_of, status_words
from alphamp.cli.observations import observed_model
from alphamp.cli.progress import Progress
from alphamp.cli.reports import TOLERANCE, Report, counted, rows_of, texts
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.junction.cost import TooWideError
from alphamp.graph.expansion import TooLargeError
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.peaks import has_masks
from alphamp.numerics.modules import with_fields
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import InferenceError, Status


def run(arguments: Namespace, progress: Progress) -> Report:
    graph, solver = observed_model(arguments), Converge(TOLERANCE, arguments.max_steps)
    progress.stage("solving exactly")
    truth = _truth(graph, arguments.max_memory)
    alphas = np.array(arguments.alphas or np.linspace(0, 2, 9)[int(has_masks(graph)) :])
    progress.stage(f"compiling and solving at {counted(len(alphas), 'alpha')}")
    swept = _swept(graph, alphas, solver)
    bounds = None
    if arguments.bounds or (arguments.bounds is None and truth is None):
        progress.stage("bounding log Z")
        with contextlib.suppress(TooLargeError):
            found = log_z_bounds(graph, solver=solver, max_bytes=0, throw=False)
            bounds = float(found.lower), float(found.upper)

    log_z, columns = truth and float(truth.log_z), sweep_columns(swept, truth)
    facts = [["exact log Z", f"{log_z:z.6f}" if truth else "does not fit --max-memory"]]
    if bounds:
        facts.append(["guaranteed bounds", "{:z.6f} to {:z.6f}".format(*bounds)])
    fields = {"exact_log_z": log_z, "bounds": bounds, **columns}
    fields |= {"names": graph.names, "state_names": graph.state_names}
    fields["marginals"] = (
        [row[:count] for row, count in zip(rows, graph.states, strict=True)]
        for rows in np.asarray(swept.marginals)
    )
    shown = {name: values for name, values in columns.items() if truth or name != "marginal_error"}
    return Report(
        texts(fields, rows_of(columns), facts, rows_of(shown)),
        lambda plot: plot.alpha_sweep(swept, bounds=bounds or False, exact=bool(truth) and log_z),
        failure_of(swept.status),
    )


def sweep_columns(swept: Beliefs, truth: Beliefs | None) -> dict[str, Any]:
    """The error is the mean, over variables, of the total variation distance."""
    has_answer = np.asarray(swept.status) <= Status.NOT_CONVERGED
    errors = np.nan
    if truth is not None:
        errors = abs(np.asarray(swept.marginals) - np.asarray(truth.marginals)).sum(2).mean(1) / 2
    return {
        "alpha": swept.alphas,
        "log_z": np.where(has_answer, swept.log_z, np.nan),
        "marginal_error": np.where(has_answer, errors, np.nan),
        "steps": swept.steps,
        "status": status_words(swept.status),
    }


def _truth(graph: FactorGraph, max_bytes: float) -> Beliefs | None:
    try:
        truth = exact(graph, max_bytes=max_bytes, throw=False)
    except (TooWideError, TooLargeError):
        return None
    if status := Status(int(truth.status)):
        raise InferenceError(FAILURES[status], status)
    return truth


def _swept(graph: FactorGraph, alphas: np.ndarray, solver: Converge) -> Beliefs:
    swept = sweep(graph, alphas, solver=solver, throw=False, progress=False)
    if not (0 in alphas and has_masks(graph)):
        return swept
    # Among hard zeros, mean field needs a start that they allow, as in `alphamp infer`.
    ascent, fields = mean_field(graph, solver=solver, throw=False), {}
    for name in ("marginals", "log_z", "steps", "status"):
        fields[name] = np.array(getattr(swept, name))
        fields[name][alphas == 0] = getattr(ascent, name)
    return with_fields(swept, **fields)
