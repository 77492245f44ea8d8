"""The exponential form on binary variables, where a message is one log-odds: half the work."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.exponential_form import ExponentialForm
from alphamp.discrete.form import Messages
from alphamp.discrete.log_form import is_conceivable, message_floor
from alphamp.discrete.potentials import Alpha, Potentials, times
from alphamp.factors import dense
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
        layout, alphas = self.potentials.layout, list(map(_flat, self.potentials.row_alpha))
        rows = zip(self._spread(anchor), alphas, x, strict=True)
        cavities = [odds - times(alpha, own) for odds, alpha, own in rows]
        if not layout.kinds:
            return self._from_tables(cavities, alphas)
        (cavity,), (alpha,), count = cavities, alphas, self._tabulated_rows
        alpha = alpha if alpha is None or alpha.ndim == 0 else alpha[:count]
        updates = list(self._from_tables([cavity[:count]], [alpha])) if count else []
        for block, term in zip(layout.kinds, self.potentials.kinds, strict=True):
            updates.append(term.update_in_odds(block, cavity, message_floor(self.potentials)))
        return (jnp.concatenate(updates),)

    def _from_tables(self, cavities: Sequence[jax.Array], alphas: Sequence[Alpha]) -> Messages:
        layout, lesser = self.potentials.layout, list(map(_lesser_mass, cavities))
        ratios: list[list[jax.Array]] = [[] for _ in cavities]
        for block, table, weights in zip(
            layout.blocks, self.potentials.tables, self.weights, strict=True
        ):
            slots = layout.slots_of(block, lesser)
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
                ratios[block.slots[run[0]].state_class].append(divide(high, low))
        joined = (materialise(jnp.concatenate(own)) for own in ratios)
        return tuple(map(self._power_log, joined, alphas))


def _probability(odds: jax.Array) -> jax.Array:
    return 1 / (1 + exp(smaller(-odds, 80)))


def _lesser_mass(odds: jax.Array) -> jax.Array:
    """One number holds both masses: the likelier state has 1, and the sign says which it is."""
    sign = jnp.where(odds > 0, 1, -1).astype(odds.dtype)
    return materialise(sign * exp(-sign * odds))[None]


def _both_masses(lesser: jax.Array) -> jax.Array:
    signed = resize(lesser, 0, 2) * jnp.array([[1], [-1]], lesser.dtype)
    return jnp.where(signed > 0, signed, 1)


def _flat(alpha: Alpha) -> Alpha:
    return alpha if alpha is None or alpha.ndim == 0 else alpha[0]
