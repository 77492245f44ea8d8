"""`most_probable` and `max_marginals`."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import numpy as np

from alphamp.api.arguments import check_graph
from alphamp.api.exactness import total_of
from alphamp.api.failures import EXPLANATIONS, checked_result, status_of
from alphamp.discrete.decoding import wavefronts
from alphamp.discrete.decoding.search import search
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES, TooWideError
from alphamp.discrete.junction.queries import UNARIES, Query, ask, checked_plan, result_array
from alphamp.discrete.trees import chains
from alphamp.factors.pairs import Labelling
from alphamp.graph import lookup
from alphamp.graph.expansion import TooLargeError, cropped, expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.structure import Structure
from alphamp.graph.validation import is_valid
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.modules import Record, one_line
from alphamp.numerics.primitives import array_module, constant, is_traced, on_device
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.settings import step_count
from alphamp.solvers.status import Status

# A shorter chain takes NumPy a millisecond or two, which is not worth a compilation.
_LONG_CHAIN = 100
_EXPLANATIONS = EXPLANATIONS | {
    Status.NOT_CONVERGED: (
        "the search found no assignment that the hard zeros allow, and no proof that there is "
        "none. Raise max_steps, or max_bytes for the exact method; throw=False returns the bound"
    )
}


class MostProbable(Record):
    """The best assignment found. `result["rain"]` is the state of a named variable.

    Attributes:
        assignment: (*shape,) states; -1 after a failure.
        log_potential: its unnormalised log-probability, differentiable in the parameters.
        upper_bound: no assignment has a higher log-potential.
        is_exact: whether an exact method ran. The bound then equals `log_potential`.
        status: a `Status` value.
    """

    assignment: jax.Array
    log_potential: jax.Array
    upper_bound: jax.Array
    is_exact: jax.Array
    status: jax.Array
    structure: Structure = eqx.field(static=True, repr=False)

    def __repr__(self) -> str:
        return one_line(self)

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError("result[..] takes a variable's name; for an index, use .assignment")
        return self._label(lookup.variable_index(self.structure, name))

    __iter__ = None  # or Python would iterate through `__getitem__`

    def to_dict(self) -> dict[Any, Any]:
        """{variable: state}, by name where there are names; a list of states for a batch."""
        names = self.structure.names and self.structure.names.variables
        variables = names or range(len(self.structure.states))
        return {name: self._label(index) for index, name in enumerate(variables)}

    def _label(self, index: int) -> Any:
        labels = lookup.state_names(self.structure, index) or range(self.structure.states[index])
        states = np.asarray(self.assignment).reshape(*self.status.shape, -1)[..., index]
        return np.array([*labels, None], object)[states[..., None]][..., 0].tolist()


def most_probable(
    graph: FactorGraph,
    *,
    max_bytes: float = DEFAULT_MAX_BYTES,
    max_steps: int | None = None,
    throw: bool = True,
) -> MostProbable:
    """The assignment of highest probability, or a good one and a bound on how good the best is.

    Args:
        graph: the model.
        max_bytes: the junction tree runs if it fits this limit, and otherwise a search does.
        max_steps: a limit on the search's sweeps, which by default end by themselves.
        throw: whether a failure raises. If not, `status` reports it.
    """
    check_graph("most_probable", graph, max_bytes)
    max_steps = None if max_steps is None else step_count("max_steps", max_steps)
    if _suits_scan(graph) and not graph.structure.has_kinds and not is_traced(graph):
        found = _as_one_program(graph)
        return checked_result(found, found.status, _EXPLANATIONS) if throw else found
    return _most_probable(graph, max_bytes, max_steps, throw)


@quick_jit
def _as_one_program(graph: FactorGraph) -> MostProbable:
    return _most_probable(graph, DEFAULT_MAX_BYTES, None, throw=False)


def _most_probable(
    graph: FactorGraph, max_bytes: float, max_steps: int | None, throw: bool
) -> MostProbable:
    model = expanded(graph, summing=False, keep=(Labelling,)).graph
    is_image, best = wavefronts.is_image(model), None
    if not (is_image and wavefronts.is_too_wide(model)):
        with contextlib.suppress(TooWideError, TooLargeError):
            best = _best(model, max_bytes)
    is_exact = best is not None
    find = wavefronts.search_image if is_image else search
    assignment, bound, *_ = best or find(model, max_steps)

    assignment = array_module(assignment).asarray(assignment)
    assignment = assignment.ravel()[: graph.states.size].reshape(graph.shape)
    value = bound if is_exact else total_of(graph, assignment)
    xp = array_module((assignment, value))
    assignment, value, bound = map(xp.asarray, (assignment, value, bound))
    status = status_of(value)
    status = xp.where(is_dead(value) & ~is_dead(bound), np.int32(Status.NOT_CONVERGED), status)
    solved, failure = status == Status.OK, _failure_value(status)
    # Rounding in the sum of the assignment's terms must not put it above the bound.
    bound = bound if is_exact else xp.maximum(bound, constant(value))
    fields = (
        on_device(xp.where(solved, assignment, -1)),
        result_array(xp.where(solved, value, failure), graph),
        result_array(xp.where(status <= Status.NOT_CONVERGED, bound, failure), graph),
    )
    fields = checked_result(fields, status, _EXPLANATIONS) if throw else fields
    flags = on_device((solved & is_exact, status))
    return MostProbable(*fields, *flags, structure=graph.structure)


def _best(graph: FactorGraph, max_bytes: float) -> tuple[Any, Any]:
    if graph.structure.has_kinds:
        if not graph.structure.is_forest:  # a refusal needs no tables
            checked_plan(graph, max_bytes, is_traced(graph), repeated=is_traced(graph))
        graph = expanded(graph).graph
    if _suits_scan(graph):
        assignment = chains.best_assignment(graph)
        return assignment, total_of(graph, assignment)
    total, (states,) = ask(graph, Query(maximising=True), max_bytes)
    assignment = states.reshape(graph.shape)
    return assignment, total_of(graph, assignment) if is_traced(graph) else total


def _suits_scan(graph: FactorGraph) -> bool:
    return chains.is_chain(graph.structure) and (
        graph.states.size >= _LONG_CHAIN or is_traced(graph)
    )


def _failure_value(status: Any) -> Any:
    return array_module(status).where(status == Status.INVALID_INPUT, np.nan, -np.inf)


def max_marginals(
    graph: FactorGraph, *, max_bytes: float = DEFAULT_MAX_BYTES, throw: bool = True
) -> jax.Array:
    """(*shape, K): the highest log-potential of any assignment with each variable in each state.

    They are exact, and -inf for impossible and padded states. `max_bytes` and `throw` are as for
    `exact`; under `throw=False`, impossible evidence gives -inf and invalid input NaN.
    """
    check_graph("max_marginals", graph, max_bytes)
    if graph.structure.has_kinds:
        model = expanded(graph, summing=False).graph
        values = max_marginals(model, max_bytes=max_bytes, throw=throw)
        return on_device(cropped(array_module(values).asarray(values), graph))
    if _suits_scan(graph):
        values = chains.max_marginals(graph)
        xp = array_module(values)
        values = xp.asarray(values)
        best = values.reshape(-1, graph.width)[0].max()
        total = xp.where(is_valid(graph), best, np.nan)
    else:
        total, (logs,) = ask(graph, Query((UNARIES,), maximising=True), max_bytes)
        xp = array_module(total)
        values = xp.where(is_dead(logs), -np.inf, logs + total).reshape(*graph.shape, -1)
    status = status_of(total)
    values = result_array(xp.where(status == Status.OK, values, _failure_value(status)), graph)
    return checked_result(values, status, EXPLANATIONS) if throw else values
