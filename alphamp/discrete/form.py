"""What the arithmetic forms of the message update have in common.

With log beliefs b, the cavity of a factor's slot j is c_j = b_j - alpha m_j, and the update is

    U_i = (1 / alpha) log sum over the other slots of exp(alpha theta + sum_j c_j).

Messages are one `Rows` array for each state class, and are defined up to a constant a row.
"""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.discrete.potentials import Potentials, times
from alphamp.numerics.elementary import exp, larger
from alphamp.numerics.means import logsumexp, power_mean
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD, LOWEST, is_dead
from alphamp.solvers.problem import SLACK, Policy, Problem, largest_magnitude

Messages = tuple[jax.Array, ...]

# Near alpha = 0 sweeps converge unaided, and a full pull would only slow them.
_LEAST_COUNTED_ALPHA = 0.05
# A blend with a dead belief must stay dead.
_LARGEST_EXCESS = 1e4
# In units of the size at which a float has no fraction left.
_DEEPEST_DIVISOR = 0.03


class FirstMessage(NamedTuple):
    """A block's update for its first run of slots, with the constant that log Z needs."""

    value: jax.Array
    shift: jax.Array  # what was taken from each table, tempered
    # Whether it was computed from cavities scaled to mass one, for all factors or for each.
    is_normalised: Any


class Form(Problem):
    spares_digits: ClassVar[bool] = True

    potentials: Potentials

    @abc.abstractmethod
    def first_messages(self, cavities: Sequence[jax.Array]) -> list[FirstMessage]: ...

    def enter(self, messages: Messages) -> Any:
        """The solver's state for these messages."""
        return messages

    def leave(self, x: Any) -> Messages:
        return x

    def policy(self) -> Policy:
        potentials = self.potentials
        steps = jnp.where(potentials.is_bp, potentials.layout.forest_steps, 0)
        dtype, (least, most) = potentials.rounding.dtype, potentials.alpha_range
        # Near mean field, undamped parallel updates tend to oscillate.
        damping = jnp.where(least >= 0.5, 0, 0.5).astype(dtype)
        colours = 1 if potentials.colouring is None else potentials.colouring.colours
        reach = (2 / jnp.maximum(1, jnp.maximum(-least, most))).astype(dtype)
        # Around hard zeros the last digits of agreement can take thousands of sweeps.
        slack = jnp.where(potentials.has_zeros, SLACK, SLACK / 10).astype(dtype)
        return Policy(damping, potentials.rounding, steps, colours, reach, slack)

    @property
    def alternates(self) -> bool:
        return self.potentials.layout.alternates

    def colours(self) -> Any:
        colouring = self.potentials.colouring
        return None if colouring is None else tuple(map(self.per_row, colouring.of_rows))

    def per_row(self, values: jax.Array) -> jax.Array:
        """One value a row, ready to broadcast over the solver's state or its anchor."""
        return self.potentials.layout.rows.per_row(values)

    def anchor(self, x: Any) -> Any:
        """The unnormalised log beliefs, in the manner of the state."""
        return tuple(self.potentials.beliefs(x)[: len(x)])

    @abc.abstractmethod
    def update_from(self, anchor: Any, x: Any) -> Any: ...

    def update(self, x: Any) -> Any:
        return self.update_from(self.anchor(x), x)

    def excess(self) -> Any:
        """Adding excess * KL(q || anchor) for each variable makes the free energy convex.

        It is what the factors' entropies count too often: the sum of 1 / alpha, less one.
        """
        potentials, found = self.potentials, []
        for own, alpha in zip(potentials.layout.classes, potentials.row_alpha, strict=False):
            alpha = 1 if alpha is None else alpha.ravel()
            share = jnp.where(alpha > 0, 1 / jnp.maximum(alpha, _LEAST_COUNTED_ALPHA), 0)
            shares = jnp.broadcast_to(share, own.wiring.variable_of_row.shape)
            counted = own.wiring.collect(shares.astype(potentials.rounding.dtype), 0)
            found.append(self.per_row(jnp.clip(counted - 1, 0, _LARGEST_EXCESS)))
        return tuple(found)

    def residual(self, x: Any, updated: Any) -> jax.Array:
        return self.widest_change([new - old for old, new in zip(x, updated, strict=True)])

    def widest_change(self, changes: Sequence[jax.Array]) -> jax.Array:
        """The largest range within a row, which ignores a message's constant."""
        rows = self.potentials.layout.rows
        return largest_magnitude([rows.max(change) + rows.max(-change) for change in changes])

    def summary(self, x: Any) -> Any:
        return self.summary_from(self.anchor(x), x)

    def summary_from(self, anchor: Any, x: Any) -> Any:
        return [exp(log_q) for log_q in self._normalised(anchor)[0]]

    def discrepancy(self, x: Any, updated: Any) -> Any:
        """How far each factor's marginals, and the anchor's, are from the variables'."""
        potentials, sent = self.potentials, len(x) - len(self.potentials.row_alpha)
        log_q, gaps = self._normalised(updated[sent:])[0], []
        beliefs, powers = potentials.at_rows(log_q)[:sent] + log_q, self.powers(sent)
        for q, power, old, new in zip(beliefs, powers, x, updated, strict=True):
            change = jnp.where(is_dead(q) | is_dead(old), 0, new - old)
            tilted = materialise(q + power * larger(change, LOWEST))
            total = materialise(logsumexp(tilted, potentials.layout.rows.state_axis))
            gaps.append(exp(tilted - total) - exp(q))
        return gaps

    def powers(self, sent: int) -> list[Any]:
        """For `sent` message arrays and then the anchor.

        A factor's marginal is q exp(alpha (U - m)). Near alpha = 0 that would hide any gap.
        """
        alphas = self.potentials.row_alpha
        return [1 if a is None else larger(a, 1) for a in alphas[:sent]] + [1] * len(alphas)

    def normalised_beliefs(self, messages: Messages) -> tuple[list[jax.Array], list[jax.Array]]:
        """For each class, the log marginals and the log of each variable's normaliser."""
        return self._normalised(self.potentials.beliefs(messages))

    def _normalised(self, beliefs: Sequence[jax.Array]) -> tuple[list[jax.Array], list[jax.Array]]:
        rows = self.potentials.layout.rows
        marginals, normalisers = [], []
        for belief in beliefs:
            # Two steps, so that large beliefs do not cost the marginals their last digits.
            top = materialise(jax.lax.stop_gradient(rows.max(belief)))
            rest = materialise(logsumexp(belief - top, rows.state_axis))
            marginals.append(
                materialise(jnp.where(is_dead(belief), DEAD, rows.minus(belief - top, rest)))
            )
            normalisers.append(top + rest)
        return marginals, normalisers

    def cavities(self, beliefs: Sequence[jax.Array], messages: Messages) -> list[jax.Array]:
        """A dead state stays dead, even where this very message killed it.

        Above alpha = 1, so does a state that a huge penalty all but kills: dividing by its message
        would raise it so high that the others lost their digits.
        """
        potentials, cavities = self.potentials, []
        for b, alpha, m in zip(
            potentials.at_rows(beliefs), potentials.row_alpha, messages, strict=True
        ):
            if alpha is not None and self.spares_digits:
                deep = -_DEEPEST_DIVISOR / jnp.finfo(m.dtype).eps
                m = jnp.where((alpha > 1) & (larger(b, m) < deep), 0, m)
            cavities.append(jnp.where(is_dead(b), DEAD, b - times(alpha, m)))
        return cavities

    def local_log_z(self, messages: Messages) -> jax.Array:
        """The estimate of log Z as one term a variable; a dead term means that no state is left.

        A factor adds the power mean of theta - sum_j m_j under the marginals. Summing out all slots
        but the first is a message update, so what remains is one power mean a message.
        """
        potentials, layout = self.potentials, self.potentials.layout
        rows = layout.rows
        marginals, terms = self.normalised_beliefs(messages)
        cavities = self.cavities(marginals, messages)
        firsts = self.first_messages(cavities)
        exponents, shifts = [], []
        for block, first in zip(layout.blocks, firsts, strict=True):
            head, *tail = layout.slots_of(block, messages)
            tail = [jnp.where(first.is_normalised, -m, 0) for m in tail]
            exponents.append([rows.part(first.value, 0, block.size) - head, *tail])
            zeros = rows.per_row(jnp.zeros(block.size, head.dtype))
            shifts.append([zeros + first.shift] + [zeros] * len(tail))
        for block, term in zip(layout.kinds, potentials.kinds, strict=True):
            exponent, shift = term.log_z_rows(layout, block, cavities, messages)
            exponents.append([exponent])
            shifts.append([shift])
        exponents, shifts = layout.join_slots(exponents), layout.join_slots(shifts)
        for number, log_q in enumerate(potentials.at_rows(marginals)):
            if (alpha := potentials.row_alpha[number]) is None:
                tilted = jnp.where(is_dead(log_q), log_q, log_q + exponents[number])
                means = logsumexp(materialise(tilted), rows.state_axis)
            else:
                log_q = materialise(log_q)
                x = materialise(jnp.where(is_dead(log_q), 0, exponents[number]))
                means = power_mean(x, log_q, alpha, rows.state_axis)
            # A negative alpha flips the sign of a dead mean, which must not cancel another.
            means = jnp.where(is_dead(-means), DEAD, means)
            wiring = layout.classes[number].wiring
            terms[number] += wiring.collect(materialise(means + shifts[number]), rows.row_axis)
        return potentials.constants + layout.join_variables(terms, 1, 0).ravel()
