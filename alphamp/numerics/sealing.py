"""A call inside `shard_map` whose body does not see which values vary from device to device.

JAX demands that a loop's state and the branches of a `cond` agree in that respect, so every
constant that starts a loop would need a cast. A sealed body is traced as if nothing varied, and all
of its results count as varying. It keeps its `split_axes` through every transformation, which the
rules that JAX traces late, such as an implicit gradient's, depend on.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from alphamp.numerics.agreement import split_axes
from alphamp.numerics.chunks import replaced
from alphamp.numerics.primitives import plain_type


def _varying_axes(x: Any) -> frozenset:
    return jax.typeof(x).manual_axis_type.varying


def is_varying(x: Any) -> bool:
    return bool(_varying_axes(x))


def sealed(function: Callable, *args: Any) -> Any:
    """`function(*args)`, for pytrees of arrays. It may close over no tracer."""
    leaves, tree = jax.tree.flatten(args)
    axes = frozenset().union(*map(_varying_axes, leaves))
    # The transpose of this cast is what sums a shared parameter's gradient over the devices.
    leaves = [lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying") for x in leaves]
    types = tree.unflatten(plain_type(jax.typeof(x)) for x in leaves)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*types)
    found = _sealed_p.bind(*leaves, jaxpr=jaxpr, split=split_axes.value)
    return jax.tree.structure(shapes).unflatten(found)


def _result_types(first: Any, *_: Any, jaxpr: Any) -> list:
    mesh, varying = first.sharding.mesh, first.manual_axis_type
    sharding = jax.NamedSharding(mesh, jax.P())
    return [x.update(sharding=sharding, manual_axis_type=varying) for x in jaxpr.out_avals]


def _lower(context: Any, *args: Any, jaxpr: Any) -> Any:
    plain = context.replace(avals_in=jaxpr.in_avals, avals_out=jaxpr.out_avals)
    return mlir.lower_fun(jaxpr_as_fun(jaxpr))(plain, *args)


def _jvp(primals: Sequence, tangents: Sequence, *, jaxpr: Any) -> tuple[list, list]:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    real = [i for i, x in enumerate(jaxpr.out_avals) if jnp.issubdtype(x.dtype, jnp.inexact)]

    def linearised(*args: jax.Array) -> tuple[list, Callable]:
        def of_moving(*xs: jax.Array) -> tuple[list, list]:
            found = jaxpr_as_fun(jaxpr)(*replaced(args, moving, xs))
            return [found[i] for i in real], found

        _, slope, found = jax.linearize(of_moving, *(args[i] for i in moving), has_aux=True)
        return found, slope

    found, slope = sealed(linearised, *primals)
    moved = sealed(lambda slope, *xs: slope(*xs), slope, *(tangents[i] for i in moving))
    return found, replaced([ad.Zero(jax.typeof(x).to_tangent_aval()) for x in found], real, moved)


def _transpose(cotangents: Sequence, *args: Any, jaxpr: Any) -> list:
    linear = [i for i, x in enumerate(args) if ad.is_undefined_primal(x)]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not used:
        return [None] * len(args)

    def pulled_back(fixed: list, weights: list) -> tuple:
        def of_linear(*xs: jax.Array) -> list:
            found = jaxpr_as_fun(jaxpr)(*replaced(fixed, linear, xs))
            return [found[i] for i in used]

        zeros = (jnp.zeros(args[i].aval.shape, args[i].aval.dtype) for i in linear)
        return jax.vjp(of_linear, *zeros)[1](weights)

    fixed = replaced(args, linear, [None] * len(linear))
    found = sealed(pulled_back, fixed, [cotangents[i] for i in used])
    return replaced([None] * len(args), linear, found)


def _batch(args: Sequence, axes: Sequence, *, jaxpr: Any) -> tuple[list, list]:
    shared: list[int] = []

    def one(*xs: jax.Array) -> tuple[list, list]:
        # A result that the members share must stay so, or a `cond` on it would run both sides.
        found = jaxpr_as_fun(jaxpr)(*xs)
        shared.extend(i for i, x in enumerate(found) if getattr(x, "batch_dim", None) is None)
        return replaced(found, shared, [None] * len(shared)), [found[i] for i in shared]

    own, common = sealed(jax.vmap(one, tuple(axes), (0, None)), *args)
    return replaced(own, shared, common), [None if x is None else 0 for x in own]


def _as_traced(rule: Callable, *args: Any, jaxpr: Any, split: tuple) -> Any:
    with split_axes(split):
        return rule(*args, jaxpr=jaxpr)


_sealed_p = Primitive("sealed")
_sealed_p.multiple_results = True
_sealed_p.def_abstract_eval(functools.partial(_as_traced, _result_types))
mlir.register_lowering(_sealed_p, functools.partial(_as_traced, _lower))
ad.primitive_jvps[_sealed_p] = functools.partial(_as_traced, _jvp)
ad.primitive_transposes[_sealed_p] = functools.partial(_as_traced, _transpose)
batching.primitive_batchers[_sealed_p] = functools.partial(_as_traced, _batch)
