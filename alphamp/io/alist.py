"""Parity-check matrices in MacKay's alist format."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from alphamp.io.atomic import write_text
from alphamp.io.text import AnyPath
from alphamp.io.tokens import Tokens

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class _Side(NamedTuple):
    """The bits or the checks. Each lists its neighbours on the other side."""

    noun: str
    weights: np.ndarray


class _Links(NamedTuple):
    owners: np.ndarray
    neighbours: np.ndarray
    positions: np.ndarray  # of the tokens


def read_alist(path: AnyPath) -> "csr_array":
    """The (checks, bits) matrix of 0 and 1 in an alist file, zero-padded or not, plain or `.gz`."""
    return read_matrix(Tokens(Path(path)))


def read_matrix(tokens: Tokens) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import, which other formats need not pay

    sizes = tokens.integers(2, "the numbers of bits and checks")
    if sizes[0] == 0:
        raise tokens.error("the code has no bits")
    largest = tokens.integers(2, "the largest weights")
    bits = _read_side(tokens, "bit", sizes[0], min(largest[0], sizes[1]))
    checks = _read_side(tokens, "check", sizes[1], min(largest[1], sizes[0]))
    count = int(bits.weights.sum())
    if count != checks.weights.sum():
        raise tokens.error(
            f"the weights of the bits sum to {count}, those of the checks to {checks.weights.sum()}"
        )

    start = tokens.position
    numbers = np.array(tokens.integers(tokens.remaining, "a list of neighbours"), np.int64)
    filled = np.flatnonzero(numbers)  # zeros are padding
    if len(filled) < 2 * count:
        raise tokens.error(
            f"the file ends early: the weights promise {2 * count} entries, {len(filled)} follow"
        )
    if len(filled) > 2 * count:
        extra = filled[2 * count]
        raise tokens.error(f"{numbers[extra]} is left over after the last check", start + extra)
    by_bit, by_check = (
        _links(tokens, own, other, numbers[part], start + part)
        for own, other, part in ((bits, checks, filled[:count]), (checks, bits, filled[count:]))
    )
    keys = by_bit.neighbours * sizes[0] + by_bit.owners
    for k in np.flatnonzero(
        ~np.isin(by_check.owners * sizes[0] + by_check.neighbours, keys)
    ).tolist():
        check, bit = by_check.owners[k] + 1, by_check.neighbours[k] + 1
        problem = f"check {check} lists bit {bit}, but that bit does not list the check"
        raise tokens.error(problem, by_check.positions[k])
    places = (by_check.owners.astype(np.int32), by_check.neighbours.astype(np.int32))
    return csr_array((np.ones(count, np.int32), places), shape=sizes[::-1])


def _read_side(tokens: Tokens, noun: str, count: int, largest: int) -> _Side:
    weights = np.array(tokens.integers(count, f"the weights of the {noun}s"), np.int64)
    for k in np.flatnonzero(weights > largest).tolist():
        problem = f"{noun} {k + 1} has weight {weights[k]}, but the header allows {largest}"
        raise tokens.error(problem, tokens.position - count + k)
    return _Side(noun, weights)


def _links(
    tokens: Tokens, own: _Side, other: _Side, numbers: np.ndarray, positions: np.ndarray
) -> _Links:
    owners, limit = np.repeat(np.arange(len(own.weights)), own.weights), len(other.weights)

    def error(k: int, problem: str) -> ValueError:
        listed = f"{own.noun} {owners[k] + 1} lists {other.noun} {numbers[k]}"
        return tokens.error(listed + problem, positions[k])

    for k in np.flatnonzero(numbers > limit).tolist():
        raise error(k, f", out of range: the {other.noun}s are 1 to {limit}")
    keys = owners * limit + numbers - 1
    order = np.argsort(keys, kind="stable")
    for k in order[1:][np.diff(keys[order]) == 0]:
        raise error(k, " twice")
    return _Links(owners, numbers - 1, positions)


def write_alist(matrix: Any, path: AnyPath) -> None:
    """Save a (checks, bits) matrix of 0 and 1, dense or SciPy sparse, with zero-padded lists."""
    write_text(Path(path), matrix_text(matrix))


def matrix_text(matrix: Any) -> Iterator[str]:
    from scipy.sparse import csr_array, issparse

    matrix = matrix if issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"a parity-check matrix has shape (checks, bits), not {matrix.shape}")
    rows = csr_array(matrix, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    for value in rows.data[rows.data != 1]:
        raise ValueError(f"a parity-check matrix holds only 0 and 1, not {value}")
    return (" ".join(map(str, line)) + "\n" for line in _lines(rows))


def _lines(rows: "csr_array") -> Iterator[list[int]]:
    sides = (rows.tocsc(), rows)
    weights = [np.diff(side.indptr) for side in sides]
    largest = [int(own.max(initial=0)) for own in weights]
    yield from ([len(own) for own in weights], largest, *(own.tolist() for own in weights))
    for side, width in zip(sides, largest, strict=True):
        for start, stop in zip(side.indptr[:-1], side.indptr[1:], strict=True):
            yield (side.indices[start:stop] + 1).tolist() + [0] * (width - (stop - start))
