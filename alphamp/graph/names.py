"""The names of a graph's variables, states and factors."""

import difflib
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Labels = tuple[str, ...]
_LISTED = 12


class Names:
    """Read-only, and hashed once, by content, so that it can be static under jit."""

    def __init__(
        self,
        variables: Labels | None,
        states: tuple[Labels, ...] | None,
        places: Mapping[str, tuple[str, int]] | None = None,
        aliases: Mapping[str, int] | None = None,
    ) -> None:
        self.variables, self.states = variables, states
        self.places = dict(places or {})  # each named factor's group and row
        self.aliases = dict(aliases or {})  # further names of variables
        content = ascii((variables, states, self.places, self.aliases))
        self._key = hashlib.sha256(content.encode()).digest()

    @functools.cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.variables or ())} | self.aliases

    def without_groups(self, groups: set[str]) -> "Names":
        """Forget the names of the factors in `groups`."""
        if not groups:
            return self
        places = {name: place for name, place in self.places.items() if place[0] not in groups}
        return Names(self.variables, self.states, places, self.aliases)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names) and self._key == other._key

    def __repr__(self) -> str:
        return f"Names({self._key.hex()[:8]})"


def checked_names(names: Any, counts: np.ndarray, labels: Sequence[Labels] | None) -> Names:
    """The names of variables that have `counts` states, with `labels` from `state_labels`."""
    if names is not None:
        names = variable_names(names)
        if len(names) != counts.size:
            raise ValueError(f"names has {len(names)} entries for {counts.size} variables")
    for index, own in enumerate(labels or ()):
        if len(own) != counts.flat[index]:
            variable = index if names is None else repr(names[index])
            raise ValueError(
                f"state_names: variable {variable} has {counts.flat[index]} states, "
                f"but {len(own)} names"
            )
    return Names(names, None if labels is None else tuple(labels))


def variable_names(names: Any) -> Labels:
    names = _in_order(names.ravel() if isinstance(names, np.ndarray) else names, "names")
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a variable's name must be a string, not {name!r}")
    return _distinct(names, "names")


def state_labels(state_names: Any, variables: int | None) -> tuple[Labels, ...]:
    """From one list of names a variable, or one list of strings for all the `variables`."""
    entries = _in_order(state_names, "state_names")
    if variables is not None and all(isinstance(entry, str) for entry in entries):
        return (labels_of(entries, "state_names"),) * variables
    if variables not in (None, len(entries)):
        raise ValueError(f"state_names has {len(entries)} entries for {variables} variables")
    return tuple(labels_of(entry, f"state_names[{k}]") for k, entry in enumerate(entries))


def labels_of(states: Any, what: str) -> Labels:
    return _distinct(_in_order(states, what), what)


def _in_order(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | set | frozenset | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of names, not a {type(values).__name__}")
    return list(values)


def _distinct(values: list[Any], what: str) -> Labels:
    names = tuple(map(str, values))
    if len(set(names)) < len(names):
        raise ValueError(f"{what}: the name {Counter(names).most_common(1)[0][0]!r} is repeated")
    return names


def suggestion(name: Any, known: Iterable[str], plural: str) -> str:
    """The end of an error about an unknown name: its near misses, or else what there is."""
    known = list(known)
    folded = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(str(name).casefold(), folded)
    if close:
        return f"did you mean {' or '.join(repr(folded[other]) for other in close)}?"
    return f"the {plural} are {listing(known)}" if known else f"no {plural} have names"


def listing(names: Sequence[Any]) -> str:
    rest = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + rest
