"""The index arrays that carry values between a sparse graph's variables and its factors."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from alphamp.factors.arrays import FrozenIndices
from alphamp.numerics.primitives import materialise, on_device

# A running sum of more terms loses digits in float32, so a hub's messages are summed in bins.
_LARGEST_PLAIN_SUM = 128


class Wiring(eqx.Module):
    """The bins are the variables, then one for padding, then those that hubs need."""

    bins: tuple[jax.Array, ...]  # (arity, F) for each group
    owners: jax.Array  # the variable of each further bin
    degrees: jax.Array
    parts: jax.Array  # the connected part of each variable
    factor_parts: tuple[jax.Array, ...] | None  # None if there is only one
    part_count: int = eqx.field(static=True)
    is_padded: tuple[bool, ...] = eqx.field(static=True)

    def spread(self, values: jax.Array, padding: float) -> list[jax.Array]:
        """Each variable's value at each of its factors."""
        binned = jnp.concatenate([values, jnp.full(1, padding, values.dtype), values[self.owners]])
        binned = materialise(binned)
        return [binned.at[bins].get(mode="promise_in_bounds") for bins in self.bins]

    def collect(self, values: Sequence[jax.Array], start: jax.Array) -> jax.Array:
        """`start` plus the sum at each variable."""
        size = len(start)
        binned = jnp.pad(start, (0, 1 + len(self.owners)))
        for bins, own in zip(self.bins, values, strict=True):
            binned = binned.at[bins.ravel()].add(own.ravel(), mode="promise_in_bounds")
        return binned[:size].at[self.owners].add(binned[size + 1 :])

    def part_sums(self, by_variable: jax.Array, by_factor: Sequence[jax.Array]) -> jax.Array:
        if self.factor_parts is None:
            return sum((own.sum() for own in by_factor), by_variable.sum())[None]
        sums = jax.ops.segment_sum(by_variable, self.parts, self.part_count)
        for parts, own in zip(self.factor_parts, by_factor, strict=True):
            sums = sums.at[parts].add(own)
        return sums

    def from_parts(self, values: jax.Array) -> list[jax.Array]:
        """Each part's value at its factors."""
        if self.factor_parts is None:
            return [values] * len(self.bins)
        return [values[parts] for parts in self.factor_parts]


@functools.lru_cache(maxsize=8)
def wire(size: int, groups: tuple[FrozenIndices, ...]) -> Wiring:
    scopes = [group.array for group in groups]
    flat = np.concatenate([np.zeros(0, np.int32), *(own.T.ravel() for own in scopes)])
    degrees = np.bincount(flat + 1, minlength=size + 1)[1:]
    bins, owners = _binned(flat, degrees)
    pieces = np.split(bins, np.cumsum([own.size for own in scopes]))
    bins = tuple(piece.reshape(own.shape[::-1]) for piece, own in zip(pieces, scopes, strict=False))

    leaders = [own.max(1) for own in scopes]
    links = np.concatenate([flat[:0], *map(np.tile, leaders, (own.shape[1] for own in scopes))])
    ends = links, np.where(flat < 0, links, flat)
    count, parts = connected_components(sparse.coo_array((flat >= 0, ends), (size, size)), False)
    factor_parts = tuple(parts[own] for own in leaders) if count > 1 else None
    arrays: tuple[Any, Any, Any, Any, Any] = on_device(
        (bins, owners, degrees.astype(np.int32), parts, factor_parts)
    )
    # Rounded up, so that graphs of one shape share a compilation.
    rounded = 1 << int(count - 1).bit_length()
    return Wiring(*arrays, rounded, tuple(bool((own < 0).any()) for own in scopes))


def _binned(flat: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hub deals its messages round about sqrt(degree) bins."""
    size = len(degrees)
    counts = np.where(degrees > _LARGEST_PLAIN_SUM, np.sqrt(degrees).astype(np.int32), 0)
    bins = np.where(flat < 0, size, flat)
    places = np.flatnonzero(np.pad(counts, (0, 1))[bins])
    hubs = bins[places]
    # Hashed, because a regular graph would send every message of a hub to the same bin.
    dealt = (places * 0.6180339887498949 % 1 * counts[hubs]).astype(np.int32)
    bins[places] = size + 1 + (np.cumsum(counts) - counts)[hubs] + dealt
    return bins.astype(np.int32), np.repeat(np.arange(size, dtype=np.int32), counts)
