"""Small JAX primitives that tell XLA and `vmap` how to lay work out."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def define_primitive(name: str, meaning: Callable, shape_rule: Callable, many: bool) -> Primitive:
    """A primitive that runs and lowers as `meaning`. The caller adds its transformation rules."""
    primitive = Primitive(name)
    primitive.multiple_results = many
    primitive.def_impl(meaning)
    primitive.def_abstract_eval(functools.partial(_on_operands_mesh, shape_rule))
    mlir.register_lowering(primitive, mlir.lower_fun(meaning, multiple_results=many))
    return primitive


def _on_operands_mesh(shape_rule: Callable, *avals: Any, **params: Any) -> Any:
    """Results lie on the mesh that the operands do, as those of JAX's own primitives."""
    found = shape_rule(*avals, **params)
    mesh = next((x.sharding.mesh for x in avals if not x.sharding.mesh.empty), None)
    if mesh is None:
        return found
    return jax.tree.map(lambda x: x.update(sharding=jax.NamedSharding(mesh, jax.P())), found)


def partitioned_devices(context: Any) -> int:
    """Among how many devices the compiler shares out the code being lowered; 1 in a `shard_map`."""
    return getattr(context.module_context.axis_context, "num_devices", 1)


def lower_without_mesh(function: Callable, context: Any, /, *args: Any, **params: Any) -> Any:
    """Lower a function that returns a list, traced as if there were one device."""
    avals_in, avals_out = (list(map(plain_type, x)) for x in (context.avals_in, context.avals_out))
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        plain = context.replace(avals_in=avals_in, avals_out=avals_out)
        return mlir.lower_fun(function)(plain, *args, **params)


def plain_type(aval: Any) -> Any:
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type)


def _end_cpu_fusion(context: Any, x: Any) -> Any:
    # XLA fuses through the barrier up to jax 0.10, and through the constraint from 0.12.
    def stored(x: jax.Array) -> jax.Array:
        # On jax 0.10 the partitioner would gather the whole array to constrain it.
        if jax.__version_info__ >= (0, 11) or partitioned_devices(context) == 1:
            x = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
        return lax.optimization_barrier(x)

    return mlir.lower_fun(stored, multiple_results=False)(context, x)


def _materialise_batch(args: tuple, axes: tuple) -> tuple[jax.Array, int]:
    x = jnp.moveaxis(args[0], axes[0], -1)
    return materialise(x), x.ndim - 1


_materialise_p = define_primitive("materialise", lambda x: x, lambda x: x, many=False)
mlir.register_lowering(_materialise_p, _end_cpu_fusion, platform="cpu")
ad.deflinear2(_materialise_p, lambda cotangent, _: [materialise(cotangent)])
batching.primitive_batchers[_materialise_p] = _materialise_batch


def materialise(x: jax.Array) -> jax.Array:
    """The identity, but on a CPU `x` is written to memory once, with any batch axes last.

    Left alone, XLA recomputes a cheap producer inside each gather or broadcast that reads it.
    """
    return _materialise_p.bind(x) if x.ndim and x.size else x


@jax.custom_jvp
def materialise_value(x: jax.Array) -> jax.Array:
    """`materialise`, except for tangents and cotangents: for arrays as large as the tables."""
    return materialise(x)


materialise_value.defjvp(lambda primals, tangents: (materialise_value(*primals), tangents[0]))


@jax.custom_batching.custom_vmap
def for_all_members(flag: jax.Array) -> jax.Array:
    """Whether `flag` holds throughout every enclosing `vmap`; `cond` on it takes one branch."""
    return flag


@for_all_members.def_vmap
def _for_all_members_batch(_size: int, _batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return for_all_members(jnp.all(flags)), False


@jax.custom_jvp
def stationary(x: jax.Array) -> jax.Array:
    """Mark `x` as the argument of a function that is stationary in it.

    The first derivative then skips `x`. Unlike `stop_gradient`, higher ones still pass through.
    """
    return x


stationary.defjvp(lambda primals, tangents: (primals[0], jnp.zeros_like(tangents[0])))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def array_module(tree: Any) -> Any:
    """NumPy for concrete values, which spares an eager call the compilation of tiny programs.

    NumPy cannot read an array of which other processes hold parts.
    """
    leaves = jax.tree.leaves(tree)
    is_away = is_traced(leaves) or not all(getattr(x, "is_fully_addressable", 1) for x in leaves)
    return jnp if is_away else np


def on_device(tree: Any) -> Any:
    """NumPy arrays as JAX arrays, which stay concrete under jit."""
    with jax.ensure_compile_time_eval():
        return tree if is_traced(tree) else jax.device_put(tree)


def constant(tree: Any) -> Any:
    """`stop_gradient` that leaves concrete values as they are."""
    return jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, tree)
