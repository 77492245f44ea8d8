"""Bounds on log Z that hold for any messages, converged or not, rounding included."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Messages
from alphamp.discrete.log_form import LogForm
from alphamp.discrete.potentials import Alphas, Potentials
from alphamp.discrete.preparation import prepare
from alphamp.graph.model import Compiled
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.sentinels import DEAD, dead_to_minus_infinity, is_dead

# The error of a bound, in units of the precision times the sizes of all that it adds up.
ROUNDING = 8


class _Literal(LogForm):
    spares_digits = False

    def __init__(self, potentials: Potentials) -> None:
        super().__init__(potentials)


def _size(values: Sequence[Any]) -> jax.Array:
    return jnp.sum(jnp.stack([jnp.where(is_dead(x), 0, 1 + jnp.abs(x)).sum() for x in values]))


def _allowance(form: LogForm, values: Sequence[Any]) -> jax.Array:
    potentials = form.potentials
    shifts = [
        jnp.broadcast_to(table.top.ravel(), block.size)
        for table, block in zip(potentials.tables, potentials.layout.blocks, strict=True)
    ]
    size = _size([potentials.constants, *shifts, *values])
    return ROUNDING * jnp.finfo(size.dtype).eps * size


@quick_jit
def lower_bound(compiled: Compiled, messages: Messages) -> jax.Array:
    """The ELBO of the factorised distribution that the messages define."""
    form = LogForm(prepare(*compiled.operands(), jnp.zeros(()), None))
    terms, (log_q, normalisers) = form.local_log_z(messages), form.normalised_beliefs(messages)
    at_rows = zip(form.potentials.at_rows(log_q), messages, strict=True)
    weighted = [jnp.where(is_dead(q), DEAD, jnp.exp(q) * m) for q, m in at_rows]
    return dead_to_minus_infinity(terms.sum() - _allowance(form, [terms, *normalisers, *weighted]))


@quick_jit
def upper_bound(compiled: Compiled, alphas: Alphas, messages: Messages) -> jax.Array:
    """For alpha = 1 / rho with valid rho. At a fixed point it is the tree-reweighted estimate.

    Summing a factor's children out leaves exp(alpha * (U - m)) at its parent, where U is the update
    from normalised beliefs. The largest value over slots and states bounds that for every tree.
    """
    form = _Literal(prepare(*compiled.operands(), alphas, None))
    potentials, layout = form.potentials, form.potentials.layout
    log_q, normalisers = form.normalised_beliefs(messages)
    updates, sizes = form.unscaled_updates(form.cavities(log_q, messages)), []
    excesses = []
    for q, update, message in zip(potentials.at_rows(log_q), updates, messages, strict=True):
        dead = is_dead(q) | is_dead(update)
        excesses.append(layout.rows.max(jnp.where(dead, DEAD, update - message)))
        sizes.append(layout.rows.max(jnp.where(dead, 0, abs(update) + abs(message) + abs(q))))
    terms = [potentials.constants, *normalisers]
    for block, table in zip(layout.blocks, potentials.tables, strict=True):
        largest = jnp.max(jnp.stack(layout.slots_of(block, excesses)), axis=0)
        terms.append(largest + table.top)
    total = jnp.sum(jnp.stack([term.sum() for term in terms]))
    total = jnp.where(potentials.is_hopeless, DEAD, total + _allowance(form, [*terms, *sizes]))
    return jnp.where(potentials.is_valid, dead_to_minus_infinity(total), jnp.nan)
