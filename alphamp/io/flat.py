"""A graph as files hold it: a list of variables, and tables without padding."""

import itertools
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from alphamp.factors.table import Table
from alphamp.graph.expansion import expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.grouping import Shape, group_name
from alphamp.graph.names import Labels
from alphamp.io.limits import entries_problem
from alphamp.io.potentials import LARGEST_LOG, as_words
from alphamp.io.text import FormatError

_CHUNK = 2**16  # entries that are turned into text together


class Block(NamedTuple):
    """Factors whose tables have one shape."""

    scopes: np.ndarray  # (F, n)
    logs: np.ndarray  # (F, K1, .., Kn), or (1, K1, .., Kn) if they share it

    @property
    def shape(self) -> Shape:
        return self.logs.shape[1:]

    def factors(self) -> Iterator[tuple[list[int], list[str]]]:
        """Each scope, with its potentials as text; the last variable changes fastest."""
        words = self._words()
        tables = itertools.repeat(next(words)) if len(self.logs) == 1 else words
        return zip(self.scopes.tolist(), tables, strict=False)

    def _words(self) -> Iterator[list[str]]:
        size = math.prod(self.shape)
        step = max(_CHUNK // size, 1)
        for start in range(0, len(self.logs), step):
            words = as_words(self.logs[start : start + step])
            yield from (words[k : k + size] for k in range(0, len(words), size))


class FlatModel(NamedTuple):
    states: np.ndarray
    blocks: list[Block]  # the unaries too, where they are not all 0
    names: Labels | None
    state_names: tuple[Labels, ...] | None

    @property
    def factor_count(self) -> int:
        return sum(len(block.scopes) for block in self.blocks)

    def check_entries(self) -> None:
        """For the formats whose reader has a limit."""
        entries = sum(len(block.scopes) * math.prod(block.shape) for block in self.blocks)
        if problem := entries_problem(entries, "this model"):
            raise FormatError(f"{problem}. A .uai file has no such limit")

    def covered(self) -> "FlatModel":
        """With a table of ones for each variable that is in no factor."""
        is_free = np.ones(len(self.states), bool)
        for block in self.blocks:
            is_free[block.scopes] = False
        ones = np.zeros(self.states.max(), np.float32)
        extra = _unpadded(np.argwhere(is_free), ones, self.states)
        return self._replace(blocks=[*self.blocks, *extra])

    def warn_of_range(self) -> None:
        for block in self.blocks:
            peaks = block.logs.reshape(len(block.logs), -1).max(axis=1)
            for peak in peaks[np.isfinite(peaks) & (np.abs(peaks) > LARGEST_LOG)]:
                warnings.warn(
                    f"a table peaks at exp({peak:g}). alphamp reads that back exactly, but "
                    "programs that parse into float64 may see 0 or infinity",
                    stacklevel=5,
                )
                return


def flattened(graph: FactorGraph) -> FlatModel:
    """Structured kinds become tables, with any auxiliary variables after the graph's own."""
    tables = expanded(graph).graph
    states = tables.states.ravel()
    unary = np.asarray(tables.full_unary).reshape(len(states), -1)
    used = ((unary != 0) & (np.arange(tables.width) < states[:, None])).any(axis=1)
    # Short scopes were filled up with variables of one state, which a file does not need.
    is_kept = (states > 1) | (np.arange(len(states)) < graph.states.size)
    states, numbers = states * is_kept, np.cumsum(is_kept) - 1
    blocks = list(_unpadded(np.argwhere(used), unary[used], states))
    for group in tables.groups:
        blocks += _unpadded(group.scopes, np.asarray(group.log_table), states)
    blocks = [Block(numbers[block.scopes], block.logs) for block in blocks]
    names = tables.names and tuple(itertools.compress(tables.names, is_kept))
    labels = tables.state_names and tuple(itertools.compress(tables.state_names, is_kept))
    return FlatModel(states[is_kept], blocks, names, labels)


def _unpadded(scopes: np.ndarray, logs: np.ndarray, states: np.ndarray) -> Iterator[Block]:
    """A variable with a state count of 0 is fixed at its first state, and left out."""
    is_shared = logs.ndim == scopes.shape[1]
    for shape, rows in _rows_by_shape(states[scopes]):
        real = logs[(..., *(slice(count) if count else 0 for count in shape))]
        yield Block(scopes[rows][:, np.flatnonzero(shape)], real[None] if is_shared else real[rows])


def _rows_by_shape(shapes: np.ndarray) -> list[tuple[Shape, np.ndarray]]:
    """Each distinct row and the numbers of its copies, in order of first appearance."""
    order = np.lexsort(shapes.T) if shapes.size else np.arange(len(shapes))
    changes = np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1
    groups = sorted(filter(len, np.split(order, changes)), key=lambda rows: rows[0])
    return [(tuple(shapes[rows[0]].tolist()), rows) for rows in groups]


def assembled(model: FlatModel) -> FactorGraph:
    """From blocks of distinct shapes. Those on one variable are summed into `unary`."""
    unary, groups = np.zeros((len(model.states), model.states.max())), {}
    for block in model.blocks:
        if len(block.shape) == 1:
            np.add.at(unary[:, : block.shape[0]], block.scopes[:, 0], block.logs)
        else:
            groups[group_name(block.shape)] = Table(block.scopes, block.logs)
    return FactorGraph(unary, model.states, groups, model.names, model.state_names)


class Scopes(NamedTuple):
    """The variables of all factors, end to end."""

    variables: np.ndarray
    arities: np.ndarray

    def by_arity(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of the factors of one arity, and their scopes as rows."""
        starts = np.cumsum(self.arities) - self.arities
        for arity in np.unique(self.arities):
            numbers = np.flatnonzero(self.arities == arity)
            yield numbers, self.variables[starts[numbers, None] + np.arange(arity)]


def gathered(
    states: np.ndarray, scopes: Scopes, logs: np.ndarray, starts: np.ndarray
) -> list[Block]:
    """Blocks of the tables in `logs`, each from its start, with the last variable fastest."""
    by_first_factor = {}
    for numbers, variables in scopes.by_arity():
        for shape, rows in _rows_by_shape(states[variables]):
            windows = np.lib.stride_tricks.sliding_window_view(logs, math.prod(shape))
            tables = windows[starts[numbers[rows]]].reshape(-1, *shape)
            by_first_factor[numbers[rows[0]]] = Block(variables[rows].astype(np.int32), tables)
    return [by_first_factor[number] for number in sorted(by_first_factor)]
