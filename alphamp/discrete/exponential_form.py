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
from alphamp.discrete.potentials import Alpha, Potentials, all_of, is_forbidden, times
from alphamp.factors import dense
from alphamp.numerics.contraction import summed_product
from alphamp.numerics.elementary import (
    SERIES_REACH,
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
    return has_odds(potentials) or all(term.is_soft_pair for term in potentials.kinds)


def has_odds(potentials: Potentials) -> bool:
    """Whether every message can be one log-odds."""
    layout = potentials.layout
    is_binary = [c.width for c in layout.classes] == [2] * layout.linked
    return is_binary and all(block.has_odds for block in layout.kinds)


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
    if potentials.kinds and has_odds(potentials):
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
