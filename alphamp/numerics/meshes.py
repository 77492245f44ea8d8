"""Running code written for one device on arrays that lie on a mesh.

The kernels leave partitioning to the compiler, and know nothing of the sharding types that JAX
attaches to arrays. `mesh_jit` takes those types off.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from alphamp.numerics.sealing import is_varying, sealed


def mesh_of(tree: Any) -> AbstractMesh:
    """The mesh that the arrays lie on, or else the current one, which may be empty."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())


def mesh_jit(function: Callable, **options: Any) -> Callable:
    """`jax.jit` for a function that does not handle sharding types."""
    return jax.jit(without_sharding_types(function), **options)


def without_sharding_types(function: Callable) -> Callable:
    """`function`, made to see neither explicit mesh axes nor values that vary in a `shard_map`.

    For use right under `jit`, where it costs a repeated call nothing. It may close over no tracer.
    A batch axis of `vmap` keeps its sharding; other explicit axes of the results are replicated.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        traced = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.core.Tracer)}
        mesh, arrays = mesh_of(traced), list(traced.values())

        def of_arrays(*arrays: jax.Array) -> Any:
            given = dict(zip(traced, arrays, strict=True))
            args, kwargs = tree.unflatten(given.get(i, x) for i, x in enumerate(leaves))
            return function(*args, **kwargs)

        if any(map(is_varying, arrays)):
            return sealed(of_arrays, *arrays)
        if not mesh.explicit_axes:
            return function(*args, **kwargs)
        replicated = NamedSharding(mesh, PartitionSpec())
        with jax.sharding.use_abstract_mesh(mesh):
            axes = mesh.explicit_axes
            return jax.sharding.auto_axes(of_arrays, axes=axes, out_sharding=replicated)(*arrays)

    return call


def member_axes(mesh: AbstractMesh, members: int) -> tuple[Any, ...]:
    """The automatic axes over which a batch of this length can be shared out evenly."""
    chosen = []
    for name in mesh.auto_axes:
        if mesh.shape[name] > 1 and members and members % mesh.shape[name] == 0:
            chosen.append(name)
            members //= mesh.shape[name]
    return tuple(chosen)


def batched_like(tree: Any, batch: jax.Array) -> Any:
    """The arrays with their leading axes sharded as `batch` is, where `vmap` demands it."""
    spec = tuple(jax.typeof(batch).sharding.spec)
    if not any(spec):
        return tree
    sharding: Any = (jax.typeof(batch) if isinstance(batch, jax.core.Tracer) else batch).sharding
    return jax.reshard(tree, NamedSharding(sharding.mesh, PartitionSpec(*spec)))
