"""libDAI's factor graphs: sparse tables on numbered variables, the first of them fastest."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.flat import Block, FlatModel, Scopes, assembled, flattened, gathered
from alphamp.io.footer import footer, footer_names
from alphamp.io.limits import entries_problem, unary_problem
from alphamp.io.potentials import as_logs
from alphamp.io.tokens import Tokens

_LABEL = re.compile(r"0|[1-9][0-9]{0,17}")


def read_model(path: Path) -> FactorGraph:
    tokens = Tokens(path)
    states: dict[int, int] = {}
    scopes, starts, places, positions = [], [0], [], []
    for number in range(tokens.integer("the number of factors")):
        scope = _read_scope(tokens, number, states)
        size = math.prod(states[label] for label in scope)
        if problem := entries_problem(starts[-1] + size, f"factor {number}"):
            raise tokens.error(problem)
        indices = _read_indices(tokens, number, size)
        places += [starts[-1] + index for index in indices]
        positions += range(tokens.position - 2 * len(indices) + 1, tokens.position, 2)
        scopes.append(scope)
        starts.append(starts[-1] + size)
    tokens.expect_end(f"the {len(scopes)} factors that the file declares")
    if not states:
        raise tokens.error("the model has no variables")
    labels = sorted(states)
    counts = np.array([states[label] for label in labels])
    if problem := unary_problem(counts.tolist()):
        raise tokens.error(problem)

    logs = np.full(starts[-1], -np.inf)
    logs[places] = given = as_logs([tokens.items[position] for position in positions])
    for k in np.flatnonzero(np.isnan(given)):
        number = np.searchsorted(starts, places[k], side="right") - 1
        raise tokens.bad_entry(f"factor {number}", positions[k])
    backward = np.array([label for scope in scopes for label in reversed(scope)], np.int64)
    ragged = Scopes(np.searchsorted(labels, backward), np.array(list(map(len, scopes))))
    blocks = list(map(_reversed, gathered(counts, ragged, logs, np.array(starts))))
    names = None if labels[-1] == len(labels) - 1 else tuple(map(str, labels))
    return assembled(FlatModel(counts, blocks, *footer_names(tokens, counts, names)))


def _read_scope(tokens: Tokens, number: int, states: dict[int, int]) -> list[int]:
    """The labels of a factor's variables, whose state counts go into `states`."""
    scope = tokens.scope(number)
    counts = tokens.integers(len(scope), f"the state counts of factor {number}")
    for label, count in zip(scope, counts, strict=True):
        if count == 0:
            raise tokens.error(f"variable {label} has no states")
        if states.setdefault(label, count) != count:
            raise tokens.error(
                f"variable {label} has {count} states in factor {number}, "
                f"but {states[label]} in an earlier one"
            )
    return scope


def _read_indices(tokens: Tokens, number: int, size: int) -> list[int]:
    what = f"the entries of factor {number}"
    count = tokens.integer(f"the number of {what}")
    if count > size:
        raise tokens.error(f"factor {number} declares {count} entries, but its table has {size}")
    start, indices = tokens.position, tokens.integers(count, what, step=2)
    seen = set()
    for k, index in enumerate(indices):
        if index >= size or index in seen:
            problem = "twice" if index in seen else f"but its entries are 0 to {size - 1}"
            raise tokens.error(f"factor {number} lists entry {index} {problem}", start + 2 * k)
        seen.add(index)
    return indices


def _reversed(block: Block) -> Block:
    """The same factors, with their variables in the opposite order."""
    return Block(block.scopes[:, ::-1], np.moveaxis(block.logs.T, -1, 0))


def model_text(graph: FactorGraph) -> Iterator[str]:
    model = flattened(graph).covered()  # a variable exists only through its factors
    model.check_entries()
    model.warn_of_range()
    labels = _labels(model)
    yield f"{model.factor_count}\n"
    for block in model.blocks:
        counts = " ".join(map(str, block.shape))
        for backward, words in _reversed(block).factors():
            scope = " ".join(str(labels[variable]) for variable in reversed(backward))
            entries = [f"{index} {word}\n" for index, word in enumerate(words) if word != "0"]
            yield f"\n{len(backward)}\n{scope}\n{counts}\n{len(entries)}\n{''.join(entries)}"
    yield from footer(model.names, model.state_names)


def _labels(model: FlatModel) -> list[int]:
    """Names that are rising numbers, as labels with gaps are read, serve as labels again."""
    labels = [int(name) for name in model.names or () if _LABEL.fullmatch(name)]
    is_usable = len(labels) == len(model.states) and labels == sorted(labels)
    return labels if is_usable else list(range(len(model.states)))
