"""Run-time checks that stop every device at once.

In a program for several devices JAX runs a host callback on the first alone. If it raises, the
others wait for that device until the runtime aborts the process.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, AxisType

from alphamp.numerics.primitives import lower_without_mesh, partitioned_devices


def checked_everywhere(check: Callable[[jax.Array], jax.Array], code: jax.Array) -> jax.Array:
    """The float32 scalar `check(code)`, for the largest integer `code` in any enclosing `vmap`."""
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        jaxpr = jax.make_jaxpr(check)(jax.ShapeDtypeStruct((), code.dtype))
    return _check_p.bind(code, jaxpr=jaxpr)


def _run(code: jax.Array, *, jaxpr: Any) -> jax.Array:
    return jaxpr_as_fun(jaxpr)(code)[0]


def _lower(context: Any, code: Any, *, jaxpr: Any) -> Any:
    devices, mesh = partitioned_devices(context), jax.sharding.get_abstract_mesh()
    # Under `set_mesh` no other mesh may be used, and elsewhere the program's may be unknown.
    axes = ((devices,), ("devices",)) if mesh.empty else (mesh.axis_sizes, mesh.axis_names)

    def run(code: jax.Array) -> list[jax.Array]:
        if devices == 1:
            return [_run(code, jaxpr=jaxpr)]
        mesh = AbstractMesh(*axes, (AxisType.Auto,) * len(axes[0]))
        on_each = jax.shard_map(mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
        return [on_each(lambda code: _check_p.bind(code, jaxpr=jaxpr))(code)]

    return lower_without_mesh(run, context, code)


def _batch(args: Sequence, _axes: Sequence, *, jaxpr: Any) -> tuple[jax.Array, None]:
    return _check_p.bind(jnp.max(args[0], initial=0), jaxpr=jaxpr), None


_check_p = Primitive("checked_everywhere")
_check_p.def_impl(_run)
_check_p.def_abstract_eval(lambda code, *, jaxpr: code.update(dtype=jnp.float32, weak_type=False))
mlir.register_lowering(_check_p, _lower, cacheable=False)
ad.defjvp(_check_p, None)
batching.primitive_batchers[_check_p] = _batch
