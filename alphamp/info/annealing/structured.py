"""Annealing of a partition that must keep a form, by gradient steps on its parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from alphamp.solvers.momentum import select

_STAGES, _STEPS = 40, 12
_RATE = 0.04


def anneal_partition(
    parameters: Any,
    log_members: Callable[[Any], jax.Array],
    hard_members: Callable[[Any], jax.Array],
    costs: Callable[[jax.Array], jax.Array],
    p: jax.Array,
    temperatures: tuple[Any, Any],
) -> tuple[jax.Array, Any]:
    """Lower E[cost] - T H(cell | point) as T falls. Return the best hard partition, cost first.

    The three functions give (cells, points) arrays; `costs` takes the memberships. The parameters
    should be of order 1, and the temperature falls from the first of `temperatures` to the second.
    """
    schedule: Any = optax.cosine_decay_schedule(_RATE, _STAGES * _STEPS, 0.05)
    optimiser = optax.adam(schedule, b2=0.99)

    def free_energy(parameters: Any, temperature: jax.Array) -> jax.Array:
        logs = log_members(parameters)
        members = jnp.exp(logs)
        return (members * (costs(lax.stop_gradient(members)) + temperature * logs) * p).sum()

    def stage(carry: tuple, temperature: jax.Array) -> tuple:
        def step(_: Any, state: tuple) -> tuple:
            updates, memory = optimiser.update(
                jax.grad(free_energy)(state[0], temperature), state[1]
            )
            return optax.apply_updates(state[0], updates), memory

        best, state = carry
        members = hard_members(state[0])
        cost = (members * costs(members) * p).sum()
        # On a tie the earlier, softer partition has the wider margins.
        best = select(cost < best[0], (cost, state[0]), best)
        return (best, lax.fori_loop(0, _STEPS, step, state)), None

    first = (jnp.array(jnp.inf, p.dtype), parameters), (parameters, optimiser.init(parameters))
    (best, _), _ = lax.scan(stage, first, jnp.geomspace(*temperatures, _STAGES, dtype=p.dtype))
    return best
