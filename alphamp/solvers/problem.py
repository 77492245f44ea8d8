"""What a solver asks of a fixed-point problem, and what it gives back."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

State = Any  # a pytree of float arrays


class Policy(NamedTuple):
    """What a problem knows about its own iteration."""

    damping: jax.Array  # the damping to start with
    rounding: jax.Array  # the largest residual that rounding alone might cause
    # The steps within which undamped iteration is sure to end; 0 if there is no such number.
    finishes_within: jax.Array

    def threshold(self, tol: ArrayLike) -> jax.Array:
        """The residual that proves convergence. One large parameter must not loosen it for all."""
        return jnp.minimum(self.rounding, 128 * jnp.finfo(self.rounding.dtype).eps) + tol


class Problem(eqx.Module):
    """Find x = update(x). The leaves are the parameters that gradients reach."""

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

    def active(self, x: State) -> State | None:
        """Masks of the entries that implicit gradients pass through; None for all."""
        return None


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
    sizes = [jnp.max(jnp.abs(leaf).ravel(), initial=0) for leaf in jax.tree.leaves(tree)]
    return jnp.max(jnp.stack(sizes)) if sizes else jnp.zeros((), jnp.float32)
