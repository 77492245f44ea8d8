"""The exponential form on binary variables, where a message is one log-odds: half the work."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.exponential_form import ExponentialForm
from alphamp.discrete.form import Messages
from alphamp.discrete.log_form import is_conceivable, message_floor
from alphamp.discrete.potentials import Alpha, BlockTables, Potentials, times
from alphamp.factors import abreast
from alphamp.numerics.contraction import resize
from alphamp.numerics.elementary import divide, exp, smaller
from alphamp.numerics.primitives import materialise
from alphamp.solvers.problem import largest_magnitude


class OddsForm(ExponentialForm):
    """A graph with structured kinds has one class, whose last rows are theirs."""

    unary_odds: tuple[jax.Array, ...]

    def __init__(self, potentials: Potentials) -> None:
        super().__init__(potentials)
        self.unary_odds = self.enter(potentials.unary)

    def enter(self, messages: Messages) -> Any:
        return tuple(m[1] - m[0] for m in messages)

    def leave(self, x: Any) -> Messages:
        centred = [odds * jnp.array([[-0.5], [0.5]], odds.dtype) for odds in x]
        if self.potentials.kinds:  # whose messages are unbounded, and precise only near zero
            is_constraint = jnp.arange(len(x[0])) >= self._tabulated_rows
            centred[0] -= lax.stop_gradient(jnp.where(is_constraint, jnp.abs(x[0]) / 2, 0))
        return tuple(map(materialise, centred))

    @property
    def _tabulated_rows(self) -> int:
        return sum(block.size * len(block.slots) for block in self.potentials.layout.blocks)

    def _spread(self, odds: Sequence[jax.Array]) -> list[jax.Array]:
        classes = self.potentials.layout.classes
        return [c.wiring.spread(own, 0) for c, own in zip(classes, odds, strict=True)]

    def active(self, x: Any) -> Any:
        if not self.potentials.kinds:
            return None
        return tuple(is_conceivable(-jnp.abs(odds)) for odds in self._spread(self.anchor(x)))

    def residual(self, x: Any, updated: Any) -> jax.Array:
        if self.potentials.kinds:
            low = message_floor(self.potentials) / 2
            x, updated = jax.tree.map(lambda odds: jnp.clip(odds, low, -low), (x, updated))
        return largest_magnitude(jax.tree.map(jnp.subtract, updated, x))

    def summary_from(self, anchor: Any, x: Any) -> Any:
        return list(map(_probability, anchor))

    def discrepancy(self, x: Any, updated: Any) -> Any:
        sent = len(x) - len(self.unary_odds)
        beliefs = (*self._spread(updated[sent:])[:sent], *updated[sent:])
        return [
            _probability(at + jnp.ravel(power) * (new - old)) - _probability(at)
            for at, power, old, new in zip(beliefs, self.powers(sent), x, updated, strict=True)
        ]

    def per_row(self, values: jax.Array) -> jax.Array:
        return values

    def anchor(self, x: Any) -> Any:
        linked = zip(self.potentials.layout.classes, self.unary_odds, x, strict=False)
        return tuple(materialise(unary + c.wiring.collect(own, 0)) for c, unary, own in linked)

    def update_from(self, anchor: Any, x: Any) -> Any:
        layout, alphas = self.potentials.layout, map(_flat, self.potentials.row_alpha)
        rows = zip(self._spread(anchor), alphas, x, strict=True)
        cavities = [odds - times(alpha, own) for odds, alpha, own in rows]
        tabulated = [cavities[0][: self._tabulated_rows]] if layout.kinds else cavities
        found = self._from_tables(self._stored(list(map(_lesser_mass, tabulated))))
        updates = [[update[0] for update in own] for own in found]
        for block, term in zip(layout.kinds, self.potentials.kinds, strict=True):
            floor = message_floor(self.potentials)
            updates[0].append(term.update_in_odds(block, cavities[0], floor))
        return tuple(map(jnp.concatenate, updates))

    def _mean_weight(
        self, weights: jax.Array, inputs: Sequence[jax.Array], table: BlockTables
    ) -> jax.Array:
        """The ratio of the two states' sums; near alpha = 0, its excess over one, over alpha."""
        rows, inputs = self.potentials.layout.rows, list(map(_both_masses, inputs))
        low, high = abreast.sum_product(weights, inputs, rows)
        if table.alpha is not None:
            near, mass = self._is_near_zero(table.alpha), abreast.total_mass(inputs, rows)[0]
            low, high = (
                jnp.where(near, mass + table.alpha * low, low),
                jnp.where(near, high - low, high),
            )
        return materialise(divide(high, low)).reshape(1, -1)


def _probability(odds: jax.Array) -> jax.Array:
    return 1 / (1 + exp(smaller(-odds, 80)))


def _lesser_mass(odds: jax.Array) -> jax.Array:
    """One number holds both masses: the likelier state has 1, and the sign says which it is."""
    sign = jnp.where(odds > 0, 1, -1).astype(odds.dtype)
    return (sign * exp(-sign * odds))[None]


def _both_masses(lesser: jax.Array) -> jax.Array:
    signed = resize(lesser, 0, 2) * jnp.array([[[1]], [[-1]]], lesser.dtype)
    return jnp.where(signed > 0, signed, 1)


def _flat(alpha: Alpha) -> Alpha:
    return alpha if alpha is None or alpha.ndim == 0 else alpha[0]
