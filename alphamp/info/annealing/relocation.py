"""Moving centres from where they are least needed to where they are most.

Annealing gives its slots to the widest clusters, however light, and a full codebook cannot take one
back. So it ends with trials that each drop one centre and split another, and keeps those that help.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info.annealing.codebook import Codebook, Quantising, brief
from alphamp.info.annealing.splitting import jittered, principal_axes, split
from alphamp.info.arithmetic import TINY
from alphamp.info.duplicates import squared_gaps
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Rest, select, spare_steps

_PATIENCE = 16  # trials in a row that may fail
_MOVES_A_CLUSTER = 4


def _prospects(
    problem: Quantising, book: Codebook, most: jax.Array, bits: jax.Array, turn: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The likely gain of dropping centre j to split k, or just of dropping it; and the splits."""
    terms, totals, _ = problem.assign(book)
    axes = jittered(jnp.zeros_like(book.centres), bits, turn)
    variances, axes = principal_axes(problem.cloud, terms / totals, axes, 1e-2)
    masses, own = book.masses, jnp.arange(len(book.masses))
    is_other = (own != own[:, None]) & book.is_live
    merging = masses * masses[:, None] / (masses + masses[:, None] + TINY)
    losses = jnp.where(is_other, merging * squared_gaps(book.centres), jnp.inf).min(1)
    gains = jnp.where(is_other & (variances > 0), 0.7 * masses * variances, -jnp.inf)
    # Fewer centres can be better only if they have a price.
    may_drop = (own == own[:, None]) & book.is_live & (problem.price > 0)
    gains = jnp.where(may_drop, problem.price * masses, gains) - losses[:, None]
    return jnp.where(own[:, None] < most, gains, -jnp.inf), axes * jnp.sqrt(0.6 * variances)[
        :, None
    ]


class _Trials(NamedTuple):
    book: Codebook
    objective: jax.Array
    prospects: jax.Array
    steps: jax.Array
    moves: jax.Array
    failures: jax.Array
    turn: jax.Array


def relocate(
    problem: Quantising, book: Codebook, most: jax.Array, bits: jax.Array, limits: Limits
) -> tuple[Codebook, jax.Array]:
    """Also the moves kept, as rows of (cluster dropped, cluster split or -1), padded with -1."""
    own = jnp.arange(len(book.masses))
    # Soft clusters that had room to split are where annealing should leave them.
    is_short = problem.temperature is None or book.is_live.sum() >= most

    def trial(old: _Trials) -> _Trials:
        dropped, parent = jnp.divmod(old.prospects.argmax(), len(own))
        is_dropped = (own == dropped) & (old.turn > 0)
        book = old.book._replace(masses=jnp.where(is_dropped, 0, old.book.masses))
        move = jnp.stack([dropped, jnp.where(parent != dropped, parent, -1)])
        book = split(book, jnp.where(is_dropped, move[1], -1), old.steps)
        book = book._replace(masses=book.masses / book.masses.sum())
        book, rest = problem.settled(book, brief(limits))
        helps = rest.objective + 1e-5 * abs(rest.objective) < old.objective
        tried = old.prospects.at[dropped, parent].set(-jnp.inf)
        prospects, steps = lax.cond(
            helps,
            lambda: _prospects(problem, book, most, bits, old.turn),
            lambda: (tried, old.steps),
        )
        book, objective = select(helps, (book, rest.objective), (old.book, old.objective))
        failures = jnp.where(helps, 0, old.failures + 1)
        is_next = (jnp.arange(len(old.moves)) == _count(old.moves)) & helps & (old.turn > 0)
        moves = jnp.where(is_next[:, None], move, old.moves)
        return _Trials(book, objective, prospects, steps, moves, failures, old.turn + 1)

    def is_running(trials: _Trials) -> jax.Array:
        has_hope = (trials.failures < _PATIENCE) & (trials.prospects.max() > -jnp.inf)
        return is_short & has_hope & (_count(trials.moves) < _MOVES_A_CLUSTER * most)

    zero, dtype = jnp.int32(0), book.masses.dtype
    blank = jnp.zeros((len(own), len(own)), dtype), jnp.zeros_like(book.centres)
    moves = jnp.full((_MOVES_A_CLUSTER * len(own), 2), -1, own.dtype)
    first = _Trials(book, jnp.array(jnp.inf, dtype), *blank, moves, zero, zero)
    end = lax.while_loop(is_running, trial, first)
    return end.book, end.moves


def _count(moves: jax.Array) -> jax.Array:
    return (moves[:, 0] >= 0).sum()


def finish(problem: Quantising, book: Codebook, limits: Limits) -> Rest:
    """Converge, with no two soft clusters in one place."""
    if problem.temperature is None:
        return problem.settled(book, limits)[1]
    spare = spare_steps(len(book.masses) * problem.cloud.points.size)

    def step(carry: tuple) -> tuple:
        book, rest = problem.settled(carry[0], limits, spare)
        book, moves = problem.merged(book, limits.tol)
        return book, rest, moves & rest.converged

    first = book, Rest.before(problem.packed(book)), jnp.array(True)
    return lax.while_loop(lambda carry: carry[-1], step, first)[1]
