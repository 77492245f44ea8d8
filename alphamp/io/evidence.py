"""Rows of evidence, in UAI's format, CSV, TSV or .npy."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_graph
from alphamp.graph.evidence import UNOBSERVED, checked_states
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io import uai_evidence
from alphamp.io.atomic import replacing, write_text
from alphamp.io.limits import size_problem
from alphamp.io.npy import read_array, refuse_entries
from alphamp.io.numerals import MISSING
from alphamp.io.sheets import SEPARATORS, Sheet, as_name, sheet_text
from alphamp.io.spellings import Spellings, state_spellings
from alphamp.io.text import AnyPath, FormatError, extension

_UNOBSERVED_WORDS = MISSING | {"-1", "-1.0"}


def read_evidence(path: AnyPath, graph: FactorGraph, *, ignore: Iterable[str] = ()) -> np.ndarray:
    """(rows, *shape) states with -1 for unobserved, for `graph.observe` under `jax.vmap`.

    A `.csv` or `.tsv` file has variables in its header, states below, and empty cells for what is
    unobserved; `ignore` names its other columns. A `.npy` file holds the array itself. A file of
    any other extension is UAI evidence.
    """
    check_graph("read_evidence", graph, 0)
    path = Path(path)
    if extension(path) in SEPARATORS:
        sheet = Sheet(path)
        sheet.drop(ignore)
        rows = _from_sheet(sheet, graph)
    elif extension(path) == ".npy":
        rows = _from_array(path, graph)
    else:
        rows = uai_evidence.read_samples(path, graph.states.ravel())
    return rows.reshape(-1, *graph.shape)


def read_sample(path: AnyPath, graph: FactorGraph) -> np.ndarray:
    """The one row of a file of evidence."""
    rows = read_evidence(path, graph)
    if len(rows) != 1:
        place = "" if extension(Path(path)) in (*SEPARATORS, ".npy") else ", line 1"
        raise FormatError(
            f"{path}{place}: the file holds {len(rows)} evidence samples, and a graph takes one; "
            "`alphamp.io.read_evidence` and `alphamp infer` take any number"
        )
    return rows[0]


def _from_array(path: Path, graph: FactorGraph) -> np.ndarray:
    values, states = read_array(path), graph.states
    if graph.shape not in (values.shape, values.shape[1:]):
        states = states.ravel()
        if values.shape[1:] != states.shape:
            problem = f"the array has shape {values.shape}, but the variables have {graph.shape}"
            raise FormatError(f"{path}: {problem}")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), UNOBSERVED, values)
    is_wrong = (values < UNOBSERVED) | (values >= states) | (values != np.floor(values))
    refuse_entries(path, values, is_wrong, "a state of its variable, or -1 for unobserved")
    return values.astype(np.int32)


def _from_sheet(sheet: Sheet, graph: FactorGraph) -> np.ndarray:
    header, *body = sheet.rows
    what = f"{len(body)} rows of {graph.states.size} variables"
    if problem := size_problem(len(body) * graph.states.size, what):
        raise sheet.error(problem, header)
    rows = np.full((len(body), graph.states.size), UNOBSERVED, np.int32)
    variables, seen = Spellings(graph.names), set()
    for column, title in enumerate(header.cells):
        if column == 0 and not title and "" not in variables:  # the index that pandas writes
            continue
        try:
            variable = graph.index(variables.meaning(as_name(title)))
        except ValueError as error:
            problem = f"a column must be a variable, or be ignored by name: {error}"
            raise sheet.error(problem, header, column) from None
        if variable in seen:
            raise sheet.error(f"variable {title!r} has a second column", header, column)
        seen.add(variable)
        labels, known = state_spellings(graph, variable), {}
        for row in body:
            if (cell := row.cells[column]) not in known:
                try:
                    known[cell] = _state(graph, variable, labels, as_name(cell))
                except ValueError as error:
                    raise sheet.error(str(error), row, column) from None
        rows[:, variable] = [known[row.cells[column]] for row in body]
    return rows


def _state(graph: FactorGraph, variable: int, labels: Spellings, text: str) -> int:
    if not text or (text not in labels and text.lower() in _UNOBSERVED_WORDS):
        return UNOBSERVED
    key = graph.names[variable] if graph.names else variable
    return graph.state_index(key, labels.meaning(text))


def write_evidence(
    rows: ArrayLike | Mapping[Any, Any] | Sequence[Mapping[Any, Any]],
    path: AnyPath,
    graph: FactorGraph,
) -> None:
    """Save one row or many, as arrays or {variable: state} dicts, for `read_evidence`."""
    check_graph("write_evidence", graph, 0)
    path, given = Path(path), [rows] if isinstance(rows, Mapping) else rows
    if isinstance(given, Sequence) and all(isinstance(row, Mapping) for row in given):
        given = graph.evidence_array(given)
    array = checked_states("evidence", given, graph.states, UNOBSERVED).reshape(-1, *graph.shape)
    flat = array.reshape(-1, graph.states.size)
    if extension(path) in SEPARATORS:
        write_text(path, [sheet_text(_in_words(flat, graph), SEPARATORS[extension(path)])])
    elif extension(path) == ".npy":
        with replacing(path) as file:
            np.save(file, array)
    else:
        write_text(path, uai_evidence.samples_text(flat))


def _in_words(rows: np.ndarray, graph: FactorGraph) -> list[Sequence[Any]]:
    variables = range(graph.states.size)
    labels = [(*graph.labels(variable), "") for variable in variables]
    for variable, own in enumerate(labels):
        if blank := [name for name in own[:-1] if not str(name).strip()]:
            raise FormatError(
                f"the state {blank[0]!r} of variable {variable} would be a blank cell"
            )
    body = [[own[k] for own, k in zip(labels, row, strict=True)] for row in rows.tolist()]
    if body and (rows[-1] == UNOBSERVED).all():  # an empty last row would not count
        first, marks = state_spellings(graph, 0), ("?", "NA", "NaN", "N/A", "*", "-1")
        body[-1][0] = next((mark for mark in marks if mark not in first), "#N/A")
    return [graph.names or variables, *body]
