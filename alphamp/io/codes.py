"""Graphs of parity checks, in alist files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alphamp.factors.logic import Parity
from alphamp.graph.builders import parity_code
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.alist import matrix_text, read_matrix
from alphamp.io.footer import footer, footer_names
from alphamp.io.limits import size_problem
from alphamp.io.text import FormatError
from alphamp.io.tokens import Tokens


def read_model(path: Path) -> FactorGraph:
    tokens = Tokens(path)
    matrix = read_matrix(tokens)
    weights = np.diff(matrix.indptr)
    widest = int(weights.max(initial=0))  # to which every scope is padded
    if problem := size_problem(
        len(weights) * widest, f"{len(weights)} checks of up to {widest} bits"
    ):
        raise tokens.error(problem, 0)
    code = parity_code(matrix)
    return FactorGraph(code.unary, None, code.factors, *footer_names(tokens, code.states))


def model_text(graph: FactorGraph) -> Iterator[str]:
    from scipy.sparse import coo_array  # slow to import, which other formats need not pay

    for name, group in graph.factors.items():
        if type(group) is not Parity:
            raise _refusal(f"group {name!r} is a {type(group).__name__}")
    for variable in np.flatnonzero(graph.states != 2):
        raise _refusal(f"variable {variable} has {graph.states.flat[variable]} states")
    for variable in np.flatnonzero(np.asarray(graph.full_unary)[..., :2].any(axis=-1)):
        raise _refusal(f"variable {variable} has a unary or is observed")
    checks, bits, count = [np.zeros(0, int)], [np.zeros(0, int)], 0
    for group in graph.groups:
        checks.append(count + np.nonzero(group.scopes >= 0)[0])
        bits.append(group.scopes[group.scopes >= 0])
        count += len(group.scopes)
    places = np.concatenate(checks), np.concatenate(bits)
    yield from matrix_text(coo_array((np.ones(len(places[0])), places), (count, graph.states.size)))
    yield from footer(graph.names, graph.state_names)


def _refusal(cause: str) -> FormatError:
    return FormatError(
        f"alist holds only Parity factors on bits, and {cause}. A .uai or .fg file holds any graph"
    )
