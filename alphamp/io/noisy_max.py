"""Conditional tables that list one row for each cause."""

from collections.abc import Sequence

import numpy as np


def cause_rows(sides: Sequence[int]) -> list[np.ndarray]:
    """For each parent, the flat numbers of the rows in which every other parent is in state 0."""
    strides = np.cumprod([1, *sides[:0:-1]])[::-1]
    return [stride * np.arange(side) for side, stride in zip(sides, strides, strict=False)]


def noisy_max(rows: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """The (rows, states) table that the `cause_rows` of `rows` imply.

    Each parent that is not in state 0 draws a state from its own row. The child takes the highest.
    """
    at_most = np.ones((1, rows.shape[1]))
    for numbers in cause_rows(sides):
        own = np.cumsum(rows[numbers], axis=1)
        own /= own[:, -1:]
        own[0] = 1
        at_most = (at_most[:, None] * own).reshape(-1, rows.shape[1])
    return np.diff(at_most, prepend=0)
