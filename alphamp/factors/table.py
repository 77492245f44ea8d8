"""Factors given as dense tables."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.factors.group import FactorGroup


class Table(FactorGroup):
    """A group of factors of one arity n, each a table of log-potentials.

    Args:
        scopes: (F, n) flat indices of each factor's variables.
        log_table: (F, K1, .., Kn), or (K1, .., Kn) for one table that all the factors share.
            -inf forbids a configuration. Entries beyond a variable's state count are ignored.
    """

    log_table: jax.Array

    def __init__(self, scopes: ArrayLike | FrozenIndices, log_table: ArrayLike) -> None:
        super().__init__(scopes)
        self.log_table = as_parameter(log_table, "log_table")

    def replace(self, *, log_table: ArrayLike) -> "Table":
        """The same scopes with other potentials."""
        return Table(self.indices, log_table)

    def with_parameter(self, value: ArrayLike) -> "Table":
        return self.replace(log_table=value)


def real_entries(shape: tuple[int, ...], counts: jax.Array | np.ndarray) -> jax.Array:
    """Which entries of (F, K1, .., Kn) tables are not padding, given (F, n) state counts."""
    real = jnp.ones(shape, bool)
    for axis in range(1, len(shape)):
        state = jax.lax.broadcasted_iota(jnp.int32, shape, axis)
        real &= state < jnp.expand_dims(counts[:, axis - 1], range(1, len(shape)))
    return real
