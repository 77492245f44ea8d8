"""Sums over a list of configurations."""

import jax.numpy as jnp
import numpy as np

from alphamp.factors.masses import Mass
from alphamp.factors.running import all_but_one, product


def listed_messages(rows: np.ndarray, weights: Mass, cavities: Mass) -> Mass:
    """For (C, slots) `rows` with (C, 1, factors) `weights`. The state K stands for any state."""
    states, arity, factors = cavities.shape
    extended = cavities.joined(cavities.sum()).stored()
    heard = extended[rows, np.arange(arity)].stored()
    at_root = weights.map(lambda w: jnp.broadcast_to(w, (len(rows), 1, factors)))
    others = all_but_one(heard, product, lambda _: at_root)
    terms = others.map(lambda x: x.reshape(-1, factors))
    totals = terms.grouped((rows * arity + np.arange(arity)).ravel(), (states + 1) * arity)
    totals = totals.map(lambda x: x.reshape(states + 1, arity, factors))
    return totals[:states] + totals[states:] if (rows == states).any() else totals[:states]


def unlisted(rows: np.ndarray, states: int) -> np.ndarray:
    """Disjoint rows that cover every configuration not in `rows`, with `states` for any state.

    Each follows a listed row up to some slot, and there takes a state that no such row does.
    """
    found, prefix = [], np.zeros(len(rows), int)
    for slot in range(rows.shape[1]):
        _, first, prefix = np.unique(prefix, return_index=True, return_inverse=True)
        is_free = np.ones((len(first), states), bool)
        is_free[prefix, rows[:, slot]] = False
        parent, state = np.nonzero(is_free)
        own = np.where(np.arange(rows.shape[1]) < slot, rows[first[parent]], states)
        own[:, slot] = state
        found.append(own)
        prefix = prefix * states + rows[:, slot]
    return np.concatenate(found)
