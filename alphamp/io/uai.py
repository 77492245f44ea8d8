"""The UAI competition's model files."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.directed import conditionals
from alphamp.io.flat import FlatModel, Scopes, assembled, flattened, gathered
from alphamp.io.footer import footer, footer_names
from alphamp.io.limits import MAX_ARITY, unary_problem
from alphamp.io.potentials import as_floats, as_logs
from alphamp.io.text import FormatError
from alphamp.io.tokens import Tokens, as_integers, first_fault


def read_model(path: Path) -> FactorGraph:
    tokens = Tokens(path)
    kind = tokens.word("the header")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"a UAI model starts with MARKOV or BAYES, not {kind[:40]!r}")
    states = np.array(_read_states(tokens))
    scopes = _read_scopes(tokens, len(states))
    starts, logs = _read_tables(tokens, scopes, states)
    blocks = gathered(states, scopes, logs, starts)
    return assembled(FlatModel(states, blocks, *footer_names(tokens, states)))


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


def _read_scopes(tokens: Tokens, variables: int) -> Scopes:
    """All are checked at once, and only the first faulty one is read alone, for its error."""
    count = tokens.integer("the number of factors")
    bounds = tokens.runs(count)
    scopes = Scopes(as_integers(tokens.contents(bounds)), np.diff(bounds) - 1)
    is_faulty = scopes.arities > MAX_ARITY
    for numbers, rows in scopes.by_arity():
        rising = np.pad(np.sort(rows), ((0, 0), (1, 1)), constant_values=(-1, variables))
        is_faulty[numbers] |= (np.diff(rising) <= 0).any(axis=1)
    tokens.position = int(bounds[number := first_fault(is_faulty)])
    if number < count:
        largest = max(tokens.scope(number))
        raise tokens.error(
            f"factor {number} names variable {largest}, out of range: "
            f"the variables are 0 to {variables - 1}"
        )
    return scopes


def _read_tables(tokens: Tokens, scopes: Scopes, states: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where each table starts, and the logs of all their entries."""
    bounds, needed = tokens.runs(len(scopes.arities)), np.empty(len(scopes.arities))
    sizes = np.diff(bounds) - 1
    with np.errstate(over="ignore"):
        for numbers, rows in scopes.by_arity():
            needed[numbers] = states[rows].prod(axis=1, dtype=float)
    tokens.position = int(bounds[number := first_fault(sizes != needed[: len(sizes)])])
    if number < len(needed):
        scope = scopes.variables[scopes.arities[:number].sum() :][: scopes.arities[number]]
        _refuse_table(tokens, number, states[scope].tolist())
    # Some writers append notes in whole numbers. A fraction is an entry that fits no table.
    for word in tokens.items[tokens.position : tokens.position + 1]:
        if not word.isdecimal() and np.isfinite(as_floats([word])):
            tokens.expect_end("the last table")

    starts, logs = np.cumsum(sizes) - sizes, as_logs(tokens.contents(bounds))
    for offset in np.flatnonzero(np.isnan(logs)).tolist():
        number = int(np.searchsorted(starts, offset, side="right")) - 1
        raise tokens.bad_entry(f"table {number}", bounds[0] + offset + number + 1)
    return starts, logs


def _refuse_table(tokens: Tokens, number: int, shape: list[int]) -> None:
    """Its size is wrong, or else the file ends within it."""
    size = tokens.integer(f"the size of table {number}")
    if size != math.prod(shape):
        raise tokens.error(
            f"table {number} declares {size} entries, but its scope, with state counts "
            f"{shape}, needs {math.prod(shape)}"
        )
    tokens.skip(size, f"table {number}")


def model_text(graph: FactorGraph) -> Iterator[str]:
    # Some solvers expect every variable in a factor.
    kind, model = "MARKOV", flattened(graph).covered()
    with contextlib.suppress(FormatError):
        kind, model = "BAYES", model._replace(blocks=conditionals(model))
    model.warn_of_range()
    states = " ".join(map(str, model.states.tolist()))
    yield f"{kind}\n{len(model.states)}\n{states}\n{model.factor_count}\n"
    for block in model.blocks:
        for scope in block.scopes.tolist():
            yield " ".join(map(str, [len(scope), *scope])) + "\n"
    for block in model.blocks:
        for _, words in block.factors():
            yield f"\n{len(words)}\n{' '.join(words)}\n"
    yield from footer(model.names, model.state_names)
