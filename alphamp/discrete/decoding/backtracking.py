"""A complete search for an allowed assignment, for when local search finds none.

It branches only on variables of factors that the assignment at hand violates, and keeps that
assignment elsewhere. Sweeps propagate the hard zeros after each choice. It restarts ever more
rarely, and then turns first to the variables whose choices failed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.sweep import Rule, sweep, unswept
from alphamp.graph.wiring import take
from alphamp.numerics.sentinels import DEAD, is_dead

_ALIVE = 2**31 - 1
_FIRST_RESTART = 16


class Branch(NamedTuple):
    assignment: jax.Array
    is_found: jax.Array
    is_refuted: jax.Array  # no assignment is allowed
    steps: jax.Array
    depth: jax.Array
    removed_at: jax.Array  # (variables, K) the depth at which each state was ruled out
    choices: jax.Array  # (variables, 2) the variable and the state chosen at each depth
    blame: jax.Array  # for each variable, one more than its failed choices
    failures: jax.Array
    restart_at: jax.Array  # a number of failures


def backtrack(
    land: Landscape, messages: jax.Array, assignment: jax.Array, steps: jax.Array
) -> Branch:
    """Search from `assignment` for at most `steps` sweeps. The bound's `messages` rank states."""

    def goes_on(branch: Branch) -> jax.Array:
        return ~branch.is_found & ~branch.is_refuted & (branch.steps + 2 <= steps)

    def step(branch: Branch) -> Branch:
        was_alive = branch.removed_at == _ALIVE
        beliefs = _propagated(land, messages, was_alive)
        alive = ~is_dead(beliefs)
        branch = branch._replace(
            steps=branch.steps + 2,
            removed_at=jnp.where(was_alive & ~alive, branch.depth, branch.removed_at),
        )
        has_failed, is_settled = ~alive.any(axis=1).all(), (alive == was_alive).all()
        return jax.tree.map(
            lambda back, on, same: jnp.where(has_failed, back, jnp.where(is_settled, on, same)),
            _retreat(branch),
            _advance(land, branch, beliefs),
            branch,
        )

    zero, no = jnp.int32(0), jnp.array(False)
    start = Branch(
        assignment=assignment,
        is_found=no,
        is_refuted=no,
        steps=zero,
        depth=zero,
        removed_at=jnp.where(is_dead(land.unary), zero, _ALIVE),
        choices=jnp.zeros((len(assignment), 2), jnp.int32),
        blame=jnp.ones(len(assignment), jnp.float32),
        failures=zero,
        restart_at=jnp.int32(_FIRST_RESTART),
    )
    return lax.while_loop(goes_on, step, start)


def _propagated(land: Landscape, messages: jax.Array, alive: jax.Array) -> jax.Array:
    """(variables, K) beliefs after a sweep each way, with only the `alive` states allowed."""
    schedule, rows = land.schedule, land.schedule.rows
    unary = land.placed(jnp.where(alive, land.unary, DEAD))
    chunks, length = schedule.members.shape
    places = jnp.append(length * jnp.arange(chunks)[:, None] + schedule.owners, -1)
    is_out = is_dead(take(unary, jnp.maximum(places, 0), rows.row_axis))
    messages = jnp.where(is_out & rows.per_row(places >= 0), DEAD, messages)
    swept = lax.fori_loop(
        jnp.int32(0),
        jnp.int32(2),
        lambda step, swept: sweep(land, unary, swept, step, Rule()),
        unswept(land, messages, unary),
    )
    return take(rows.oriented(swept.beliefs), schedule.places, 0)


def _advance(land: Landscape, branch: Branch, beliefs: jax.Array) -> Branch:
    """Complete the assignment, and fix a variable of a factor that it still violates."""
    schedule, alive = land.schedule, ~is_dead(beliefs)
    states = jnp.arange(alive.shape[1])
    is_kept = alive & (states == branch.assignment[:, None])
    assignment = jnp.where(is_kept, 1, beliefs).argmax(axis=1).astype(jnp.int32)
    is_violated = is_dead(land.scores(assignment))[len(alive) :]
    is_involved = (
        jnp.zeros(len(alive), bool)
        .at[schedule.edge_variables]
        .max(is_violated[schedule.edge_factors])
    )
    options = alive.sum(axis=1)
    urgency = jnp.where(is_involved & (options > 1), branch.blame / options, 0)
    variable = urgency.argmax().astype(jnp.int32)
    is_excluded = alive[variable] & (states != assignment[variable])
    removed = jnp.where(is_excluded, branch.depth + 1, branch.removed_at[variable])
    return branch._replace(
        assignment=assignment,
        is_found=~is_violated.any(),
        depth=branch.depth + 1,
        removed_at=branch.removed_at.at[variable].set(removed),
        choices=branch.choices.at[branch.depth].set(jnp.stack([variable, assignment[variable]])),
    )


def _retreat(branch: Branch) -> Branch:
    """Undo the last choice and rule it out, or undo them all."""
    last = branch.depth - 1
    variable, state = branch.choices[last]
    restarts = branch.failures >= branch.restart_at
    depth = jnp.where(restarts, 0, last)
    removed_at = branch.removed_at.at[variable, state].set(last)
    return branch._replace(
        is_refuted=branch.depth == 0,
        depth=depth,
        removed_at=jnp.where(removed_at > depth, _ALIVE, removed_at),
        blame=branch.blame.at[variable].add(1),
        failures=branch.failures + 1,
        restart_at=jnp.where(restarts, 2 * branch.restart_at, branch.restart_at),
    )
