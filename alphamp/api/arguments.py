"""Checks on the arguments that the verbs share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from alphamp.discrete.potentials import Alphas
from alphamp.factors.arrays import as_parameter
from alphamp.numerics.primitives import is_traced


def _is_literal_one(value: Any) -> bool:
    return isinstance(value, int | float) and value == 1


def _number(value: Any, name: str) -> Any:
    # A Python number goes to jit as it is, which is quicker than making an array of it.
    return float(value) if isinstance(value, int | float) else as_parameter(value, name)


def _checked_alpha(value: Any, name: str) -> Any:
    value = _number(value, name)
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, but it holds NaN or an infinity")
    return value


def parse_alpha(alpha: Any, sizes: Mapping[str, int]) -> Alphas:
    """`alpha` in the engine's terms, for groups of the given sizes."""
    if _is_literal_one(alpha):
        return None
    if not isinstance(alpha, Mapping):
        alpha = _checked_alpha(alpha, "alpha")
        if np.ndim(alpha):
            raise ValueError(
                f"alpha has shape {alpha.shape}. For one alpha a factor, pass a dict by group, "
                f"such as {{{next(iter(sizes), 'pair')!r}: alpha}}; to try many, use jax.vmap"
            )
        return alpha
    if set(alpha) != set(sizes):
        missing = [name for name in sizes if name not in alpha]
        unknown = [name for name in alpha if name not in sizes]
        raise ValueError(
            f"an alpha dict must name exactly the graph's groups; missing: {missing}, "
            f"unknown: {unknown}"
        )
    by_group = tuple(_checked_alpha(alpha[name], f"alpha[{name!r}]") for name in sizes)
    for (name, size), value in zip(sizes.items(), by_group, strict=True):
        if np.shape(value) not in ((), (size,)):
            raise ValueError(
                f"alpha[{name!r}] has shape {value.shape}; it must be a scalar or have shape "
                f"({size},), one value a factor"
            )
    return by_group


def parse_temperature(temperature: Any) -> Any:
    if _is_literal_one(temperature):
        return None
    temperature = _number(temperature, "temperature")
    if np.ndim(temperature) or not (is_traced(temperature) or np.greater(temperature, 0)):
        raise ValueError(f"temperature must be one positive number, not {temperature}")
    return temperature
