"""A user's log-density as a pytree: a static program, and the arrays that it closed over.

So gradients reach those arrays, a new closure with the same code compiles nothing, and one whose
data changed is never answered from the old data.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.divergences import foreign

_POINTS_AT_ONCE = 4096  # bounds the memory of a density that sums over data


class Program:
    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr, self._key = jaxpr, _fingerprint(jaxpr)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key


def _fingerprint(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(var: Any) -> Hashable:
        if hasattr(var, "val"):
            return var.aval, np.asarray(var.val).tobytes()
        return var.aval, numbers.setdefault(var, len(numbers))

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    equations = tuple(
        (eqn.primitive, *map(name, (*eqn.invars, *eqn.outvars)), _settings(eqn))
        for eqn in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _settings(eqn: Any) -> Hashable:
    def of(value: Any) -> Hashable:
        if hasattr(value, "eqns"):
            consts = tuple(map(of, getattr(value, "consts", ())))
            return _fingerprint(getattr(value, "jaxpr", value)), consts
        if isinstance(value, tuple | list):
            return tuple(map(of, value))
        # Derivative rules are wrapped anew at each trace, so they are known by their source.
        is_rule = callable(value) or hasattr(value, "call_wrapped")
        if is_rule and eqn.primitive.name.startswith("custom_"):
            return getattr(getattr(value, "debug_info", None), "func_src_info", None)
        # The program keeps the value alive, so its id stays its own.
        return (
            value
            if getattr(type(value), "__hash__", None) and not hasattr(value, "aval")
            else id(value)
        )

    return tuple((key, of(value)) for key, value in eqn.params.items())


class Target(eqx.Module):
    arrays: list
    program: Program = eqx.field(static=True)

    def __init__(self, density: Any, shape: tuple[int, ...], dtype: Any, result_type: Any) -> None:
        """The points that it is later called with are flat vectors."""
        foreign.check_density(density, "log_density")
        if tuple(getattr(density, "event_shape", shape)) not in (shape, ()):
            raise ValueError(
                f"the density's points have shape {density.event_shape}, but start's have {shape}"
            )
        if hasattr(density, "log_prob"):
            density = functools.partial(foreign.log_prob, density)

        def at(x: jax.Array) -> jax.Array:
            value = jnp.asarray(density(x.reshape(shape)))
            if value.size != 1:
                raise ValueError(
                    f"log_density must give one number for a point of shape {shape}, but gave "
                    f"shape {value.shape}; is a sum missing?"
                )
            return value.reshape(()).astype(result_type)

        traced = jax.make_jaxpr(at)(jax.ShapeDtypeStruct((int(np.prod(shape)),), dtype))
        self.arrays, self.program = list(traced.consts), Program(traced.jaxpr)

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(self.program.jaxpr, self.arrays, x)[0]


def at_points(function: Callable, x: jax.Array) -> Any:
    """Map a function of a vector over the other axes of `x`."""
    flat = x.reshape(-1, x.shape[-1])
    if len(flat) <= _POINTS_AT_ONCE:
        found = jax.vmap(function)(flat)
    else:
        chunks = -(-len(flat) // _POINTS_AT_ONCE)
        padded = jnp.pad(flat, ((0, -len(flat) % chunks), (0, 0)), "edge")
        found = lax.map(jax.vmap(function), padded.reshape(chunks, -1, x.shape[-1]))
        found = jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[: len(flat)], found)
    return jax.tree.map(lambda y: y.reshape(*x.shape[:-1], *y.shape[1:]), found)


def finite_at_points(target: Target, x: jax.Array) -> jax.Array:
    """The log-densities, with no NaN gradient from the points where they are not finite."""
    values = at_points(lax.stop_gradient(target), lax.stop_gradient(x))
    is_finite = jnp.isfinite(values)
    best = x.reshape(-1, x.shape[-1])[jnp.argmax(jnp.where(is_finite, values, -jnp.inf))]
    return _with_slopes(values, at_points(target, jnp.where(is_finite[..., None], x, best)))


@jax.custom_jvp
def _with_slopes(values: jax.Array, again: jax.Array) -> jax.Array:
    """Only a derivative reads `again`, so only a derivative pays for it."""
    return values


@_with_slopes.defjvp
def _with_slopes_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _with_slopes(*primals), jnp.where(jnp.isfinite(primals[0]), tangents[1], 0)
