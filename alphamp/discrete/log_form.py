"""The careful update, wholly in logs: for hard zeros, and for potentials too wide to exponentiate."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.form import FirstMessage, Form, Messages, others
from alphamp.discrete.potentials import BlockTables, Potentials, below_top
from alphamp.factors import dense
from alphamp.numerics.elementary import SERIES_REACH, exp, larger, scaled_expm1, scaled_log1p
from alphamp.numerics.primitives import materialise
from alphamp.numerics.reductions import logsumexp
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW, LOWEST, is_dead

# At alpha <= 0 a hard zero has infinite weight. This stands for its log: it outweighs any finite
# cavity, and a dead one outweighs it.
_VETO = 1e27


def message_floor(potentials: Potentials) -> jax.Array:
    """Where finite messages stop.

    Around hard constraints they can grow without bound, until they overflow and fake Z = 0.
    The floor lies well beyond any message that a tree with these potentials could send.
    """
    return larger(-4 * potentials.total_span - 1000, LOWEST)


def _may_use_series(table: BlockTables, alpha: jax.Array) -> jax.Array:
    """Whether dividing a log by alpha would lose digits that the series can keep."""
    return (jnp.abs(alpha) < 0.25) & (-alpha * table.span < 60)


class LogForm(Form):
    exponents: tuple[tuple[jax.Array, ...], ...]  # alpha * theta, by block and slot
    series_weights: tuple[tuple[jax.Array, ...], ...]  # expm1(alpha * theta) / alpha
    floor: jax.Array

    def __init__(self, potentials: Potentials) -> None:
        self.potentials = potentials
        self.floor = message_floor(potentials)
        rows = potentials.layout.rows
        exponents, series_weights = [], []
        for block, table in zip(potentials.layout.blocks, potentials.tables, strict=True):
            theta, alpha = below_top(table.values, table.top, potentials.temperature), table.alpha
            if alpha is not None:
                dead, positive = is_dead(theta), alpha > 1e-15
                finite = jnp.where(dead, 0, theta)
                usable = jnp.where(_may_use_series(table, alpha), finite, 0)
                at_zero = jnp.where(positive, -1 / jnp.where(positive, alpha, 1), 0)
                weight = jnp.where(dead, at_zero, scaled_expm1(usable, alpha))
                series_weights.append(dense.by_slot(weight, block.widths, rows))
                theta = jnp.where(dead, jnp.where(positive, DEAD, _VETO), alpha * finite)
            exponents.append(dense.by_slot(theta, block.widths, rows))
        self.exponents, self.series_weights = tuple(exponents), tuple(series_weights)

    def _block_updates(self, block: int, cavities: Sequence[jax.Array], slots: int) -> list[jax.Array]:
        """The updates of a block's first `slots` slots."""
        layout, table = self.potentials.layout, self.potentials.tables[block]
        rows, alpha = layout.rows, table.alpha
        inputs = layout.slots_of(layout.blocks[block], cavities)
        exponents = self.exponents[block][:slots]
        if alpha is None:
            return [dense.log_sum_product(w, others(inputs, j), rows) for j, w in enumerate(exponents)]

        # Only the series needs cavities of mass one. Above alpha = 1 a state that is all but
        # impossible can dominate its cavity, and normalising would cost the others their digits.
        eligible = _may_use_series(table, alpha)
        scaled = [
            materialise(jnp.where(eligible & ~is_dead(c), c - materialise(logsumexp(c, rows.state_axis)), c))
            for c in inputs
        ]
        masses = [materialise(jnp.where(eligible & ~is_dead(c), exp(jnp.where(eligible, c, 0)), 0)) for c in scaled]
        updates = []
        for slot, weights in enumerate(exponents):
            total = materialise(dense.log_sum_product(weights, others(scaled, slot), rows))
            mean = dense.sum_product(self.series_weights[block][slot], others(masses, slot), rows)
            dead = jnp.abs(total) > -DEAD_BELOW
            near = eligible & (jnp.abs(total) < SERIES_REACH)
            plain = jnp.where(dead | near, 0, total) / jnp.where(dead | near, 1, alpha)
            value = jnp.where(near, scaled_log1p(jnp.where(near, mean, 0), alpha), plain)
            updates.append(jnp.where(dead, DEAD, larger(value, 1e3 * LOWEST)))
        return updates

    def update(self, x: Any) -> Any:
        layout = self.potentials.layout
        cavities = [materialise(c) for c in self.cavities(self.potentials.beliefs(x), x)]
        updates = [self._block_updates(n, cavities, len(b.slots)) for n, b in enumerate(layout.blocks)]
        return tuple(
            jnp.where(is_dead(u), DEAD, larger(layout.rows.peak_at_zero(u), self.floor))
            for u in map(materialise, layout.join_slots(updates))
        )

    def first_messages(self, cavities: Sequence[jax.Array]) -> list[FirstMessage]:
        cavities = [materialise(cavity) for cavity in cavities]
        return [
            FirstMessage(
                self._block_updates(number, cavities, 1)[0],
                self.potentials.tempered(table.top),
                table.alpha is not None and _may_use_series(table, table.alpha),
            )
            for number, table in enumerate(self.potentials.tables)
        ]

    def enter(self, messages: Messages) -> Any:
        """A state that other evidence had killed must be able to come back."""
        rows = self.potentials.layout.rows
        return tuple(larger(rows.peak_at_zero(m), self.floor) for m in messages)

    def residual(self, x: Any, updated: Any) -> jax.Array:
        # Down near the floor, messages say "impossible" whatever their digits are.
        low = self.floor / 2
        return self.widest_change(
            [larger(new, low) - larger(old, low) for old, new in zip(x, updated, strict=True)]
        )

    def active(self, x: Any) -> Any:
        """Messages to states of probability zero may be running away, and so would their tangents."""
        least = math.log(jnp.finfo(self.floor.dtype).tiny) - 17
        return tuple(log_q > least for log_q in self.potentials.at_rows(self.normalised_beliefs(x)[0]))
