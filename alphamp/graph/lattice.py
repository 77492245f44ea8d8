"""Recognising a grid of two dimensions: one group of pairs that links all neighbours once."""

import functools
from typing import NamedTuple

import numpy as np

from alphamp.graph.structure import Structure


class Lattice(NamedTuple):
    """The number of each cell's factor toward the next column and the next row; -1 for none."""

    right: np.ndarray
    down: np.ndarray


@functools.lru_cache(maxsize=16)
def find_lattice(structure: Structure) -> Lattice | None:
    if len(structure.groups) != 1 or structure.groups[0].arity != 2:
        return None
    ends, cells = structure.groups[0].scopes.T, len(structure.states)
    first, stride = np.minimum(*ends), np.abs(ends[0] - ends[1])
    columns = int(stride.max(initial=1))
    rows, is_down = cells // columns, stride == columns
    if columns < 2 or cells % columns or len(first) != 2 * cells - rows - columns:
        return None
    factors = np.full((2, cells), -1, np.int32)
    factors[is_down.astype(int), first] = np.arange(len(first))
    right, down = factors.reshape(2, rows, columns)
    is_whole = (is_down | (stride == 1)).all() and min(right[:, :-1].min(), down[:-1].min()) >= 0
    return Lattice(right, down) if is_whole else None
