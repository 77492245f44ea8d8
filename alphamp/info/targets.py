"""The point of a rate-distortion curve that has a given distortion or rate."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info.coding import RateDistortion, Source, best_weights, describe
from alphamp.info.failures import status_of
from alphamp.numerics.primitives import stationary
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.bracketing import Bracket, find_crossing
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import Rest, limits_of, select
from alphamp.solvers.simplex import FEW_WEIGHTS, LEAST_LOG_WEIGHT, attach_sensitivity
from alphamp.solvers.status import Status

# A share is a distortion, given as the part of the way from the curve's one end to the other.
Kind = Literal["distortion", "rate", "share"]

_COARSE_GAP, _COARSE_ERROR = 1e-5, 1e-3  # and about how far off that leaves log beta
_PLAUSIBLE = 20.0  # further from the guess, in logs, a beta stands for an end of the curve


def _rising(source: Source, beta: jax.Array, x: jax.Array, kind: Kind) -> jax.Array:
    """The quantity to meet, signed so that it rises with beta."""
    point = describe(source, beta, x, jnp.int32(0), jnp.int32(0))
    return point.rate if kind == "rate" else -point.distortion


def _likely_beta(source: Source, target: jax.Array, kind: Kind) -> jax.Array:
    """About one over the excess distortion, but within a few orders of its typical value."""
    typical = (source.p * source.excess.mean(1)).sum()
    most = jnp.minimum(source.constant_excesses().min(), typical)
    excesses = {"distortion": target - source.least_distortion, "share": (1 - target) * most}
    excess = jnp.clip(excesses.get(kind, most), 1e-3 * typical, typical)
    return 1 / jnp.where(excess > 0, excess, 1)


def _bracketed(
    source: Source, target: jax.Array, limits: Limits, kind: Kind, accelerate: bool
) -> tuple[jax.Array, Bracket]:
    """The beta that meets the target, and the trials on both sides of it."""

    def level_of(ends: jax.Array) -> jax.Array:
        levels = {"rate": target, "distortion": -target}
        return levels.get(kind, ends[0] * (1 - target) + ends[1] * target)

    def around(guess: jax.Array, stride: Any, tol: jax.Array) -> tuple[jax.Array, Bracket]:
        def evaluate(place: jax.Array, near: Rest) -> tuple:
            beta = guess * jnp.exp(place)
            rest = best_weights(source, beta, limits._replace(tol=tol / 2), accelerate, near)
            return _rising(source, beta, rest.x, kind), rest

        bracket = find_crossing(evaluate, level_of, Rest.before(source.uniform()), tol, stride)
        return guess * jnp.exp(bracket.place()), bracket

    guess = _likely_beta(source, target, kind)
    if guess.dtype == jnp.float32 or len(source.uniform()) <= FEW_WEIGHTS:
        return around(guess, 1.0, limits.tol)

    # The last digits cost fifty times as much as the first, so a coarse search goes ahead.
    def refined(turn: jax.Array, found: tuple[jax.Array, Bracket]) -> tuple[jax.Array, Bracket]:
        is_placed = (turn > 0) & (abs(jnp.log(found[0] / guess)) < _PLAUSIBLE)
        tol = jnp.where(turn > 0, limits.tol, jnp.maximum(limits.tol, _COARSE_GAP))
        centre, stride = select(is_placed, (found[0], _COARSE_ERROR), (guess, 1.0))
        return around(centre, stride, tol)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(around, guess, 1.0, limits.tol))
    return lax.fori_loop(0, 1 + (limits.tol < _COARSE_GAP / 10), refined, blank)


def _search(
    source: Source, target: jax.Array, limits: Limits, *, kind: Kind, accelerate: bool
) -> tuple:
    beta, bracket = _bracketed(source, target, limits, kind, accelerate)
    (low, high, level, ends), share = bracket, bracket.share()
    # Where the curve is straight the value jumps, and a mixture of the two sides is optimal too.
    weights = (1 - share) * jnp.exp(low.extra.x) + share * jnp.exp(high.extra.x)
    x = jnp.maximum(jnp.log(weights), LEAST_LOG_WEIGHT)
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
