"""Kinds that depend on their inputs only through one running value, such as a count or a parity."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.kind import Extent, Hidden, Kind
from alphamp.factors.masses import Mass
from alphamp.factors.running import Operation, all_but_one
from alphamp.factors.weights import Weigh

# The running value of inputs that are forbidden whatever the others are.
LOST = -1
MAX_RUNNING_VALUES = 2048


class Reduction(Kind):
    """A subclass says how two values combine, and what the last one is worth.

    An input's value is its state. `combine` must be associative and commutative, and the values
    that it makes from 0 to S - 1 must run from 0 up, or be `LOST`. Factor marginals are
    (F, arity, K): each slot's marginal.
    """

    # Whether the first slot is no input, but a variable that `score` compares with the value.
    has_output: ClassVar[bool] = False

    @abc.abstractmethod
    def combine(self, a: Any, b: Any) -> Any:
        """For NumPy and JAX arrays alike."""

    @abc.abstractmethod
    def score(self, value: Any, output: Any) -> Any:
        """The log-potential. `output` is 0 if there is none."""

    def _combined(self, a: Any, b: Any) -> Any:
        is_lost = (a == LOST) | (b == LOST)
        return is_lost * LOST + ~is_lost * self.combine(a, b)

    def _values_after(self, each: int, operands: int) -> int:
        """How many values a total can have, if each operand has `each`."""
        count = each
        for _ in range(operands - 1):
            grown = 1 + int(self._combined(np.arange(count)[:, None], np.arange(each)).max())
            if grown <= count:
                break
            count = grown
        return count

    def _scored(self, value: Any, output: Any) -> jax.Array:
        return jnp.where(value == LOST, -jnp.inf, self.score(value, output))

    def log_potential(self, states: jax.Array) -> jax.Array:
        values = jnp.asarray(states[self.has_output :], jnp.int32)
        while (half := len(values) // 2) > 0:
            merged = self._combined(values[:half], values[half : 2 * half])
            values = jnp.concatenate([merged, values[2 * half :]])
        return self._scored(values[0], states[0] * self.has_output)

    def extent(self, states: int, arity: int) -> Extent:
        return Extent(0.0, 0.0, True)

    def problem(self, counts: np.ndarray) -> str | None:
        if counts.shape[1] <= self.has_output:
            return f"{type(self).__name__} needs at least one column of inputs"
        if self.has_output and not counts[:, 0].all():
            return f"factor {np.argmin(counts[:, 0])} has -1 for its output"
        if counts.max(initial=0) > MAX_RUNNING_VALUES:
            return f"{type(self).__name__} is limited to {MAX_RUNNING_VALUES} states"
        return super().problem(counts)

    def messages(self, cavities: Mass, weigh: Weigh) -> Mass:
        # If zeros count, row 0 holds the mass that is lost, and value v is in row v + 1.
        first = 0 if weigh.skips_zeros else 1
        tidy = Mass.stored if weigh.keeps_scale else type(cavities).rescaled
        to_output = []

        def operation_for(rows: int, count: int) -> Operation:
            total = first + self._values_after(rows - first, count)
            table = first + self._combined(
                np.arange(total)[:, None] - first, np.arange(rows) - first
            )
            table = np.where(table < total, table, -1)  # no total gets that far

            def merge(left: Mass, right: Mass) -> Mass:
                pairs = (left[:, None] * right).map(lambda x: jax.lax.collapse(x, 0, 2))
                return tidy(pairs.grouped(table.ravel(), total))

            return Operation(
                total,
                merge,
                lambda outside, operand: tidy(_correlated(outside, operand, table)),
                lambda outside, before: _correlated(outside, before, table.T),
            )

        def at_root(inside: Mass) -> Mass:
            values, outputs = np.arange(len(inside)) - first, np.arange(len(cavities))
            if not self.has_output:
                weights = weigh(self._scored(values[:, None, None], 0))
                return weights.map(lambda x: jnp.broadcast_to(x, inside.shape))
            weights = weigh(self._scored(values[:, None, None], outputs[:, None]))
            to_output.append((weights * inside).sum().map(lambda x: x.swapaxes(0, 1)))
            swapped = weights.map(lambda x: x.swapaxes(0, 1))
            return (swapped * cavities[:, :1]).sum().map(lambda x: x.swapaxes(0, 1))

        inputs = cavities[:, int(self.has_output) :].padded(first, 0)
        to_inputs = all_but_one(inputs, operation_for, at_root)[first:]
        return to_output[0].joined(to_inputs, axis=1) if self.has_output else to_inputs

    def hidden(self, states: np.ndarray, summing: bool) -> Hidden | None:
        """A chain of running values: the first input, and then one more variable an input."""
        start, arity = int(self.has_output), len(states)
        if arity - start < 2:
            return None
        inputs = np.arange(states[start:].max())
        count = self._values_after(len(inputs), arity - start)
        values = np.arange(count)
        step = np.where(self._combined(values[:, None], inputs)[..., None] == values, 0, -np.inf)
        before = [start, *range(arity, 2 * arity - start - 1)]
        places = np.stack([before[:-1], range(start + 1, arity), before[1:]], axis=1)
        pieces: list = [(places[:1], step[None, None]), (places[1:], step[None, None])]
        if self.has_output:
            end = self._scored(values[:, None, None], np.arange(states[0])[:, None])
            last = [before[-1], 0]
        else:
            end, last = self._scored(values[:, None], 0), before[-1:]
        pieces.append((np.array([last]), jnp.moveaxis(end, -1, 0)[None]))
        return Hidden(np.full(len(places), count), pieces)


def _correlated(outside: Mass, sibling: Mass, rows: np.ndarray) -> Mass:
    """For each a, the sum over b of outside[rows[a, b]] * sibling[b]. Row -1 has no mass."""
    if rows.size > 9:
        return (outside.padded(0, 1).stored()[rows.T] * sibling[:, None]).sum()[0]
    totals = []
    for own in rows:
        terms = [outside[k : k + 1] * sibling[b : b + 1] for b, k in enumerate(own) if k >= 0]
        totals.append(sum(terms[1:], terms[0]) if terms else sibling[:1].where(False))
    return totals[0].joined(*totals[1:])
