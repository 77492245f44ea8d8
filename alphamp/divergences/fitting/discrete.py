"""Fits of independent discrete variables.

A variable's new log-probabilities are the power means of log p - log q over the other variables.
Those run through every assignment, or through draws.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.divergences.families import Factorised
from alphamp.divergences.fitting.results import GlobalFit, concluded
from alphamp.divergences.fitting.stochastic import BASELINE_SHARE, CHECK_DRAWS, descend
from alphamp.divergences.fitting.target import Target, at_points
from alphamp.divergences.fitting.tilting import Tilt, blended, tilt
from alphamp.numerics.primitives import stationary
from alphamp.solvers.problem import Policy, Problem, largest_magnitude
from alphamp.solvers.status import frozen_unless

MOST_ASSIGNMENTS = 2**18
_FLOOR = -60.0  # where a dying state comes to rest
# At alpha <= 0, a hard zero acts as this penalty, which leads q to an allowed region.
_PENALTY = 1e6
_LONGEST_STEP = 2.0
_ENTRIES_AT_ONCE = 2**22


def _normalised(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    logs = jax.nn.log_softmax(jnp.where(allowed, logits, -1e30))
    return jnp.maximum(logs, _FLOOR)


def _scores(each: Tilt, alpha: jax.Array, allowed: jax.Array) -> jax.Array:
    least = jnp.where(allowed, each.stray, 1).min(-1, keepdims=True)
    penalty = jnp.where(alpha <= 0, lax.stop_gradient(each.stray - least), each.is_empty)
    return each.log_mass - _PENALTY * penalty


def _joint(logs: jax.Array) -> jax.Array:
    """The log-probability of every assignment of the variables on the last axis but one."""
    total = jnp.zeros((*logs.shape[:-2], 1), logs.dtype)
    for variable in reversed(range(logs.shape[-2])):
        total = (logs[..., variable, :, None] + total[..., None, :]).reshape(*logs.shape[:-2], -1)
    return total


class _Projection(Problem):
    log_p: jax.Array  # by a variable, its state and the others' assignment
    alpha: jax.Array
    allowed: jax.Array

    def update(self, x: jax.Array) -> jax.Array:
        others = np.nonzero(1 - np.eye(len(x)))[1].reshape(len(x), len(x) - 1)
        each = tilt(self.log_p, _joint(x[others])[:, None], 0.0, self.alpha)
        return _normalised(_scores(each, self.alpha, self.allowed), self.allowed)

    def residual(self, x: jax.Array, updated: jax.Array) -> jax.Array:
        return largest_magnitude(updated - x)

    def summary(self, x: jax.Array) -> jax.Array:
        return x

    def colours(self) -> jax.Array:
        return jnp.arange(len(self.allowed), dtype=jnp.int32)[:, None]

    def policy(self) -> Policy:
        size = jnp.where(jnp.isfinite(self.log_p), -self.log_p, 0).max()
        rounding = 8 * jnp.finfo(size.dtype).eps * jnp.clip(size, -_FLOOR, 1e4)
        return Policy(jnp.full_like(size, 0.5), rounding, jnp.int32(0), len(self.allowed))


def fit_by_enumeration(
    target: Target, start: Factorised, alpha: Any, solver: Any, throw: bool
) -> GlobalFit:
    logits = lax.stop_gradient(start.logits).reshape(-1, start.logits.shape[-1])
    (count, states), alpha = logits.shape, jnp.asarray(alpha, logits.dtype)
    strides = jnp.asarray(states ** np.arange(count)[::-1], jnp.int32)
    assignments = jnp.arange(states**count, dtype=jnp.int32)[:, None] // strides % states
    exists = _joint(jnp.where(logits > -jnp.inf, 0.0, -1.0)) == 0
    log_p = jnp.where(exists, at_points(target, assignments), -jnp.inf)
    is_valid = (log_p < jnp.inf).all() & jnp.isfinite(alpha) & jnp.isfinite(logits.max(-1)).all()
    log_p, alpha = frozen_unless(is_valid, (log_p, alpha))
    level = lax.stop_gradient(jnp.nan_to_num(log_p.max(), neginf=0))
    log_p -= level

    rest, stride = jnp.arange(states ** (count - 1), dtype=jnp.int32), strides[:, None, None]
    by_state = log_p[
        (rest // stride * states + jnp.arange(states)[:, None]) * stride + rest % stride
    ]
    allowed = jnp.isfinite(by_state).any(-1)
    problem = _Projection(by_state, alpha, allowed)
    solution = solver.solve(problem, _normalised(logits, allowed), throw)
    total = tilt(log_p, _joint(jax.nn.log_softmax(solution.stationary_x)), 0.0, alpha)
    q, zero = _like(start, solution.x, allowed), jnp.zeros_like(alpha)
    fit = GlobalFit(
        q,
        total.log_mass + level,
        zero,
        zero + jnp.inf,
        solution.failed,
        solution.steps,
        solution.residual,
    )
    return concluded(fit, total, alpha, is_valid & solver.is_valid())


def _drawn(logs: jax.Array, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Assignments, and the log-probability of each variable's state in each."""
    x = jax.random.categorical(key, logs, shape=(count, len(logs))).astype(jnp.int32)
    return x, logs[jnp.arange(len(logs)), x]


class _NoisyProjection(eqx.Module):
    target: Target
    alpha: jax.Array
    allowed: jax.Array
    samples: int = eqx.field(static=True)

    def __call__(
        self, logs: jax.Array, baseline: jax.Array, key: jax.Array, rate: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        (count, states), alpha = logs.shape, self.alpha
        key, turn_key = jax.random.split(key)
        x, own = _drawn(logs, key, self.samples)

        def in_each_state(variable: jax.Array) -> jax.Array:
            choices = jnp.arange(states, dtype=x.dtype)[:, None, None]
            return at_points(self.target, jnp.where(jnp.arange(count) == variable, choices, x))

        at_once = max(1, _ENTRIES_AT_ONCE // (x.size * states))
        log_p = lax.map(in_each_state, jnp.arange(count), batch_size=at_once)
        # Cells that do not follow q give the draws the score function's gradient.
        log_q = (own.sum(-1) - own.T)[:, None]
        each = tilt(log_p, log_q, -lax.stop_gradient(log_q), alpha)
        scores = jnp.where(self.allowed, _scores(each, alpha, self.allowed), -_PENALTY)
        log_mass = tilt(scores, logs, 0.0, alpha).log_mass.mean()
        # A baseline far from the draws' own mass would stall them, as it does at the start.
        reach = 5 / jnp.maximum(jnp.abs(lax.stop_gradient(alpha)), 0.01)
        baseline = jnp.clip(baseline, log_mass - reach, log_mass + reach)
        baseline += blended(log_mass - baseline, BASELINE_SHARE, alpha)
        gains = blended(scores - logs - baseline, rate, alpha)
        # Short steps, by half of the variables, so that two cannot keep trading places.
        gains = jnp.maximum(gains - gains.max(-1, keepdims=True), -_LONGEST_STEP)
        gains *= jax.random.bernoulli(turn_key, shape=(count, 1))
        return _normalised(logs + gains, self.allowed), baseline


def fit_by_descent(
    target: Target, start: Factorised, alpha: Any, key: jax.Array, steps: int, samples: int
) -> GlobalFit:
    logits = lax.stop_gradient(start.logits).reshape(-1, start.logits.shape[-1])
    allowed, alpha, keys = (
        logits > -jnp.inf,
        jnp.asarray(alpha, logits.dtype),
        jax.random.split(key),
    )
    stepper = _NoisyProjection(target, alpha, allowed, samples)
    logs = descend(stepper, _normalised(logits, allowed), 0 * alpha, keys[0], 0.5, steps)
    logs = _normalised(logs, allowed)

    x, own = _drawn(stationary(logs), keys[1], max(CHECK_DRAWS, samples))
    log_p, log_q = at_points(target, x), own.sum(-1)
    total = tilt(log_p, log_q, -lax.stop_gradient(log_q), alpha)
    pulls = total.excess[:, None, None] * (jax.nn.one_hot(x, logs.shape[1]) - jnp.exp(logs))
    step, noise = jnp.abs(pulls.sum(0)), jnp.sqrt((pulls**2).sum(0))
    fit = GlobalFit(
        *(_like(start, logs, allowed), total.log_mass, jnp.sqrt((total.excess**2).sum())),
        *(total.effective_nodes, ~(step < 0.1 + 8 * noise).all(), jnp.int32(steps), step.max()),
    )
    is_valid = (log_p < jnp.inf).all() & jnp.isfinite(alpha) & jnp.isfinite(logits.max(-1)).all()
    return concluded(fit, total, alpha, is_valid)


def _like(start: Factorised, logs: jax.Array, allowed: jax.Array) -> Factorised:
    return Factorised(jnp.where(allowed, logs, -jnp.inf).reshape(start.logits.shape))
