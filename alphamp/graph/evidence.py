"""Observations as masks on the unaries."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.graph.structure import Structure
from alphamp.numerics.primitives import is_traced

UNOBSERVED = -1


def as_array(evidence: Mapping[Any, Any], structure: Structure) -> np.ndarray:
    """From {variable: state} to one entry a variable."""
    array = np.full(len(structure.states), UNOBSERVED)
    for key, state in evidence.items():
        variable = _flat_index(key, structure.shape)
        if is_traced(state) or not hasattr(state, "__index__"):
            raise TypeError(
                f"evidence: the state of variable {key} must be a concrete integer, not {state!r}; "
                "traced evidence goes in an array, with -1 for unobserved"
            )
        if not 0 <= state < structure.states[variable]:
            raise ValueError(f"evidence: {_state_error(key, state, structure.states[variable])}")
        if array[variable] not in (UNOBSERVED, state):
            raise ValueError(f"evidence: variable {variable} is given two different states")
        array[variable] = state
    return array.reshape(structure.shape)


def _flat_index(key: Any, shape: tuple[int, ...]) -> int:
    index, sides = (key, shape) if isinstance(key, tuple) else ((key,), (int(np.prod(shape)),))
    try:
        return int(np.ravel_multi_index(tuple(map(operator.index, index)), sides))
    except (TypeError, ValueError):
        raise ValueError(
            f"evidence: there is no variable {key!r} in a graph of shape {shape}"
        ) from None


def _state_error(variable: Any, state: Any, count: Any) -> str:
    return f"variable {variable} has states 0 to {count - 1}, so state {state} is out of range"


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
            raise ValueError(f"{name}: {_state_error(variable, values[place], counts[place])}")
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
