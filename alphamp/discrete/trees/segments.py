"""Cutting a long chain into segments, which run side by side as further lanes."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.trees.semirings import SCALED, Semiring

# Segments multiply the work by the number of states, and add to the compilation.
_SHORTEST_SEGMENTED = 16384
_SEGMENT_LANES = 128


@dataclass(frozen=True)
class Segments:
    """How a chain is cut. Segment s of member m is lane s * members + m."""

    length: int
    count: int
    members: int

    @classmethod
    def suited_to(cls, length: int, states: int, members: int, ring: Semiring) -> "Segments":
        most = _SEGMENT_LANES // members
        pays = states <= (8 if ring is SCALED else 4) and most >= 2 * states
        if length < _SHORTEST_SEGMENTED or not pays:
            return cls(length, 1, members)
        return cls(length, math.ceil(length / math.ceil(length / most)), members)

    @property
    def steps(self) -> int:
        return math.ceil(self.length / self.count)

    def cut(self, x: jax.Array) -> jax.Array:
        """From one entry a variable or a link, padded with zeros, to (steps, .., lanes)."""
        x = jnp.pad(x, [(0, self.count * self.steps - len(x))] + [(0, 0)] * (x.ndim - 1))
        if self.count == 1:
            return x
        x = jnp.broadcast_to(x, (*x.shape[:-1], self.members))
        return self.as_lanes(x.reshape(self.count, self.steps, *x.shape[1:]))

    def repeated(self, x: jax.Array) -> jax.Array:
        """What all steps share, for each lane."""
        return x if x.shape[-1] == 1 else jnp.tile(x, self.count)

    def joined(self, x: jax.Array) -> jax.Array:
        return x if self.count == 1 else lax.collapse(self.by_segment(x), 0, 2)[: self.length]

    def as_lanes(self, x: jax.Array) -> jax.Array:
        return lax.collapse(jnp.moveaxis(x, 0, -2), x.ndim - 2)

    def by_segment(self, x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x.reshape(*x.shape[:-1], self.count, self.members), -2, 0)

    def has_next(self) -> jax.Array:
        """(steps, lanes): whether a real variable follows."""
        first = jnp.repeat(jnp.arange(self.count) * self.steps, self.members)
        return first + jnp.arange(self.steps)[:, None] < self.length - 1
