"""The UAI competition's answers: MAR, PR and MAP files."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from alphamp.graph.bayesian import ROW_SUM_TOLERANCE
from alphamp.io.limits import size_problem
from alphamp.io.potentials import as_floats
from alphamp.io.text import AnyPath, FormatError
from alphamp.io.tokens import Tokens, first_fault

_REVISION = "-BEGIN-"  # an anytime solver starts each better answer with it


def read_marginals(path: AnyPath) -> np.ndarray:
    """A MAR file as (variables, K), padded with 0; (samples, variables, K) if it has several."""
    tokens = Tokens(Path(path))
    samples = _read_answers(tokens, ("MAR",), _marginals)
    padded = _zeros(tokens, len(samples), len(samples[0]), max(rows.shape[1] for rows in samples))
    for sample, rows in zip(padded, samples, strict=True):
        sample[:, : rows.shape[1]] = rows
    return _without_single_axis(padded)


def read_log_z(path: AnyPath) -> Any:
    """The natural log of Z from a PR file, which holds log10 Z; (samples,) if it has several."""
    logs = _read_answers(Tokens(Path(path)), ("PR",), _log10)
    return _without_single_axis(np.array(logs)[:, 0] * math.log(10))


def read_assignment(path: AnyPath) -> np.ndarray:
    """A MAP or MPE file as (variables,) states; (samples, variables) if it has several."""
    samples = _read_answers(Tokens(Path(path)), ("MAP", "MPE"), _assignment)
    return _without_single_axis(np.array(samples))


def _without_single_axis(samples: np.ndarray) -> Any:
    return samples[0] if len(samples) == 1 else samples


def _read_answers(tokens: Tokens, headers: tuple[str, ...], read_one: Callable) -> list[Any]:
    header = tokens.word("the header")
    if header.upper() not in headers:
        raise tokens.error(f"expected the header {headers[0]}, found {header[:40]!r}")
    start = max((k + 1 for k, word in enumerate(tokens.items) if word == _REVISION), default=1)
    failures = []
    for is_counted in (False, True):  # the number of samples is optional
        tokens.position = start
        try:
            return _read_samples(tokens, is_counted, read_one)
        except FormatError as error:
            failures.append((tokens.position, error))
    # Blame the reading that got further. A number of samples would have a line to itself.
    is_alone = start + 1 in np.cumsum(tokens.line_lengths())
    raise max(failures[: 1 + is_alone], key=lambda failure: failure[0])[1]


def _read_samples(tokens: Tokens, is_counted: bool, read_one: Callable) -> list[Any]:
    samples = []
    for number in range(_count(tokens, "samples") if is_counted else 1):
        samples.append(read_one(tokens))
        if len(samples[-1]) != len(samples[0]):
            raise tokens.error(f"sample {number} has other variables than the first")
    tokens.expect_end("the answer")
    return samples


def _count(tokens: Tokens, what: str) -> int:
    count = tokens.integer(f"the number of {what}")
    if count == 0:
        raise tokens.error(f"the number of {what} is 0")
    return count


def _zeros(tokens: Tokens, *shape: int) -> np.ndarray:
    if problem := size_problem(math.prod(shape), f"padded marginals of shape {shape}"):
        raise tokens.error(problem)
    return np.zeros(shape)


def _marginals(tokens: Tokens) -> np.ndarray:
    count = _count(tokens, "variables")
    bounds = tokens.runs(count)
    sizes, values = np.diff(bounds) - 1, as_floats(tokens.contents(bounds))
    owners = np.repeat(np.arange(len(sizes)), sizes)
    sums = np.bincount(owners, np.where(_is_probability(values), values, np.nan), len(sizes))
    variable = first_fault(~(np.abs(sums - 1) <= ROW_SUM_TOLERANCE))
    tokens.position = int(bounds[variable])
    if variable < count:
        _refuse_marginal(tokens, variable)
    rows = _zeros(tokens, count, int(sizes.max()))
    rows[np.arange(sizes.max()) < sizes[:, None]] = values
    return rows


def _is_probability(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1 + ROW_SUM_TOLERANCE)


def _refuse_marginal(tokens: Tokens, variable: int) -> None:
    what = f"the marginal of variable {variable}"
    start = tokens.skip(_count(tokens, f"states of variable {variable}"), what)
    row = as_floats(tokens.items[start : tokens.position])
    for k in np.flatnonzero(~_is_probability(row)).tolist():
        problem = f"{what} holds {tokens.items[start + k][:40]!r}, which is no probability"
        raise tokens.error(problem, start + k)
    raise tokens.error(f"{what} sums to {row.sum():.6g}, not 1")


def _log10(tokens: Tokens) -> np.ndarray:
    word = tokens.word("log10 Z")
    value = as_floats([word])
    if not value < np.inf:
        raise tokens.error(f"expected a number for log10 Z, found {word[:40]!r}")
    return value


def _assignment(tokens: Tokens) -> list[int]:
    return tokens.integers(_count(tokens, "variables"), "the states")


def answers_text(task: str, samples: Sequence[Any]) -> str:
    """For each sample: its unpadded marginals ("mar"), its log Z ("pr") or its states ("map")."""
    lines = [_line(task, sample) for sample in samples]
    count = [str(len(lines))] if len(lines) > 1 else []
    return "\n".join([task.upper(), *count, *lines]) + "\n"


def _line(task: str, sample: Any) -> str:
    if task == "pr":
        return f"{sample / math.log(10):.15g}"
    if task == "mar":
        sample = [" ".join([str(len(row)), *(f"{p:.8g}" for p in row)]) for row in sample]
    return " ".join(map(str, [len(sample), *sample]))
