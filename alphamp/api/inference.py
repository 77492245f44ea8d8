"""`infer`, the one verb behind every message-passing algorithm."""

from collections.abc import Mapping

from jax.typing import ArrayLike

from alphamp.api.arguments import parse_alpha, parse_temperature
from alphamp.api.failures import raise_on_failure
from alphamp.discrete import engine
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.form import Messages
from alphamp.graph.factor_graph import FactorGraph
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

_DEFAULT_SOLVER = Converge()


def infer(
    model: FactorGraph,
    alpha: ArrayLike | Mapping[str, ArrayLike] = 1.0,
    *,
    family: None = None,
    temperature: ArrayLike = 1.0,
    solver: Converge | Unroll = _DEFAULT_SOLVER,
    init: Beliefs | None = None,
    throw: bool = True,
) -> Beliefs:
    """Approximate the marginals and log Z by minimising local alpha-divergences.

    Args:
        model: the graph.
        alpha: 0 is mean field, 1 is belief propagation, 1 / rho is tree-reweighted BP. A scalar,
            or a dict that gives every group a scalar or one value a factor.
        family: the approximating family. None is the fully factorised one.
        temperature: divides every log-potential, the unaries too.
        solver: `Converge` or `Unroll`.
        init: earlier beliefs on a graph of the same structure, as a warm start.
        throw: whether a failed solve raises. If not, `status` reports it.

    Raises:
        InferenceError: on no convergence or impossible evidence. Traced code raises Equinox's
            run-time error instead, with the same message.
    """
    if not isinstance(model, FactorGraph):
        raise TypeError(f"infer needs a FactorGraph, not {type(model).__name__}")
    if family is not None:
        raise ValueError(f"unknown family {family!r}; None selects the factorised one")
    if not isinstance(solver, Converge | Unroll):
        raise TypeError(f"solver must be Converge(..) or Unroll(..), not {solver!r}")
    alphas = parse_alpha(alpha, {group.name: group.size for group in model.structure.groups})
    temperature_ = parse_temperature(temperature)
    start = None if init is None else _warm_start(init, model)
    outcome = engine.run(
        model.plan.layout, model.full_unary, model.tables, alphas, temperature_, solver, start, throw
    )
    if throw:
        outcome = raise_on_failure(outcome)
    return Beliefs(*outcome, model, alphas, temperature_)


def _warm_start(init: Beliefs, model: FactorGraph) -> Messages:
    if not isinstance(init, Beliefs):
        raise TypeError(f"init must be the Beliefs of an earlier call, not {type(init).__name__}")
    if init.graph.structure != model.structure:
        raise ValueError("init comes from a graph with other scopes, state counts or table shapes")
    if init.status.ndim:
        raise ValueError("init holds a batch of beliefs; map over it with jax.vmap, or pick one")
    return init.messages
