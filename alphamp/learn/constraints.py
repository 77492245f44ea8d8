"""Parameters that stay in a range, whatever the optimiser does."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.numerics.primitives import is_traced


class Bounded(eqx.Module):
    """A trainable array whose `value` lies between `low` and `high`; either may be infinite.

    >>> alpha = Bounded(1.0, low=0.0, high=4.0)
    >>> round(float(alpha.value), 5)
    1.0
    """

    unconstrained: jax.Array
    low: float = eqx.field(static=True)
    high: float = eqx.field(static=True)

    def __init__(self, value: ArrayLike, low: float = -math.inf, high: float = math.inf) -> None:
        value = as_parameter(value, "value")
        if not is_traced(value) and not np.all((low < value) & (value < high)):
            raise ValueError(f"the starting value must lie strictly between {low} and {high}")
        self.low, self.high = float(low), float(high)
        above, below = value - low, high - value
        if math.isfinite(low) and math.isfinite(high):
            self.unconstrained = jnp.log(above / below)
        elif math.isfinite(low) or math.isfinite(high):
            gap = jnp.minimum(above, below)
            self.unconstrained = gap + jnp.log(-jnp.expm1(-gap))  # the inverse of softplus
        else:
            self.unconstrained = value

    @property
    def value(self) -> jax.Array:
        return self.shifted(0.0)

    def shifted(self, offset: ArrayLike) -> jax.Array:
        """The value after adding `offset`, such as a network's output, before constraining."""
        x = self.unconstrained + offset
        if math.isfinite(self.low) and math.isfinite(self.high):
            return self.low + (self.high - self.low) * jax.nn.sigmoid(x)
        if math.isfinite(self.low):
            return self.low + jax.nn.softplus(x)
        return self.high - jax.nn.softplus(x) if math.isfinite(self.high) else x
