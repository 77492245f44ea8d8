"""Where the bottleneck's trivial solution turns unstable."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.linalg

from alphamp.info import inputs
from alphamp.info.arithmetic import TINY, ratio
from alphamp.info.bottlenecks import CAUSES
from alphamp.info.failures import Result, reported, sealed, status_of
from alphamp.info.tables import Sparse, joint_table
from alphamp.numerics.products import product


class _Onset(Result):
    beta: jax.Array


def critical_beta(p_xy: Any, *, throw: bool = True) -> jax.Array:
    """1 / (the maximal correlation of X and Y)^2; `inf` if they are independent.

    Above it the bottleneck is never trivial. A better encoder than the trivial one can exist a
    little below it too, and `bottleneck` looks for that. Under `throw=False`, bad input gives NaN.
    """
    table = joint_table(p_xy, throw)
    if isinstance(table, Sparse):
        return jnp.asarray(_of_sparse(table), inputs.float_dtype())
    return reported(_of_dense(table), CAUSES, throw).beta


@jax.jit
def _of_dense(counts: jax.Array) -> _Onset:
    p, is_valid = inputs.distribution(counts)
    rows, columns = (jnp.sqrt(p.sum(axis, keepdims=True) + TINY) for axis in (1, 0))
    excess = ratio(p, rows * columns) - rows * columns
    excess = excess if excess.shape[0] < excess.shape[1] else excess.T
    squared = jnp.linalg.eigvalsh(product(excess, excess.T))[-1]
    is_dependent = squared > (8 * jnp.finfo(p.dtype).eps) ** 2
    beta = jnp.where(is_dependent, 1 / jnp.where(is_dependent, squared, 1), jnp.inf)
    return sealed(_Onset(status_of(is_valid, True), beta))


def _of_sparse(table: Sparse) -> float:
    p = scipy.sparse.csr_array((table.values, (table.rows, table.columns)), table.shape, float)
    if not (np.isfinite(p.data).all() and p.min() >= 0 and p.max() > 0):
        return np.nan
    rows, columns = (np.sqrt(p.sum(axis) + TINY) for axis in (1, 0))
    operator: Any = scipy.sparse.linalg.aslinearoperator
    excess = operator(p / rows[:, None] / columns) - (
        operator(rows[:, None]) @ operator(columns[None] / p.sum())
    )
    start = np.random.default_rng(0).normal(size=min(table.shape))
    if len(start) == 1:
        return np.inf
    top: Any = scipy.sparse.linalg.svds(excess, 1, v0=start, return_singular_vectors=False)
    return top[0] ** -2 if top[0] > 1e-7 else np.inf
