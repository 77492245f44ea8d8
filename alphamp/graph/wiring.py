"""Moving values between variables and the rows of a message array.

`spread` copies each variable's value to its rows, and `collect` sums the rows of each variable.
Each is the other's transpose, so gradients use the same gathers and never a scatter.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad, batching

from alphamp.numerics.folding import combine_all, fold
from alphamp.numerics.lanes import with_lanes
from alphamp.numerics.meshes import mesh_of
from alphamp.numerics.modules import Record
from alphamp.numerics.primitives import define_primitive, materialise

# Padded reads that cost about as much as one more bucket's kernel.
_BUCKET_OVERHEAD = 3000
_HIGHEST_UNROLLED_DEGREE = 12


class Bucket(NamedTuple):
    """The rows of a run of variables of like degree."""

    rows: Any  # (degree, variables)
    real: Any  # false on padding; None if there is none


class Wiring(Record):
    variable_of_row: Any
    buckets: tuple[Bucket, ...] | None  # None where degrees are not known at compile time
    variables: int = eqx.field(static=True)

    def spread(self, values: jax.Array, axis: int) -> jax.Array:
        return self.route(values, axis, collecting=False)

    def collect(self, rows: jax.Array, axis: int) -> jax.Array:
        return self.route(rows, axis, collecting=True)

    def route(self, x: jax.Array, axis: int, collecting: bool) -> jax.Array:
        leaves, tree = jax.tree.flatten(self)
        return _route_p.bind(x, *leaves, tree=tree, axis=axis, collecting=collecting)


def wire(variable_of_row: np.ndarray, variables: int) -> tuple[Wiring, np.ndarray]:
    """Wiring for variables reordered into buckets of like degree, and that order.

    A row of variable -1 is padding: it reads some variable, and nothing collects it.
    """
    # All in int32: the heap that a large graph's temporaries take is seldom given back.
    counts = np.bincount(variable_of_row + 1, minlength=variables + 1).astype(np.int32)
    degree, first = counts[1:], np.cumsum(counts[:-1], dtype=np.int32)
    padded_degrees = _bucket_degrees(degree)
    rows = np.argsort(variable_of_row, kind="stable").astype(np.int32)
    buckets, order = [], []
    for below, padded in zip([-1, *padded_degrees], padded_degrees, strict=False):
        members = np.flatnonzero((degree > below) & (degree <= padded)).astype(np.int32)
        rank = np.arange(padded, dtype=np.int32)[:, None]
        real, places = rank < degree[members], first[members] + rank
        places *= real
        buckets.append(Bucket(rows[places], None if real.all() else real))
        order.append(members)
    order = np.concatenate(order)
    position = np.empty(variables, np.int32)
    position[order] = np.arange(variables, dtype=np.int32)
    return Wiring(position[variable_of_row], tuple(buckets), variables), order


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


def take(x: jax.Array, indices: Any, axis: int) -> jax.Array:
    """`jnp.take` without its handling of negative and out-of-range indices."""
    where = (slice(None),) * axis + (indices,)
    return x.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _bucket_sum(x: jax.Array, bucket: Bucket, axis: int) -> jax.Array:
    def read(rows: jax.Array, real: jax.Array | None) -> jax.Array:
        values = take(x, rows, axis)
        if real is None:
            return values
        return jnp.where(jnp.expand_dims(real, range(real.ndim, values.ndim - axis)), values, 0)

    degree, variables = bucket.rows.shape
    if degree == 0:
        return jnp.zeros((*x.shape[:axis], variables, *x.shape[axis + 1 :]), x.dtype)
    if degree <= _HIGHEST_UNROLLED_DEGREE:
        ranks = (jax.tree.map(operator.itemgetter(rank), bucket) for rank in range(degree))
        return combine_all(lax.add, (read(*rank) for rank in ranks))
    return jnp.squeeze(fold(lax.add, materialise(read(*bucket)), axis), axis)


def _route(x: jax.Array, *leaves: jax.Array, tree: Any, axis: int, collecting: bool) -> jax.Array:
    wiring: Wiring = tree.unflatten(leaves)
    if not collecting:
        return take(x, wiring.variable_of_row, axis)
    if wiring.buckets is None:
        sums = jax.ops.segment_sum(
            jnp.moveaxis(x, axis, 0), wiring.variable_of_row, wiring.variables
        )
        return jnp.moveaxis(sums, 0, axis)
    return jnp.concatenate([_bucket_sum(x, bucket, axis) for bucket in wiring.buckets], axis)


def _route_shape(x: Any, *leaves: Any, tree: Any, axis: int, collecting: bool) -> Any:
    wiring: Wiring = tree.unflatten(leaves)
    length = wiring.variables if collecting else wiring.variable_of_row.shape[0]
    return jax.core.ShapedArray((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)


def _route_transpose(
    cotangent: Any, _x: Any, *leaves: Any, collecting: bool, **params: Any
) -> list:
    cotangent = materialise(ad.instantiate_zeros(cotangent))
    moved = _route_p.bind(cotangent, *leaves, collecting=not collecting, **params)
    return [moved, *(None for _ in leaves)]


def _route_jvp(primals: Sequence, tangents: Sequence, **params: Any) -> tuple[jax.Array, jax.Array]:
    tangent = ad.instantiate_zeros(tangents[0])
    return _route_p.bind(*primals, **params), _route_p.bind(tangent, *primals[1:], **params)


def _route_batch(
    args: Sequence, axes: Sequence, *, tree: Any, axis: int, collecting: bool
) -> tuple[jax.Array, int]:
    x, *leaves = args
    if all(mapped is None for mapped in axes[1:]):
        x = jnp.moveaxis(x, axes[0], -1)
        return _route_p.bind(x, *leaves, tree=tree, axis=axis, collecting=collecting), x.ndim - 1

    if mesh_of(args).auto_axes:  # the compiler can share out members, but not their union
        route = functools.partial(_route, tree=tree, axis=axis, collecting=collecting)
        return jax.vmap(route, tuple(axes), -1)(*args), x.ndim - (axes[0] is not None)

    # Members with wirings of their own are routed as one graph: their union, interleaved.
    variable_of_row = jnp.moveaxis(leaves[0], axes[1], -1)
    members = variable_of_row.shape[-1]
    x = (
        jnp.moveaxis(with_lanes(x, members), -1, axis + 1)
        if axes[0] is None
        else jnp.moveaxis(x, axes[0], axis + 1)
    )
    variables = tree.unflatten(leaves).variables
    union = Wiring(
        (variable_of_row * members + jnp.arange(members)).ravel(), None, variables * members
    )
    routed = union.route(lax.collapse(x, axis, axis + 2), axis, collecting)
    return routed.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :]), axis + 1


_route_p = define_primitive("route", _route, _route_shape, many=False)
ad.primitive_jvps[_route_p] = _route_jvp
ad.primitive_transposes[_route_p] = _route_transpose
batching.primitive_batchers[_route_p] = _route_batch
