"""`infer`, the one verb behind every message-passing algorithm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.api.arguments import (
    check_model_and_solver,
    is_gaussian,
    parse_alpha,
    parse_temperature,
)
from alphamp.api.failures import raise_on_failure
from alphamp.api.families import is_factorised, warm_start
from alphamp.api.splitting import as_laid_out
from alphamp.discrete import engine, sharing
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.families.kinds import Family
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.solving import Solver
from alphamp.discrete.warm_start import WarmStart
from alphamp.graph.model import DiscreteModel
from alphamp.graph.split import SplitGraph
from alphamp.numerics.modules import assembled, with_fields
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

if TYPE_CHECKING:
    from alphamp.gaussian import GaussianBeliefs, GaussianGraph, LatentGaussian, LatentPosterior

DEFAULT_SOLVER = Converge()
Alpha = ArrayLike | Mapping[str, ArrayLike]


@overload
def infer(
    model: DiscreteModel,
    alpha: Alpha = ...,
    *,
    family: Family | None = ...,
    temperature: ArrayLike = ...,
    solver: Converge | Unroll = ...,
    init: Beliefs | None = ...,
    throw: bool = ...,
) -> Beliefs: ...
@overload
def infer(
    model: "LatentGaussian",
    alpha: Alpha = ...,
    *,
    family: None = ...,
    temperature: ArrayLike = ...,
    solver: Converge | Unroll = ...,
    init: "LatentPosterior | None" = ...,
    throw: bool = ...,
) -> "LatentPosterior": ...
@overload
def infer(
    model: "GaussianGraph",
    alpha: Alpha = ...,
    *,
    family: None = ...,
    temperature: ArrayLike = ...,
    solver: Converge | Unroll = ...,
    init: "GaussianBeliefs | None" = ...,
    throw: bool = ...,
) -> "GaussianBeliefs": ...
def infer(
    model: Any,
    alpha: Alpha = 1.0,
    *,
    family: Family | None = None,
    temperature: ArrayLike = 1.0,
    solver: Converge | Unroll = DEFAULT_SOLVER,
    init: Any = None,
    throw: bool = True,
) -> Any:
    """Approximate the marginals and log Z by minimising local alpha-divergences.

    Args:
        model: a `FactorGraph`, or a `Stack` of them, whose results gain a leading axis. Or a
            `LatentGaussian` or `GaussianGraph`, which takes no `family` or `temperature`.
        alpha: 0 is mean field, 1 is belief or expectation propagation, 1 / rho is tree-reweighted
            BP. A scalar, or a dict that gives every group a scalar or one value a factor.
        family: `Clusters`, `Mixture` or `JoinGraph`. None is the fully factorised one.
        temperature: divides every log-potential, the unaries too.
        solver: `Converge` or `Unroll`.
        init: earlier beliefs on a graph of the same structure, as a warm start.
        throw: whether a failed solve raises. If not, `status` reports it.

    Raises:
        InferenceError: on no convergence or impossible evidence. Traced code raises Equinox's
            run-time error instead, with the same message.
    """
    if is_gaussian(model):
        from alphamp.api import continuous

        continuous.check_arguments("infer", model, family, temperature, solver)
        return continuous.infer(model, alpha, solver, init, throw)
    check_model_and_solver("infer", model, solver)
    model = as_laid_out(model, init) if is_factorised(family) else model
    if init is not None:
        check_init(init, model)
    if not is_factorised(family):
        # They start from the factorised family, so they import this module.
        from alphamp.api.richer import infer_in

        return infer_in(family, model, alpha, parse_temperature(temperature), solver, init, throw)
    start = None if init is None else warm_start(init)
    return infer_from(start, model, alpha, temperature, solver, throw)


def infer_from(
    start: WarmStart | None,
    model: DiscreteModel,
    alpha: Any,
    temperature: ArrayLike,
    solver: Solver,
    throw: bool,
) -> Beliefs:
    outcome, settings = solve(model, alpha, parse_temperature(temperature), solver, start, throw)
    outcome = raise_on_failure(outcome) if throw else outcome
    graph = with_fields(model, unary=model.full_unary)
    given = {"graph": graph, "alphas": settings[0], "temperature": settings[1]}
    return assembled(sharing.beliefs_of(model), **outcome._asdict(), **given, method=Beliefs.method)


def solve(
    model: DiscreteModel,
    alpha: Any,
    temperature: Any,
    solver: Solver,
    start: WarmStart | None,
    throw: bool,
) -> tuple[Outcome, tuple]:
    """The unchecked outcome, and alpha and temperature as `Beliefs` keeps them.

    `throw` concerns only a backward solve.
    """
    settings = (parse_alpha(alpha, model), temperature)
    run: Any = sharing.run if isinstance(model, SplitGraph) else engine.run
    outcome = run(model, *settings, solver, start, throw)
    # A literal 1 is a leaf like any other value, so that `Beliefs` can be a loop's carry.
    settings = tuple(1.0 if setting is None else setting for setting in settings)
    if model.batch_shape:  # every leaf of a batch has its axis
        settings = jax.tree.map(
            lambda x: x if jnp.ndim(x) else jnp.full(model.batch_shape, x), settings
        )
    return outcome, settings


def check_init(init: Beliefs, model: DiscreteModel) -> None:
    if not isinstance(init, Beliefs):
        raise TypeError(f"init must be the Beliefs of an earlier call, not {type(init).__name__}")
    if init.graph.structure != model.structure:
        raise ValueError("init comes from a graph with other scopes, state counts or table shapes")
    if init.status.shape != model.batch_shape:
        raise ValueError(
            f"init is a batch of shape {init.status.shape}, but the model's batch has "
            f"shape {model.batch_shape}; map over them with jax.vmap"
        )
