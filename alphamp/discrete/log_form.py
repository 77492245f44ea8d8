"""The careful update, wholly in logs: for hard zeros, and potentials too wide to exponentiate."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.form import FirstMessage, Form, Messages
from alphamp.discrete.potentials import (
    Potentials,
    at_message_rows,
    below_top,
    repeat_rows,
)
from alphamp.factors import dense
from alphamp.factors.weights import powered, series_slopes
from alphamp.numerics.elementary import (
    exp,
    larger,
    smaller,
)
from alphamp.numerics.means import logsumexp, may_use_series, over_alpha
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD, LOWEST, is_dead


def message_floor(potentials: Potentials) -> jax.Array:
    """Where finite messages stop.

    Around hard constraints they can grow without bound, until they overflow and fake Z = 0.
    The floor lies well beyond any message that a tree with these potentials could send.
    """
    return larger(-4 * potentials.total_span - 1000, LOWEST)


def is_conceivable(log_q: jax.Array) -> jax.Array:
    """Messages to states of probability zero may be running away, as would their tangents."""
    return log_q > math.log(jnp.finfo(log_q.dtype).tiny) - 17


class LogForm(Form):
    exponents: tuple[tuple[jax.Array, ...], ...]  # alpha * theta, by block and run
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
                dead = is_dead(theta)
                finite = jnp.where(dead, 0, theta)
                weight = series_slopes(finite, dead, alpha, may_use_series(alpha, table.span))
                series_weights.append(dense.arrange(weight, block.widths, block.runs, rows))
                theta = powered(finite, dead, alpha)
            exponents.append(dense.arrange(theta, block.widths, block.runs, rows))
        self.exponents, self.series_weights = tuple(exponents), tuple(series_weights)

    def _scaled(self, cavities: Sequence[jax.Array]) -> list[jax.Array]:
        """The cavities, scaled to mass one where the series may need that.

        Elsewhere it would do harm: above alpha = 1 a state that is all but impossible can dominate
        its cavity, and the others would lose their digits.
        """
        layout, tables = self.potentials.layout, self.potentials.tables
        if not self.series_weights:
            return list(map(materialise, cavities))
        flags = [may_use_series(table.alpha, table.span) for table in tables]
        flags += [jnp.array(False)] * len(layout.kinds)  # which scale their own
        eligible = at_message_rows(layout, flags)
        scaled = []
        for cavity, flags in zip(map(materialise, cavities), eligible, strict=True):
            mass = materialise(logsumexp(cavity, layout.rows.state_axis))
            scaled.append(
                materialise(
                    jnp.where(flags & ~is_dead(cavity), layout.rows.minus(cavity, mass), cavity)
                )
            )
        return scaled

    def _block_updates(self, number: int, cavities: Sequence[jax.Array]) -> Iterator[jax.Array]:
        """A block's updates, run by run."""
        layout, table = self.potentials.layout, self.potentials.tables[number]
        rows, block = layout.rows, layout.blocks[number]
        slots = layout.slots_of(block, cavities)
        log_sum = functools.partial(
            dense.log_sum_product, rows=rows, compiles_often=layout.alternates
        )
        if table.alpha is None:
            for run, exponents in zip(block.runs, self.exponents[number], strict=True):
                yield log_sum(exponents, dense.inputs_of(run, slots, rows))
            return

        eligible = may_use_series(table.alpha, table.span)
        for k, (run, alpha) in enumerate(zip(block.runs, table.run_alphas, strict=True)):
            assert alpha is not None
            may_use = repeat_rows(eligible, len(run), rows)
            inputs = dense.inputs_of(run, slots, rows)
            total = materialise(log_sum(self.exponents[number][k], inputs))
            masses = [materialise(exp(smaller(c, 1))) for c in inputs]
            mean = dense.sum_product(self.series_weights[number][k], masses, rows)
            yield over_alpha(total, alpha, mean, may_use)

    def update_from(self, anchor: Any, x: Any) -> Any:
        return self.enter(self._updates(self._scaled(self.cavities(anchor, x))))

    def _updates(self, cavities: Sequence[jax.Array]) -> Messages:
        layout = self.potentials.layout
        updates = [list(self._block_updates(n, cavities)) for n in range(len(layout.blocks))]
        for block, term in zip(layout.kinds, self.potentials.kinds, strict=True):
            updates.append([term.update_in_logs(layout, block, cavities)])
        return tuple(map(materialise, layout.join_runs(updates)))

    def unscaled_updates(self, cavities: Sequence[jax.Array]) -> Messages:
        """The update with its constants, less the tables' maxima. Every alpha must be 1 or more."""
        return self._updates(list(map(materialise, cavities)))

    def enter(self, messages: Messages) -> Any:
        rows = self.potentials.layout.rows
        return tuple(
            jnp.where(is_dead(m), DEAD, larger(rows.peak_at_zero(m), self.floor)) for m in messages
        )

    def first_messages(self, cavities: Sequence[jax.Array]) -> list[FirstMessage]:
        cavities = self._scaled(cavities)
        return [
            FirstMessage(
                next(self._block_updates(number, cavities)),
                self.potentials.tempered(table.top),
                table.alpha is not None and may_use_series(table.alpha, table.span),
            )
            for number, table in enumerate(self.potentials.tables)
        ]

    def residual(self, x: Any, updated: Any) -> jax.Array:
        # Down near the floor, messages say "impossible" whatever their digits are.
        low = self.floor / 2
        return self.widest_change(
            [larger(new, low) - larger(old, low) for old, new in zip(x, updated, strict=True)]
        )

    def active(self, x: Any) -> Any:
        log_q = self.potentials.at_rows(self.normalised_beliefs(x)[0])
        return tuple(map(is_conceivable, log_q))
