"""The stages of the search, and when each of them stops."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding import rounds
from alphamp.discrete.decoding.backtracking import backtrack
from alphamp.discrete.decoding.fusion import Scored, fuse
from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.sweep import best_states, no_messages, upper_sum
from alphamp.discrete.potentials import is_forbidden
from alphamp.graph.wiring import take
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.primitives import for_all_members

MOST_STEPS = 2**30
# The bound has stalled when a round closes less than this part of the gap. Once half the steps are
# spent it must do far better, or leave the rest for exploring.
_STALL = 0.003
_LATE_STALL = 0.3
_FEWEST_STEPS_TO_STALL = 64
# Exploring ends after this many sweeps a variable without a gain, if half the limit is more.
_PATIENCE = 100


class Progress(NamedTuple):
    """Values and bounds are those of the shifted potentials."""

    messages: jax.Array  # of the bound
    bound: jax.Array
    drop: jax.Array  # what the last tightening took off it
    best: Scored
    steps: jax.Array
    gained_at: jax.Array  # the step at which exploring began, or last found something better
    limit: jax.Array
    is_tightening: jax.Array
    is_exploring: jax.Array
    is_stuck: jax.Array  # the best assignment is forbidden, but another may be allowed


def start(land: Landscape, limit: jax.Array) -> Progress:
    """The best states of the unaries, and the sum of all maxima as the bound."""
    assignment = land.unary.argmax(axis=1).astype(jnp.int32)
    is_open, zero = ~is_forbidden(land.tops).any(), jnp.zeros((), land.unary.dtype)
    return Progress(
        messages=no_messages(land),
        bound=zero,
        drop=zero,
        best=Scored(assignment, land.scores(assignment)),
        steps=jnp.int32(0),
        gained_at=jnp.int32(0),
        limit=limit,
        is_tightening=is_open,
        is_exploring=is_open,
        is_stuck=is_open,
    )


def _in_any_member(flag: jax.Array) -> jax.Array:
    return ~for_all_members(~flag)


@quick_jit
def improve(land: Landscape, progress: Progress) -> Progress:
    """Rounds, until the gap closes, progress ends or the steps run out.

    Under `vmap` the members take each round together, so that its length and its order of chunks
    are not batched. One that has finished tightening waits for the others.
    """

    def play(state: tuple[jax.Array, Progress]) -> tuple[jax.Array, Progress]:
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

    def goes_on(state: tuple[jax.Array, Progress]) -> jax.Array:
        return _in_any_member(state[1].is_tightening | state[1].is_exploring)

    return lax.while_loop(goes_on, play, (jnp.int32(0), progress))[1]


def _round(
    land: Landscape, old: Progress, recipe: rounds.Recipe, seed: jax.Array, steps: jax.Array
) -> Progress:
    swept = rounds.run(land, old.messages, recipe, seed, steps)
    by_place = best_states(swept.beliefs, land.schedule.rows).ravel()
    best = fuse(land, old.best, take(by_place, land.schedule.places, 0))
    value, is_allowed = best.value, best.violations == 0

    bound = jnp.minimum(upper_sum(swept.peaks.ravel()), old.bound)
    bound = jnp.where(recipe.tightens, bound, old.bound)
    drop = jnp.where(recipe.tightens, old.bound - bound, old.drop)
    # No peak is positive, so the bound's size is that of the terms that were rounded.
    tolerance = -bound * max(256 * float(jnp.finfo(bound.dtype).eps), 1e-10)
    is_open = (bound > -jnp.inf) & ~(is_allowed & (bound - value <= tolerance))

    steps = old.steps + steps
    is_late = steps >= old.limit // 2
    least_drop = jnp.where(is_late, _LATE_STALL, _STALL) * jnp.abs(bound - value)
    has_stalled = (drop <= least_drop) & (is_late | (steps >= _FEWEST_STEPS_TO_STALL))
    has_gained = (best.violations < old.best.violations) | (value > old.best.value + tolerance)
    gained_at = jnp.where(has_gained | old.is_tightening, steps, old.gained_at)
    # While the assignment is forbidden, it leaves steps for backtracking.
    patience = old.limit // jnp.where(is_allowed, 2, 8)
    patience = jnp.minimum(patience, min(_PATIENCE * len(land.unary), MOST_STEPS))
    return Progress(
        messages=jnp.where(recipe.tightens, swept.messages, old.messages),
        bound=bound,
        drop=drop,
        best=best,
        steps=steps,
        gained_at=gained_at,
        limit=old.limit,
        # The last tightening still gets its decoding.
        is_tightening=old.is_tightening & is_open & (recipe.tightens | ~has_stalled),
        is_exploring=is_open & (steps - gained_at <= patience),
        is_stuck=old.is_stuck & is_open & ~is_allowed,
    )


@quick_jit
def rescue(land: Landscape, old: Progress, last_step: jax.Array) -> Progress:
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
