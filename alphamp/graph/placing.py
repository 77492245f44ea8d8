"""Putting arrays on a mesh, whole or dealt out along their first axis."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from alphamp.graph.dealing import dealt_factors
from alphamp.numerics.agreement import is_first_share, sum_of_shares
from alphamp.numerics.primitives import is_traced


def dealt_spec(mesh: Any, axis: int = 0) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, tuple(mesh.axis_names))


def placed(x: Any, mesh: Any, spec: PartitionSpec) -> Any:
    """A concrete array on a concrete mesh. Every process must hold the same values."""
    if is_traced(x) or not isinstance(mesh, jax.sharding.Mesh):
        return x
    sharding = NamedSharding(mesh, spec)
    with jax.core.eval_context():
        if isinstance(x, jax.Array) and x.sharding.device_set == sharding.device_set:
            return jax.device_put(x, sharding)
        return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)


def typed(x: Any, mesh: Any, spec: PartitionSpec) -> Any:
    """`x`, sharded as `spec` says along any explicit axes. The others are the compiler's affair."""
    if not mesh.explicit_axes:
        return x
    kept = (tuple(n for n in jax.tree.leaves(axes) if n in mesh.explicit_axes) for axes in spec)
    return jax.reshard(x, NamedSharding(mesh.abstract_mesh, PartitionSpec(*kept)))


def with_repeats(by_factor: Any, devices: int) -> Any:
    """An array with a row a factor, lengthened to a multiple of the devices."""
    repeats = dealt_factors(len(by_factor), devices).ravel()[len(by_factor) :]
    if not len(repeats):
        return by_factor
    if is_traced(by_factor):
        return jnp.concatenate([by_factor, *(by_factor[k : k + 1] for k in repeats.tolist())])
    by_factor = np.asarray(by_factor)
    return np.concatenate([by_factor, by_factor[repeats]])


def renewed(share: jax.Array, mask: jax.Array, count: int, devices: int) -> jax.Array:
    """One device's rows, with the repeats copied afresh: an optimiser leaves them behind."""
    start = max(0, len(share) - (-count % devices))
    if start == len(share):
        return share
    originals = sum_of_shares(jnp.where(is_first_share(), share[start:], 0))
    is_real = jnp.expand_dims(mask[start:], range(1, share.ndim))
    return lax.dynamic_update_slice_in_dim(
        share, jnp.where(is_real, share[start:], originals), start, 0
    )
