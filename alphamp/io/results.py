"""Saving the results of inference."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from alphamp.api.maximising import MostProbable
from alphamp.discrete.beliefs import Beliefs
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.atomic import write_text
from alphamp.io.sheets import SEPARATORS, sheet_text
from alphamp.io.text import AnyPath, FormatError, known_extension
from alphamp.io.uai_results import answers_text
from alphamp.solvers.status import Status

_TASKS = {".mar": "mar", ".pr": "pr", ".map": "map", ".mpe": "map"}
_HEADERS = {
    "mar": ("variable", "state", "probability"),
    "pr": ("log_z",),
    "map": ("variable", "state"),
}


class Answers(NamedTuple):
    """For each sample: its unpadded marginals ("mar"), its log Z ("pr") or its states ("map")."""

    task: str
    samples: Sequence[Any]
    names: Sequence[str] | None
    state_names: Sequence[Sequence[str]] | None

    def uai(self) -> str:
        return answers_text(self.task, self.samples)

    def sheet(self, separator: str = ",") -> str:
        first = 0 if len(self.samples) > 1 else 1  # one sample needs no number
        rows = [(k, *row) for k, sample in enumerate(self.samples) for row in self.rows(sample)]
        return sheet_text((row[first:] for row in [("sample", *self.header), *rows]), separator)

    @property
    def header(self) -> tuple[str, ...]:
        return _HEADERS[self.task]

    def rows(self, sample: Any) -> Iterator[tuple[Any, ...]]:
        if self.task == "pr":
            yield (sample,)
            return
        for variable, answer in enumerate(sample):
            name = self.names[variable] if self.names else variable
            for state, *rest in enumerate(answer) if self.task == "mar" else [(answer,)]:
                yield name, self.state_names[variable][state] if self.state_names else state, *rest


def write_result(result: Beliefs | MostProbable, path: AnyPath) -> None:
    """Save beliefs as `.MAR` or `.PR`, an assignment as `.MAP`, or either as `.csv` or `.tsv`.

    The members of a batch become the samples. A solve that failed is refused, as these formats
    cannot mark it; but `.PR` holds the Z = 0 of impossible evidence.
    """
    path = Path(path)
    form = known_extension(path, [*_TASKS, *SEPARATORS])
    if isinstance(result, MostProbable):
        structure, tasks = result.structure, ["map"]
    elif isinstance(result, Beliefs) and isinstance(result.graph, FactorGraph):
        structure, tasks = result.graph.structure, ["mar", "pr"]
    else:
        raise TypeError("write_result takes the Beliefs or the MostProbable of one FactorGraph")
    task = _TASKS.get(form, tasks[0])
    if task not in tasks:
        source = "most_probable" if task == "map" else "infer or exact"
        raise FormatError(f"{path}: a {task.upper()} file holds the result of {source}")
    for number, status in enumerate(map(Status, np.ravel(result.status).tolist())):
        if status != Status.OK and (task, status) != ("pr", Status.IMPOSSIBLE_EVIDENCE):
            raise FormatError(f"{path}: result {number} has the status {status.name}")
    names = (structure.names.variables, structure.names.states) if structure.names else (None, None)
    answers = Answers(task, _samples(result, task, structure.states.tolist()), *names)
    write_text(path, [answers.sheet(SEPARATORS[form]) if form in SEPARATORS else answers.uai()])


def _samples(result: Any, task: str, states: list[int]) -> list[Any]:
    if task == "pr":
        return np.ravel(result.log_z).tolist()
    if task == "map":
        return np.asarray(result.assignment).reshape(-1, len(states)).tolist()
    marginals = np.asarray(result.marginals)
    return [
        [list(row[:count]) for row, count in zip(rows, states, strict=True)]
        for rows in marginals.reshape(-1, len(states), marginals.shape[-1])
    ]
