"""Kinds of factor on two variables."""

import abc
import math
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices
from alphamp.factors.kind import Extent, Kind
from alphamp.factors.masses import Mass, Maxima
from alphamp.factors.weights import Weigh
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, for_all_members, is_traced
from alphamp.numerics.sentinels import is_dead


class Pair(Kind):
    """A symmetric function of two states, with a weight."""

    arity: ClassVar[int | None] = 2
    statistic: ClassVar[str | None] = "weight"
    weight: jax.Array

    def is_valid(self) -> dict[str, Any]:
        return {"weight": array_module(self.weight).isfinite(self.weight)}

    def requirement(self, parameter: str) -> str:
        return "finite"


class Labelling(Pair):
    """A pair whose messages are linear in the number of states."""

    # For the kernels: whether every weight is known to be at least 0.
    attracts: bool = eqx.field(static=True, default=False, repr=False, kw_only=True)

    def tuned(self) -> Self:
        attracts = not is_traced(self.weight) and bool((np.asarray(self.weight) >= 0).all())
        return with_fields(self.bare(), attracts=attracts)

    def _may_overcount(self, masses: Mass) -> bool:
        """A maximum is not changed by counting a state again with the least of the weights."""
        return self.attracts and type(masses) is Maxima

    @abc.abstractmethod
    def across(self, masses: Mass, weigh: Weigh) -> Mass:
        """From (states, .., factors) masses at either end to the message for the other."""

    def messages(self, cavities: Mass, weigh: Weigh) -> Mass:
        return self.across(cavities[:, ::-1].stored(), weigh)


class Potts(Labelling):
    """Adds `weight` where the two states are equal. Factor marginals are (F,), P(equal).

    `weight` is a scalar or (F,), of either sign; -inf makes the states differ.
    """

    def __init__(self, scopes: ArrayLike, weight: ArrayLike) -> None:
        Kind.__init__(self, scopes, weight=weight)

    is_valid, requirement = Kind.is_valid, Kind.requirement

    def log_potential(self, states: jax.Array) -> jax.Array:
        return jnp.where(states[0] == states[1], self.weight, 0)

    def extent(self, states: int, arity: int) -> Extent:
        forbids = is_dead(self.weight)
        weight = jnp.where(forbids, 0, self.weight)
        return Extent(jnp.maximum(weight, 0), jnp.abs(weight), forbids.any())

    def prefers_table(self, states: int) -> bool:
        return states <= (16 if self.is_shared else 3)

    def across(self, masses: Mass, weigh: Weigh) -> Mass:
        others = masses.sum().stored() if self._may_overcount(masses) else masses.others()
        return masses * weigh(self.weight) + others * weigh(0.0)


class TruncatedLinear(Labelling):
    """Adds `-weight * min(|a - b|, cap)`. Factor marginals are (F,), the mean of that minimum.

    Each parameter is a scalar or (F,). `cap` is at least 0, and may be inf.
    """

    cap: jax.Array
    # For the kernels, if the cap is known: the least and the most of ceil(cap).
    reaches: tuple[int, int] | None = eqx.field(static=True, default=None, repr=False)

    def __init__(self, scopes: ArrayLike, weight: ArrayLike, cap: ArrayLike) -> None:
        Kind.__init__(self, scopes, weight=weight, cap=cap)

    def tuned(self) -> Self:
        if is_traced(self.cap) or not self.cap.size:
            return super().tuned()
        reach = np.ceil(np.clip(np.nan_to_num(np.asarray(self.cap)), 1, 2**30))
        return with_fields(super().tuned(), reaches=(int(reach.min()), int(reach.max())))

    def is_valid(self) -> dict[str, Any]:
        return super().is_valid() | {"cap": array_module(self.cap).asarray(self.cap) >= 0}

    def requirement(self, parameter: str) -> str:
        return "at least 0" if parameter == "cap" else "finite"

    def _cost(self, distance: Any) -> jax.Array:
        return -self.weight * jnp.where(distance < self.cap, distance, self.cap)

    def log_potential(self, states: jax.Array) -> jax.Array:
        return self._cost(jnp.abs(states[0] - states[1]))

    def extent(self, states: int, arity: int) -> Extent:
        farthest = self._cost(states - 1)
        return Extent(jnp.maximum(farthest, 0), jnp.abs(farthest), False)

    def prefers_table(self, states: int) -> bool:
        return states <= (48 if self.is_shared else 6)

    def summary(self, slopes: jax.Array) -> jax.Array:
        return -slopes

    def across(self, masses: Mass, weigh: Weigh) -> Mass:
        sides = [self._beyond(masses, weigh, direction) for direction in (1, -1)]
        near, far = (one + other for one, other in zip(*sides, strict=True))
        far = masses.sum().stored() if self._may_overcount(masses) else far
        return (masses + near) * weigh(0.0) + far * weigh(self._cost(len(masses) - 1))

    def _beyond(self, masses: Mass, weigh: Weigh, direction: int) -> tuple[Mass, Mass]:
        """From the states on one side: those nearer than the cap, weighted, and the others.

        The near ones are a window, put together from the powers of two in its length.
        """
        states = len(masses)
        least, most = (min(reach, states) - 1 for reach in self.reaches or (1, states))
        length = jnp.clip(jnp.ceil(lax.stop_gradient(self.cap)), 1, states).astype(jnp.int32) - 1

        def moved(x: Mass, distance: int) -> Mass:
            return x.shifted(direction * distance) * weigh.more(
                self._cost(min(distance, states - 1))
            )

        def doubled(level: int, block: Mass, near: Mass, far: Mass) -> tuple[Mass, Mass, Mass]:
            size = 1 << level
            block = (block + moved(block, size // 2)).stored() if level else block
            if least == most and not most & size:
                return block, near, far
            longer = block + moved(near, size) if length_below(size) else block
            farther = far.shifted(direction * size)
            if least == most:
                return block, longer.stored() if level else longer, farther
            has_bit = (length & size) > 0
            return block, longer.where(has_bit, near).stored(), farther.where(has_bit, far).stored()

        def length_below(size: int) -> bool:
            return bool(most & (size - 1)) if least == most else size > 1

        state = masses, masses.where(False), masses.accumulated(backward=direction < 0)
        for level in range(most.bit_length()):
            if level and self.reaches is None:
                is_idle = for_all_members((length < 1 << level).all())
                state = lax.cond(is_idle, lambda *s: s, lambda *s, k=level: doubled(k, *s), *state)
            else:
                state = doubled(level, *state)
        return moved(state[1], 1), state[2].shifted(direction)


class Ising(Pair):
    """Adds `weight * s * t`, where the states 0 and 1 are the spins -1 and +1.

    `weight` is a scalar or (F,). Factor marginals are (F,), the mean of s * t.
    """

    most_states: ClassVar[int | None] = 2

    def __init__(self, scopes: ArrayLike, weight: ArrayLike) -> None:
        Kind.__init__(self, scopes, weight=weight)

    def log_potential(self, states: jax.Array) -> jax.Array:
        return jnp.where(states[0] == states[1], self.weight, -self.weight)


class Bipartite(Pair):
    """Adds `weight[i, j]` where the binary variables `left[i]` and `right[j]` are both 1.

    There is a factor for each pair, in C order. Factor marginals are (L, R), P(both are 1).
    """

    most_states: ClassVar[int | None] = 2

    def __init__(self, left: ArrayLike, right: ArrayLike, weight: ArrayLike) -> None:
        sides = [FrozenIndices(side, "left and right").array.ravel() for side in (left, right)]
        scopes = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1)
        Kind.__init__(self, scopes.reshape(-1, 2), weight=weight)
        if self.weight.shape != scopes.shape[:2]:
            raise ValueError(
                f"weight has shape {self.weight.shape}, but left and right need {scopes.shape[:2]}"
            )

    def bare(self) -> Self:
        if self.indices is None:
            return self
        return with_fields(super().bare(), weight=self.weight.reshape(math.prod(self.weight.shape)))

    def log_potential(self, states: jax.Array) -> jax.Array:
        return jnp.where((states[0] > 0) & (states[1] > 0), self.weight, 0)

    def summary(self, slopes: jax.Array) -> jax.Array:
        return slopes.reshape(self.weight.shape)
