"""The output formats of `alphamp infer`."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple


class Report(NamedTuple):
    method: str
    alpha: float
    is_exact: bool
    converged: bool
    steps: int
    log_z: float
    marginals: list[list[float]]


def _table(report: Report, task: str) -> str:
    outcome = "converged" if report.converged else "NOT converged"
    lines = [
        f"method  {report.method}, alpha = {report.alpha:g}",
        f"status  {outcome} after {report.steps} steps",
        f"log Z   {report.log_z:z.6f} ({'exact' if report.is_exact else 'approximate'})",
    ]
    if task == "mar":
        states = range(max(map(len, report.marginals)))
        lines += ["", "variable" + "".join(f"{f'P({state})':>10}" for state in states)]
        for variable, row in enumerate(report.marginals):
            lines.append(f"{variable:>8}" + "".join(f"{p:10.6f}" for p in row))
    return "\n".join(lines)


def _json(report: Report, task: str) -> str:
    return json.dumps(report._asdict())


def _uai(report: Report, task: str) -> str:
    if task == "pr":
        return f"PR\n{report.log_z / math.log(10):.10g}"
    rows = (" ".join([str(len(row)), *(f"{p:.8g}" for p in row)]) for row in report.marginals)
    return f"MAR\n{len(report.marginals)} {' '.join(rows)}"


FORMATS: dict[str, Callable[[Report, str], str]] = {"table": _table, "json": _json, "uai": _uai}
