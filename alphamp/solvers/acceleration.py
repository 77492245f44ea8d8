"""Where an iteration is heading: Anderson extrapolation over two rounds, with safeguards.

The weights are fitted to a short random sketch of each round's motion, so only the extrapolation
itself passes over the state.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.numerics.agreement import sum_of_shares
from alphamp.numerics.contraction import summed_product
from alphamp.numerics.primitives import materialise
from alphamp.solvers.problem import State

MEMORY = 2  # the rounds that extrapolation looks back on
_SKETCH_LENGTH = 128
_RIDGE = 1e-4
# A round that moves this much more than the last shows that the history misleads.
_SETBACK = 1.5
_LONGEST_LEAP = 30.0  # in rounds' worth of motion

# The rows of a trail: this round's motion, and its differences from the last two rounds'; the way
# back to where those two ended; and the displacement over a longer spell.
_MOTION, _CHANGE_1, _CHANGE_2, _BACK_1, _BACK_2, _NET = range(6)
# The dot products that are needed.
_PAIRS = (
    *((k, k) for k in range(6)),
    *((_MOTION, k) for k in (_CHANGE_1, _CHANGE_2, _BACK_1, _BACK_2)),
    *((_CHANGE_1, _CHANGE_2), (_BACK_1, _BACK_2)),
)


def sketch(tree: State) -> jax.Array:
    """A short vector whose dot products estimate those of the tree's entries."""
    return sum_of_shares(_own_sketch(tree))


def _own_sketch(tree: State) -> jax.Array:
    flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)] or [jnp.zeros(1)])
    if len(flat) <= _SKETCH_LENGTH:
        return flat
    flat = jnp.pad(flat, (0, -len(flat) % _SKETCH_LENGTH))
    hashed = lax.iota(jnp.uint32, len(flat)) * jnp.uint32(0x9E3779B1)
    hashed = (hashed ^ (hashed >> 15)) * jnp.uint32(0x85EBCA6B)
    return jnp.where(hashed >> 31 == 0, flat, -flat).reshape(-1, _SKETCH_LENGTH).sum(axis=0)


class Trail(NamedTuple):
    rows: jax.Array
    known: jax.Array  # the rounds on record, this one included
    motion: jax.Array  # the squared length of this round's
    net: jax.Array  # and of the displacement
    # The extrapolation: so much of the way back to the end of each of the last two rounds.
    weights: tuple[jax.Array, jax.Array]

    @staticmethod
    def empty(length: int, dtype: jnp.dtype) -> "Trail":
        zero = jnp.zeros((), dtype)
        return Trail(jnp.zeros((6, length), dtype), jnp.int32(0), zero, zero, (zero, zero))

    @property
    def leaps(self) -> jax.Array:
        return (self.weights[0] != 0) | (self.weights[1] != 0)

    def leapt(self, state: State, earlier: tuple[State, ...], reach: jax.Array) -> State:
        """The extrapolated state. No entry changes by more than `reach`."""

        def extrapolated(new: jax.Array, *old: jax.Array) -> jax.Array:
            step = sum(w * (x - new) for w, x in zip(self.weights, old, strict=False))
            return jnp.where(self.leaps, new + jnp.clip(step, -reach, reach), new)

        return jax.tree.map(extrapolated, state, *earlier)

    def extended(
        self,
        moved: jax.Array,
        counts: jax.Array,
        is_new_spell: jax.Array,
        may_leap: jax.Array,
    ) -> "Trail":
        """`moved` sketches the way from the last round's end to this one's, if that `counts`."""
        old, moved = self.rows, jnp.where(counts, moved, 0)
        motion = moved - self.weights[0] * old[_BACK_1] - self.weights[1] * old[_BACK_2]
        change, net = motion - old[_MOTION], jnp.where(is_new_spell, 0, old[_NET]) + moved
        rows = [motion, change, change + old[_CHANGE_1], -moved, old[_BACK_1] - moved, net]
        rows = materialise(jnp.stack(rows))
        left, right = (rows[np.array(side)] for side in zip(*_PAIRS, strict=True))
        products = materialise(summed_product(left, right, (len(_PAIRS), 1)))
        dots = dict(zip(_PAIRS, products[:, 0], strict=True))
        size = dots[_MOTION, _MOTION]
        known = jnp.where(size < _SETBACK**2 * self.motion, self.known + 1, counts)
        weights = _weights(
            {k: dot / jnp.maximum(size, 1e-30) for k, dot in dots.items()}, known > 2
        )
        leaps = may_leap & (known > 1) & (size < self.motion)
        first, second = jnp.where(leaps, weights, 0)
        return Trail(rows, known, size, dots[_NET, _NET], (first, second))


def _weights(dots: dict, has_two: jax.Array) -> jax.Array:
    """The least-squares weights, from dot products in units of the motion's; 0 if unsafe."""
    a, c = (dots[k, k] * (1 + _RIDGE) + 1e-8 for k in (_CHANGE_1, _CHANGE_2))
    b, q = (jnp.where(has_two, dots[k, _CHANGE_2], 0) for k in (_CHANGE_1, _MOTION))
    p, determinant = dots[_MOTION, _CHANGE_1], a * c - b * b
    u, v = c * p - b * q, a * q - b * p
    # Going back past the round's start is how an unstable fixed point would be reached.
    is_forward = determinant + u * dots[_MOTION, _BACK_1] + v * dots[_MOTION, _BACK_2] > 0
    length = u * u * dots[_BACK_1, _BACK_1] + v * v * dots[_BACK_2, _BACK_2]
    length += 2 * u * v * dots[_BACK_1, _BACK_2]
    divisor = jnp.maximum(determinant, jnp.sqrt(jnp.abs(length)) / _LONGEST_LEAP)
    return materialise(jnp.where(is_forward & (divisor > 0), jnp.stack([u, v]) / divisor, 0))
