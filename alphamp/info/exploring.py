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
from alphamp.info.arithmetic import TINY, safe_log
from alphamp.info.compression import Compression, is_live, relevance_of, rooted
from alphamp.info.tables import Joint
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Rest, descend, select

# How a visit starts: from new seeds alone; from where the last visit ended; or from a beta's best,
# with seeds in its unused clusters.
_FRESH, _CARRIED, _RESEEDED = range(3)
_EXPLORING_TOL = 1e-3
import os

_E = lambda k, d: type(d)(os.environ.get(k, d))


def seeded(problem: Compression, x: jax.Array, bits: jax.Array, turn: Any) -> jax.Array:
    """Start each unused cluster at a row, drawn by the information that `x` loses about it."""
    joint, live = problem.joint, is_live(x)
    kept = jnp.where(live[:, None], joint.expected(problem.lifts(x)[1]), 0).max(0)
    lost = joint.p_x * (jnp.maximum(joint.row_information - kept, 0) + 1e-6)
    draws = lost / -jnp.log(noise.uniform(bits, turn, lost.shape, x.dtype))
    drawn = lax.top_k(draws, min(len(x), len(lost)))[1]
    chosen = drawn[(jnp.cumsum(~live) - 1) % len(drawn)]
    # Zeros in a decoder would never fill again.
    blur = jnp.where(live.any(), _E("BL", 0.3), 0.01).astype(x.dtype)
    decoders = (1 - blur) * joint.rows(chosen) + blur * joint.p_y
    masses = (joint.p_x[chosen] + _E("MS", 1.0) / len(x)) * (joint.p_x[chosen] > 0)
    return problem.admitted(jnp.where(live[:, None], x, rooted(masses[:, None] * decoders)))


def _plan(points: int, restarts: int) -> np.ndarray:
    """Rows of (beta to visit, beta whose best to start from, how), for betas in rising order."""
    top = points - 1
    down = [(top, top, _FRESH)] + [(k, k, _CARRIED) for k in reversed(range(top))]
    up = [(k, max(k - 1, 0), _RESEEDED) for k in range(points)]
    again = [(k, k, how) for k in range(points) for how in (_FRESH, _RESEEDED)]
    if _E("UP", 0):
        down, up = up, [(k, min(k + 1, top), _RESEEDED) for k in reversed(range(points))]
    return np.array(down + up + again * restarts, np.int32)


class _Search(NamedTuple):
    """All but the last three have a leading axis of betas."""

    best: Rest
    plane: jax.Array  # complexity and relevance
    is_final: jax.Array
    last: jax.Array
    turn: jax.Array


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
    points, dtype = len(betas), betas.dtype
    betas, eps = Compression(joint, betas).beta, jnp.finfo(dtype).eps
    plan = jnp.asarray(_plan(points, restarts))
    planned = len(plan) if starts is None else 0
    empty = jnp.zeros((clusters, len(joint.p_y)), dtype)
    trivial = rooted(empty.at[0].set(joint.p_y))
    short = int(np.clip(_E("SH", 2e7) / (clusters * joint.entries), _E("SM", 12), 200))

    def rival(search: _Search) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The next beta to converge at, if any, and whose encoder is best there.

        One past the last beta stands for the trivial encoder.
        """
        complexity, relevance = jnp.pad(search.plane, ((0, 1), (0, 0))).T
        objectives = complexity - betas[:, None] * relevance
        own = jnp.diagonal(objectives)
        margin = 8 * eps * (1 + betas * relevance.max())
        is_beaten = objectives.min(1) < own - margin
        place = jnp.where(search.is_final.all(), is_beaten.argmax(), search.is_final.argmin())
        source = jnp.where(search.is_final.all(), objectives[place].argmin(), place)
        return place, source, ~search.is_final.all() | (is_beaten.any() & (starts is None))

    def visit(search: _Search) -> _Search:
        is_exploring = search.turn < planned
        place, source, how = select(
            is_exploring, tuple(plan[search.turn]), (*rival(search)[:2], -1)
        )
        problem = Compression(joint, betas[place])
        start = jnp.where(source < points, search.best.x[source], trivial)
        start = jnp.where(how == _FRESH, empty, jnp.where(how == _CARRIED, search.last, start))
        is_seeded = (how == _FRESH) | (how == _RESEEDED)
        start = lax.cond(
            is_seeded, lambda: seeded(problem, start, bits, search.turn), lambda: start
        )

        steps = jnp.minimum(jnp.where(how == _FRESH, 2 * short, short), limits.steps)
        brief = limits._replace(tol=jnp.maximum(limits.tol, _EXPLORING_TOL), steps=steps)
        own = select(is_exploring, brief, limits)
        rest = descend(problem, start, own, accelerate)
        x, has_merged = problem.merged(rest.x, own.tol)
        relevance = relevance_of(x * x, joint.p_y)
        plane = jnp.stack([rest.objective + problem.beta * relevance, relevance])

        old = jax.tree.map(lambda field: field[place], search.best)
        is_kept = ~is_exploring | (rest.objective < old.objective)
        new = select(is_kept, rest._replace(x=x), old)._replace(steps=old.steps + rest.steps)
        is_final = ~is_exploring & ~(has_merged & rest.converged)
        return _Search(
            jax.tree.map(lambda field, value: field.at[place].set(value), search.best, new),
            search.plane.at[place].set(jnp.where(is_kept, plane, search.plane[place])),
            search.is_final.at[place].set(is_final),
            x,
            search.turn + 1,
        )

    def is_running(search: _Search) -> jax.Array:
        return rival(search)[2] & (search.turn < planned + 8 * points + 8)

    best = jax.vmap(Rest.before)(jnp.stack([trivial] * points) if starts is None else starts)
    first = _Search(best, jnp.zeros((points, 2), dtype), best.converged, empty, jnp.int32(0))
    return lax.while_loop(is_running, visit, first).best
