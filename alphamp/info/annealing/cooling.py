"""Mass-constrained annealing: cool, and split each cluster that turns unstable."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info.annealing.cloud import Cloud
from alphamp.info.annealing.codebook import Codebook, Quantising, brief
from alphamp.info.annealing.splitting import jittered, principal_axes, split
from alphamp.solvers.iteration import Limits

COLDEST, HOTTEST = 1e-26, 1e12  # in a cloud's units
_WHILE_SPLITTING, _WHEN_FULL = 0.93, 0.7
_HARD_ENOUGH = 0.97


class History(NamedTuple):
    """Entry k is the split that filled slot k; an unused slot has 0 and -1."""

    temperatures: jax.Array
    parents: jax.Array


class _Cooling(NamedTuple):
    book: Codebook
    history: History
    used: jax.Array
    axes: jax.Array
    temperature: jax.Array  # the next one
    # The last temperature, and the critical ones that were measured there.
    before: jax.Array
    critical: jax.Array
    turn: jax.Array
    is_running: jax.Array


def cool(
    cloud: Cloud, final: jax.Array, most: jax.Array, slots: int, bits: jax.Array, limits: Limits
) -> tuple[Codebook, History]:
    """From one cluster to at most `most`, until `final` or until the clusters are all but hard."""
    dtype, own = cloud.p.dtype, jnp.arange(slots)
    eps = jnp.finfo(dtype).eps

    def step(old: _Cooling) -> _Cooling:
        now = old.temperature
        problem = Quantising.near(old.book, cloud, now, now)
        book, _ = problem.settled(old.book, brief(limits))
        terms, totals, _ = problem.assign(book)
        tol = jnp.select([old.used >= most, old.used == 1], [jnp.inf, eps], 3e-4)
        axes = jittered(old.axes, bits, old.turn)
        variances, axes = principal_axes(cloud, terms / totals, axes, tol)
        critical = jnp.where(book.is_live, 2 * variances, 0)

        # The critical temperature moves as the clusters harden: interpolate to where it was met.
        above, below = jnp.maximum(old.before - old.critical, 0), critical - now
        is_unstable = below > 1e-4 * now
        met = now + (old.before - now) * below / jnp.where(is_unstable, above + below, 1)
        met = jnp.where(old.used == 1, critical, jnp.where(above > 0, met, critical))
        latest = jnp.where(old.used == 1, jnp.inf, old.history.temperatures[old.used - 1])
        met = jnp.where(is_unstable, jnp.minimum(met, latest), 0)
        ranking = jnp.argsort(-met)[jnp.maximum(own - old.used, 0)]
        used = jnp.minimum(old.used + is_unstable.sum(), most)
        is_new = (old.used <= own) & (own < used)
        parents = jnp.where(is_new, ranking, -1)
        reach = jnp.clip(3 * below / jnp.where(is_unstable, critical, 1), 0.01, 0.6)
        book = split(book, parents, axes * jnp.sqrt(reach * variances)[:, None])
        history = History(
            jnp.where(is_new, met[ranking], old.history.temperatures),
            jnp.where(is_new, parents, old.history.parents),
        )

        has_room = used < most
        following = jnp.where(has_room, _WHILE_SPLITTING, _WHEN_FULL) * now
        following = jnp.minimum(
            following, jnp.where(has_room, _WHILE_SPLITTING * critical.max(), now)
        )
        is_hard = ((cloud.p / totals).sum() > _HARD_ENOUGH) & (~has_room | (critical.max() == 0))
        return _Cooling(
            book,
            history,
            used,
            jnp.where(is_new[:, None], axes[ranking], axes),
            jnp.maximum(following, final),
            now,
            jnp.where(is_new, critical[ranking], critical),
            old.turn + 1,
            is_new.any() | ((now > final) & ~is_hard),
        )

    zeros, hottest = jnp.zeros(slots, dtype), jnp.array(HOTTEST, dtype)
    book = Codebook(jnp.zeros((slots, len(cloud.points)), dtype), zeros.at[0].set(1))
    history, one = History(zeros, jnp.full(slots, -1)), jnp.ones((), own.dtype)
    first = _Cooling(
        book, history, one, book.centres, hottest, hottest, zeros, one, jnp.array(True)
    )
    end = lax.while_loop(lambda cooling: cooling.is_running, step, first)
    return end.book, end.history
