"""How the kernels hold a hard zero.

A true -inf turns into NaN under `0 * x` and `x - x`, forward and backward. The kernels hold it as
`DEAD` instead, and never let a finite value below `LOWEST`, so the two cannot meet: a hundred
million finite values sum to no less than `DEAD_BELOW`, and as many dead ones do not overflow.
"""

import jax
import jax.numpy as jnp

DEAD = -1e30
DEAD_BELOW = -1e25
LOWEST = -1e17
# At alpha <= 0 a hard zero has infinite weight. This stands for its log: it outweighs any finite
# cavity, and a dead one outweighs it.
VETO = 1e27


def is_dead(logs: jax.Array) -> jax.Array:
    return logs < DEAD_BELOW


def dead_to_minus_infinity(logs: jax.Array) -> jax.Array:
    return jnp.where(is_dead(logs), -jnp.inf, logs)
