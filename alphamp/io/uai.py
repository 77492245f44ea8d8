"""The UAI competition's model files."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.directed import conditionals
from alphamp.io.flat import FlatModel, assembled, flattened, gathered
from alphamp.io.footer import footer, footer_names
from alphamp.io.limits import unary_problem
from alphamp.io.potentials import as_floats, as_logs
from alphamp.io.text import FormatError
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
    starts, logs = _read_tables(tokens, [[states[v] for v in scope] for scope in scopes])
    counts = np.array(states)
    blocks = list(gathered(counts, scopes, logs, starts))
    return assembled(FlatModel(counts, blocks, *footer_names(tokens, counts)))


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
    scope = tokens.scope(number)
    if scope and max(scope) >= variables:
        raise tokens.error(
            f"factor {number} names variable {max(scope)}, out of range: "
            f"the variables are 0 to {variables - 1}"
        )
    return scope


def _read_tables(tokens: Tokens, shapes: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """The log of every token of the table section, and where in it each table starts."""
    first, starts = tokens.position, []
    for number, shape in enumerate(shapes):
        size = tokens.integer(f"the size of table {number}")
        if size != math.prod(shape):
            raise tokens.error(
                f"table {number} declares {size} entries, but its scope, with state counts "
                f"{shape}, needs {math.prod(shape)}"
            )
        starts.append(tokens.skip(size, f"table {number}") - first)
    # Some writers append notes in whole numbers. A fraction is an entry that fits no table.
    for word in tokens.items[tokens.position : tokens.position + 1]:
        if not word.isdecimal() and np.isfinite(as_floats([word])):
            tokens.expect_end("the last table")

    logs = as_logs(tokens.items[first : tokens.position])
    for offset in np.flatnonzero(np.isnan(logs)).tolist():
        number = np.searchsorted(starts, offset, side="right") - 1
        raise tokens.bad_entry(f"table {number}", first + offset)
    return np.array(starts, np.int64), logs


def model_text(graph: FactorGraph) -> Iterator[str]:
    kind, model = (
        "MARKOV",
        flattened(graph).covered(),
    )  # some solvers expect every variable in a factor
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
