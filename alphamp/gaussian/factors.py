"""The factors of a `GaussianGraph`. Inside, arrays are (arity, factors)."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.gaussian.checks import Checked, Condition, finite
from alphamp.gaussian.densities import Gaussian
from alphamp.gaussian.likelihood import Likelihood, check_likelihood
from alphamp.gaussian.thresholds import Interval
from alphamp.gaussian.tilt import Landmarks, Power, log_over, times
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import is_traced, materialise

_LONGEST_WRITTEN_OUT = 4


class Sent(NamedTuple):
    precision: jax.Array
    shift: jax.Array
    log_mean: jax.Array  # log E[f^alpha] / alpha under the cavities
    is_proper: Any


def total(x: jax.Array) -> jax.Array:
    """The sum over a factor's variables."""
    return fold(jnp.add, x, 0)[0]


def _others(x: jax.Array) -> jax.Array:
    """The sum over the other variables, which a subtraction would lose beside a flat cavity."""
    if len(x) <= _LONGEST_WRITTEN_OUT:
        return sum((jnp.roll(x, k, 0) for k in range(1, len(x))), jnp.zeros_like(x))
    padded = jnp.pad(x, ((1, 1), (0, 0)))
    return lax.cumsum(padded[:-2], 0) + lax.cumsum(padded[2:], 0, reverse=True)


def checked_scopes(scopes: ArrayLike, name: str) -> FrozenIndices:
    frozen = FrozenIndices(scopes, "scopes")
    array = frozen.array
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"{name}: scopes must have shape (factors, arity), not {array.shape}")
    ordered = np.sort(array, axis=1)
    is_wrong = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(1)
    is_wrong |= (ordered[:, 0] < -1) | (ordered[:, -1] < 0)
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise ValueError(
            f"{name}: a scope lists different variables, and -1 for padding, but scope {row} is "
            f"{array[row].tolist()}"
        )
    return frozen


class GaussianFactor(Checked):
    """A group of factors of one kind."""

    indices: eqx.AbstractVar[FrozenIndices]

    @property
    def scopes(self) -> np.ndarray:
        return self.indices.array

    @abc.abstractmethod
    def send(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Any) -> Sent:
        """The new messages, from the cavities."""


class Projected(GaussianFactor):
    """Any likelihood, of u = the weighted sum of a scope's variables.

    Args:
        scopes: (F, arity) variable indices; -1 pads a short scope.
        weights: (F, arity), or (arity,) for all.
        likelihood: with F observations, or scalars.
    """

    indices: FrozenIndices = eqx.field(static=True)
    weights: jax.Array
    likelihood: Likelihood

    def __init__(self, scopes: ArrayLike, weights: ArrayLike, likelihood: Likelihood) -> None:
        self.indices = checked_scopes(scopes, type(self).__name__)
        self.weights, self.likelihood = as_parameter(weights, "weights"), likelihood
        shape = self.scopes.shape
        if self.weights.shape not in (shape, shape[1:]):
            raise ValueError(
                f"{type(self).__name__}: weights must have shape {shape} or {shape[1:]}, not "
                f"{self.weights.shape}"
            )
        check_likelihood(likelihood, shape[0], f"there are {shape[0]} scopes")
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield finite("weights", self.weights)

    @property
    def columns(self) -> jax.Array:
        return jnp.atleast_2d(self.weights).T

    def projection(self, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        return total(self.columns * mean), total(self.columns**2 * variance)

    def send(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Sent:
        w, tilt = self.columns, self.likelihood.tilt(*self.projection(mean, variance), alpha, marks)
        tilt = jax.tree.map(lambda x: materialise(jnp.asarray(x)), tilt)
        blur = times(alpha, tilt.curvature * _others(w * w * variance))
        precision, force = w * w * tilt.curvature / (tilt.shrink + blur), w * tilt.slope
        shift = force + precision * (mean + times(alpha, variance * force))
        return Sent(precision, shift, tilt.log_mean, tilt.is_proper)


def difference_unless(weights: ArrayLike | None, scopes: Any) -> Any:
    if weights is not None:
        return weights
    if np.shape(scopes)[-1:] not in ((1,), (2,)):
        raise ValueError(f"scopes of shape {np.shape(scopes)} need weights, or one or two columns")
    return [1.0, -1.0][: np.shape(scopes)[-1]]


class Linear(Projected):
    """weights . x = value + noise of the given variance. At variance 0 it is an exact equation.

    Here and in the other factors, the weights default to the difference x[first] - x[second], or
    to the variable itself if a scope has one.
    """

    def __init__(
        self,
        scopes: ArrayLike,
        weights: ArrayLike | None = None,
        value: ArrayLike = 0.0,
        variance: ArrayLike = 0.0,
    ) -> None:
        super().__init__(scopes, difference_unless(weights, scopes), Gaussian(value, variance))
        is_alone = (self.scopes >= 0).sum(1) < 2
        if not is_traced(variance) and np.any(is_alone & (np.asarray(variance) == 0)):
            raise ValueError(
                "Linear: a factor on one variable needs a variance; a small one will do"
            )


class GreaterThan(Projected):
    """weights . x + noise > margin. Without a variance for the noise it is a hard constraint."""

    def __init__(
        self,
        scopes: ArrayLike,
        weights: ArrayLike | None = None,
        margin: ArrayLike = 0.0,
        variance: ArrayLike = 0.0,
    ) -> None:
        likelihood = Interval(margin, variance=variance)
        super().__init__(scopes, difference_unless(weights, scopes), likelihood)


class Within(Projected):
    """|weights . x + noise| < margin. Without a variance for the noise it is a hard constraint."""

    def __init__(
        self,
        scopes: ArrayLike,
        weights: ArrayLike | None = None,
        margin: ArrayLike = 1.0,
        variance: ArrayLike = 0.0,
    ) -> None:
        margin = as_parameter(margin, "margin")
        with jax.ensure_compile_time_eval():
            likelihood = Interval(-margin, margin, variance)
        super().__init__(scopes, difference_unless(weights, scopes), likelihood)


class Coupling(GaussianFactor):
    """exp(-weight x[first] x[second]): an off-diagonal entry of a precision matrix."""

    indices: FrozenIndices = eqx.field(static=True)
    weights: jax.Array

    def __init__(self, scopes: ArrayLike, weights: ArrayLike) -> None:
        self.indices = checked_scopes(scopes, "Coupling")
        self.weights = as_parameter(weights, "weights")
        count, arity = self.scopes.shape
        if arity != 2 or (self.scopes < 0).any() or self.weights.shape not in ((), (count,)):
            raise ValueError(
                "Coupling takes (F, 2) scopes without padding, and (F,) weights or a scalar, not "
                f"{self.scopes.shape} and {self.weights.shape}"
            )
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield finite("weights", self.weights)

    def send(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: None) -> Sent:
        w = self.weights
        precision, shift = -times(alpha, w * w * variance[::-1]), -w * mean[::-1]
        loss = precision[0] * variance[0]
        is_proper = times(alpha, loss) > -1
        loss = jnp.where(is_proper, loss, 0)
        whole = 1 + times(alpha, loss)
        at_means = shift[0] * mean[0] - total(precision * mean * mean) / 2
        return Sent(
            precision, shift, at_means / whole - log_over(alpha, loss, whole) / 2, is_proper
        )
