"""The UAI competition's model and evidence files."""

import decimal
import math
from pathlib import Path

import numpy as np

from alphamp.factors.table import Table
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.grouping import group_name, numbers_by_shape
from alphamp.io.limits import MAX_ARITY, unary_problem
from alphamp.io.tokens import Tokens


def read_model(path: Path) -> FactorGraph:
    tokens = Tokens(path)
    kind = tokens.word("the header")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"a UAI model starts with MARKOV or BAYES, not {kind[:40]!r}")
    states = _read_states(tokens)
    scopes = [
        _read_scope(tokens, number, len(states))
        for number in range(tokens.integer("the number of factors"))
    ]
    shapes = [tuple(states[variable] for variable in scope) for scope in scopes]
    starts, logs = _read_tables(tokens, shapes)

    unary = np.zeros((len(states), max(states)))
    groups = {}
    for shape, numbers in numbers_by_shape(shapes).items():
        tables = logs[starts[numbers, None] + np.arange(math.prod(shape))].reshape(-1, *shape)
        variables = np.array([scopes[number] for number in numbers], np.int32)
        if len(shape) == 1:
            np.add.at(unary[:, : shape[0]], variables[:, 0], tables)
        else:
            groups[group_name(shape)] = Table(variables, tables)
    return FactorGraph(unary=unary, states=np.array(states), factors=groups)


def _read_states(tokens: Tokens) -> list[int]:
    count = tokens.integer("the number of variables")
    if count == 0:
        raise tokens.error("the model has no variables")
    states = tokens.integers(count, "the state counts")
    if 0 in states:
        variable = states.index(0)
        raise tokens.error(f"variable {variable} has no states", tokens.position - count + variable)
    if problem := unary_problem(states):
        raise tokens.error(problem)
    return states


def _read_scope(tokens: Tokens, number: int, variables: int) -> list[int]:
    what = f"the scope of factor {number}"
    scope = tokens.integers(tokens.integer(what), what)
    if len(scope) > MAX_ARITY:
        raise tokens.error(f"factor {number} has {len(scope)} variables; the limit is {MAX_ARITY}")
    if scope and max(scope) >= variables:
        raise tokens.error(
            f"factor {number} names variable {max(scope)}, out of range: "
            f"the variables are 0 to {variables - 1}"
        )
    if len(set(scope)) < len(scope):
        raise tokens.error(f"factor {number} has a repeated variable in its scope {scope}")
    return scope


def _read_tables(tokens: Tokens, shapes: list[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The log of every token of the table section, and where in it each table starts."""
    first, starts = tokens.position, []
    for number, shape in enumerate(shapes):
        size = tokens.integer(f"the size of table {number}")
        if size != math.prod(shape):
            raise tokens.error(
                f"table {number} declares {size} entries, but its scope, with state counts "
                f"{list(shape)}, needs {math.prod(shape)}"
            )
        starts.append(tokens.skip(size, f"table {number}") - first)
    # Some writers append notes in whole numbers. A fraction is an entry that fits no table.
    for position in range(tokens.position, min(tokens.position + 1, len(tokens.items))):
        if not tokens.items[position].isdecimal() and np.isfinite(
            tokens.floats(position, position + 1)
        ):
            raise tokens.error(
                f"{tokens.items[position]!r} is left over after the last table", position
            )

    values = tokens.floats(first, tokens.position)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(values)
    for offset in np.flatnonzero(~((values > 1e-300) & (values < np.inf))).tolist():
        word = tokens.items[first + offset]
        if values[offset] == 0 and not word.strip("0.+-"):
            continue
        logs[offset] = _exact_log(word)
        if np.isnan(logs[offset]):
            number = np.searchsorted(starts, offset, side="right") - 1
            raise tokens.error(
                f"table {number} holds {word[:40]!r}; entries must be finite numbers, at least 0",
                first + offset,
            )
    return np.array(starts, np.int64), logs


def _exact_log(word: str) -> float:
    """The log of an entry that may lie beyond float64, such as 1e-400; NaN if it has none."""
    try:
        number = decimal.Decimal(word)
        return float(number.ln()) if number.is_finite() else math.nan
    except decimal.InvalidOperation:
        return math.nan


def read_evidence(path: Path, states: np.ndarray) -> dict[int, int]:
    """{variable: state} from a file of one sample, with or without the leading sample count."""
    tokens = Tokens(path)
    numbers = tokens.integers(tokens.remaining, "the evidence")
    if numbers in ([], [0]):
        return {}
    if _holds_several_samples(numbers, tokens.line_lengths()):
        raise tokens.error(f"the file holds {numbers[0]} evidence samples; only one can be read", 0)
    # A sample is a count and that many pairs, so an even length means a sample count came first.
    start = 1 if len(numbers) % 2 == 0 and numbers[0] == 1 else 0
    count, pairs = numbers[start], numbers[start + 1 :]
    if len(pairs) != 2 * count:
        raise tokens.error(
            f"{count} observations need {2 * count} numbers (variable, state), "
            f"but {len(pairs)} follow",
            start,
        )
    evidence: dict[int, int] = {}
    for k, (variable, state) in enumerate(zip(pairs[::2], pairs[1::2], strict=True)):
        if variable >= len(states):
            problem = f"is out of range: the variables are 0 to {len(states) - 1}"
        elif state >= states[variable]:
            problem = f"has states 0 to {states[variable] - 1}, so state {state} is out of range"
        elif evidence.setdefault(variable, state) != state:
            problem = f"is observed both as {evidence[variable]} and as {state}"
        else:
            continue
        raise tokens.error(f"variable {variable} {problem}", start + 1 + 2 * k)
    return evidence


def _holds_several_samples(numbers: list[int], line_lengths: list[int]) -> bool:
    """Whether the numbers are a sample count above one, and then exactly that many samples."""
    position, lengths = 1, []
    while position < len(numbers):
        lengths.append(1 + 2 * numbers[position])
        position += lengths[-1]
    if position != len(numbers) or not len(lengths) == numbers[0] > 1:
        return False
    # Where they read as one sample too, the line breaks decide.
    return len(numbers) != 1 + 2 * numbers[0] or list(filter(None, line_lengths)) == [1, *lengths]
