"""Observations as masks on the unaries."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.graph.lookup import out_of_range, state_index, variable_index
from alphamp.graph.names import listing
from alphamp.graph.structure import Structure
from alphamp.numerics.primitives import is_traced

UNOBSERVED = -1


def as_array(evidence: Mapping[Any, Any], structure: Structure, what: str) -> np.ndarray:
    """From {variable: state} to one entry a variable. A state of None is unobserved."""
    array = np.full(len(structure.states), UNOBSERVED, np.int32)
    try:
        for key, given in evidence.items():
            variable = variable_index(structure, key)
            if given is None:
                continue
            state = state_index(structure, key, given)
            if array[variable] not in (UNOBSERVED, state):
                raise ValueError(f"variable {key!r} is given two different states")
            array[variable] = state
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what}: {error}") from None
    return array.reshape(structure.shape)


def as_rows(rows: Iterable[Mapping[Any, Any]], structure: Structure) -> np.ndarray:
    arrays = []
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"evidence must be a list of dicts, but row {number} is {row!r}")
        arrays.append(as_array(row, structure, f"evidence row {number}"))
    return np.array(arrays, np.int32).reshape(-1, *structure.shape)


def as_assignment(states: Mapping[Any, Any], structure: Structure) -> np.ndarray:
    array = as_array(states, structure, "assignment")
    missing = np.flatnonzero(array == UNOBSERVED).tolist()
    if missing:
        if structure.names and structure.names.variables:
            missing = [structure.names.variables[variable] for variable in missing]
        raise ValueError(f"assignment: every variable needs a state; missing: {listing(missing)}")
    return array


def checked_states(name: str, values: Any, counts: Any, lowest: int) -> Any:
    """An integer array of states that ends in the variables' shape, range-checked if concrete."""
    values = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if values.dtype.kind not in "iub":
        raise TypeError(f"{name} must hold integer states, not {values.dtype}")
    if values.shape[values.ndim - counts.ndim :] != counts.shape:
        raise ValueError(f"{name} has shape {values.shape}, but the variables have {counts.shape}")
    if not is_traced((values, counts)):
        counts = np.broadcast_to(counts, values.shape)
        # A stack's padded variables have no states, and their entries are ignored.
        wrong = np.argwhere(((values < lowest) | (values >= counts)) & (counts > 0))
        if len(wrong):
            place = tuple(wrong[0].tolist())
            variable = place[0] if len(place) == 1 else place
            raise ValueError(f"{name}: {out_of_range(variable, values[place], counts[place])}")
    return values.astype(np.int32)


def observed_unary(unary: jax.Array, evidence: Any, counts: Any) -> jax.Array:
    """`unary` with -inf on every state that the evidence rules out."""
    evidence = checked_states("evidence", evidence, counts, UNOBSERVED)
    if evidence.shape != counts.shape:
        raise ValueError(
            f"evidence has shape {evidence.shape}, but the variables have {counts.shape}; "
            "for many rows, use jax.vmap"
        )
    # NumPy spares an eager call the compilation of three tiny programs.
    xp = jnp if is_traced((unary, evidence)) else np
    state = evidence[..., None]
    allowed = (state == UNOBSERVED) | (state == np.arange(unary.shape[-1]))
    return xp.where(allowed, unary, -np.inf)  # pyright: ignore[reportReturnType]
