"""Factors that allow only a list of configurations."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices
from alphamp.factors.kind import Extent, Hidden, Kind, extent_of
from alphamp.factors.listing import listed_messages, unlisted
from alphamp.factors.masses import Mass
from alphamp.factors.weights import Weigh


class Configurations(Kind):
    """Only the listed configurations are allowed. Factor marginals are (F, C).

    Args:
        scopes: (F, n) flat indices of each factor's variables.
        allowed: (C, n) distinct rows of states, the same for every factor.
        log_potentials: (C,) or (F, C), one for each row; zero by default.
    """

    ranks: ClassVar[dict[str, int]] = {"log_potentials": 1}
    statistic: ClassVar[str | None] = "log_potentials"
    log_potentials: jax.Array
    allowed: FrozenIndices = eqx.field(static=True)

    def __init__(
        self, scopes: ArrayLike, allowed: ArrayLike, log_potentials: ArrayLike | None = None
    ) -> None:
        self.allowed = FrozenIndices(allowed, "allowed")
        rows = self.allowed.array
        if rows.ndim != 2 or not rows.size or rows.min() < 0:
            raise ValueError(
                f"allowed must be (configurations, arity) states from 0 up, with at least one "
                f"row; it has shape {rows.shape}"
            )
        if len(np.unique(rows, axis=0)) < len(rows):
            raise ValueError("allowed lists a configuration twice")
        zeros = np.zeros(len(rows))
        super().__init__(scopes, log_potentials=zeros if log_potentials is None else log_potentials)

    def problem(self, counts: np.ndarray) -> str | None:
        rows, shape = self.allowed.array, self.log_potentials.shape
        if rows.shape[1] != counts.shape[1]:
            return f"allowed has {rows.shape[1]} columns, but the scopes have {counts.shape[1]}"
        if shape not in ((len(rows),), (len(counts), len(rows))):
            wanted = f"{(len(rows),)} or {(len(counts), len(rows))}"
            return f"log_potentials has shape {shape}, but must have {wanted}"
        if len(counts) and (beyond := np.argwhere(rows >= counts.max(axis=0))).size:
            row, slot = beyond[0]
            return f"allowed[{row}, {slot}] is {rows[row, slot]}, a state that slot does not have"
        return super().problem(counts)

    @property
    def _by_row(self) -> jax.Array:
        return jnp.atleast_2d(self.log_potentials).T

    def log_potential(self, states: jax.Array) -> jax.Array:
        def matched(total: jax.Array, entry: tuple) -> tuple[jax.Array, None]:
            row, value = entry
            return jnp.where((jnp.moveaxis(states, 0, -1) == row).all(-1), value, total), None

        values = self._by_row
        none = jnp.full(jnp.broadcast_shapes(states.shape[1:], values.shape[1:]), -jnp.inf)
        return jax.lax.scan(matched, none.astype(values.dtype), (self.allowed.array, values))[0]

    def extent(self, states: int, arity: int) -> Extent:
        return extent_of(self._by_row)._replace(has_zeros=True)

    def messages(self, cavities: Mass, weigh: Weigh) -> Mass:
        rows, theta = self.allowed.array, self._by_row
        if not weigh.skips_zeros:
            rest = unlisted(rows, len(cavities))
            rows = np.concatenate([rows, rest])
            theta = jnp.pad(theta, [(0, len(rest)), (0, 0)], constant_values=-jnp.inf)
        return listed_messages(rows, weigh(theta[:, None]), cavities)

    def hidden(self, states: np.ndarray, summing: bool) -> Hidden:
        """One variable says which row it is."""
        rows, arity = self.allowed.array, len(states)
        pieces: list = [(np.array([[arity]]), self._by_row.T[None])]
        for width in np.unique(states):
            slots = np.flatnonzero(states == width)
            agrees = rows.T[slots, None, :, None] == np.arange(width)
            places = np.stack([np.full(len(slots), arity), slots], axis=1)
            pieces.append((places, np.where(agrees, 0, -np.inf)))
        return Hidden(np.array([len(rows)]), pieces)
