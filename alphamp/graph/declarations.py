"""What the builders share: variables and factors declared by name, and the graph they make."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from alphamp.factors.table import Table
from alphamp.graph.factor_graph import FactorGraph, with_names
from alphamp.graph.grouping import group_name, numbers_by_shape
from alphamp.graph.names import Labels, Names, labels_of, suggestion, variable_names
from alphamp.numerics.primitives import array_module, is_traced


class Factor(NamedTuple):
    name: str | None
    scope: Sequence[int]
    table: Any


class Variables:
    """From {name: a list of state names, or a number of states}."""

    def __init__(self, states: Mapping[str, Any], noun: str = "variable") -> None:
        if not isinstance(states, Mapping):
            raise TypeError(
                f'the {noun}s must be a dict, such as {{"rain": ["no", "yes"], "x": 3}}'
            )
        self.noun = noun
        self.names = variable_names(list(states))
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.counts: list[int] = []
        self.labels: list[Labels | None] = []
        for name, own in states.items():
            is_count = isinstance(own, int | np.integer)
            labels = None if is_count else labels_of(own, f"the states of {noun} {name!r}")
            self.labels.append(labels)
            self.counts.append(int(own) if labels is None else len(labels))
            if self.counts[-1] < 1:
                raise ValueError(f"{noun} {name!r} needs at least one state")

    def states(self, index: int) -> Labels | int:
        return self.labels[index] or self.counts[index]

    def scope(self, names: Any, what: str) -> list[int]:
        """The indices of one name, or of a list of them."""
        if not isinstance(names, str | Sequence | np.ndarray):
            raise TypeError(f"{what}: the {self.noun}s must be a list of names, not {names!r}")
        names = [names] if isinstance(names, str) else names
        for name in names:
            if not isinstance(name, str) or name not in self.indices:
                hint = suggestion(name, self.names, f"{self.noun}s")
                raise ValueError(f"{what}: there is no {self.noun} {name!r}; {hint}")
        return [self.indices[name] for name in names]

    def check_distinct(self, scope: Sequence[int], what: str) -> None:
        if len(set(scope)) < len(scope):
            name = self.names[max(scope, key=scope.count)]
            raise ValueError(f"{what}: {self.noun} {name!r} is repeated")

    def table(self, values: Any, scope: Sequence[int], what: str) -> Any:
        """`values` as a float array with an axis for each variable of the scope."""
        table = as_real_array(values, what)
        shape = tuple(self.counts[index] for index in scope)
        if table.shape != shape:
            axes = [self.names[index] for index in scope]
            raise ValueError(f"{what} has shape {table.shape}, but its axes {axes} need {shape}")
        return table

    def state_names(self) -> tuple[Labels, ...] | None:
        """Beside variables with state names, the others get their numbers as names."""
        if not any(self.labels):
            return None
        pairs = zip(self.labels, self.counts, strict=True)
        return tuple(labels or tuple(map(str, range(count))) for labels, count in pairs)


def as_real_array(values: Any, what: str) -> Any:
    xp = np if isinstance(values, np.ndarray) else array_module(values)
    try:
        array = xp.asarray(values)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "biufV":  # NumPy files bfloat16 under V
        raise TypeError(f"{what} must hold real numbers, not {array.dtype}")
    if array.dtype.kind in "biu":
        return array.astype(float)
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def known_values(table: Any) -> np.ndarray | None:
    """The values to check, which `grad` knows and `jit` and `vmap` do not."""
    values = jax.lax.stop_gradient(table) if is_traced(table) else table
    return None if is_traced(values) else np.asarray(values)


def check_entries(table: np.ndarray | None, what: str, *, log: bool = False) -> None:
    """Unknown values are checked when they are solved."""
    if table is None:
        return
    is_valid = (table < np.inf) & (log | (table >= 0))
    if not is_valid.all():
        place = np.argwhere(~is_valid)[0].tolist()
        rule = "finite or -inf" if log else "finite and not negative"
        raise ValueError(f"{what} holds {table[tuple(place)]} at {place}; entries must be {rule}")


def safe_log(values: Any) -> Any:
    """The log, with a gradient of 0 and not NaN at 0. Negative values give NaN."""
    xp, is_zero = array_module(values), values == 0
    return xp.where(is_zero, -np.inf, xp.log(xp.where(is_zero, 1, values)))


def assemble(
    variables: Variables,
    factors: Iterable[Factor],
    to_log: Callable[[Any], Any] | None,
    aliases: Mapping[str, int] | None = None,
) -> FactorGraph:
    """A graph with a group for each table shape, and unaries of zero."""
    factors, groups, places = list(factors), {}, {}
    for shape, numbers in numbers_by_shape(f.table.shape for f in factors).items():
        members, name = [factors[number] for number in numbers], group_name(shape)
        tables = [member.table for member in members]
        stacked = array_module(tables).stack(tables)
        scopes = np.array([member.scope for member in members], np.int32)
        groups[name] = Table(scopes, to_log(stacked) if to_log else stacked)
        places |= {f.name: (name, row) for row, f in enumerate(members) if f.name is not None}
    graph = FactorGraph(states=np.array(variables.counts), factors=groups)
    graph = graph.replace(unary=graph.full_unary)
    return with_names(graph, Names(variables.names, variables.state_names(), places, aliases))
