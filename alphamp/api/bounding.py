"""`log_z_bounds`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_graph
from alphamp.api.exactness import exact
from alphamp.api.failures import EXPLANATIONS, checked_result, status_of
from alphamp.api.inference import DEFAULT_SOLVER
from alphamp.api.named import alphas_of, mean_field, tree_reweighted, tree_weights
from alphamp.discrete import certificates
from alphamp.discrete.junction.cost import TooWideError
from alphamp.discrete.solving import Solver
from alphamp.graph.expansion import expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.peaks import hardened, peaked
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, constant, is_traced, on_device
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status

# The upper bound reads the messages to unlikely states too, which settle long after the marginals.
_QUIET_STEPS = 1000
_NEGLIGIBLE = 100


class Bounds(NamedTuple):
    lower: jax.Array
    upper: jax.Array


def log_z_bounds(
    graph: FactorGraph,
    *,
    weights: Mapping[str, ArrayLike] | None = None,
    solver: Solver = DEFAULT_SOLVER,
    max_bytes: float = 2**28,
    throw: bool = True,
) -> Bounds:
    """(lower, upper) around log Z, however early the solver stops, and rounded outward.

    They are the junction tree's value if that fits `max_bytes`, and otherwise come from mean field
    and tree-reweighted BP. The lower one is -inf only if no allowed assignment was found.

    Args:
        graph: the model.
        weights: from `tree_weights`, which can tighten them. The bound rests on their validity.
        solver: for both solves.
        max_bytes: for the junction tree; 0 rules it out.
        throw: whether impossible evidence or invalid input raises, or gives -inf or NaN for both.
    """
    check_graph("log_z_bounds", graph, max_bytes)
    if graph.structure.has_kinds:
        # A factor's pieces form a tree, so they may share its weight.
        expansion = expanded(graph)
        weights = expansion.by_group(tree_weights(graph) if weights is None else dict(weights))
        graph = expansion.graph
    try:
        bounds = _around_exact(graph, max_bytes)
    except TooWideError:
        bounds = _variational(graph, tree_weights(graph) if weights is None else weights, solver)
    return checked_result(bounds, status_of(bounds.upper), EXPLANATIONS) if throw else bounds


def _around_exact(graph: FactorGraph, max_bytes: float) -> Bounds:
    beliefs = exact(graph, max_bytes=max_bytes, throw=False)
    xp = array_module(beliefs.log_z)
    log_z, size = xp.asarray(beliefs.log_z), 0
    # A forest's passes and traced tiles round at every step; the host's tree only at the end.
    if beliefs.messages or is_traced(graph):
        # Under the distribution, the entries lie no further below their peaks than this in all.
        size = 2 * peaked(graph)[2] + float(np.log(graph.states).sum())
    size += xp.where(xp.isfinite(log_z), 1 + xp.abs(log_z), 0)
    allowance = constant(certificates.ROUNDING * np.finfo(log_z.dtype).eps * size)
    return on_device(Bounds(log_z - allowance, log_z + allowance))


def _variational(graph: FactorGraph, weights: Mapping[str, ArrayLike], solver: Solver) -> Bounds:
    below = mean_field(graph, solver=solver, throw=False)
    if isinstance(solver, Converge):
        solver = with_fields(solver, quiet_steps=_QUIET_STEPS)
    # At alpha > 1, messages around a huge penalty have no digits to spare.
    hard, masked_mass = hardened(graph)
    above = tree_reweighted(hard, weights=weights, solver=solver, throw=False)
    alphas = tuple(alphas_of(weights)[name] for name in graph.group_names)
    upper = _outward(
        certificates.upper_bound, 1, above.log_z, hard.compiled(), alphas, above.messages
    )
    lower = _outward(certificates.lower_bound, -1, below.log_z, graph.compiled(), below.messages)
    xp = array_module((lower, upper, masked_mass))
    upper = xp.where(masked_mass > upper - _NEGLIGIBLE, xp.maximum(upper, masked_mass) + 1, upper)
    upper = xp.where(below.status == Status.IMPOSSIBLE_EVIDENCE, -np.inf, upper)
    return on_device(Bounds(xp.where(xp.isfinite(upper), lower, upper), upper))


def _outward(certificate: Callable, direction: int, estimate: jax.Array, *arguments: Any) -> Any:
    """The certificate's value, with the estimate's gradient. A failed solve's value is its own."""
    if is_traced((estimate, arguments)):
        bound, frozen = (
            certificate(*jax.lax.stop_gradient(arguments)),
            jax.lax.stop_gradient(estimate),
        )
        return jnp.where(jnp.isfinite(frozen), bound + (estimate - frozen), frozen)
    if not np.isfinite(estimate := np.asarray(estimate)):  # pyright: ignore[reportAssignmentType]
        return estimate
    # In float64, the allowance for rounding is far below the last digit of the result.
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: np.asarray(x, float) if x.dtype.kind == "f" else x, arguments)
        bound = np.asarray(certificate(*wide))
    rounded = bound.astype(estimate.dtype)
    is_inward = direction * rounded < direction * bound
    return np.nextafter(rounded, direction * np.inf) if is_inward else rounded
