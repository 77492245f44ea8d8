"""Cutting the variables into chunks that share no factor, and that pad well to one shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphamp.graph.colouring import colours, depths, neighbours
from alphamp.graph.structure import Structure

# Costs are in table entries. A larger chunk than this leaves the cache.
_LARGEST_CHUNK = 300_000
_KERNEL_COST = 1_000
_LEAST_WAVE_COST = 10_000
# News crosses this many layers of a deep graph in a sweep, where colours would carry it over two.
_LONGEST_WAVE = 128


class Load(NamedTuple):
    """A kernel's work: the variable and the cost of each of its edges."""

    variables: np.ndarray
    costs: np.ndarray


class Seating(NamedTuple):
    seats: np.ndarray  # each item's position in its chunk
    items: np.ndarray  # (chunks, seats), with -1 for padding


def seat(chunk: np.ndarray, chunks: int, spare: int = 0) -> Seating:
    """Lay items out by their chunk, with at least `spare` empty seats in each."""
    counts = np.bincount(chunk, minlength=chunks)
    seats = np.empty(len(chunk), int)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    seats[np.argsort(chunk, kind="stable")] = np.arange(len(chunk)) - starts
    items = np.full((chunks, counts.max() + spare), -1)
    items[chunk, seats] = np.arange(len(chunk))
    return Seating(seats, items)


def choose_chunks(structure: Structure, loads: Sequence[Load]) -> np.ndarray:
    """Each variable's chunk: pieces of colour classes, which on a large graph advance as waves."""
    colour = colours(structure).astype(int)
    work = np.full(len(colour), float(structure.width))
    for load in loads:
        work += np.bincount(load.variables, load.costs, len(work))

    def cost(chunk: np.ndarray) -> float:
        longest = sum(np.bincount(chunk[load.variables], load.costs).max() for load in loads)
        longest += structure.width * np.bincount(chunk).max()
        return (chunk.max() + 1) * (longest + _KERNEL_COST * (1 + len(loads)))

    def cheapest_split(sets: np.ndarray) -> np.ndarray:
        totals = np.bincount(sets, work)
        # Dealing the variables out in order of their work gives each piece a like mixture.
        rank = np.empty(len(sets), int)
        rank[np.lexsort((work, sets))] = np.arange(len(sets))
        largest = max(min(totals.max(), _LARGEST_CHUNK), work.max())

        def split(size: float) -> np.ndarray:
            pieces = np.maximum(np.ceil(totals / size).astype(int), 1)
            chunk = (np.cumsum(pieces) - pieces)[sets] + rank % pieces[sets]
            return (np.cumsum(np.bincount(chunk) > 0) - 1)[chunk]

        return min((split(largest / parts) for parts in (1, 2, 3, 5, 8)), key=cost)

    plain = cheapest_split(colour)
    period = min(_LONGEST_WAVE, int(work.sum()) // _LEAST_WAVE_COST)
    if period < 4:
        return plain
    # With an even period, a wave through a bipartite graph has one colour.
    layer = depths(neighbours(structure)) % (period - period % 2)
    waves = cheapest_split(layer * (colour.max() + 1) + colour)
    return waves if cost(waves) < 1.5 * cost(plain) else plain
