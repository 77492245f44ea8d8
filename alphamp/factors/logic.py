"""Hard constraints on any number of variables."""

import operator
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices
from alphamp.factors.kind import Kind
from alphamp.factors.odds import check_odds, or_odds
from alphamp.factors.reduction import LOST, MAX_RUNNING_VALUES, Reduction


def _only_if(allowed: Any) -> jax.Array:
    return jnp.where(allowed, 0.0, -jnp.inf)


class Parity(Reduction):
    """The binary variables of each scope sum to an even number. -1 pads a short scope."""

    most_states: ClassVar[int | None] = 2
    neutral: ClassVar[int | None] = 0

    def __init__(self, scopes: ArrayLike) -> None:
        Kind.__init__(self, scopes)

    def combine(self, a: Any, b: Any) -> Any:
        return a ^ b

    def score(self, value: Any, output: Any) -> Any:
        return _only_if(value == 0)

    odds = staticmethod(check_odds)


class Equality(Reduction):
    """All the variables of each scope are in the same state."""

    def __init__(self, scopes: ArrayLike) -> None:
        Kind.__init__(self, scopes)

    def combine(self, a: Any, b: Any) -> Any:
        return (a == b) * a + (a != b) * LOST

    def score(self, value: Any, output: Any) -> Any:
        return _only_if(value >= 0)


class Gate(Reduction):
    """`output` is (F,) variables, and `inputs` is (F, n), where -1 pads a short row.

    The scopes are the output, and then the inputs.
    """

    has_output: ClassVar[bool] = True
    neutral: ClassVar[int | None] = 0

    def __init__(self, inputs: ArrayLike, output: ArrayLike, **parameters: ArrayLike) -> None:
        rest, first = FrozenIndices(inputs, "inputs").array, FrozenIndices(output, "output").array
        if rest.ndim != 2 or first.shape != rest.shape[:1]:
            raise ValueError(
                f"{type(self).__name__} needs inputs of shape (factors, n) and an output of shape "
                f"(factors,), not {rest.shape} and {first.shape}"
            )
        Kind.__init__(self, np.column_stack([first, rest]), **parameters)

    def combine(self, a: Any, b: Any) -> Any:
        return a + (b > a) * (b - a)

    def score(self, value: Any, output: Any) -> Any:
        return _only_if(value == output)


class Max(Gate):
    """`Max(inputs, output)`: the output's state is the highest of the inputs'."""

    __init__ = Gate.__init__


class Or(Gate):
    """`Or(inputs, output)`: the binary output is 1 exactly if any input is."""

    __init__ = Gate.__init__
    most_states: ClassVar[int | None] = 2
    odds = staticmethod(or_odds)


class And(Or):
    """`And(inputs, output)`: the binary output is 1 exactly if all the inputs are."""

    __init__ = Gate.__init__
    neutral: ClassVar[int | None] = 1
    odds = staticmethod(lambda odds: -or_odds(-odds))

    def combine(self, a: Any, b: Any) -> Any:
        return a & b


class Cardinality(Reduction):
    """Limits how many of each scope's binary variables are 1. -1 pads a short scope.

    Give `exactly`, or one or both of `at_least` and `at_most`: integers for the whole group.
    """

    most_states: ClassVar[int | None] = 2
    neutral: ClassVar[int | None] = 0
    at_least: int = eqx.field(static=True)
    at_most: int | None = eqx.field(static=True)

    def __init__(
        self,
        scopes: ArrayLike,
        *,
        exactly: int | None = None,
        at_least: int | None = None,
        at_most: int | None = None,
    ) -> None:
        Kind.__init__(self, scopes)
        if (exactly is None) == (at_least is None and at_most is None):
            raise TypeError("Cardinality needs either exactly, or at_least, at_most or both")
        low, high = (at_least or 0, at_most) if exactly is None else (exactly, exactly)
        self.at_least = operator.index(low)
        self.at_most = None if high is None else operator.index(high)
        counted = self.at_least if self.at_most is None else self.at_most
        if not 0 <= self.at_least <= counted < MAX_RUNNING_VALUES:
            raise ValueError(
                f"Cardinality needs 0 <= at_least <= at_most < {MAX_RUNNING_VALUES}, "
                f"not {low} and {high}"
            )

    def combine(self, a: Any, b: Any) -> Any:
        total = a + b
        if self.at_most is None:
            return total - (total > self.at_least) * (total - self.at_least)
        return total + (total > self.at_most) * (LOST - total)

    def score(self, value: Any, output: Any) -> Any:
        is_few_enough = self.at_most is None or value <= self.at_most
        return _only_if((value >= self.at_least) & is_few_enough)

    def problem(self, counts: np.ndarray) -> str | None:
        if (short := np.flatnonzero((counts > 0).sum(axis=1) < self.at_least)).size:
            return f"factor {short[0]} has fewer variables than the {self.at_least} that must be 1"
        return super().problem(counts)
