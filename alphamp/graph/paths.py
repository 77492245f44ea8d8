"""Recognising a chain: one group of pairs that links each variable to the next, in flat order."""

import functools
from typing import NamedTuple

import numpy as np

from alphamp.graph.structure import Structure


class Path(NamedTuple):
    group: int
    factors: np.ndarray | None  # the factor that links t to t + 1; None if that is factor t
    is_reversed: bool  # whether the scopes are (t + 1, t)


@functools.lru_cache(maxsize=64)
def find_path(structure: Structure) -> Path | None:
    """Factors on one variable or none may come on top, in groups of their own."""
    linking = [n for n, group in enumerate(structure.groups) if group.size and group.arity > 1]
    links = len(structure.states) - 1
    if structure.contracted:
        return None
    if len(linking) != 1 or (scopes := structure.groups[linking[0]].scopes).shape != (links, 2):
        return None
    strides, earlier = scopes[:, 1] - scopes[:, 0], scopes.min(axis=1)
    if abs(strides[0]) != 1 or (strides != strides[0]).any() or np.bincount(earlier).max() > 1:
        return None
    is_ordered = (np.diff(earlier) > 0).all()
    return Path(linking[0], None if is_ordered else np.argsort(earlier), bool(strides[0] < 0))


def is_chain(structure: Structure) -> bool:
    return find_path(structure) is not None
