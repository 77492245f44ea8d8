"""Finding variables, states and factors, by name or by number."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from alphamp.graph.names import Labels, listing, suggestion
from alphamp.graph.structure import Structure
from alphamp.numerics.primitives import is_traced

_TRUTH_NAMES = {True: ("true", "yes", "1"), False: ("false", "no", "0")}


def variable_index(structure: Structure, key: Any) -> int:
    if isinstance(key, str):
        indices = structure.names.indices if structure.names else {}
        if key not in indices:
            raise ValueError(
                f"there is no variable {key!r}; {suggestion(key, indices, 'variables')}"
            )
        return indices[key]
    shape = structure.shape
    index, sides = (key, shape) if isinstance(key, tuple) else ((key,), structure.states.shape)
    try:
        return int(np.ravel_multi_index(tuple(map(operator.index, index)), sides))
    except (TypeError, ValueError):
        raise ValueError(f"there is no variable {key!r} in a graph of shape {shape}") from None


def state_names(structure: Structure, variable: int) -> Labels | None:
    names = structure.names
    return names.states[variable] if names and names.states else None


def state_index(structure: Structure, key: Any, state: Any) -> int:
    variable = variable_index(structure, key)
    labels = state_names(structure, variable)
    return find_state(key, state, int(structure.states[variable]), labels)


def find_state(key: Any, state: Any, count: int, labels: Labels | None) -> int:
    """The position of a state of the variable that the user called `key`."""
    if isinstance(state, str):
        if labels is None:
            raise ValueError(
                f"variable {key!r} has no state names, so give an integer from 0 to {count - 1}, "
                f"not {state!r}"
            )
        if state not in labels:
            raise ValueError(no_state(key, state, labels))
        return labels.index(state)
    if is_traced(state):
        raise TypeError(
            f"the state of variable {key!r} must be a name or a concrete integer; "
            "traced evidence goes in an array, with -1 for unobserved"
        )
    if np.ndim(state) or (kind := np.asarray(state).dtype.kind) not in "iub":
        raise TypeError(
            f"the state of variable {key!r} must be a name or an integer, not {state!r}"
        )
    if kind == "b" and labels is not None:
        return _truth_state(key, bool(state), labels)
    state = int(state)
    if isinstance(key, str) and labels and str(state) in labels:
        named = labels.index(str(state))
        if named != state:
            raise ValueError(
                f"variable {key!r}: the integer {state} is ambiguous, as the state named "
                f"'{state}' is at position {named}; give the state's name, as a string"
            )
    if not 0 <= state < count:
        raise ValueError(out_of_range(repr(key), state, count))
    return state


def _truth_state(key: Any, truth: bool, labels: Labels) -> int:
    """Many networks list "true" first, so a boolean cannot stand for a position."""
    found = [k for k, label in enumerate(labels) if label.casefold() in _TRUTH_NAMES[truth]]
    if len(found) != 1:
        raise ValueError(
            f"variable {key!r} has no one state that means {truth}; "
            f"its states are {listing(labels)}"
        )
    return found[0]


def no_state(variable: Any, state: str, labels: Labels) -> str:
    return f"variable {variable!r} has no state {state!r}; its states are {listing(labels)}"


def out_of_range(variable: Any, state: Any, count: Any) -> str:
    return f"variable {variable} has states 0 to {count - 1}, so state {state} is out of range"


def factor_place(structure: Structure, factor: str | Sequence[Any]) -> tuple[str, int]:
    """The group and the row of a factor, from its name or its variables."""
    if isinstance(factor, str):
        places = structure.names.places if structure.names else {}
        if factor not in places:
            raise ValueError(
                f"there is no factor {factor!r}; {suggestion(factor, places, 'factors')}"
            )
        return places[factor]
    scope = [variable_index(structure, variable) for variable in factor]
    for group in structure.groups:
        if group.arity == len(scope) or (group.formula and group.arity > len(scope)):
            padded = scope + [-1] * (group.arity - len(scope))
            for row in np.flatnonzero((group.scopes == padded).all(axis=1)):
                return group.name, int(row)
    groups = [group for group in structure.groups if group.arity == len(scope)]
    for group in groups:
        for other in group.scopes[(np.sort(group.scopes) == sorted(scope)).all(axis=1)]:
            order = tuple(factor[scope.index(variable)] for variable in other)
            raise ValueError(f"the factor on {tuple(factor)} has its axes in the order {order}")
    raise ValueError(f"there is no factor on the variables {tuple(factor)}")
