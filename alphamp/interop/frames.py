"""Results as pandas data frames."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import numpy as np

from alphamp.api.maximising import MostProbable
from alphamp.discrete.beliefs import Beliefs
from alphamp.extras import require
from alphamp.graph.evidence import UNOBSERVED, checked_states
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.structure import Structure
from alphamp.info.agglomeration import Hierarchy
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.status import Status

Columns = dict[str, Any]
_SETTINGS = ("alphas", "temperature")


def to_pandas(result: Any, graph: FactorGraph | None = None, *, summary: bool = False) -> Any:
    """A `DataFrame`, by name where there are names. A batch adds the column "member".

    Args:
        result: `Beliefs` give a row for each state, and `MostProbable` a row for each variable.
            An array of assignments, such as samples, gives a column for each variable.
            Any other result with a `status`, such as a curve of `info`, gives its summary.
        graph: the model, for an array of assignments only.
        summary: whether to give a row for each solve, with the result's scalar fields.
    """
    frame = require("pandas").DataFrame
    if is_traced(result):
        raise TypeError("to_pandas needs values: call it outside jit, vmap and grad")
    if isinstance(result, Hierarchy):
        counts = {"clusters": np.arange(len(result.relevance)) + 1}
        return frame(counts | {"complexity": result.complexity, "relevance": result.relevance})
    if not (dataclasses.is_dataclass(result) and hasattr(result, "status")):
        if summary or not isinstance(graph, FactorGraph):
            raise TypeError(
                "to_pandas needs the result of a solve, or an array of assignments and its graph; "
                f"not {type(result).__name__} alone"
            )
        return frame(_assignments(result, graph))
    if isinstance(result, Beliefs) and not summary:
        return frame(_marginals(result))
    if isinstance(result, MostProbable) and not summary:
        return frame(_best_states(result))
    return frame(_summary(result))


def _members(result: Any, member: np.ndarray) -> Columns:
    """The columns that tell a batch's members apart, for rows of these flat member numbers."""
    shape = np.shape(getattr(result, "status", ()))
    places = np.unravel_index(member, shape) if shape else ()
    columns = {f"member_{k}" if len(shape) > 1 else "member": p for k, p in enumerate(places)}
    alphas = getattr(result, "alphas", None)
    if shape and alphas is not None and not isinstance(alphas, tuple):
        alphas = np.asarray(alphas).ravel()
        if len(np.unique(alphas)) > 1:
            columns["alpha"] = alphas[member]
    return columns


def _named(structure: Structure | None, variable: np.ndarray, state: np.ndarray) -> Columns:
    names = structure.names if structure else None
    columns = {"variable": variable, "state": state}
    if names and names.variables:
        columns["variable"] = np.array(names.variables, object)[variable]
    if structure and names and names.states:
        labels = np.array([label for own in names.states for label in own] + [None], object)
        firsts = np.cumsum(structure.states) - structure.states
        columns["state"] = labels[np.where(state < 0, -1, firsts[variable] + state)]
    return columns


def _marginals(beliefs: Beliefs) -> Columns:
    graph, values = beliefs.graph, np.asarray(beliefs.marginals)
    structure = graph.structure if isinstance(graph, FactorGraph) else None
    states = structure.states if structure else np.asarray(graph.states)
    variables, width = states.shape[-1], values.shape[-1]
    values = values.reshape(-1, variables, width)
    is_real = np.arange(width) < states.reshape(-1, variables, 1)
    member, variable, state = places = np.nonzero(np.broadcast_to(is_real, values.shape))
    columns = _members(beliefs, member) | _named(structure, variable, state)
    return columns | {"probability": values[places]}


def _best_states(best: MostProbable) -> Columns:
    states = np.asarray(best.assignment).ravel()
    member, variable = np.divmod(np.arange(states.size), len(best.structure.states))
    return _members(best, member) | _named(best.structure, variable, states)


def _summary(result: Any) -> Columns:
    shape = np.shape(result.status)
    columns = _members(result, np.arange(math.prod(shape)))
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if eqx.is_array(value) and value.shape == shape and field.name not in _SETTINGS:
            columns[field.name] = np.array(value).ravel()
    columns["status"] = [Status(code).name for code in columns["status"].tolist()]
    return columns


def _assignments(values: Any, graph: FactorGraph) -> Columns:
    """Categorical columns, in which -1 is a missing value."""
    rows = np.asarray(checked_states("assignments", values, graph.states, UNOBSERVED))
    rows, categorical = rows.reshape(-1, graph.states.size), require("pandas").Categorical
    return {
        name: categorical.from_codes(rows[:, index], graph.labels(index))
        for index, name in enumerate(graph.names or range(graph.states.size))
    }  # pyright: ignore[reportReturnType]
