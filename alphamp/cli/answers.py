"""The output formats of `alphamp infer`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from alphamp.cli.reports import aligned, json_text
from alphamp.io.results import Answers
from alphamp.io.sheets import SEPARATORS


class MarginalsReport(NamedTuple):
    method: str
    alpha: float | None  # None where each factor has its own
    is_exact: bool
    converged: bool
    steps: int
    log_z: float
    marginals: list[list[float]]
    names: Sequence[str] | None
    state_names: Sequence[Sequence[str]] | None

    def table(self, task: str) -> list[str]:
        outcome = "converged" if self.converged else "NOT converged"
        lines = ["method  exact"]
        if self.method != "exact":
            lines = [
                f"method  {self.method}"
                + ("" if self.alpha is None else f", alpha = {self.alpha:g}"),
                f"status  {outcome} after {self.steps} step{'s' * (self.steps != 1)}",
            ]
        lines.append(f"log Z   {self.log_z:z.6f} ({'exact' if self.is_exact else 'approximate'})")
        return lines if task == "pr" else [*lines, "", *aligned(self._rows())]

    def _rows(self) -> list[list[str]]:
        names = self.names or list(map(str, range(len(self.marginals))))
        if self.state_names is None:
            widest = max(map(len, self.marginals))
            rows = ([names[i], *(f"{p:.6f}" for p in row)] for i, row in enumerate(self.marginals))
            return [["variable", *(f"P({state})" for state in range(widest))], *rows]
        rows = [["variable", "state", "probability"]]
        for name, states, row in zip(names, self.state_names, self.marginals, strict=True):
            rows += ([name * (k == 0), states[k], f"{p:.6f}"] for k, p in enumerate(row))
        return rows

    def answer(self, task: str) -> Any:
        return self.log_z if task == "pr" else self.marginals


class BestReport(NamedTuple):
    method: str
    is_exact: bool
    log_potential: float
    upper_bound: float
    assignment: list[int]
    names: Sequence[str] | None
    state_names: Sequence[Sequence[str]] | None

    def table(self, task: str) -> list[str]:
        bound = (
            "the maximum" if self.is_exact else f"the maximum is at most {self.upper_bound:z.6f}"
        )
        rows = [
            [
                self.names[i] if self.names else str(i),
                self.state_names[i][state] if self.state_names else str(state),
            ]
            for i, state in enumerate(self.assignment)
        ]
        return [
            f"method         {self.method}",
            f"log-potential  {self.log_potential:z.6f} ({bound})",
            "",
            *aligned([["variable", "state"], *rows]),
        ]

    def answer(self, task: str) -> Any:
        return self.assignment


def formatted(reports: Sequence[MarginalsReport | BestReport], task: str, form: str) -> str:
    """One report for each sample of the evidence."""
    if form == "json":
        fields = [report._asdict() for report in reports]
        return json_text(fields if len(fields) > 1 else fields[0])
    if form == "table":
        titles = [f"sample {k}\n" * (len(reports) > 1) for k in range(len(reports))]
        tables = ("\n".join(report.table(task)) + "\n" for report in reports)
        return "\n".join(map(str.__add__, titles, tables))
    samples = [report.answer(task) for report in reports]
    answers = Answers(task, samples, reports[0].names, reports[0].state_names)
    return answers.uai() if form == "uai" else answers.sheet(SEPARATORS[f".{form}"])
