"""Iterating to a fixed point in rounds of a few sweeps, and climbing the ladder after a stall.

Every choice is an array, so under `vmap` each member goes its own way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.numerics.primitives import materialise
from alphamp.numerics.squads import in_squads
from alphamp.solvers.acceleration import MEMORY, Trail, sketch
from alphamp.solvers.ladder import Rung
from alphamp.solvers.loops import only_if, repeat_while
from alphamp.solvers.problem import SLACK, Problem, State, damp, largest_magnitude
from alphamp.solvers.sweeps import Image, select, sweeper_for

Pair = tuple[State, State]  # a state and its anchor


class End(NamedTuple):
    x: State
    steps: jax.Array
    residual: jax.Array
    converged: jax.Array
    rung: jax.Array


class Limits(NamedTuple):
    tol: jax.Array
    steps: jax.Array
    quiet_steps: Any  # for which a summary, or rounding noise, must stand still


class _Record(NamedTuple):
    """Of the rounds on one rung. The first takes no step, and only tests."""

    rounds: jax.Array
    first_residual: jax.Array
    least_motion: jax.Array
    quiet_steps: jax.Array
    # Progress is judged in spells of a few rounds.
    least_before_spell: jax.Array
    squares: jax.Array  # the sum of the squared lengths of the spell's rounds


class _Progress(NamedTuple):
    end: End
    anchor: State
    image: Image
    earlier: tuple[Pair, ...]  # where the last rounds ended
    summary: State
    trail: Trail
    record: _Record
    restarts: jax.Array
    running: jax.Array


def iterate(problem: Problem, start: State, ladder: jax.Array, rung: Any, limits: Limits) -> End:
    entries = sum(x.size for x in jax.tree.leaves(start))
    return in_squads(lambda: _climb(problem, start, ladder, rung, limits), entries)


def _climb(problem: Problem, start: State, ladder: jax.Array, rung: Any, limits: Limits) -> End:
    sweeper = sweeper_for(problem)
    tol, limit, enough_quiet = limits
    policy, excess = problem.policy(), problem.excess()
    threshold = policy.threshold(tol)
    # On a tree news can travel for long through saturated beliefs, and the wait is finite.
    is_open_ended = policy.finishes_within == 0
    zero, far = jnp.int32(0), jnp.full_like(tol, jnp.inf)
    blank = _Record(zero, far, far, zero, far, jnp.zeros_like(tol))
    origin: Pair = sweeper.iterated(start), _zeros(jax.eval_shape(problem.anchor, start))

    def run_round(old: _Progress) -> tuple[jax.Array, _Progress]:
        rung, record = Rung.of(ladder[old.end.rung]), old.record
        going = old.running & (record.rounds > 0)
        strength = jnp.where(record.rounds > 0, rung.strength, 0)
        weights = tuple(materialise(strength * e / (1 + strength * e)) for e in excess)
        pull = tuple(jnp.where(going, w * (record.rounds > 1), 1) for w in weights)
        sweeps = jnp.where(going, jnp.minimum(rung.sweeps, limit - old.end.steps), 0)
        # Unless the anchor moves, the last test's update serves for a turn before the leap.
        taken = (going & (strength == 0)).astype(jnp.int32)
        z = (
            sweeper.turned(old.end.x, old.image.updated, rung, taken - 1),
            tuple(map(damp, old.anchor, old.image.anchor, pull)),
        )
        earlier = (z, *old.earlier[:-1])
        x, anchor = select(old.restarts, origin, old.trail.leapt(z, old.earlier, policy.reach))
        x, image = sweeper.swept(x, anchor, weights, rung, taken, sweeps, old.image)

        pair: Pair = x, image.updated
        if weights:  # an anchor that lags is part of the residual
            pair = x + select(strength > 0, anchor, image.anchor), image.updated + image.anchor
        residual = problem.residual(*pair).astype(tol.dtype)
        summary = problem.summary_from(image.anchor, x)
        difference = jax.tree.map(jnp.subtract, summary, old.summary)
        change = jnp.inf
        if problem.may_drift:
            slack = jnp.where(strength > 0, policy.anchored_slack, SLACK)
            change = largest_magnitude(difference).astype(tol.dtype)
            # The gaps cost more than a step, and matter only where the summary is the stiller.
            change = only_if(
                is_open_ended & going & (change < residual),
                lambda own: jnp.maximum(own, largest_magnitude(problem.discrepancy(*pair)) / slack),
                change,
            )
        change = jnp.where(is_open_ended & going, change, jnp.inf)
        motion = jnp.minimum(residual, change)
        # Above the threshold, motion may be rounding; it is, if it has stopped shrinking.
        still = (change <= threshold) | (motion >= record.least_motion)
        quiet = jnp.where(motion <= tol + policy.rounding, record.quiet_steps + still * sweeps, 0)
        steps = old.end.steps + sweeps
        is_due = ~is_open_ended & (steps >= policy.finishes_within)
        is_settled = residual <= jnp.where(is_due, tol + policy.rounding, threshold)
        converged = jnp.where(old.running, is_settled | (quiet >= enough_quiet), old.end.converged)
        running = old.running & ~converged & (steps < limit)

        may_leap = running & rung.may_accelerate & is_open_ended & (quiet == 0)
        place = (record.rounds - 1) % rung.patience
        moved = sketch(difference).astype(tol.dtype)
        trail = old.trail.extended(moved, going, place == 0, may_leap)
        record, stalled = _recorded(record, residual, motion, quiet, trail, rung.patience)
        stalled = (stalled & is_open_ended & (quiet <= 2 * rung.sweeps)) | ~(residual < jnp.inf)
        climbs = running & stalled & (old.end.rung < len(ladder) - 1)
        running &= climbs | (residual < jnp.inf)
        return running, _Progress(
            end=End(x, steps, residual, converged, old.end.rung + climbs),
            anchor=anchor,
            image=image,
            earlier=earlier,
            summary=summary,
            trail=trail,
            record=select(climbs, blank, record),
            # A wild iteration leaves a state that is worse than none.
            restarts=climbs & ~(residual < 0.1 * record.first_residual),
            running=running,
        )

    image, no = _zeros(sweeper.image_like(start, origin[1])), jnp.array(False)
    summary = _zeros(jax.eval_shape(problem.summary_from, *origin[::-1]))
    first = _Progress(
        End(origin[0], zero, far, no, jnp.int32(rung)),
        *(origin[1], image, (origin,) * MEMORY, summary),
        *(Trail.empty(len(jax.eval_shape(sketch, summary)), tol.dtype), blank, no, ~no),
    )
    last = repeat_while(run_round, first)
    return last.end._replace(x=sweeper.whole(last.end.x, last.image))


def _zeros(like: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, like)


def _recorded(
    old: _Record,
    residual: jax.Array,
    motion: jax.Array,
    quiet_steps: jax.Array,
    trail: Trail,
    patience: jax.Array,
) -> tuple[_Record, jax.Array]:
    """The record after one more round, and whether a spell ended that led nowhere."""
    least, squares = jnp.minimum(old.least_motion, motion), old.squares + trail.motion
    is_over = old.rounds % patience == 0
    # Going straight, the squared displacement would be `patience` times the sum of the squares.
    progresses = (least < 0.7 * old.least_before_spell) | (trail.net > patience * squares / 4)
    new = _Record(
        rounds=old.rounds + 1,
        first_residual=jnp.where(old.rounds == 0, residual, old.first_residual),
        least_motion=least,
        quiet_steps=quiet_steps,
        least_before_spell=jnp.where(is_over, least, old.least_before_spell),
        squares=jnp.where(is_over, 0, squares),
    )
    return new, is_over & ~progresses
