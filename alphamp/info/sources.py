"""The rate-distortion function of a discrete source."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.coding import RateDistortion, Source, best_weights, describe
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import Causes, InvalidInputError, reported, sealed, status_of
from alphamp.info.targets import at_target
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.momentum import limits_of
from alphamp.solvers.simplex import attach_sensitivity
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll

_CAUSES = Causes(
    "Blahut-Arimoto",
    "p_x, the distortion, beta or the target has a negative or NaN entry, p_x is zero or "
    "infinite, or a possible symbol has only infinite distortions",
    "the target is unreachable: it lies beyond the end of the rate-distortion curve",
)


def rate_distortion(
    p_x: ArrayLike,
    distortion: ArrayLike,
    beta: ArrayLike | None = None,
    *,
    target_distortion: ArrayLike | None = None,
    target_rate: ArrayLike | None = None,
    solver: inputs.Solver = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> RateDistortion:
    """One point of R(D), by Blahut-Arimoto. Give `beta` or one of the two targets.

    Args:
        p_x: (sources,) probabilities or counts.
        distortion: (sources, reproductions) costs; `inf` forbids a reproduction.
        beta: from 0 to `inf`. The encoder minimises rate + beta * distortion.
        target_distortion: the expected distortion to allow.
        target_rate: the rate to spend, in nats.
        solver: `Converge`, whose `tol` bounds the gap, or at a given beta `Unroll`.
        throw: whether a failed solve raises. If not, `status` reports it, and an unreachable
            target gives the nearest end of the curve.
    """
    dials = {"beta": beta, "target_distortion": target_distortion, "target_rate": target_rate}
    given = [name for name, value in dials.items() if value is not None]
    if len(given) != 1:
        raise TypeError(f"give exactly one of {', '.join(dials)}; got {given or 'none'}")
    (name,) = given
    if beta is not None and np.ndim(beta) == 1:
        raise ValueError("beta must be one number; for many, use rate_distortion_curve")
    dial, kind = inputs.non_negative(dials[name], name, (), throw), name.removeprefix("target_")
    result = _point(*_arguments(p_x, distortion, solver, kind, throw), dial, kind)
    if throw and kind != "beta" and not is_traced(result) and result.status == Status.NO_SUPPORT:
        raise InvalidInputError(
            f"{name} = {dial:g} is unreachable: the curve ends at distortion "
            f"{result.distortion:g} and rate {result.rate:g} nats",
            Status.NO_SUPPORT,
        )
    return reported(result, _CAUSES, throw)


def rate_distortion_curve(
    p_x: ArrayLike,
    distortion: ArrayLike,
    betas: ArrayLike | None = None,
    *,
    points: int = 33,
    solver: inputs.Solver = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> RateDistortion:
    """`rate_distortion` at each beta; every field gains a leading axis.

    Without `betas`, it gives the whole curve: `points` evenly spaced distortions, from the end of
    least rate to the end of least distortion. That takes about eight solves a point.
    """
    if betas is None:
        dials, kind = inputs.narrowed(np.linspace(0, 1, inputs.count(points, "points", 2))), "share"
    else:
        dials, kind = inputs.non_negative(betas, "betas", ("points",), throw), "beta"
    counts, costs, solver = _arguments(p_x, distortion, solver, kind, throw)
    inputs.check_size("the encoders", "ask for fewer points at once", len(dials), *costs.shape)
    return reported(_curve(counts, costs, solver, dials, kind), _CAUSES, throw)


def _arguments(p_x: Any, distortion: Any, solver: Any, kind: str, throw: bool) -> tuple:
    inputs.check_solver(solver)
    if kind != "beta":
        inputs.check_converge(solver, "the search for a target")
    counts = inputs.masses(p_x, "p_x", ("sources",), throw)
    costs = inputs.non_negative(distortion, "distortion", ("sources", "reproductions"), throw)
    if len(costs) != len(counts):
        raise ValueError(
            f"distortion has shape {costs.shape}, but it needs a row for each of the "
            f"{len(counts)} entries of p_x"
        )
    if throw and not is_traced((counts, costs)):
        for row in np.flatnonzero((counts > 0) & np.isinf(costs.min(1))):
            raise InvalidInputError(f"every distortion in row {row} is infinite, but p_x is not 0")
    return counts, costs, solver


def _at_beta(source: Source, beta: jax.Array, solver: inputs.Solver) -> RateDistortion:
    is_valid = source.is_valid & (beta >= 0) & solver.is_valid()
    beta = jnp.where(is_valid, beta, 0)
    if isinstance(solver, Unroll):
        x, _, steps, *_ = solver.solve(source.at(beta), source.uniform(), False)
        return describe(source, beta, x, steps, status_of(is_valid, True))
    search = functools.partial(best_weights, accelerate=solver.accelerate)
    rest = undifferentiated(search, source.excess.size, source, beta, limits_of(solver, beta.dtype))
    x = attach_sensitivity(source.at(beta), rest.x)
    return describe(source, beta, x, rest.steps, status_of(is_valid, rest.converged))


def _solve(counts: Any, costs: Any, solver: Any, dial: Any, kind: Any) -> RateDistortion:
    source = Source.of(counts, costs)
    if kind == "beta":
        return sealed(_at_beta(source, dial, solver))
    return sealed(at_target(source, dial, solver, kind))


def _solve_each(counts: Any, costs: Any, solver: Any, dials: Any, kind: Any) -> RateDistortion:
    return jax.vmap(lambda dial: _solve(counts, costs, solver, dial, kind))(dials)


_point = sized_jit(_solve, static_argnums=4)
_curve = sized_jit(_solve_each, static_argnums=4)
