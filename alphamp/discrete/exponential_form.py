"""The fast update: exponentiate the tables once, outside the loop, and contract probabilities.

It serves while |alpha| * range stays small enough that nothing underflows, and no hard zero can be
reached. Near alpha = 0 the tables hold expm1(alpha theta) / alpha instead of exp(alpha theta), and
the logarithm becomes a series, so one contraction is smooth through mean field.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.form import FirstMessage, Form, Messages
from alphamp.discrete.log_form import is_conceivable, message_floor
from alphamp.discrete.potentials import Alpha, Potentials, all_of, is_forbidden, times
from alphamp.factors import dense
from alphamp.numerics.contraction import summed_product
from alphamp.numerics.elementary import (
    SERIES_REACH,
    divide,
    exp,
    exprel,
    log,
    reciprocal,
    scaled_log1p,
    smaller,
)
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.problem import largest_magnitude

# Products of weights and cavities stay within exp(+-70), which leaves float32 its seven digits.
_EXPONENT_BUDGET = 70.0


def may_fit(potentials: Potentials) -> bool:
    """False if the kinds of factor alone rule this form out."""
    return OddsForm.suits(potentials) or all(term.is_soft_pair for term in potentials.kinds)


def fits(potentials: Potentials, start: Messages | None) -> jax.Array:
    """Whether this form is exact to rounding for every step from `start`.

    Tables are centred, so each is within half its span of zero, and so is every message it sends.
    """
    arity = max((len(block.slots) for block in potentials.layout.blocks), default=0)
    limit = _EXPONENT_BUDGET / max(3, arity)
    sizes = [times(table.alpha, potentials.widest_span / 2) for table in potentials.tables]
    if start is not None:
        sizes += [times(alpha, m) for alpha, m in zip(potentials.row_alpha, start, strict=True)]
    # At alpha = 0 the weights are the potentials themselves, and their sums must stay precise.
    moderate = potentials.widest_span < 1e4
    flags = [moderate, ~potentials.has_reachable_zero]
    if potentials.kinds and OddsForm.suits(potentials):
        # A sure bit has no log-odds, and a constraint would pass its certainty on.
        flags.append(~is_dead(potentials.unary[0]).any())
        flags += [~t.has_small_alpha for t in potentials.kinds if t.has_small_alpha is not None]
    else:
        sizes += [times(term.alpha, potentials.widest_span / 2) for term in potentials.kinds]
        flags += [~term.has_zeros for term in potentials.kinds]
    return all_of([largest_magnitude(sizes) <= limit, *flags])


class ExponentialForm(Form):
    weights: tuple[tuple[jax.Array, ...], ...]  # by block and run
    shifts: tuple[jax.Array, ...]

    def __init__(self, potentials: Potentials) -> None:
        self.potentials = potentials
        weights, shifts = [], []
        for block, table in zip(potentials.layout.blocks, potentials.tables, strict=True):
            below = potentials.tempered(
                jnp.where(is_forbidden(table.values), 0, table.values - table.top)
            )
            centred = below + table.span / 2
            exponent = times(table.alpha, centred)
            weight = exp(exponent)
            if table.alpha is not None:
                near = self._is_near_zero(table.alpha)
                weight = jnp.where(near, centred * exprel(jnp.where(near, exponent, 0)), weight)
            weights.append(dense.arrange(weight, block.widths, block.runs, potentials.layout.rows))
            shifts.append(potentials.tempered(table.top) - table.span / 2)
        self.weights, self.shifts = tuple(weights), tuple(shifts)

    def _is_near_zero(self, alpha: jax.Array) -> jax.Array:
        return jnp.abs(alpha) * jnp.maximum(self.potentials.widest_span, 1) < SERIES_REACH

    def _power_log(self, mean: jax.Array, alpha: Alpha) -> jax.Array:
        """From the mean weight to the message."""
        if alpha is None:
            return log(mean)
        near = self._is_near_zero(alpha)
        series = scaled_log1p(jnp.where(near, mean, 0), alpha)
        return jnp.where(
            near, series, log(jnp.where(near, 1, mean)) * (1 / jnp.where(near, 1, alpha))
        )

    def _mean_weight(self, number: int, run: int, masses: Sequence[jax.Array]) -> jax.Array:
        layout = self.potentials.layout
        block = layout.blocks[number]
        inputs = dense.inputs_of(block.runs[run], layout.slots_of(block, masses), layout.rows)
        total = dense.sum_product(self.weights[number][run], inputs, layout.rows)
        mass = dense.total_mass(inputs, layout.rows)
        return summed_product(total, reciprocal(mass), total.shape)

    def update_from(self, anchor: Any, x: Any) -> Any:
        potentials, layout = self.potentials, self.potentials.layout
        # The update does not depend on this shift, so it needs no gradient.
        peaked = [
            materialise(b - materialise(layout.rows.max(lax.stop_gradient(b)))) for b in anchor
        ]
        rows = zip(potentials.at_rows(peaked), potentials.row_alpha, x, strict=True)
        masses = [materialise(exp(b - times(alpha, m))) for b, alpha, m in rows]
        means = [
            [self._mean_weight(number, run, masses) for run in range(len(block.runs))]
            for number, block in enumerate(layout.blocks)
        ]
        if not layout.kinds:  # one logarithm a class is less to compile
            joined = map(materialise, layout.join_runs(means))
            return tuple(map(self._power_log, joined, potentials.row_alpha))
        updates = [
            list(map(self._power_log, map(materialise, own), table.run_alphas))
            for own, table in zip(means, potentials.tables, strict=True)
        ]
        for block, term in zip(layout.kinds, potentials.kinds, strict=True):
            updates.append([term.update_in_probabilities(layout, block, masses)])
        return layout.join_runs(updates)

    def first_messages(self, cavities: Sequence[jax.Array]) -> list[FirstMessage]:
        masses = [materialise(exp(smaller(cavity, 80))) for cavity in cavities]
        return [
            FirstMessage(
                self._power_log(
                    materialise(self._mean_weight(number, 0, masses)), table.run_alphas[0]
                ),
                self.shifts[number],
                True,
            )
            for number, table in enumerate(self.potentials.tables)
        ]


class OddsForm(ExponentialForm):
    """For graphs of binary variables, a message is one log-odds: half the work."""

    unary_odds: jax.Array

    def __init__(self, potentials: Potentials) -> None:
        super().__init__(potentials)
        (self.unary_odds,) = self.enter(potentials.unary)

    @staticmethod
    def suits(potentials: Potentials) -> bool:
        layout = potentials.layout
        is_binary = [c.width for c in layout.classes] == [2] and layout.linked == 1
        return is_binary and all(block.has_odds for block in layout.kinds)

    def enter(self, messages: Messages) -> Any:
        return (messages[0][1] - messages[0][0],)

    def leave(self, x: Any) -> Messages:
        centred = x[0] * jnp.array([[-0.5], [0.5]], x[0].dtype)
        if self.potentials.kinds:  # whose messages are unbounded, and precise only near zero
            is_constraint = jnp.arange(len(x[0])) >= self._tabulated_rows
            centred -= lax.stop_gradient(jnp.where(is_constraint, jnp.abs(x[0]) / 2, 0))
        return (materialise(centred),)

    @property
    def _tabulated_rows(self) -> int:
        return sum(block.size * len(block.slots) for block in self.potentials.layout.blocks)

    def active(self, x: Any) -> Any:
        if not self.potentials.kinds:
            return None
        odds = self.potentials.layout.classes[0].wiring.spread(self.anchor(x)[0], 0)
        return (is_conceivable(-jnp.abs(odds)),)

    def residual(self, x: Any, updated: Any) -> jax.Array:
        if self.potentials.kinds:
            low = message_floor(self.potentials) / 2
            x, updated = jax.tree.map(lambda odds: jnp.clip(odds, low, -low), (x, updated))
        return largest_magnitude(jax.tree.map(jnp.subtract, updated, x))

    def summary(self, x: Any) -> Any:
        return _probability(self.anchor(x)[0])

    def discrepancy(self, x: Any, updated: Any) -> Any:
        odds, wiring = self.anchor(x)[0], self.potentials.layout.classes[0].wiring
        places = zip((wiring.spread(odds, 0), odds), (*self.powers(), 1), x, updated, strict=True)
        return [
            _probability(at + jnp.ravel(power) * (new - old)) - _probability(at)
            for at, power, old, new in places
        ]

    def per_row(self, values: jax.Array) -> jax.Array:
        return values

    def anchor(self, x: Any) -> Any:
        wiring = self.potentials.layout.classes[0].wiring
        return (materialise(self.unary_odds + wiring.collect(x[0], 0)),)

    def update_from(self, anchor: Any, x: Any) -> Any:
        layout = self.potentials.layout
        alpha = _flat(self.potentials.row_alpha[0])
        cavity = layout.classes[0].wiring.spread(anchor[0], 0) - times(alpha, x[0])
        count = self._tabulated_rows
        updates = [self._from_tables(cavity[:count])] if count else []
        for block, term in zip(layout.kinds, self.potentials.kinds, strict=True):
            floor = message_floor(self.potentials)
            updates.append(term.update_in_odds(block, cavity, floor))
        return (jnp.concatenate(updates),)

    def _from_tables(self, cavity: jax.Array) -> jax.Array:
        layout, alpha = self.potentials.layout, _flat(self.potentials.row_alpha[0])
        alpha = alpha if alpha is None or alpha.ndim == 0 else alpha[: len(cavity)]
        # One number holds both masses: the likelier state has 1, and the sign says which it is.
        sign = jnp.where(cavity > 0, 1, -1).astype(cavity.dtype)
        lesser = materialise(sign * exp(-sign * cavity))

        ratios = []
        for block, table, weights in zip(
            layout.blocks, self.potentials.tables, self.weights, strict=True
        ):
            slots = layout.slots_of(block, [lesser[None]])
            for run, weight, run_alpha in zip(block.runs, weights, table.run_alphas, strict=True):
                inputs = list(map(_both_masses, dense.inputs_of(run, slots, layout.rows)))
                low, high = dense.sum_product(weight, inputs, layout.rows)
                if (own := _flat(run_alpha)) is not None:
                    near = self._is_near_zero(own)
                    mass = dense.total_mass(inputs, layout.rows)[0]
                    low, high = (
                        jnp.where(near, mass + own * low, low),
                        jnp.where(near, high - low, high),
                    )
                ratios.append(divide(high, low))
        return self._power_log(materialise(jnp.concatenate(ratios)), alpha)


def _probability(odds: jax.Array) -> jax.Array:
    return 1 / (1 + exp(smaller(-odds, 80)))


def _both_masses(lesser: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.where(lesser > 0, lesser, 1), jnp.where(lesser > 0, 1, -lesser)])


def _flat(alpha: Alpha) -> Alpha:
    return alpha if alpha is None or alpha.ndim == 0 else alpha[0]
