"""Arrays of non-negative masses, in the arithmetics that a structured factor is summed in.

A kind writes its sum once, with `+` and `*` and no subtraction. The engine runs it in logs, in
probabilities, as a series around alpha = 0, or with maxima for sums.
"""

import abc
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.numerics.elementary import exp, larger, log
from alphamp.numerics.folding import combine_all, fold
from alphamp.numerics.means import logsumexp
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD, is_dead

# Up to this many terms are written out one by one.
_WRITTEN_OUT = 16
_M = TypeVar("_M")


@dataclass_transform(frozen_default=True)
def _arrays(cls: type[_M]) -> type[_M]:
    """Lighter than a module: tracing one message makes thousands of these."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


@dataclasses.dataclass(frozen=True)
class Mass(abc.ABC):
    """Indexes and broadcasts like an array. Sums run along the first axis."""

    nothing: ClassVar[float] = 0.0
    values: jax.Array

    @abc.abstractmethod
    def __add__(self, other: Any) -> Self: ...

    @abc.abstractmethod
    def __mul__(self, other: Any) -> Self: ...

    @abc.abstractmethod
    def sum(self) -> Self:
        """The total, with a first axis of length one."""

    @abc.abstractmethod
    def others(self) -> Self:
        """For each entry, the total of the others."""

    @property
    def arrays(self) -> list[jax.Array]:
        return [self.values]

    def holding(self, arrays: Sequence[jax.Array]) -> Self:
        return type(self)(*arrays)

    def map(self, function: Callable, *more: Self) -> Self:
        """Apply a function that only moves entries about."""
        return self.holding(list(map(function, self.arrays, *(m.arrays for m in more))))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda x: x[index])

    def where(self, condition: Any, otherwise: Self | None = None) -> Self:
        """These masses where the condition holds, and elsewhere the others, or none."""
        if otherwise is None:
            return self.map(lambda x: jnp.where(condition, x, self.nothing))
        return self.map(functools.partial(jnp.where, condition), otherwise)

    def padded(self, before: int, after: int) -> Self:
        """With entries of no mass at the ends. A negative count removes entries."""
        edges = [(before, after, 0)] + [(0, 0, 0)] * (len(self.shape) - 1)
        return self.map(lambda x: lax.pad(x, jnp.asarray(self.nothing, x.dtype), edges))

    def shifted(self, places: int) -> Self:
        """Entry k moves to k + places."""
        places = max(-len(self), min(places, len(self)))
        return self.padded(places, -places)

    def joined(self, *more: Self, axis: int = 0) -> Self:
        return self.map(lambda *xs: jnp.concatenate(xs, axis), *more)

    def stored(self) -> Self:
        """The same, computed once however often it is read."""
        return self.map(materialise)

    def rescaled(self) -> Self:
        """Up to a factor along the first axis, which may keep more digits."""
        return self.stored()

    def accumulated(self, backward: bool = False) -> Self:
        """Running totals."""
        if len(self) <= _WRITTEN_OUT:
            for level in range((len(self) - 1).bit_length()):
                self = (self + self.shifted((-1 if backward else 1) << level)).stored()
            return self

        def step(total: Self, arrays: list[jax.Array]) -> tuple[Self, list[jax.Array]]:
            total += total.holding(arrays)
            return total, total.arrays

        return self.holding(lax.scan(step, self[0].where(False), self.arrays, reverse=backward)[1])

    def grouped(self, labels: np.ndarray, count: int) -> Self:
        """The totals of the entries labelled 0, 1, .., count - 1. Other labels are left out."""
        order = np.argsort(labels, kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(count + 1))
        sizes = np.diff(bounds)
        if sizes.sum() <= _WRITTEN_OUT and count <= _WRITTEN_OUT:
            terms = [[self[k : k + 1] for k in order[a:b]] for a, b in itertools.pairwise(bounds)]
            none = self[:1].where(False)
            totals = [combine_all(operator.add, own) if own else none for own in terms]
            return totals[0].joined(*totals[1:])
        # Groups are padded only to others of like size.
        bucket = np.log2(np.maximum(sizes, 1)).astype(int) // 2
        source, order, totals = self.padded(0, 1).stored(), np.append(order, len(labels)), []
        for members in (np.flatnonzero(bucket == b) for b in np.unique(bucket)):
            rank = np.arange(max(1, sizes[members].max()))[:, None]
            places = np.where(rank < sizes[members], bounds[members] + rank, -1)
            totals.append(source[order[places]].stored().sum()[0])
        return totals[0].joined(*totals[1:])[np.argsort(np.argsort(bucket, kind="stable"))]

    def _others(self, is_largest: jax.Array, remainder: Callable[[Self], Self]) -> Self:
        """Taking any entry but the largest out of the total loses no digits."""
        rest = self.where(~is_largest).sum().stored()
        return rest.where(is_largest, remainder(self.sum().stored()))


def _first_largest(x: jax.Array) -> jax.Array:
    x, place = lax.stop_gradient(x), lax.broadcasted_iota(x.dtype, x.shape, 0)
    top = materialise(fold(larger, x, 0))
    return place == materialise(fold(larger, jnp.where(x < top, -1, place), 0))


@_arrays
class Probabilities(Mass):
    def __add__(self, other: Any) -> Self:
        return self.map(jnp.add, other)

    def __mul__(self, other: Any) -> Self:
        return self.map(jnp.multiply, other)

    def sum(self) -> Self:
        return self.map(lambda x: fold(lax.add, x, 0))

    def others(self) -> Self:
        is_largest = self.values > 0.75 * self.sum().stored().values
        return self._others(is_largest, lambda total: total.map(jnp.subtract, self))


@_arrays
class Series(Probabilities):
    """Masses p, and beside them p * expm1(alpha * theta) / alpha, which is smooth through 0."""

    slopes: jax.Array
    alpha: jax.Array  # a scalar, or one a factor

    @property
    def arrays(self) -> list[jax.Array]:
        return [self.values, self.slopes]

    def holding(self, arrays: Sequence[jax.Array]) -> Self:
        return type(self)(arrays[0], arrays[1], self.alpha)

    def __mul__(self, other: Any) -> Self:
        tilted = self.values + self.alpha * self.slopes
        slopes = self.slopes * other.values + tilted * other.slopes
        values = jnp.broadcast_to(self.values * other.values, slopes.shape)
        return self.holding([values, slopes])


@_arrays
class Maxima(Mass):
    """Logs, of which a sum keeps the largest."""

    nothing: ClassVar[float] = DEAD

    def __add__(self, other: Any) -> Self:
        return self.map(larger, other)

    def __mul__(self, other: Any) -> Self:
        return self.map(jnp.add, other)

    def sum(self) -> Self:
        return self.map(lambda x: fold(larger, x, 0))

    def others(self) -> Self:
        return self._others(_first_largest(self.values), lambda total: total)

    def rescaled(self) -> Self:
        x = materialise(self.values)
        top = lax.stop_gradient(fold(larger, x, 0))
        return type(self)(materialise(jnp.where(is_dead(x), DEAD, x - top)))


@_arrays
class Logs(Maxima):
    def __add__(self, other: Any) -> Self:
        a, b = self.values, other.values
        top = larger(a, b)
        return type(self)(top + log(1 + exp(jnp.where(a > b, b, a) - top)))

    def sum(self) -> Self:
        return self[:1] + self[1:] if len(self) == 2 else self.map(lambda x: logsumexp(x, 0))

    def others(self) -> Self:
        is_largest = _first_largest(self.values)

        def remainder(total: jax.Array) -> jax.Array:
            share = exp(self.values - total)
            return total + log(1 - jnp.where(is_largest | (share > 0.75), 0.5, share))

        return self._others(is_largest, lambda total: total.map(remainder))
