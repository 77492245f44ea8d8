"""The engine on a stack: hide the padding going in, and coming out."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from alphamp.discrete import engine
from alphamp.discrete.engine import Outcome, Solver
from alphamp.discrete.form import Messages
from alphamp.discrete.potentials import Alphas
from alphamp.graph.stacked import Stack


@functools.partial(jax.jit, static_argnames="throw")
def run_stack(
    stack: Stack,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    start: Messages | None,
    throw: bool,
) -> Outcome:
    if stack.batch_shape:
        alpha_axes = jax.tree.map(lambda alpha: 0 if alpha.ndim else None, alphas)
        member = functools.partial(run_stack, throw=throw)
        return jax.vmap(member, (0, alpha_axes, None, None, 0))(
            stack, alphas, temperature, solver, start
        )

    real = stack.mask
    if isinstance(alphas, tuple):
        alphas = tuple(
            jnp.where(group.mask, alpha, 1) if alpha.ndim else alpha
            for group, alpha in zip(stack.groups, alphas, strict=True)
        )
    # The extra variable is the one that padded factors join.
    unary = jnp.pad(jnp.where(real[:, None], stack.unary, 0), [(0, 1), (0, 0)])
    operands = (stack.plan.layout, unary, stack.solver_tables)
    outcome = engine.run(*operands, alphas, temperature, solver, start, throw)
    return outcome._replace(
        marginals=jnp.where(real[:, None], outcome.marginals[:-1], 0),
        log_marginals=jnp.where(real[:, None], outcome.log_marginals[:-1], -jnp.inf),
        local_log_z=jnp.where(real, outcome.local_log_z[:-1], 0),
    )
