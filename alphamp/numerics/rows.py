"""Two-dimensional arrays that hold one vector over states for each of many rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.elementary import larger
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import materialise


@dataclass(frozen=True)
class Rows:
    """Which way such arrays lie. Code that goes through this class serves both ways.

    The last axis is the one that vectorises: it should be the rows if the states are few.
    """

    state_axis: int

    @property
    def row_axis(self) -> int:
        return 1 - self.state_axis

    def oriented(self, x: jax.Array) -> jax.Array:
        """From (..., rows, states) to this orientation, or back."""
        return x if self.state_axis == 1 else jnp.swapaxes(x, -1, -2)

    def per_row(self, values: jax.Array) -> jax.Array:
        """A scalar, or one value a row, ready to broadcast over states."""
        return jnp.expand_dims(values, self.state_axis) if values.ndim else values

    def part(self, x: jax.Array, start: int, count: int) -> jax.Array:
        return lax.slice_in_dim(x, start, start + count, axis=self.row_axis)

    def join(self, parts: Sequence[jax.Array]) -> jax.Array:
        return jnp.concatenate(parts, self.row_axis)

    def resized(self, x: jax.Array, width: int, fill: float) -> jax.Array:
        """`x` with its states cut or padded to `width`."""
        edges = [(0, 0, 0), (0, 0, 0)]
        edges[self.state_axis] = (0, width - x.shape[self.state_axis], 0)
        return lax.pad(x, jnp.asarray(fill, x.dtype), edges)

    def sum(self, x: jax.Array) -> jax.Array:
        return resize(x, self.state_axis, 1)

    def max(self, x: jax.Array) -> jax.Array:
        return fold(larger, x, self.state_axis)

    def minus(self, x: jax.Array, per_row: jax.Array) -> jax.Array:
        return x - resize(per_row, self.state_axis, x.shape[self.state_axis])

    def peak_at_zero(self, x: jax.Array) -> jax.Array:
        """`x` less each row's maximum."""
        return _peak_at_zero(self, x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _peak_at_zero(rows: Rows, x: jax.Array) -> jax.Array:
    return x - materialise(rows.max(x))


@_peak_at_zero.defjvp
def _peak_at_zero_jvp(rows: Rows, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    peaked = _peak_at_zero(rows, *primals)
    ties = (peaked == 0).astype(peaked.dtype)
    count = rows.sum(ties)
    return peaked, rows.minus(tangents[0], summed_product(ties, tangents[0], count.shape) / count)
