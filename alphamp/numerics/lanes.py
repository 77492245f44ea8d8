"""`vmap` over the last axis, with the batch staying last in every intermediate array.

`jax.vmap` moves the batch to the front wherever operands differ in shape, and XLA then stores
some intermediates that way and transposes them back, on every step of a loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.numerics.folding import fold

Lane = tuple[Any, bool]  # a value, and whether it has the batch axis

_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "max", "min", "select_n"),
    *("and", "or", "eq", "ne", "lt", "le", "gt", "ge"),
}
_SLOW_REDUCTION = 4000  # entries from which XLA calls a library that is slow across lanes


def with_lanes(x: jax.Array, members: int) -> jax.Array:
    return jnp.broadcast_to(jnp.expand_dims(x, -1), (*jnp.shape(x), members))


def map_lanes(function: Callable, args: Sequence[Lane], members: int) -> list[jax.Array]:
    """Apply a function of arrays to each member. Every result has the batch axis, last."""
    shapes = [jax.ShapeDtypeStruct(x.shape[: x.ndim - mapped], x.dtype) for x, mapped in args]
    results = _evaluate(jax.make_jaxpr(function)(*shapes), args, members)
    return [x if mapped else with_lanes(x, members) for x, mapped in results]


def _evaluate(closed: Any, args: Sequence[Lane], members: int) -> list[Lane]:
    jaxpr = closed.jaxpr
    known = {var: (x, False) for var, x in zip(jaxpr.constvars, closed.consts, strict=True)}
    known.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> Lane:
        return (jnp.asarray(var.val, var.aval.dtype), False) if hasattr(var, "val") else known[var]

    for eqn in jaxpr.eqns:
        known.update(
            zip(eqn.outvars, _apply(eqn, list(map(read, eqn.invars)), members), strict=True)
        )
    return list(map(read, jaxpr.outvars))


def _apply(eqn: Any, args: list[Lane], members: int) -> list[Lane]:
    def bind(*values: Any) -> list:
        results = eqn.primitive.bind(*values, **eqn.primitive.get_bind_params(eqn.params))
        return results if eqn.primitive.multiple_results else [results]

    name = eqn.primitive.name
    if not any(mapped for _, mapped in args):
        return [(x, False) for x in bind(*(x for x, _ in args))]
    if name == "jit":
        return _evaluate(eqn.params["jaxpr"], args, members)
    if name in _ELEMENTWISE or name in ("concatenate", "custom_jvp_call"):
        args = [(x if mapped else with_lanes(x, members), True) for x, mapped in args]
    values = [x for x, _ in args]
    if name in _ELEMENTWISE:
        shape = (*eqn.outvars[0].aval.shape, members)
        results = bind(*(jnp.broadcast_to(x, shape) for x in values))
    elif name == "concatenate":
        results = bind(*values)
    elif name == "squeeze" or (name == "reshape" and eqn.params["dimensions"] is None):
        results = [values[0].reshape(*eqn.outvars[0].aval.shape, members)]
    elif name == "broadcast_in_dim":
        shape, axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
        results = [jax.lax.broadcast_in_dim(values[0], (*shape, members), (*axes, len(shape)))]
    elif name == "reduce_max" and values[0].ndim == 2 and values[0].size > _SLOW_REDUCTION:
        results = [fold(jnp.maximum, values[0], 0)[0]]
    else:
        results = jax.vmap(bind, [-1 if mapped else None for _, mapped in args], -1)(*values)
    return [(x, True) for x in results]
