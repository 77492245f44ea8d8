"""`infer` and its gradient as two compiled programs, for another framework to call."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.api.inference import infer
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.compiling import quick_jit

SMOOTH = ("marginals", "log_marginals", "log_z", "local_log_z")
REPORTED = ("status", "converged", "steps", "residual", "is_exact")


class Place(NamedTuple):
    """Which input of `infer` an array is."""

    argument: str  # "unary", "factors", "alpha" or "temperature"
    group: str | None = None
    parameter: str | None = None


class Call(NamedTuple):
    """The static part of a call. `places`, `is_batched` and `needs_gradient` go by array."""

    places: tuple[Place, ...]
    is_batched: tuple[bool, ...]
    needs_gradient: tuple[bool, ...]
    groups: tuple[str, ...]  # whose factor marginals are wanted
    dtype: str


@jax.tree_util.register_static
@dataclass(frozen=True)
class _NoTangent:
    """In place of an integer array's tangent, which would put `jit` on its slow path."""

    shape: tuple[int, ...]


def _packed(x: Any) -> Any:
    return _NoTangent(x.shape) if getattr(x, "dtype", None) == jax.dtypes.float0 else x


def _unpacked(x: Any) -> Any:
    return np.zeros(x.shape, jax.dtypes.float0) if isinstance(x, _NoTangent) else x


def _solve_one(call: Call, model: DiscreteModel, options: dict, *arrays: jax.Array) -> tuple:
    settings: dict[str, Any] = {}
    for (argument, group, parameter), array in zip(call.places, arrays, strict=True):
        if argument == "unary":
            model = model.replace(unary=array)
        elif argument == "factors":
            own = model.factors[str(group)].replace(**{parameter: array}) if parameter else array
            model = model.replace(factors={str(group): own})
        elif group is None:
            settings[argument] = array
        else:
            settings.setdefault(argument, {})[group] = array
    # The caller raises, with a clearer error than compiled code can.
    beliefs = infer(model, **settings, **options, throw=False)
    smooth = [getattr(beliefs, name) for name in SMOOTH]
    smooth += [beliefs.factor_marginals[group] for group in call.groups]
    return smooth, [getattr(beliefs, name) for name in REPORTED]


@functools.partial(quick_jit, static_argnums=0)
def forward(call: Call, model: DiscreteModel, options: dict, arrays: list[jax.Array]) -> tuple:
    """The differentiable outputs, the others, and what `backward` needs."""
    model = jax.tree.map(lambda x: x.astype(call.dtype) if eqx.is_inexact_array(x) else x, model)
    solve = functools.partial(_solve_one, call, model, options)
    if any(call.is_batched):
        solve = jax.vmap(solve, tuple(0 if own else None for own in call.is_batched))
    varied = {k: array for k, array in enumerate(arrays) if call.needs_gradient[k]}
    if not varied:
        return *solve(*arrays), None

    def solve_varied(varied: dict[int, jax.Array]) -> tuple:
        return solve(*(varied.get(k, array) for k, array in enumerate(arrays)))

    smooth, linear, reported = jax.linearize(solve_varied, varied, has_aux=True)
    return smooth, reported, (jax.tree.map(_packed, linear), varied)


@quick_jit
def backward(kept: tuple[Callable, dict], slopes: dict[int, jax.Array]) -> tuple[dict, jax.Array]:
    """From the slopes of a loss in some outputs, its gradients, and whether their solve failed.

    Only those outputs are transposed, so a loss of `log_z` alone runs no backward solve.
    """
    linear, varied = jax.tree.map(_unpacked, kept, is_leaf=lambda x: isinstance(x, _NoTangent))

    def used(tangents: dict[int, jax.Array]) -> dict[int, jax.Array]:
        outputs = linear(tangents)
        return {k: outputs[k] for k in slopes}

    (gradients,) = jax.linear_transpose(used, varied)(slopes)
    is_sound = jnp.stack([jnp.isfinite(x).all() for x in slopes.values()]).all()
    return gradients, is_sound & jnp.stack([jnp.isnan(x).any() for x in gradients.values()]).any()
