"""The search among the bottleneck's local optima, at many betas together.

It is one loop of visits. Each takes a start, descends at one beta, and keeps the result if it is
that beta's best. Short visits sweep down and up; long ones then converge.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.info import noise
from alphamp.info.arithmetic import fold
from alphamp.info.compression import Compression, is_live, relevance_of, rooted
from alphamp.info.tables import Joint
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Rest, descend, select, spare_steps

# A visit starts from a beta's best; from where the last visit ended; from new seeds alone; or from
# a best with seeds in its unused clusters, and perhaps in place of one that was in use.
_RESUMED, _CARRIED, _FRESH, _RESEEDED, _THINNED = range(5)
_EXPLORING_WORK, _FEWEST_STEPS, _MOST_STEPS = 2e7, 12, 200


def seeded(problem: Compression, x: jax.Array, bits: jax.Array, turn: Any) -> jax.Array:
    """Start each unused cluster at a row, drawn by the information that `x` loses about it."""
    joint, live = problem.joint, is_live(x)
    kept = fold(jnp.maximum, joint.expected(jnp.where(live[:, None], problem.lifts(x)[1], 0)))
    lost = joint.p_x * (jnp.maximum(joint.row_information - kept, 0) + 1e-6)
    draws = lost / -jnp.log(noise.uniform(bits, turn, lost.shape, x.dtype))
    drawn = lax.top_k(draws, min(len(x), len(lost)))[1]
    chosen = drawn[(jnp.cumsum(~live) - 1) % len(drawn)]
    # Zeros in a decoder would never fill again.
    blur = jnp.where(live.any(), 0.3, 0.01).astype(x.dtype)
    decoders = (1 - blur) * joint.rows(chosen) + blur * joint.p_y
    masses = (joint.p_x[chosen] + 1 / len(x)) * (joint.p_x[chosen] > 0)
    return problem.admitted(jnp.where(live[:, None], x, rooted(masses[:, None] * decoders)))


def _plan(points: int, restarts: int) -> np.ndarray:
    """Rows of (beta to visit, beta whose best to start from, how), for betas in rising order."""
    top = points - 1
    down = [(top, top, _FRESH)] + [(k, k, _CARRIED) for k in reversed(range(top))]
    up = [(k, max(k - 1, 0), _RESEEDED) for k in range(points)]
    again = [(k, k, how) for k in range(points) for how in (_FRESH, _THINNED)]
    return np.array(down + up + again * restarts, np.int32)


class _Search(NamedTuple):
    # For each beta:
    best: Rest
    relevance: jax.Array
    is_final: jax.Array
    # Of the whole search:
    last: jax.Array
    turn: jax.Array


def _unfinished(search: _Search, betas: jax.Array, may_borrow: bool) -> tuple[jax.Array, ...]:
    """The next beta to converge at, whose state to start from, and whether there is such a beta.

    Once all have converged, it is one where another's encoder is better. One past the last beta
    stands for the trivial encoder, which also wins a tie.
    """
    own, relevance = search.best.objective, search.relevance
    margin = 8 * jnp.finfo(own.dtype).eps * (1 + betas * relevance.max())
    trivial = jnp.where(is_live(search.best.x).sum(1) > 1, -1.5 * margin, 0)
    objectives = jnp.column_stack([own + (betas - betas[:, None]) * relevance, trivial])
    is_beaten = (objectives.min(1) < own - margin) & may_borrow
    is_final = search.is_final.all()
    place = jnp.where(is_final, is_beaten.argmax(), search.is_final.argmin())
    return (
        place,
        jnp.where(is_final, objectives[place].argmin(), place),
        ~is_final | is_beaten.any(),
    )


def explore(
    joint: Joint,
    betas: jax.Array,
    starts: jax.Array | None,
    bits: jax.Array,
    limits: Limits,
    *,
    clusters: int,
    restarts: int,
    accelerate: bool,
) -> Rest:
    """The best state found for each of the rising betas. Given `starts`, it only converges."""
    points, betas = len(betas), Compression(joint, betas).beta
    plan = jnp.asarray(_plan(points, restarts))
    planned = len(plan) if starts is None else 0
    empty = jnp.zeros((clusters, len(joint.p_y)), betas.dtype)
    trivial = rooted(empty.at[0].set(joint.p_y))
    short = int(np.clip(_EXPLORING_WORK / (clusters * joint.entries), _FEWEST_STEPS, _MOST_STEPS))
    # Near an onset the optima differ by little, and a small table can afford to tell them apart.
    loose = 1e-5 if short == _MOST_STEPS else 1e-3

    def start_of(search: _Search, problem: Compression, source: Any, how: Any) -> jax.Array:
        start = jnp.where(source < points, search.best.x[source], trivial)
        start = jnp.where(how == _CARRIED, search.last, start)
        is_thinned = (how == _THINNED) & (jnp.arange(clusters) == search.turn // 2 % clusters)
        start = jnp.where((how == _FRESH) | is_thinned[:, None], 0, start)
        wants_seeds = (how >= _FRESH) & ~is_live(start).all()
        return lax.cond(
            wants_seeds, lambda: seeded(problem, start, bits, search.turn), lambda: start
        )

    def visit(search: _Search) -> _Search:
        is_exploring = search.turn < planned
        resumed = *_unfinished(search, betas, starts is None)[:2], _RESUMED
        place, source, how = select(is_exploring, tuple(plan[search.turn]), resumed)
        problem = Compression(joint, betas[place])
        steps = jnp.minimum(jnp.where(how == _FRESH, 2 * short, short), limits.steps)
        brief = limits._replace(tol=jnp.maximum(limits.tol, loose), steps=steps)
        own = select(is_exploring, brief, limits)
        spare = jnp.where(is_exploring, 0, spare_steps(clusters * joint.entries))
        rest = descend(problem, start_of(search, problem, source, how), own, accelerate, spare)
        x, has_merged = problem.merged(rest.x, own.tol)

        old = jax.tree.map(lambda field: field[place], search.best)
        is_kept = ~is_exploring | (rest.objective < old.objective)
        new = select(is_kept, rest._replace(x=x), old)._replace(steps=old.steps + rest.steps)
        return _Search(
            jax.tree.map(lambda field, value: field.at[place].set(value), search.best, new),
            search.relevance.at[place].set(relevance_of(new.x**2, joint.p_y)),
            search.is_final.at[place].set(~is_exploring & ~(has_merged & rest.converged)),
            x,
            search.turn + 1,
        )

    def is_running(search: _Search) -> jax.Array:
        has_work = _unfinished(search, betas, starts is None)[2]
        return has_work & (search.turn < planned + points * (points + 16))

    best = jax.vmap(Rest.before)(jnp.stack([trivial] * points) if starts is None else starts)
    first = _Search(best, jnp.zeros_like(betas), best.converged, empty, jnp.int32(0))
    return lax.while_loop(is_running, visit, first).best
