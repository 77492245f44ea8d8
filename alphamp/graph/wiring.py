"""Moving values between variables and the rows of a message array.

`spread` copies each variable's value to its rows, and `collect` sums the rows of each variable.
Each is the other's transpose, so gradients use the same gathers and never a scatter.
"""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad, batching

from alphamp.numerics.primitives import define_primitive, materialise
from alphamp.numerics.reductions import combine_all, fold

# Padded reads that cost about as much as one more bucket's kernel.
_BUCKET_OVERHEAD = 3000
_HIGHEST_UNROLLED_DEGREE = 12


class Wiring(eqx.Module):
    variable_of_row: jax.Array
    # For each run of variables, their rows as (degree, variables), padded with the row count.
    # None where the degrees are not known at compile time.
    rows_of_variable: tuple[jax.Array, ...] | None
    variables: int = eqx.field(static=True)

    def spread(self, values: jax.Array, axis: int) -> jax.Array:
        return self._route(values, axis, collecting=False)

    def collect(self, rows: jax.Array, axis: int) -> jax.Array:
        return self._route(rows, axis, collecting=True)

    def _route(self, x: jax.Array, axis: int, collecting: bool) -> jax.Array:
        leaves, tree = jax.tree.flatten(self)
        return _route_p.bind(x, *leaves, tree=tree, axis=axis, collecting=collecting)


def wire(variable_of_row: np.ndarray, variables: int) -> tuple[Wiring, np.ndarray]:
    """Wiring for variables reordered into buckets of like degree, and that order."""
    degree = np.bincount(variable_of_row, minlength=variables)
    padded_degrees = _bucket_degrees(degree)
    bucket = np.searchsorted(padded_degrees, degree)
    order = np.argsort(bucket, kind="stable")
    position = np.empty(variables, np.uint32)
    position[order] = np.arange(variables)

    rows = np.append(np.argsort(variable_of_row, kind="stable"), len(variable_of_row))
    first = np.cumsum(degree) - degree
    tables = []
    for number, padded in enumerate(padded_degrees):
        members = np.flatnonzero(bucket == number)
        rank = np.arange(padded)[:, None]
        tables.append(rows[np.where(rank < degree[members], first[members] + rank, -1)])
    incoming: Any = tuple(table.astype(np.uint32) for table in tables)
    return Wiring(position[variable_of_row], incoming, variables), order


def _bucket_degrees(degree: np.ndarray) -> list[int]:
    """The padded degrees that minimise reads plus overhead, so that a hub does not pad everyone."""
    counts = np.bincount(degree)
    values = np.flatnonzero(counts)
    below = np.concatenate([[0], np.cumsum(counts[values])])
    cost, previous = np.zeros(len(values) + 1), np.zeros(len(values) + 1, int)
    for end, value in enumerate(values, start=1):
        options = cost[:end] + value * (below[end] - below[:end]) + _BUCKET_OVERHEAD
        cost[end], previous[end] = options.min(), options.argmin()
    chosen, end = [], len(values)
    while end:
        chosen.append(int(values[end - 1]))
        end = previous[end]
    return chosen[::-1]


def take(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    """`jnp.take` without its handling of negative and out-of-range indices."""
    where = (slice(None),) * axis + (indices,)
    return x.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _bucket_sum(x: jax.Array, table: jax.Array, axis: int) -> jax.Array:
    def read(indices: jax.Array) -> jax.Array:
        real = jnp.expand_dims(indices < x.shape[axis], range(indices.ndim, indices.ndim + after))
        return jnp.where(real, take(x, jnp.minimum(indices, x.shape[axis] - 1), axis), 0)

    after = x.ndim - axis - 1
    if len(table) == 0:
        return jnp.zeros((*x.shape[:axis], table.shape[1], *x.shape[axis + 1 :]), x.dtype)
    if len(table) <= _HIGHEST_UNROLLED_DEGREE:
        return combine_all(lax.add, (read(indices) for indices in table))
    return jnp.squeeze(fold(lax.add, materialise(read(table)), axis), axis)


def _route(x: jax.Array, *leaves: jax.Array, tree: Any, axis: int, collecting: bool) -> jax.Array:
    wiring: Wiring = tree.unflatten(leaves)
    if not collecting:
        return take(x, wiring.variable_of_row, axis)
    if wiring.rows_of_variable is None:
        sums = jax.ops.segment_sum(jnp.moveaxis(x, axis, 0), wiring.variable_of_row, wiring.variables)
        return jnp.moveaxis(sums, 0, axis)
    return jnp.concatenate([_bucket_sum(x, table, axis) for table in wiring.rows_of_variable], axis)


def _route_shape(x: Any, *leaves: Any, tree: Any, axis: int, collecting: bool) -> Any:
    wiring: Wiring = tree.unflatten(leaves)
    length = wiring.variables if collecting else wiring.variable_of_row.shape[0]
    return jax.core.ShapedArray((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)


def _route_transpose(cotangent: Any, _x: Any, *leaves: Any, collecting: bool, **params: Any) -> list:
    cotangent = materialise(ad.instantiate_zeros(cotangent))
    moved = _route_p.bind(cotangent, *leaves, collecting=not collecting, **params)
    return [moved, *(None for _ in leaves)]


def _route_jvp(primals: Sequence, tangents: Sequence, **params: Any) -> tuple[jax.Array, jax.Array]:
    tangent = ad.instantiate_zeros(tangents[0])
    return _route_p.bind(*primals, **params), _route_p.bind(tangent, *primals[1:], **params)


def _route_batch(args: Sequence, axes: Sequence, **params: Any) -> tuple[jax.Array, int]:
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(functools.partial(_route, **params), tuple(axes))(*args), 0
    x = jnp.moveaxis(args[0], axes[0], -1)
    return _route_p.bind(x, *args[1:], **params), x.ndim - 1


_route_p = define_primitive("route", _route, _route_shape, many=False)
ad.primitive_jvps[_route_p] = _route_jvp
ad.primitive_transposes[_route_p] = _route_transpose
batching.primitive_batchers[_route_p] = _route_batch
