"""The UAI competition's evidence files: samples of (variable, state) pairs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alphamp.graph.evidence import UNOBSERVED
from alphamp.io.limits import size_problem
from alphamp.io.text import FormatError
from alphamp.io.tokens import Tokens


def read_samples(path: Path, states: np.ndarray) -> np.ndarray:
    """(samples, variables) states. One sample may come with or without the leading count."""
    tokens = Tokens(path)
    numbers = tokens.integers(tokens.remaining, "the evidence") or [0]
    starts = _sample_starts(tokens, numbers)
    what = f"{len(starts)} samples of {len(states)} variables"
    if problem := size_problem(len(starts) * len(states), what):
        raise tokens.error(problem, 0)
    rows, counts = np.full((len(starts), len(states)), UNOBSERVED, np.int32), states.tolist()
    for row, start in zip(rows, starts, strict=True):
        sample = _read_sample(tokens, numbers, start, counts)
        row[list(sample)] = list(sample.values())
    return rows


def _sample_starts(tokens: Tokens, numbers: list[int]) -> list[int]:
    position, starts = 1, []
    while position < len(numbers):
        starts.append(position)
        position += 1 + 2 * numbers[position]
    is_counted = position == len(numbers) and len(starts) == numbers[0] > 0
    # The same numbers may read as one sample or as several. Then the line breaks decide.
    lines = list(filter(None, tokens.line_lengths()))
    has_sample_lines = lines == [1, *(1 + 2 * numbers[k] for k in starts)] and len(lines) > 1
    if len(numbers) == 1 + 2 * numbers[0] and not (has_sample_lines and max(lines) > 1):
        return [0]
    if is_counted:
        return starts
    if has_sample_lines:
        raise tokens.error(f"the file declares {numbers[0]} samples, but holds {len(starts)}", 0)
    has_count = len(starts) == numbers[0] > 0 and lines[0] == 1 and position > len(numbers)
    start = starts[-1] if has_count else 0
    raise tokens.error(
        f"{numbers[start]} observations need {2 * numbers[start]} numbers (variable, state), "
        f"but {len(numbers) - start - 1} follow",
        start,
    )


def _read_sample(
    tokens: Tokens, numbers: list[int], start: int, states: list[int]
) -> dict[int, int]:
    evidence: dict[int, int] = {}
    for position in range(start + 1, start + 1 + 2 * numbers[start], 2):
        variable, state = numbers[position : position + 2]
        if variable >= len(states):
            problem = f"is out of range: the variables are 0 to {len(states) - 1}"
        elif state >= states[variable]:
            problem = f"has states 0 to {states[variable] - 1}, so state {state} is out of range"
        elif evidence.setdefault(variable, state) != state:
            problem = f"is observed both as {evidence[variable]} and as {state}"
        else:
            continue
        raise tokens.error(f"variable {variable} {problem}", position)
    return evidence


def samples_text(rows: np.ndarray) -> Iterator[str]:
    if len(rows) == 0:
        raise FormatError("a UAI evidence file holds at least one sample")
    if len(rows) > 1:
        yield f"{len(rows)}\n"
    for row in rows:
        observed = np.flatnonzero(row != UNOBSERVED)
        pairs = np.column_stack([observed, row[observed]]).ravel().tolist()
        yield " ".join(map(str, [len(observed), *pairs])) + "\n"
