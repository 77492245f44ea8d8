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
from alphamp.discrete.potentials import Alpha, BlockTables, Potentials, all_of, is_forbidden, times
from alphamp.factors import abreast
from alphamp.factors.dense import Run
from alphamp.graph.layout import Block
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
from alphamp.numerics.primitives import materialise, materialise_value
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.problem import largest_magnitude

# Products of weights and cavities stay within exp(+-70), which leaves float32 its seven digits.
_EXPONENT_BUDGET = 70.0
_SMALL_TABLES = 20_000  # entries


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
    tables: tuple[jax.Array, ...]  # exponentiated
    weights: tuple[tuple[jax.Array, ...], ...]  # the same, as stored for each block's runs
    shifts: tuple[jax.Array, ...]

    def __init__(self, potentials: Potentials) -> None:
        self.potentials = potentials
        tables, shifts, rows = [], [], potentials.layout.rows
        for table in potentials.tables:
            below = potentials.tempered(
                jnp.where(is_forbidden(table.values), 0, table.values - table.top)
            )
            centred = below + table.span / 2
            exponent = times(table.alpha, centred)
            # XLA takes our polynomial for heavy work, and would wake a thread for a small table.
            is_small = exponent.size < _SMALL_TABLES
            weight = jnp.exp(exponent) if is_small else exp(exponent)
            if table.alpha is not None:
                near = self._is_near_zero(table.alpha)
                weight = jnp.where(near, centred * exprel(jnp.where(near, exponent, 0)), weight)
            tables.append(materialise_value(weight))
            shifts.append(potentials.tempered(table.top) - table.span / 2)
        self.tables, self.shifts = tuple(tables), tuple(shifts)
        self.weights = tuple(
            tuple(abreast.stored(table, block.widths, run, rows) for run in block.abreast)
            for block, table in zip(potentials.layout.blocks, tables, strict=True)
        )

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

    def _stored(self, masses: Sequence[jax.Array]) -> list[jax.Array]:
        """With a few blocks of pairs, `_inputs` stores them instead, already in its order."""
        return list(masses if self._stores_inputs else map(materialise, masses))

    @property
    def _stores_inputs(self) -> bool:
        layout = self.potentials.layout
        are_pairs = not layout.kinds and all(len(block.slots) == 2 for block in layout.blocks)
        return are_pairs and len(layout.blocks) <= layout.linked

    def _inputs(self, block: Block, run: Run, masses: Sequence[jax.Array]) -> list[jax.Array]:
        layout, (number, start) = self.potentials.layout, block.slots[run[0]]
        own = layout.rows.part(masses[number], start, len(run) * block.size)
        inputs = abreast.inputs_of(run, layout.slots_of(block, masses), own, layout.rows)
        return list(map(materialise, inputs)) if self._stores_inputs else inputs

    def _mean_weight(
        self, weights: jax.Array, inputs: Sequence[jax.Array], table: BlockTables
    ) -> jax.Array:
        """A run's rows, as `_power_log` takes them."""
        rows = self.potentials.layout.rows
        total = abreast.sum_product(weights, inputs, rows)
        share = reciprocal(abreast.total_mass(inputs, rows))
        if table.values.shape[rows.row_axis] > 1 or not rows.state_axis:
            return abreast.joined(materialise(summed_product(total, share, total.shape)), rows)
        # A matrix product is stored anyway, so the division waits for the next kernel.
        total, share = (abreast.joined(materialise(x), rows) for x in (total, share))
        return summed_product(total, share, total.shape)

    def _from_tables(self, masses: Sequence[jax.Array]) -> list[list[jax.Array]]:
        """For each class, the update of the tables' rows, if it has any. They come first."""
        potentials, layout = self.potentials, self.potentials.layout
        means: list[list[jax.Array]] = [[] for _ in masses]
        for block, table, weights in zip(
            layout.blocks, potentials.tables, self.weights, strict=True
        ):
            for run, own in zip(block.abreast, weights, strict=True):
                own = abreast.arranged(own, block.widths, run, layout.rows)
                mean = self._mean_weight(own, self._inputs(block, run, masses), table)
                means[block.slots[run[0]].state_class].append(mean)

        def updated(parts: list[jax.Array], alpha: Alpha) -> jax.Array:
            mean = parts[0] if len(parts) == 1 else materialise(layout.rows.join(parts))
            if alpha is not None and alpha.ndim:
                alpha = layout.rows.part(alpha, 0, mean.shape[layout.rows.row_axis])
            return self._power_log(mean, alpha)

        classes = zip(means, potentials.row_alpha, strict=True)
        return [[updated(parts, alpha)] if parts else [] for parts, alpha in classes]

    def update_from(self, anchor: Any, x: Any) -> Any:
        potentials, layout = self.potentials, self.potentials.layout
        # The update does not depend on this shift, so it needs no gradient.
        peaked = [
            materialise(b - materialise(layout.rows.max(lax.stop_gradient(b)))) for b in anchor
        ]
        rows = zip(potentials.at_rows(peaked), potentials.row_alpha, x, strict=True)
        masses = self._stored([exp(b - times(alpha, m)) for b, alpha, m in rows])
        updates = self._from_tables(masses)
        for block, term in zip(layout.kinds, potentials.kinds, strict=True):
            update = term.update_in_probabilities(layout, block, masses)
            updates[block.slots[0].state_class].append(update)
        return tuple(map(layout.rows.join, updates))

    def first_messages(self, cavities: Sequence[jax.Array]) -> list[FirstMessage]:
        layout, found = self.potentials.layout, []
        masses = self._stored([exp(smaller(cavity, 80)) for cavity in cavities])
        for block, table, weights, shift in zip(
            layout.blocks, self.potentials.tables, self.weights, self.shifts, strict=True
        ):
            own = abreast.arranged(weights[0], block.widths, block.abreast[0], layout.rows)
            own, inputs = abreast.first(own, layout.rows), self._inputs(block, (0,), masses)
            # The cavities have a number a state, whatever a subclass iterates on.
            mean = ExponentialForm._mean_weight(self, own, inputs, table)
            found.append(FirstMessage(self._power_log(mean, table.alpha), shift, True))
        return found
