"""Checks on a model, with errors that name the group and the place."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.table import real_entries
from alphamp.graph.structure import Group, Structure
from alphamp.numerics.primitives import is_traced


@functools.lru_cache(maxsize=64)
def checked(structure: Structure) -> Structure:
    """The first equal structure seen, whose cached properties are then shared."""
    states = structure.states
    if states.size == 0:
        raise ValueError("a graph needs at least one variable")
    wrong = np.flatnonzero((states < 1) | (states > structure.width))
    if wrong.size:
        raise ValueError(
            f"states: variable {wrong[0]} has {states[wrong[0]]} states; it needs at least 1, "
            f"and the last axis of unary holds {structure.width}"
        )
    for group in structure.groups:
        problem = _scope_problem(group.scopes, len(states)) or _shape_problem(group, structure)
        if problem:
            raise ValueError(f"group {group.name!r}: {problem}")
    return structure


def _scope_problem(scopes: np.ndarray, variables: int) -> str | None:
    if scopes.ndim != 2:
        return f"scopes must have shape (factors, arity), not {scopes.shape}"
    outside = np.argwhere((scopes < 0) | (scopes >= variables))
    if len(outside):
        factor, slot = outside[0]
        return (
            f"factor {factor} names variable {scopes[factor, slot]}, out of range: "
            f"the variables are 0 to {variables - 1}"
        )
    for slot in range(1, scopes.shape[1]):
        repeats = np.nonzero(scopes[:, :slot] == scopes[:, slot, None])[0]
        if repeats.size:
            factor = repeats[0]
            return f"factor {factor} has variable {scopes[factor, slot]} repeated in its scope"
    return None


def _shape_problem(group: Group, structure: Structure) -> str | None:
    needed = tuple(int(structure.states[column].max(initial=1)) for column in group.scopes.T)
    if (group.is_shared or group.table_shape[:1] == (group.size,)) and (
        len(group.table_shape) - group.arity in (0, 1)
        and all(
            n <= width <= structure.width for n, width in zip(needed, group.widths, strict=True)
        )
    ):
        return None
    return (
        f"log_table has shape {group.table_shape}, but its scopes need {(group.size, *needed)}, "
        f"or {needed} for a shared table"
    )


def check_values(
    structure: Structure, unary: jax.Array | None, tables: Sequence[jax.Array | None]
) -> None:
    """Refuse NaN and +inf outside the padding. Traced arrays are checked when they are solved."""
    if unary is not None:
        _check_entries("unary", unary, lambda: structure.counts.array[..., None])
    for group, table in zip(structure.groups, tables, strict=True):
        if table is not None:
            limits = functools.partial(_table_limits, group, structure)
            _check_entries(f"group {group.name!r}: log_table", table, limits)


def _table_limits(group: Group, structure: Structure) -> np.ndarray:
    limits = structure.states[group.scopes]
    return limits.max(axis=0, initial=0) if group.is_shared else limits


def _check_entries(name: str, values: jax.Array, find_limits: Callable[[], np.ndarray]) -> None:
    if is_traced(values):
        return
    array = np.asarray(values)
    if array.max(initial=0) < np.inf:
        return
    places = np.argwhere(~(array < np.inf))
    limits = find_limits()
    lead = limits.ndim - 1
    real = (places[:, lead:] < limits[tuple(places[:, :lead].T)]).all(axis=1)
    if real.any():
        place = places[real][0].tolist()
        found = "NaN" if np.isnan(array[tuple(place)]) else "+inf"
        raise ValueError(f"{name}{place} is {found}; log-potentials must be finite or -inf")


def parameters_and_real_entries(graph: Any) -> Iterator[tuple[jax.Array, jax.Array]]:
    """The unaries and then each group's tables, with a leading axis even if shared."""
    unary = graph.full_unary.reshape(-1, graph.width)
    yield unary, real_entries(unary.shape, graph.structure.states[:, None])
    for group, table in zip(graph.structure.groups, graph.tables, strict=True):
        limits = np.atleast_2d(_table_limits(group, graph.structure))
        tables = table.reshape(len(limits), *group.widths)
        yield tables, real_entries(tables.shape, limits)


@jax.jit
def is_valid(graph: Any) -> jax.Array:
    """`check_values` for a graph whose parameters may be traced."""
    arrays = parameters_and_real_entries(graph)
    return jnp.all(jnp.stack([jnp.all(x < jnp.inf, where=real) for x, real in arrays]))
