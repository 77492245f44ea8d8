"""A good assignment, and a bound on the best one.

The search tightens the bound until that stalls, decoding as it goes, and then explores with noisy
max-product. Each assignment is fused into the best so far. If that one is still forbidden,
backtracking looks for one that is allowed, and the exploring resumes.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding import rounds
from alphamp.discrete.decoding.backtracking import backtrack
from alphamp.discrete.decoding.fusion import Scored, fuse
from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.schedule import Schedule, schedule
from alphamp.discrete.decoding.sweep import best_states, dual_terms, no_messages, upper_sum
from alphamp.discrete.potentials import is_forbidden
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.wiring import take
from alphamp.numerics.primitives import for_all_members, is_traced

# The default number of sweeps reads this many table entries, which takes a second or two.
_DEFAULT_WORK = 3e9
_FEWEST_DEFAULT_STEPS = 300
_MOST_DEFAULT_STEPS = 40_000
# By default, the search for an allowed assignment may take this many times longer.
_BACKTRACKING_ALLOWANCE = 5
_MOST_STEPS = 2**30
# The bound has stalled when a round closes less than this part of the gap.
_STALL = 0.003
_FEWEST_STEPS_TO_STALL = 64
_PATIENCE_A_VARIABLE = 40


class Found(NamedTuple):
    assignment: jax.Array  # (*shape,) int32
    upper_bound: jax.Array  # no assignment has a larger log-potential; -inf proves that Z = 0
    steps: jax.Array  # sweeps
    is_valid: jax.Array  # false if a parameter is NaN or +inf


class _Progress(NamedTuple):
    """Values and bounds are those of the shifted potentials."""

    messages: jax.Array
    bound: jax.Array
    tolerance: jax.Array  # a difference that rounding can explain
    best: Scored
    steps: jax.Array
    gained_at: jax.Array  # the step at which exploring began, or last found something better
    limit: jax.Array
    is_tightening: jax.Array
    is_exploring: jax.Array
    is_stuck: jax.Array  # the best assignment is forbidden, but another may be allowed


def search(graph: FactorGraph, max_steps: int | None = None) -> Found:
    """Search for at most `max_steps` sweeps; by default, as many as suit the graph's size.

    It stops sooner if the bound meets the assignment's value, or neither improves any more.
    """
    land, progress, last_step = _begin(
        schedule(graph.structure),
        graph.full_unary,
        graph.tables,
        -1 if max_steps is None else min(max(max_steps, 0), _MOST_STEPS),
        tuple(0 if group.arity else group.size for group in graph.structure.groups),
    )
    if land.parts and is_traced(progress):
        # As a loop, the program holds one copy of each stage.
        progress = lax.fori_loop(
            0, 2, lambda _, p: _rescue(land, _improve(land, p), last_step), progress
        )
    elif land.parts:
        progress = _improve(land, progress)
        # Few graphs need backtracking, and the others need not wait for it to compile.
        if progress.is_stuck:
            progress = _improve(land, _rescue(land, progress, last_step))
    return _finish(land.tops, progress.bound, progress.best.assignment, progress.steps, graph.shape)


@functools.partial(jax.jit, static_argnames="constant_factors")
def _begin(
    planned: Schedule,
    unary: jax.Array,
    tables: tuple[jax.Array, ...],
    max_steps: int,
    constant_factors: tuple[int, ...],
) -> tuple[Landscape, _Progress, jax.Array]:
    """The landscape, the best states of the unaries, and the last step that backtracking may take."""
    dtype = jnp.result_type(jnp.float32, unary, *tables)
    unary, *rest = (lax.stop_gradient(x).astype(dtype) for x in (unary, *tables))
    pairs = zip(rest, constant_factors, strict=True)
    constants = [jnp.broadcast_to(table, count) for table, count in pairs if count]
    land = Landscape(planned, unary.reshape(-1, unary.shape[-1]), rest, constants)

    default = jnp.clip(_DEFAULT_WORK / planned.work, _FEWEST_DEFAULT_STEPS, _MOST_DEFAULT_STEPS)
    limit = jnp.where(max_steps < 0, default.astype(jnp.int32), max_steps).astype(jnp.int32)
    assignment = land.unary.argmax(axis=1).astype(jnp.int32)
    is_open = ~is_forbidden(land.tops).any()
    progress = _Progress(
        messages=no_messages(land),
        bound=jnp.zeros((), dtype),
        tolerance=jnp.zeros((), dtype),
        best=Scored(assignment, land.scores(assignment)),
        steps=jnp.int32(0),
        gained_at=jnp.int32(0),
        limit=limit,
        is_tightening=is_open,
        is_exploring=is_open,
        is_stuck=is_open,
    )
    return land, progress, jnp.where(max_steps < 0, _BACKTRACKING_ALLOWANCE * limit, limit)


def _in_any_member(flag: jax.Array) -> jax.Array:
    return ~for_all_members(~flag)


@jax.jit
def _improve(land: Landscape, progress: _Progress) -> _Progress:
    """Rounds, until the gap closes, progress ends or the steps run out.

    Under `vmap` the members take each round together, so that its length and its order of chunks
    are not batched. One that has finished tightening waits for the others.
    """

    def play(state: tuple[jax.Array, _Progress]) -> tuple[jax.Array, _Progress]:
        number, old = state
        explores = for_all_members(~old.is_tightening)
        recipe = rounds.recipe(explores, number, land.unary.dtype)
        fits = old.steps + recipe.steps <= old.limit
        takes_part = fits & jnp.where(explores, old.is_exploring, old.is_tightening)
        steps = jnp.where(_in_any_member(takes_part), recipe.steps, 0)
        skipped = old._replace(
            is_tightening=jnp.array(False), is_exploring=old.is_exploring & ~explores
        )
        new = _round(land, old, recipe, number, steps)
        new = jax.tree.map(functools.partial(jnp.where, takes_part), new, skipped)
        begins_exploring = ~explores & for_all_members(~new.is_tightening)
        return jnp.where(begins_exploring, 0, number + 1), new

    def goes_on(state: tuple[jax.Array, _Progress]) -> jax.Array:
        return _in_any_member(state[1].is_tightening | state[1].is_exploring)

    return lax.while_loop(goes_on, play, (jnp.int32(0), progress))[1]


def _round(
    land: Landscape, old: _Progress, recipe: rounds.Recipe, seed: jax.Array, steps: jax.Array
) -> _Progress:
    swept = rounds.run(land, old.messages, recipe, seed, steps)
    by_place = best_states(swept.beliefs, land.schedule.rows).ravel()
    best = fuse(land, old.best, take(by_place, land.schedule.places, 0))
    value, is_allowed = best.value, best.violations == 0

    bound, magnitude = upper_sum(dual_terms(land, swept))
    bound = jnp.where(recipe.tightens, jnp.minimum(bound, old.bound), old.bound)
    precision = max(64 * float(jnp.finfo(bound.dtype).eps), 1e-10)
    tolerance = jnp.where(recipe.tightens, precision * magnitude, old.tolerance)
    is_open = (bound > -jnp.inf) & ~(is_allowed & (bound - value <= tolerance))

    steps = old.steps + steps
    least_drop = jnp.maximum(_STALL * jnp.abs(bound - value), tolerance / 16)
    has_stalled = (old.bound - bound <= least_drop) & (steps >= _FEWEST_STEPS_TO_STALL)
    has_gained = (best.violations < old.best.violations) | (value > old.best.value + tolerance)
    gained_at = jnp.where(has_gained | old.is_tightening, steps, old.gained_at)
    # While the assignment is forbidden, it leaves steps for backtracking.
    patience = old.limit // jnp.where(is_allowed, 2, 8)
    patience = jnp.minimum(patience, min(_PATIENCE_A_VARIABLE * len(land.unary), _MOST_STEPS))
    return _Progress(
        messages=jnp.where(recipe.tightens, swept.messages, old.messages),
        bound=bound,
        tolerance=tolerance,
        best=best,
        steps=steps,
        gained_at=gained_at,
        limit=old.limit,
        is_tightening=old.is_tightening
        & is_open
        & ~jnp.where(recipe.tightens, has_stalled, 2 * steps >= old.limit),
        is_exploring=is_open & (steps - gained_at <= patience),
        is_stuck=old.is_stuck & is_open & ~is_allowed,
    )


@jax.jit
def _rescue(land: Landscape, old: _Progress, last_step: jax.Array) -> _Progress:
    """Backtrack if the search is stuck, and have it explore from what that finds."""
    allowance = jnp.where(old.is_stuck, last_step - old.steps, 0)
    branch = backtrack(land, old.messages, old.best.assignment, allowance)
    assignment = jnp.where(branch.is_found, branch.assignment, old.best.assignment)
    steps = old.steps + branch.steps
    return old._replace(
        bound=jnp.where(branch.is_refuted, -jnp.inf, old.bound),
        best=Scored(assignment, land.scores(assignment)),
        steps=steps,
        gained_at=steps,
        limit=steps + jnp.minimum(old.limit, last_step - steps),
        is_exploring=branch.is_found,
        is_stuck=jnp.array(False),
    )


@functools.partial(jax.jit, static_argnames="shape")
def _finish(
    tops: jax.Array,
    bound: jax.Array,
    assignment: jax.Array,
    steps: jax.Array,
    shape: tuple[int, ...],
) -> Found:
    upper_bound, _ = upper_sum(jnp.append(tops, bound))
    return Found(assignment.reshape(shape), upper_bound, steps, jnp.all(tops < jnp.inf))
