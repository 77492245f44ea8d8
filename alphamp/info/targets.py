"""The point of a rate-distortion curve that has a given distortion or rate."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info.coding import RateDistortion, Source, best_weights, describe
from alphamp.info.failures import status_of
from alphamp.numerics.primitives import stationary
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.bracketing import find_crossing
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import limits_of
from alphamp.solvers.simplex import LEAST_LOG_WEIGHT, attach_sensitivity
from alphamp.solvers.status import Status

# A share is a distortion, given as the part of the way from the curve's one end to the other.
Kind = Literal["distortion", "rate", "share"]


def _rising(source: Source, beta: jax.Array, x: jax.Array, kind: Kind) -> jax.Array:
    """The quantity to meet, signed so that it rises with beta."""
    point = describe(source, beta, x, jnp.int32(0), jnp.int32(0))
    return point.rate if kind == "rate" else -point.distortion


def _search(
    source: Source, target: jax.Array, limits: Limits, *, kind: Kind, accelerate: bool
) -> tuple:
    typical = (source.p * source.excess.mean(1)).sum()
    unit = 1 / jnp.where(typical > 0, typical, 1)
    inner = limits._replace(tol=limits.tol / 2)

    def evaluate(place: jax.Array) -> tuple:
        beta = unit * jnp.exp(place)
        rest = best_weights(source, beta, inner, accelerate)
        return _rising(source, beta, rest.x, kind), rest

    def level_of(ends: jax.Array) -> jax.Array:
        levels = {"rate": target, "distortion": -target}
        return levels.get(kind, ends[0] * (1 - target) + ends[1] * target)

    bracket = find_crossing(evaluate, level_of, limits.tol)
    (low, high, level, ends), share = bracket, bracket.share()
    # Where the curve is straight the value jumps, and a mixture of the two sides is optimal too.
    weights = (1 - share) * jnp.exp(low.extra.x) + share * jnp.exp(high.extra.x)
    x = jnp.maximum(jnp.log(weights), LEAST_LOG_WEIGHT)
    beta = unit * jnp.exp(low.place + share * (high.place - low.place))
    if kind == "rate":
        is_reachable = (ends[0] - limits.tol <= level) & (level <= ends[1] + limits.tol)
    else:
        is_reachable = level <= ends[1] * (1 - 16 * jnp.finfo(x.dtype).eps)
    is_first = level <= ends[0]
    is_inside = ~is_first & (level < ends[1])
    converged = low.extra.converged & high.extra.converged
    steps = jnp.maximum(low.extra.steps, high.extra.steps)
    return beta, x, level, steps, converged, is_inside, is_first, is_reachable


def at_target(source: Source, target: jax.Array, solver: Converge, kind: Kind) -> RateDistortion:
    is_valid = source.is_valid & (target >= 0) & solver.is_valid()
    target = jnp.where(is_valid, target, 0)
    search = functools.partial(_search, kind=kind, accelerate=solver.accelerate)
    limits = limits_of(solver, target.dtype)
    found = undifferentiated(search, source.excess.size, source, target, limits)
    found_beta, found_x, level, steps, converged, is_inside, is_first, is_reachable = found
    if kind != "share":
        level = target if kind == "rate" else -target
    level = jnp.where(is_inside, level, 0)

    def weights_at(beta: jax.Array) -> jax.Array:
        return attach_sensitivity(source.at(beta), found_x)

    def miss(stretch: jax.Array) -> jax.Array:
        beta = found_beta * stretch
        return _rising(source, beta, weights_at(beta), kind) - level

    def divided(slope_of: Callable, change: jax.Array) -> jax.Array:
        slope = slope_of(jnp.ones_like(change))
        moves = is_inside & (slope > 0)
        return change * jnp.where(moves, 1 / jnp.where(moves, slope, 1), 0)

    beta = found_beta * lax.custom_root(
        miss, jnp.ones_like(found_beta), lambda _, one: one, divided
    )
    x = weights_at(beta)
    status = status_of(is_valid, converged)
    status = jnp.where(is_valid & ~is_reachable, Status.NO_SUPPORT, status)
    point = describe(source, beta, x, steps, status)

    # By the envelope theorem these need no linear solve, so they stay exact on a straight segment.
    slope = jnp.where(is_inside, stationary(beta), 1)
    free_energy = source.at(slope).advance(stationary(x)).objective
    if kind == "rate":
        rate, distortion = level, source.least_distortion + (free_energy - level) / slope
    else:
        rate, distortion = free_energy + slope * (level + source.least_distortion), -level

    def moving_as(value: jax.Array, formula: jax.Array) -> jax.Array:
        inside = lax.stop_gradient(value) + (formula - lax.stop_gradient(formula))
        return jnp.where(is_inside, inside, value)

    return dataclasses.replace(
        point,
        beta=jnp.where(is_inside, beta, jnp.where(is_first, 0, jnp.inf)),
        rate=moving_as(point.rate, rate),
        distortion=moving_as(point.distortion, distortion),
    )
