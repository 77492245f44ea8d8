"""`alphamp infer`."""

from argparse import Namespace

import jax
import numpy as np

from alphamp.api.inference import infer
from alphamp.cli.reports import FORMATS, Report
from alphamp.io.files import read
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import InferenceError, Status

_FAILURES = {
    Status.NOT_CONVERGED: "not converged after {steps} steps, so the output is only the last "
    "iterate. Try another --alpha, or a larger --max-steps",
    Status.IMPOSSIBLE_EVIDENCE: "impossible evidence: no assignment has a positive probability, "
    "so Z = 0",
    Status.INVALID_INPUT: "the model holds a value that cannot be used",
    Status.NO_SUPPORT: "no state is left: at alpha <= 0 any zero within reach rules a state out, "
    "or else the evidence is impossible. Try --method bp",
}


def run(arguments: Namespace) -> None:
    method, alpha = _method(arguments)
    solver = Converge(tol=1e-6, max_steps=arguments.max_steps)
    # Every printed digit should be right, and log Z can be in the thousands.
    with jax.enable_x64(True):
        graph = read(arguments.model, arguments.evidence)
        if arguments.observe:
            graph = graph.observe(_observations(arguments.observe))
        beliefs = infer(graph, alpha, solver=solver, throw=False)

    status = Status(int(beliefs.status))
    if status <= Status.NOT_CONVERGED:
        rows = zip(np.asarray(beliefs.marginals), graph.states, strict=True)
        report = Report(
            method=method,
            alpha=alpha,
            is_exact=bool(beliefs.is_exact),
            converged=bool(beliefs.converged),
            steps=int(beliefs.steps),
            log_z=float(beliefs.log_z),
            marginals=[row[:count].tolist() for row, count in rows],
        )
        print(FORMATS[arguments.format](report, arguments.task))
    if status != Status.OK:
        raise InferenceError(_FAILURES[status].format(steps=beliefs.steps), status)


def _method(arguments: Namespace) -> tuple[str, float]:
    method, alpha = arguments.method, arguments.alpha
    if method == "mf" and alpha not in (None, 0):
        raise ValueError(f"--method mf means alpha = 0, which contradicts --alpha {alpha:g}")
    if alpha is None:
        alpha = 0.0 if method == "mf" else 1.0
    return "mf" if alpha == 0 else "bp", alpha


def _observations(pairs: list[tuple[str, str]]) -> dict[int, int]:
    evidence: dict[int, int] = {}
    for variable, state in pairs:
        if not (variable.isdecimal() and state.isdecimal()):
            raise ValueError(
                f"--observe {variable}={state}: this model has no names, so give numbers, from 0"
            )
        if evidence.setdefault(int(variable), int(state)) != int(state):
            raise ValueError(f"--observe gives variable {variable} two different states")
    return evidence
