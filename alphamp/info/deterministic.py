"""The deterministic bottleneck: minimise H(T) - beta I(T;Y), whose best encoders are hard."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.arithmetic import TINY, best_rows, fold
from alphamp.info.bottlenecks import CAUSES, cluster_count
from alphamp.info.compiling import sized_jit
from alphamp.info.compression import Bottleneck, Compression, describe, is_live, rooted
from alphamp.info.exploring import seeded
from alphamp.info.failures import reported, sealed, status_of
from alphamp.info.tables import Joint, joint_table
from alphamp.numerics import elementary
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.momentum import select

_MOST_STEPS = 100_000


def deterministic_bottleneck(
    p_xy: Any,
    beta: ArrayLike,
    *,
    clusters: int | None = None,
    key: jax.Array | None = None,
    throw: bool = True,
) -> Bottleneck:
    """A hard clustering of the rows. Its `complexity` is H(T), and `labels` are the clusters.

    It starts from a cluster for each row, or from `clusters` seeds drawn with `key`. It moves rows
    while that helps, then merges clusters, down to a single one, and returns the best it met.
    """
    table, beta = joint_table(p_xy, throw), inputs.non_negative(beta, "beta", (), throw)
    result = _solve(table, beta, inputs.key_bits(key), cluster_count(table, 1, clusters))
    return reported(result, CAUSES, throw)


@functools.partial(sized_jit, static_argnums=3)
def _solve(table: Any, beta: jax.Array, bits: jax.Array, clusters: int) -> Bottleneck:
    joint = Joint.of(table)
    is_valid = joint.is_valid & (beta >= 0)
    problem = Compression(joint, jnp.where(is_valid, beta, 0))
    search = functools.partial(_search, clusters=clusters)
    labels, steps = undifferentiated(search, clusters * len(joint.p_x), problem, bits)
    members = _members(labels, clusters, joint.p_x.dtype)
    # Clusters are numbered by their first row. A row of zeros joins the heaviest.
    is_real = joint.p_x > TINY
    first_rows = jnp.where(members * is_real > 0, jnp.arange(len(labels)), len(labels)).min(1)
    labels = jnp.where(is_real, labels, (members * joint.p_x).sum(1).argmax())
    members = _members(labels, clusters, joint.p_x.dtype)[jnp.argsort(first_rows)]
    return sealed(describe(joint, members, beta, steps, status_of(is_valid, True)))


def _members(labels: jax.Array, clusters: int, dtype: Any) -> jax.Array:
    return jax.nn.one_hot(labels, clusters, dtype=dtype, axis=0)


class _Partition(NamedTuple):
    labels: jax.Array
    objective: jax.Array


class _Gains(NamedTuple):
    """What merging each pair would save, for the clusters of `table`."""

    table: jax.Array
    gains: jax.Array


def _costs(problem: Compression, columns: jax.Array) -> jax.Array:
    """Each cluster's part of the objective, from q(t, y) as (Y, clusters)."""
    masses = fold(jnp.add, columns) + TINY
    lifts = elementary.log((columns + TINY) / masses / (problem.joint.p_y[:, None] + 1e-20))
    return -masses * elementary.log(masses) - problem.beta * fold(jnp.add, columns * lifts)


def _merged(
    problem: Compression, labels: jax.Array, table: jax.Array, old: _Gains
) -> tuple[jax.Array, _Gains]:
    """Join the pairs that are each other's best: those that gain, or else all of them."""
    columns, live, own = table.T, is_live(rooted(table)), jnp.arange(len(table))
    costs, is_stale = _costs(problem, columns), live & (table != old.table).any(1)
    stale = jnp.argsort(~is_stale)

    def refresh(turn: jax.Array, gains: jax.Array) -> jax.Array:
        k = stale[turn]
        return gains.at[k].set(costs + costs[k] - _costs(problem, columns + table[k][:, None]))

    gains = lax.fori_loop(0, is_stale.sum(), refresh, old.gains)
    is_newer = is_stale[:, None] & (~is_stale | (own[:, None] < own))
    gains = jnp.where(is_newer | ~(is_stale[:, None] | is_stale), gains, gains.T)
    partner, gain = best_rows(jnp.where(live & live[:, None] & (own != own[:, None]), gains, -1e30))
    joins = (partner[partner] == own) & (gain > jnp.where(gain.max() > 0, 0, -1e30))
    return jnp.where(joins, jnp.minimum(own, partner), own)[labels], _Gains(table, gains)


def _search(problem: Compression, bits: jax.Array, *, clusters: int) -> tuple[jax.Array, jax.Array]:
    joint, dtype = problem.joint, problem.beta.dtype

    def assigned(x: jax.Array) -> jax.Array:
        return best_rows(problem.scores(x))[0]

    def step(carry: tuple) -> tuple:
        best, (labels, before), known, steps, _ = carry
        table = joint.mixed(_members(labels, clusters, dtype), joint.p_x)
        now, x = _Partition(labels, _costs(problem, table.T).sum()), rooted(table)
        # Of equal partitions, the later has fewer clusters.
        slack = 4 * jnp.finfo(dtype).eps * abs(now.objective)
        best = select(now.objective <= best.objective + slack, now, best)
        helps = now.objective < before
        labels, known = lax.cond(
            helps, lambda: (assigned(x), known), lambda: _merged(problem, labels, table, known)
        )
        last = _Partition(labels, jnp.where(helps, now.objective, jnp.inf))
        return best, last, known, steps + 1, (is_live(x).sum() > 1) & (steps < _MOST_STEPS)

    empty = jnp.zeros((clusters, len(joint.p_y)), dtype)
    has_room = clusters >= len(joint.p_x)
    labels = jnp.arange(len(joint.p_x)) if has_room else assigned(seeded(problem, empty, bits, 0))
    start = _Partition(labels, jnp.array(jnp.inf, dtype))
    unknown = _Gains(empty, jnp.zeros((clusters, clusters), dtype))
    first = start, start, unknown, jnp.int32(0), jnp.array(True)
    best, _, _, steps, _ = lax.while_loop(lambda carry: carry[-1], step, first)
    return best.labels, steps
