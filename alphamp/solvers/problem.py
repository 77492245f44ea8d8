"""What a solver asks of a fixed-point problem, and what it gives back."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.numerics.agreement import largest_of_shares
from alphamp.numerics.folding import combine_all
from alphamp.numerics.primitives import materialise

State = Any  # a pytree of float arrays

# Where a still summary ends a solve, discrepancies may be this many times the tolerance.
SLACK = 50.0
_LONG, _FOLDS = 1500, 32


class Policy(NamedTuple):
    """What a problem knows about its own iteration."""

    damping: jax.Array  # for parallel updates to start with
    rounding: jax.Array  # the largest residual that rounding alone might cause
    # The steps within which undamped iteration is sure to end; 0 if there is no such number.
    finishes_within: jax.Array
    colours: Any = 1  # how many `Problem.colours` has
    reach: Any = 2.0  # the most that acceleration may change an entry at once
    anchored_slack: Any = SLACK  # a double loop can crawl, so stillness says less there

    def threshold(self, tol: ArrayLike) -> jax.Array:
        """The residual that proves convergence. One large parameter must not loosen it for all."""
        return jnp.minimum(self.rounding, 128 * jnp.finfo(self.rounding.dtype).eps) + tol


class Problem(eqx.Module):
    """Find x = update(x). The leaves are the parameters that gradients reach."""

    may_drift: ClassVar[bool] = True  # whether a settled summary counts as convergence
    sweeps_backward: ClassVar[bool] = False

    @abc.abstractmethod
    def update(self, x: State) -> State:
        """The undamped next state."""

    @abc.abstractmethod
    def residual(self, x: State, updated: State) -> jax.Array:
        """How far `x` is from being a fixed point."""

    @abc.abstractmethod
    def summary(self, x: State) -> State:
        """What the user cares about. It may settle while `x` drifts off to infinity."""

    @abc.abstractmethod
    def policy(self) -> Policy: ...

    def discrepancy(self, x: State, updated: State) -> State:
        """Gaps, in the summary's units, that must be small too if a still summary is to count."""
        return ()

    def active(self, x: State) -> State | None:
        """Masks of the entries that implicit gradients pass through; None for all."""
        return None

    @property
    def alternates(self) -> bool:
        """Whether the state is two arrays, and the update of each reads only the other."""
        return False

    def colours(self) -> State | None:
        """For each entry, its turn in a sequential sweep. The arrays may broadcast."""
        return None

    def anchor(self, x: State) -> State:
        """What the outer loop of a double loop holds fixed; nothing if there is no such loop.

        It and the state are then tuples, and `residual` and `discrepancy` take the two joined.
        """
        return ()

    def excess(self) -> State:
        """For each part of the anchor, the pull that makes the inner problem convex."""
        return ()

    def update_from(self, anchor: State, x: State) -> State:
        """`update`, reading `anchor` in place of `anchor(x)`."""
        return self.update(x)

    def summary_from(self, anchor: State, x: State) -> State:
        """`summary`, given `anchor(x)`."""
        return self.summary(x)

    def anchored(self, x: State, anchor: State, weights: State) -> tuple[State, State]:
        """The inner loop's update, and `anchor(x)`. The weights do not move the fixed points."""
        return blended_update(self.anchor, self.update_from, x, anchor, weights)


def blended_update(
    anchor_of: Callable, update_from: Callable, x: State, anchor: State, weights: State
) -> tuple[State, State]:
    own = anchor_of(x)
    return update_from(tuple(map(materialise, map(damp, anchor, own, weights))), x), own


class Solution(NamedTuple):
    x: State
    # Equal to `x`. Functions that are stationary at fixed points read this one, which spares
    # their first derivative the backward solve.
    stationary_x: State
    steps: jax.Array
    residual: jax.Array
    converged: jax.Array
    failed: jax.Array


def default_tolerance(dtype: Any) -> float:
    return 1e-9 if dtype == jnp.float64 else 1e-5


def damp(x: State, updated: State, damping: jax.Array) -> State:
    return jax.tree.map(lambda old, new: damping * old + (1 - damping) * new, x, updated)


def largest_magnitude(tree: State) -> jax.Array:
    leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)] or [jnp.zeros(1, jnp.float32)]
    return largest_of_shares(jnp.abs(jnp.concatenate(list(map(_shortened, leaves)))).max(initial=0))


def _shortened(x: jax.Array) -> jax.Array:
    """A vector with the same largest magnitude. XLA's join and maximum are slow on a long one."""
    if len(x) < _LONG:
        return x
    x, part = materialise(x), -(-len(x) // _FOLDS)
    starts = (min(k * part, len(x) - part) for k in range(_FOLDS))
    return materialise(combine_all(jnp.maximum, (abs(x[k : k + part]) for k in starts)))
