"""The named algorithms, each a setting of `infer`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_graph, check_model_and_solver
from alphamp.api.families import ascending, may_be, warm_start
from alphamp.api.inference import DEFAULT_SOLVER, check_init, infer, infer_from
from alphamp.api.maximising import most_probable
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.potentials import LARGEST_ALPHA
from alphamp.discrete.solving import Solver
from alphamp.discrete.warm_start import WarmStart, start_at
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.graph.peaks import has_masks
from alphamp.graph.spanning import even_weights, heavy_forest
from alphamp.numerics.primitives import constant, for_all_members, is_traced
from alphamp.solvers.settings import step_count
from alphamp.solvers.status import Status

# Any allowed assignment will do for a start, so only a cheap junction tree is worth running.
_BYTES_FOR_A_START = 2**27
# A weight near 0 is a huge alpha, which converges slowly.
_LEAST_SHARE_OF_EVEN_WEIGHT = 0.1


def belief_propagation(model: DiscreteModel, **options: Any) -> Beliefs:
    """`infer` at alpha = 1. Its `log_z` is the Bethe estimate."""
    return infer(model, 1.0, **options)


def mean_field(
    model: DiscreteModel,
    *,
    family: Any = None,
    temperature: ArrayLike = 1.0,
    solver: Solver = DEFAULT_SOLVER,
    init: Beliefs | None = None,
    throw: bool = True,
) -> Beliefs:
    """`infer` at alpha = 0, by coordinate ascent: `log_z` is a lower bound that no sweep lowers.

    If the tables hold hard zeros or huge penalties, it starts from an assignment that they allow.
    """
    if family is not None:
        options = {"temperature": temperature, "solver": solver, "init": init, "throw": throw}
        return infer(model, 0.0, family=family, **options)
    check_model_and_solver("mean_field", model, solver)
    if init is not None:
        check_init(init, model)
    start = None if init is None else warm_start(init)
    if isinstance(model, FactorGraph):
        model, start = _feasible(model, start)
    return infer_from(start, model, 0.0, temperature, ascending(solver, np.zeros(())), throw)


def _feasible(graph: FactorGraph, given: WarmStart | None) -> tuple[FactorGraph, Any]:
    needed = has_masks(graph)
    if not may_be(needed):
        return graph, given

    def allowed() -> tuple[jax.Array, jax.Array]:
        best = most_probable(constant(graph), max_bytes=_BYTES_FOR_A_START, throw=False)
        return best.assignment, best.status

    if is_traced(needed):
        none = jnp.full(graph.shape, -1, jnp.int32), jnp.int32(Status.OK)
        assignment, status = jax.lax.cond(for_all_members(~needed), lambda: none, allowed)
    else:
        assignment, status = allowed()
    if may_be(is_empty := status == Status.IMPOSSIBLE_EVIDENCE):
        # The same Z of 0, in a form that the solve is sure to report.
        graph = graph.replace(unary=jnp.where(is_empty, -jnp.inf, graph.full_unary))
    return graph, start_at(graph.compiled(), assignment, needed, given)


def tree_reweighted(
    graph: FactorGraph, *, weights: Mapping[str, ArrayLike] | None = None, **options: Any
) -> Beliefs:
    """`infer` at alpha = 1 / rho. Once converged, its `log_z` is an upper bound.

    `weights` gives rho by group; the default is `tree_weights(graph)`. `options` go to `infer`.
    """
    check_graph("tree_reweighted", graph, 0)
    return infer(graph, alphas_of(tree_weights(graph) if weights is None else weights), **options)


def alphas_of(weights: Mapping[str, ArrayLike]) -> dict[str, Any]:
    if not isinstance(weights, Mapping):
        raise TypeError("weights must be a dict by group, such as tree_weights(graph) gives")
    arrays = {name: rho if is_traced(rho) else np.asarray(rho) for name, rho in weights.items()}
    for name, rho in arrays.items():
        if isinstance(rho, np.ndarray) and not ((rho > 0) & (rho <= 1)).all():
            raise ValueError(f"weights[{name!r}] must be above 0 and at most 1")
        if isinstance(rho, np.ndarray) and (rho * LARGEST_ALPHA < 1).any():
            raise ValueError(
                f"a tree weight of group {name!r} is below the limit of {1 / LARGEST_ALPHA:g}, as "
                "where thousands of factors share two variables; add such factors' tables into one"
            )
    return {
        name: 1 / jnp.asarray(rho) if is_traced(rho) else 1 / rho for name, rho in arrays.items()
    }


def tree_weights(
    graph: FactorGraph, *, tighten: int = 0, temperature: ArrayLike = 1.0
) -> dict[str, np.ndarray]:
    """Valid weights rho for tree-reweighted BP, one a factor, by group.

    They depend only on the structure, and stay valid for any parameters. `tighten` asks for that
    many conditional-gradient steps, each one solve, that lower the bound on this graph.
    """
    check_graph("tree_weights", graph, 0)
    even = even_weights(graph.structure)
    if not step_count("tighten", tighten) or not len(even):
        return _by_group(graph, even)
    if is_traced((graph, temperature)):
        raise TypeError("tighten needs concrete parameters: tighten once, and pass the weights in")
    with jax.core.eval_context():  # there may be a `jit` around this call
        return _by_group(graph, _tightened(graph, even, tighten, temperature))


def _tightened(graph: FactorGraph, even: np.ndarray, steps: int, temperature: Any) -> np.ndarray:
    def solve(weights: np.ndarray, init: Beliefs | None) -> tuple[Beliefs, np.ndarray]:
        def bound(rho: jax.Array) -> tuple[jax.Array, Beliefs]:
            options = {"temperature": temperature, "init": init, "throw": False}
            beliefs = tree_reweighted(graph, weights=_by_group(graph, rho), **options)
            return beliefs.log_z, beliefs

        slopes, beliefs = jax.grad(bound, has_aux=True)(jnp.asarray(weights))
        return beliefs, np.asarray(slopes)

    weights, (best, slopes), step = even, solve(even, None), 0.5
    for _ in range(steps if best.status == Status.OK else 0):
        forest = heavy_forest(graph.structure, -slopes)
        goal = forest + _LEAST_SHARE_OF_EVEN_WEIGHT * (even - forest)
        proposal = np.minimum(weights + step * (goal - weights), 1)
        beliefs, new_slopes = solve(proposal, best)
        if beliefs.status == Status.OK and beliefs.log_z < best.log_z:
            weights, best, slopes = proposal, beliefs, new_slopes
        else:
            step /= 2
    return weights


def _by_group(graph: FactorGraph, values: Any) -> dict[str, Any]:
    ends = np.cumsum([group.size for group in graph.structure.groups], dtype=int)
    groups = zip(graph.structure.groups, ends, strict=True)
    return {group.name: values[end - group.size : end] for group, end in groups}
