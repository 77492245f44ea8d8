"""Checks on a model, with errors that name the group and the place."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.factors.arrays import FrozenIndices
from alphamp.factors.group import FactorGroup
from alphamp.factors.kind import Kind
from alphamp.factors.table import Table, real_entries
from alphamp.graph.structure import Formula, Group, Structure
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
        if group.formula is None:
            problem = _scope_problem(group.scopes, len(states)) or _shape_problem(group, structure)
            _refuse(group.name, problem)
    return structure


def _refuse(name: str, problem: str | None) -> None:
    if problem:
        raise ValueError(f"group {name!r}: {problem}")


@functools.lru_cache(maxsize=64)
def _slot_states(name: str, indices: FrozenIndices, counts: FrozenIndices, pads: bool) -> Any:
    _refuse(name, _scope_problem(indices.array, counts.array.size, -pads))
    return Structure(counts, 0, ()).slot_states(indices.array)


def described(name: str, group: FactorGroup, counts: FrozenIndices) -> Group:
    """The group's part of a structure. A structured kind is checked here."""
    if isinstance(group, Table):
        return Group(name, group.indices, group.log_table.shape)
    if not isinstance(group, Kind):
        raise TypeError(
            f"group {name!r} must be a Table or another kind of factor, not {type(group).__name__}"
        )
    states = _slot_states(name, group.indices, counts, group.neutral is not None)
    _refuse(name, group.problem(states))
    own, widths = group.bare(), tuple(np.max(states.T.copy(), axis=1, initial=1).tolist())
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(group))
    formula = Formula(type(group), shapes, own.prefers_table(max(widths)))
    return Group(name, group.indices, widths if own.is_shared else (len(states), *widths), formula)


def _scope_problem(scopes: np.ndarray, variables: int, lowest: int = 0) -> str | None:
    if scopes.ndim != 2:
        return f"scopes must have shape (factors, arity), not {scopes.shape}"
    outside = np.argwhere((scopes < lowest) | (scopes >= variables))
    if len(outside):
        factor, slot = outside[0]
        return (
            f"factor {factor} names variable {scopes[factor, slot]}, out of range: "
            f"the variables are 0 to {variables - 1}"
        )
    ordered = np.sort(scopes) if scopes.shape[1] > 2 else scopes
    for factor, slot in np.argwhere((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)):
        return f"factor {factor} has variable {ordered[factor, slot]} repeated in its scope"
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
    structure: Structure, unary: jax.Array | None, groups: Sequence[FactorGroup | None]
) -> None:
    """Refuse NaN and +inf outside the padding. Traced arrays are checked when they are solved."""
    if unary is not None:
        _check_entries("unary", unary, lambda: structure.counts.array[..., None])
    for group, own in zip(structure.groups, groups, strict=True):
        if isinstance(own, Table):
            limits = functools.partial(_table_limits, group, structure)
            _check_entries(f"group {group.name!r}: log_table", own.log_table, limits)
        elif isinstance(own, Kind):
            _refuse(group.name, _parameter_problem(own))


def _parameter_problem(kind: Kind) -> str | None:
    for name, valid in kind.is_valid().items():
        if not is_traced(valid) and not np.all(valid):
            place = np.argwhere(~np.asarray(valid))[0].tolist()
            value = np.asarray(getattr(kind, name))[tuple(place)]
            return f"{name}{place or ''} is {value}, but must be {kind.requirement(name)}"
    return None


def _table_limits(group: Group, structure: Structure) -> np.ndarray:
    limits = structure.states[group.scopes]
    return limits.max(axis=0, initial=0) if group.is_shared else limits


def _check_entries(name: str, values: jax.Array, find_limits: Callable[[], np.ndarray]) -> None:
    if is_traced(values) or not getattr(values, "is_fully_replicated", True):  # a solve checks it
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
    """The unaries and then each `Table`'s, with a leading axis even if shared."""
    unary = graph.full_unary.reshape(-1, graph.width)
    yield unary, real_entries(unary.shape, graph.structure.states[:, None])
    for group, own in zip(graph.structure.groups, graph.groups, strict=True):
        if group.formula is None:
            limits = np.atleast_2d(_table_limits(group, graph.structure))
            tables = own.log_table.reshape(len(limits), *group.widths)
            yield tables, real_entries(tables.shape, limits)


@jax.jit
def is_valid(graph: Any) -> jax.Array:
    """`check_values` for a graph whose parameters may be traced."""
    arrays = parameters_and_real_entries(graph)
    flags = [jnp.all(x < jnp.inf, where=real) for x, real in arrays]
    kinds = (group for group in graph.groups if isinstance(group, Kind))
    return jnp.all(jnp.stack(flags + [kind.all_valid() for kind in kinds]))
