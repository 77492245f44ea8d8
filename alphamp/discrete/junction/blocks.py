"""One contraction in NumPy, cut into blocks that fit the cache and have long inner loops.

Broadcasting over twenty axes of length two would spend its time between the loops.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Axes = tuple[int, ...]

_SMALL = 2048
_INNER = 512
_LONG_ENOUGH = 32
_BLOCK = 2**17


class Semiring(NamedTuple):
    times: np.ufunc
    plus: np.ufunc
    total: Callable[[np.ndarray, Axes], np.ndarray]  # may overwrite its argument


def _log_total(terms: np.ndarray, axes: Axes) -> np.ndarray:
    top = terms.max(axes, keepdims=True)
    terms -= top
    # Denormal results are slow.
    np.exp(np.maximum(terms, -700, out=terms), out=terms)
    return np.log(terms.sum(axes)) + top.squeeze(axes)


SUM = Semiring(np.multiply, np.add, np.add.reduce)
LOG_SUM = Semiring(np.add, np.logaddexp, _log_total)
MAX = Semiring(np.add, np.maximum, np.maximum.reduce)


def contract(semiring: Semiring, a: np.ndarray, b: np.ndarray, summed: Axes) -> np.ndarray:
    """The product of two arrays of one rank, totalled over some axes and raveled."""
    if a.size * b.size > _SMALL and math.prod(shape := np.maximum(a.shape, b.shape)) > _SMALL:
        return _in_blocks(semiring, a, b, tuple(shape.tolist()), summed)
    terms = semiring.times(a, b)
    return (semiring.total(terms, summed) if summed else terms).ravel()


def _in_blocks(
    semiring: Semiring, a: np.ndarray, b: np.ndarray, shape: Axes, summed: Axes
) -> np.ndarray:
    def size(axes: list[int]) -> int:
        return math.prod(shape[axis] for axis in axes)

    # The trailing axes are gathered into two: those that are kept, and those that are summed.
    split = max(k for k in range(len(shape)) if math.prod(shape[k:]) >= _INNER)
    inner = range(split, len(shape))
    kept, lost = [k for k in inner if k not in summed], [k for k in inner if k in summed]
    kept_last = size(kept) >= min(_LONG_ENOUGH, size(lost))
    first, last = (lost, kept) if kept_last else (kept, lost)

    def gatherer(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        places = np.arange(math.prod(x.shape[split:])).reshape(x.shape[split:])
        places = places.transpose([axis - split for axis in first + last])
        sides = [[shape[axis] for axis in side] for side in (first, last)]
        present = [any(x.shape[axis] > 1 for axis in side) for side in (first, last)]
        sides = [side if p else [1] * len(side) for side, p in zip(sides, present, strict=True)]
        places = np.broadcast_to(places, sides[0] + sides[1]).reshape(math.prod(sides[0]), -1)
        if (places.ravel() == np.arange(places.size)).all():
            return lambda block: block.reshape(*block.shape[:-1], *places.shape)
        return lambda block: block.take(places, axis=-1, mode="clip")

    looped, block = [], math.prod(shape)
    for axis in sorted(range(split), key=summed.__contains__):
        if block > _BLOCK:
            looped.append(axis)
            block //= shape[axis]
    outer = [axis for axis in range(split) if axis not in looped]
    block_summed = [place for place, axis in enumerate(outer) if axis in summed]
    block_summed += [len(outer) + (not kept_last)] if lost else []

    def by_block(x: np.ndarray) -> np.ndarray:
        x = x.reshape(*x.shape[:split], -1).transpose([*looped, *outer, split])
        return np.broadcast_to(x, (*(shape[axis] for axis in looped), *x.shape[len(looped) :]))

    result = np.empty([*(1 if k in summed else shape[k] for k in range(split)), size(kept)])
    targets = result.transpose([*looped, *outer, split])
    operands = [(by_block(x), gatherer(x)) for x in (a, b)]
    for place in np.ndindex(*(shape[axis] for axis in looped)):
        left, right = (gather(x[place]) for x, gather in operands)
        part = _contract_block(semiring, left, right, block_summed)
        home = tuple(0 if axis in summed else k for axis, k in zip(looped, place, strict=True))
        target = targets[home]
        if home == place:
            target[...] = part.reshape(target.shape)
        else:
            semiring.plus(target, part.reshape(target.shape), out=target)
    return result.ravel()


def _contract_block(
    semiring: Semiring, a: np.ndarray, b: np.ndarray, summed: list[int]
) -> np.ndarray:
    if not summed:
        return semiring.times(a, b)
    if semiring is SUM:
        axes = list(range(a.ndim))
        return np.einsum(a, axes, b, axes, [axis for axis in axes if axis not in summed])
    return semiring.total(semiring.times(a, b), tuple(summed))
