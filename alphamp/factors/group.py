"""What every group of factors has."""

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices
from alphamp.numerics.modules import Record


class FactorGroup(Record):
    indices: FrozenIndices = eqx.field(static=True)

    def __init__(self, scopes: ArrayLike | FrozenIndices) -> None:
        frozen = isinstance(scopes, FrozenIndices)
        self.indices = scopes if frozen else FrozenIndices(scopes, "scopes")

    @property
    def scopes(self) -> np.ndarray:
        return self.indices.array
