"""Noisy steps as a problem for `Unroll`: a falling rate, and the mean of the later iterates."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.solvers.problem import Policy, Problem, State, damp, largest_magnitude
from alphamp.solvers.unroll import Unroll

# The weight of the newest draws in the running log mass, which stands in for their own.
BASELINE_SHARE = 0.05
CHECK_DRAWS = 4096
_LAST_RATE = 0.1  # of the first


class _Walk(NamedTuple):
    x: State
    baseline: jax.Array
    average: State
    step: jax.Array


class _Descent(Problem):
    stepper: Any  # (x, baseline, key, rate) -> (x, baseline)
    key: jax.Array
    rate: jax.Array
    steps: int = eqx.field(static=True)

    def update(self, x: _Walk) -> _Walk:
        step = lax.stop_gradient(x.step)
        late = jnp.maximum(step - self.steps // 3, 0)
        rate = self.rate / (1 + late / (_LAST_RATE * self.steps * 2 / 3))
        key = jax.random.fold_in(self.key, step.astype(jnp.int32))
        new, baseline = self.stepper(x.x, x.baseline, key, rate)
        return _Walk(new, baseline, damp(x.average, new, late / (late + 1)), step + 1)

    def residual(self, x: _Walk, updated: _Walk) -> jax.Array:
        return largest_magnitude(jax.tree.map(jnp.subtract, x.average, updated.average))

    def summary(self, x: _Walk) -> State:
        return x.average

    def policy(self) -> Policy:
        return Policy(0 * self.rate, 0 * self.rate, jnp.int32(0))


def descend(
    stepper: Any, start: State, log_mass: jax.Array, key: jax.Array, rate: Any, steps: int
) -> State:
    problem = _Descent(stepper, key, jnp.full_like(log_mass, rate), steps)
    walk = _Walk(start, log_mass, start, jnp.zeros_like(log_mass))
    return Unroll(steps, 0.0).solve(problem, walk, False).x.average
