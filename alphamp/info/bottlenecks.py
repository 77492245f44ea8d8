"""The information bottleneck: minimise I(X;T) - beta I(T;Y) over encoders q(t | x)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.arithmetic import ratio
from alphamp.info.compiling import sized_jit
from alphamp.info.compression import Bottleneck, Compression, describe, is_live, rooted
from alphamp.info.exploring import explore, seeded
from alphamp.info.failures import Causes, reported, sealed, status_of
from alphamp.info.tables import Joint, joint_table
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.converge import Converge
from alphamp.solvers.momentum import limits_of, with_implicit_gradient
from alphamp.solvers.unroll import Unroll

CAUSES = Causes(
    "the bottleneck", "p_xy, beta or init has a negative or NaN entry, or p_xy is zero or infinite"
)
_RESTART_WORK, _MOST_RESTARTS = 4e6, 16


def bottleneck(
    p_xy: Any,
    beta: ArrayLike,
    *,
    clusters: int | None = None,
    key: jax.Array | None = None,
    restarts: int | None = None,
    init: Bottleneck | ArrayLike | None = None,
    solver: inputs.Solver = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Bottleneck:
    """Compress X into T, keeping what it says about Y.

    Args:
        p_xy: (X, Y) counts or probabilities, dense or SciPy sparse, or `count_pairs(x, y)`.
        beta: the price of relevance in complexity, from 0 to `inf`.
        clusters: the most values of T. The default is the number of rows.
        key: seeds the starts. The default is a fixed key.
        restarts: extra rounds of starts. The default is 16 for a small table, fewer for a large.
        init: an earlier result or an (X, clusters) encoder, to follow in place of the search.
        solver: `Converge`, or `Unroll`, which takes its steps from one start.
        throw: whether a failed solve raises. If not, `status` reports it.
    """
    inputs.check_solver(solver)
    if np.ndim(beta) == 1:
        raise ValueError("beta must be one number; for many, use bottleneck_curve")
    table, beta = joint_table(p_xy, throw), inputs.non_negative(beta, "beta", (), throw)
    start: Any = init.encoder if isinstance(init, Bottleneck) else init
    if start is not None:
        start = inputs.masses(start, "init", ("X", "clusters"), throw)
        clusters = start.shape[1] if clusters is None else clusters
        if start.shape != (wanted := (table.shape[0], clusters)):
            raise ValueError(f"init has shape {start.shape}, but the encoder has shape {wanted}")
    sizes = _sizes(table, 1, clusters, restarts)
    result = _point(table, beta, start, inputs.key_bits(key), solver, *sizes, throw)
    return reported(result, CAUSES, throw)


def bottleneck_curve(
    p_xy: Any,
    betas: ArrayLike,
    *,
    clusters: int | None = None,
    key: jax.Array | None = None,
    restarts: int | None = None,
    solver: Converge = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Bottleneck:
    """`bottleneck` at each beta, in any order; every field gains a leading axis.

    The betas are annealed both ways, and in the end no point's encoder is better at another
    point's beta. So the curve is concave and rising.
    """
    inputs.check_converge(solver, "bottleneck_curve")
    table, dials = joint_table(p_xy, throw), inputs.non_negative(betas, "betas", ("points",), throw)
    sizes = _sizes(table, len(dials), clusters, restarts)
    result = _curve(table, dials, None, inputs.key_bits(key), solver, *sizes, throw)
    return reported(result, CAUSES, throw)


def cluster_count(table: Any, points: int, clusters: Any) -> int:
    clusters = table.shape[0] if clusters is None else inputs.count(clusters, "clusters")
    widest = max(*table.shape, clusters)
    inputs.check_size("the results", "ask for fewer clusters", points, widest, clusters)
    return clusters


def _sizes(table: Any, points: int, clusters: Any, restarts: Any) -> tuple[int, int]:
    clusters = cluster_count(table, points, clusters)
    if restarts is not None:
        return clusters, inputs.count(restarts, "restarts", 0)
    affordable = _RESTART_WORK / (points * clusters * table.shape[0] * table.shape[1])
    return clusters, int(np.clip(affordable, points < 4, max(2, _MOST_RESTARTS // points)))


def _ordered(problem: Compression, x: jax.Array) -> jax.Array:
    """Clusters by their mean row, so that their order does not depend on the search."""
    members, p_x = problem.encoder(x), problem.joint.p_x
    means = ratio((members * p_x * jnp.arange(len(p_x))).sum(1), (members * p_x).sum(1))
    return x[jnp.argsort(jnp.where(is_live(x), means, jnp.inf))]


def _solve_each(
    table: Any,
    betas: jax.Array,
    init: jax.Array | None,
    bits: jax.Array,
    solver: inputs.Solver,
    clusters: int,
    restarts: int,
    throw: bool,
) -> Bottleneck:
    joint = Joint.of(table)
    is_valid = joint.is_valid & (betas >= 0) & solver.is_valid()
    start = None
    if init is not None:
        init, is_usable = inputs.distribution(init)
        is_valid &= is_usable
        start = rooted(joint.mixed(ratio(init.T, init.sum(1)), joint.p_x))
    betas = jnp.where(is_valid, betas, 0)

    if isinstance(solver, Unroll):
        problem = Compression(joint, betas[0])
        if start is None:
            empty = jnp.zeros((clusters, len(joint.p_y)), betas.dtype)
            start = seeded(problem, empty, bits, 0)
        x, _, steps, *_ = solver.solve(problem, start, throw)
        result = describe(joint, problem.encoder(x), betas[0], steps, status_of(is_valid[0], True))
        return jax.tree.map(lambda field: field[None], sealed(result))

    order = jnp.argsort(lax.stop_gradient(betas))
    search = functools.partial(
        explore, clusters=clusters, restarts=restarts, accelerate=solver.accelerate
    )
    arguments = joint, betas[order], None if start is None else start[None], bits
    limits = limits_of(solver, betas.dtype, clusters * joint.entries)
    rests = undifferentiated(search, clusters * joint.entries, *arguments, limits)

    def finish(beta: jax.Array, rest: Any, is_valid: jax.Array) -> Bottleneck:
        problem = Compression(joint, beta)
        if init is None:
            rest = rest._replace(x=_ordered(lax.stop_gradient(problem), rest.x))
        x = with_implicit_gradient(problem, rest, solver, limits, throw)
        status = status_of(is_valid, rest.converged)
        return sealed(describe(joint, problem.encoder(x), beta, rest.steps, status))

    return jax.vmap(finish)(betas, jax.tree.map(lambda f: f[jnp.argsort(order)], rests), is_valid)


def _solve(table: Any, beta: jax.Array, *arguments: Any) -> Bottleneck:
    return jax.tree.map(lambda field: field[0], _solve_each(table, beta[None], *arguments))


_point = sized_jit(_solve, static_argnums=(5, 6, 7))
_curve = sized_jit(_solve_each, static_argnums=(5, 6, 7))
