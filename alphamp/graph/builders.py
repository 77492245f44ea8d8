"""Scopes of common graphs."""

import math
import operator
from collections.abc import Sequence

import numpy as np


def grid_edges(shape: Sequence[int]) -> np.ndarray:
    """(F, 2) flat indices, in C order, of the neighbouring cells of a grid of any dimension.

    The edges along the first axis come first, and each edge names its lower cell first.

    >>> grid_edges((2, 2)).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    sides = [operator.index(side) for side in np.atleast_1d(shape)]
    if not sides or min(sides) < 1 or math.prod(sides) >= 2**31:
        raise ValueError(f"a grid needs positive sides and under 2**31 cells, not shape {shape}")
    cells = np.arange(math.prod(sides), dtype=np.int32).reshape(sides)
    ends = [(np.delete(cells, -1, axis), np.delete(cells, 0, axis)) for axis in range(len(sides))]
    return np.concatenate([np.stack([low.ravel(), high.ravel()], axis=1) for low, high in ends])
