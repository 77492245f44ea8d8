"""Join-graph propagation: an exact pass over the split graph, and messages between the copies.

Each copy tells the others what its own factors say of the variable, and each gets the unary. The
same code runs in NumPy and in JAX.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.families.parameters import Parameters, lowest_message, rounding
from alphamp.discrete.families.splitting import Split, by_group
from alphamp.discrete.junction.queries import UNARIES, Query, answer
from alphamp.discrete.outcome import Answer
from alphamp.numerics.primitives import array_module
from alphamp.numerics.sentinels import DEAD, is_dead
from alphamp.solvers.problem import Policy, Problem

# Around hard constraints, messages can fall for ever. Below this log-probability that is settled.
_NEGLIGIBLE = -30.0


class Copies(Problem):
    """The state is (cut copies, K): each one's message, with a maximum of 0."""

    split: Split = eqx.field(static=True)
    unary: Any
    tables: tuple[Any, ...]
    floor: Any
    rounding: Any

    @staticmethod
    def of(split: Split, parameters: Parameters) -> "Copies":
        possible = split.plan.possible[: len(parameters.unary)]
        unary = array_module(parameters).where(possible, parameters.unary, DEAD)
        floor = lowest_message(split.plan.structure, parameters)
        return Copies(split, unary, parameters.tables, floor, rounding(parameters))

    @property
    def senders(self) -> np.ndarray:
        return self.split.originals[self.split.cut]

    def beliefs(self, x: Any) -> tuple[Any, Any]:
        """The product of each variable's unary and messages, normalised, and the normaliser."""
        xp, logs = array_module((self, x)), _added(self.unary, self.senders, x)
        top = logs.max(axis=1, keepdims=True)
        top = top if xp is np else lax.stop_gradient(top)
        rest = xp.log(xp.exp(logs - top).sum(axis=1, keepdims=True))
        return xp.where(is_dead(logs), DEAD, logs - top - rest), (top + rest)[:, 0]

    def cavities(self, x: Any) -> Any:
        """The unaries of the split graph."""
        xp, log_q = array_module((self, x)), self.beliefs(x)[0][self.split.originals]
        return xp.where(is_dead(log_q), DEAD, log_q - with_zeros(x)[self.split.message_of_copy])

    def update(self, x: Any) -> Any:
        xp, cavities, cut = array_module((self, x)), self.cavities(x), self.split.cut
        total, (logs,) = answer(self.split.plan, Query((UNARIES,)), (cavities, *self.tables))
        dead = is_dead(logs[cut]) | is_dead(total)
        messages = xp.where(dead, DEAD, logs[cut] - cavities[cut])
        messages = xp.maximum(messages - messages.max(axis=1, keepdims=True), self.floor)
        return xp.where(dead, DEAD, messages)

    def changes(self, x: Any, updated: Any) -> tuple[Any, Any]:
        """What the update does to each copy's log belief, and that belief before."""
        xp, log_q = array_module((self, x)), self.beliefs(x)[0][self.senders]
        change = xp.where(is_dead(log_q), 0, xp.maximum(updated - x, self.floor))
        mean = (xp.exp(log_q) * change).sum(axis=1, keepdims=True)
        return xp.where(is_dead(log_q), 0, change - mean), log_q

    def residual(self, x: Any, updated: Any) -> Any:
        xp, (change, log_q) = array_module((self, x)), self.changes(x, updated)
        is_settled = (log_q < _NEGLIGIBLE) & (change < 0) & ~is_dead(updated)
        return xp.max(xp.where(is_settled, 0, xp.abs(change)), initial=0)

    def summary(self, x: Any) -> Any:
        return jnp.exp(self.beliefs(x)[0][self.senders])

    def discrepancy(self, x: Any, updated: Any) -> Any:
        change, log_q = self.changes(x, updated)
        return jnp.exp(jnp.minimum(log_q + change, 0)) - jnp.exp(log_q)

    def policy(self) -> Policy:
        return Policy(jnp.asarray(0.3, self.unary.dtype), self.rounding, jnp.int32(0))

    def active(self, x: Any) -> Any:
        return ~is_dead(x)

    def enter(self, by_slot: Any) -> Any:
        """The state for (slots, K) messages, or None. A copy sends the product of its slots'."""
        xp = array_module((self, by_slot))
        x = xp.zeros((len(self.split.cut) + 1, self.unary.shape[1]), self.unary.dtype)
        if by_slot is not None:
            receivers = self.split.message_of_copy[self.split.copy_of_slot]
            x = _added(x, receivers, xp.asarray(by_slot, x.dtype))
        x = xp.maximum(x - x.max(axis=1, keepdims=True), self.floor)[:-1]
        return xp.where(is_dead(self.unary[self.senders]), DEAD, x)

    def leave(self, x: Any) -> tuple[Any, ...]:
        """(F, arity, K) for each group. A copy's message lies in its first slot."""
        copies, firsts = np.unique(self.split.copy_of_slot, return_index=True)
        places = np.full(len(self.split.copy_of_slot), len(x))
        places[firsts] = self.split.message_of_copy[copies]
        return tuple(with_zeros(x)[own] for own in by_group(places, self.split.plan.structure))

    def read_off(self, x: Any, stationary_x: Any, shape: tuple[int, ...]) -> tuple[Answer, list]:
        xp, everything = array_module((self, x)), Query(tuple(range(1 + len(self.tables))))
        total, (logs, *groups) = answer(
            self.split.plan, everything, (self.cavities(x), *self.tables)
        )
        if stationary_x is not x:
            parameters = (self.cavities(stationary_x), *self.tables)
            total = answer(self.split.plan, Query((UNARIES,)), parameters).total
        log_z = total + self.beliefs(stationary_x)[1].sum()
        logs = logs[: len(self.unary)].reshape(*shape, -1)
        shares = xp.full(shape, log_z / len(self.unary))
        return Answer(xp.exp(logs), logs, log_z, shares, self.leave(x)), list(map(xp.exp, groups))


def _added(values: Any, rows: np.ndarray, terms: Any) -> Any:
    if array_module((values, terms)) is jnp:
        return jnp.asarray(values).at[rows].add(terms)
    np.add.at(values := values.copy(), rows, terms)
    return values


def with_zeros(x: Any) -> Any:
    return array_module(x).pad(x, [(0, 1), (0, 0)])
