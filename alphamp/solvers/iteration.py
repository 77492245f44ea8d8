"""Iterating to a fixed point in rounds of a few sweeps, and climbing the ladder after a stall.

Every choice is an array, so under `vmap` each member goes its own way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.numerics.primitives import materialise
from alphamp.solvers.acceleration import MEMORY, Trail, sketch
from alphamp.solvers.alternation import Alternation
from alphamp.solvers.ladder import Rung
from alphamp.solvers.loops import repeat_while
from alphamp.solvers.problem import SLACK, Problem, State, damp, largest_magnitude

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
    image: Pair  # the update of the state and its anchor
    earlier: tuple[Pair, ...]  # where the last rounds ended
    summary: State
    trail: Trail
    record: _Record
    restarts: jax.Array
    running: jax.Array


def iterate(problem: Problem, start: State, ladder: jax.Array, rung: Any, limits: Limits) -> End:
    if not problem.alternates:
        return _climb(
            problem, start, _zeros(jax.eval_shape(problem.anchor, start)), ladder, rung, limits
        )
    half, anchor = Alternation(problem), _zeros(jax.eval_shape(problem.anchor, start))
    end = _climb(half, start[:1], anchor, ladder, rung, limits)
    return end._replace(x=half.settled(end.x))


def _climb(
    problem: Problem, start: State, anchor: State, ladder: jax.Array, rung: Any, limits: Limits
) -> End:
    tol, limit, enough_quiet = limits
    policy, excess = problem.policy(), problem.excess()
    threshold = policy.threshold(tol)
    # On a tree news can travel for long through saturated beliefs, and the wait is finite.
    is_open_ended = policy.finishes_within == 0
    zero, far = jnp.int32(0), jnp.full_like(tol, jnp.inf)
    blank = _Record(zero, far, far, zero, far, jnp.zeros_like(tol))
    origin = start, anchor

    def run_round(old: _Progress) -> tuple[jax.Array, _Progress]:
        rung, record = Rung.of(ladder[old.end.rung]), old.record
        going = old.running & (record.rounds > 0)
        strength = jnp.where(record.rounds > 0, rung.strength, 0)
        weights = tuple(materialise(strength * e / (1 + strength * e)) for e in excess)
        pull = tuple(jnp.where(going, w * (record.rounds > 1), 1) for w in weights)
        z = old.end.x, tuple(map(damp, old.anchor, old.image[1], pull))
        earlier = (z, *old.earlier)[: len(old.earlier)]
        z = _select(old.restarts, origin, old.trail.leapt(z, old.earlier, policy.reach))
        sweeps = jnp.where(going, jnp.minimum(rung.sweeps, limit - old.end.steps), 0)
        is_stale = old.trail.leaps | (strength > 0) | ~going
        x, image = _sweep(problem, rung, z, weights, old.image, sweeps, is_stale)

        pair = x, image[0]
        if weights:  # an anchor that lags is part of the residual
            pair = x + _select(strength > 0, z[1], image[1]), image[0] + image[1]
        residual, summary = (
            problem.residual(*pair).astype(tol.dtype),
            problem.summary_from(image[1], x),
        )
        difference = jax.tree.map(jnp.subtract, summary, old.summary)
        change = jnp.inf
        if problem.may_drift:
            slack = jnp.where(strength > 0, policy.anchored_slack, SLACK)
            gaps = jax.tree.map(lambda gap: gap / slack, problem.discrepancy(*pair))
            change = largest_magnitude((difference, gaps))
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
            anchor=z[1],
            image=image,
            earlier=earlier,
            summary=summary,
            trail=trail,
            record=_select(climbs, blank, record),
            # A wild iteration leaves a state that is worse than none.
            restarts=climbs & ~(residual < 0.1 * record.first_residual),
            running=running,
        )

    summary, no = _zeros(jax.eval_shape(problem.summary_from, anchor, start)), jnp.array(False)
    first = _Progress(
        End(start, zero, far, no, jnp.int32(rung)),
        *(origin[1], origin, (origin,) * MEMORY, summary),
        *(Trail.empty(len(jax.eval_shape(sketch, summary)), tol.dtype), blank, no, ~no),
    )
    return repeat_while(run_round, first).end


def _select(flag: jax.Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, other)


def _zeros(like: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, like)


def _sweep(
    problem: Problem,
    rung: Rung,
    z: Pair,
    weights: State,
    image: Pair,
    sweeps: jax.Array,
    is_stale: jax.Array,
) -> tuple[State, Pair]:
    """Take the steps, colour by colour, keeping `image` equal to the update."""
    (x, anchor), colours = z, problem.colours()
    turns = jnp.minimum(problem.policy().colours, rung.colour_bits + 1)

    def step(carry: tuple) -> tuple[jax.Array, tuple]:
        x, image, turn = carry
        is_due = (turn >= 0) & (turn < sweeps * turns)
        if colours is None:
            x = _select(is_due, damp(x, image[0], rung.damping), x)
        else:
            colour = turns - 1 - turn % turns if problem.sweeps_backward else turn % turns
            colour = jnp.where(is_due, colour, -1)
            x = jax.tree.map(
                lambda own, old, new: jnp.where(
                    own & rung.colour_bits == colour, damp(old, new, rung.damping), old
                ),
                *(colours, x, image[0]),
            )
        return turn + 1 < sweeps * turns, (x, problem.anchored(x, anchor, weights), turn + 1)

    return repeat_while(step, (x, image, -is_stale.astype(jnp.int32)))[:2]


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
