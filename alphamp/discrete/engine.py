"""One solve: choose the arithmetic form, iterate, and read the answer off the messages."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete import exponential_form
from alphamp.discrete.exponential_form import ExponentialForm, OddsForm
from alphamp.discrete.form import Form, Messages
from alphamp.discrete.log_form import LogForm
from alphamp.discrete.potentials import Alphas, Potentials, prepare
from alphamp.discrete.warm_start import WarmStart
from alphamp.graph.layout import Layout
from alphamp.graph.model import Compiled, DiscreteModel
from alphamp.numerics.primitives import for_all_members, is_traced
from alphamp.numerics.sentinels import DEAD, dead_to_minus_infinity, is_dead
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll

Solver = Converge | Unroll


class Outcome(NamedTuple):
    marginals: jax.Array
    log_marginals: jax.Array
    log_z: jax.Array
    local_log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    is_exact: jax.Array
    messages: Messages


def run(
    model: DiscreteModel,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    start: WarmStart | None,
    throw: bool,
) -> Outcome:
    """Solve a model, or each member of a stack. `throw` concerns only a backward solve."""
    if model.batch_shape:
        alpha_axes = jax.tree.map(lambda alpha: 0 if jnp.ndim(alpha) else None, alphas)
        member = functools.partial(run, temperature=temperature, solver=solver, throw=throw)
        return jax.vmap(lambda m, a, s: member(m, a, start=s), (0, alpha_axes, 0))(
            model, alphas, start
        )
    potentials, messages, fits = _prepare(model.compiled(), alphas, temperature, start)
    # Where the choice of form is already known, only that form is compiled.
    exponential = None if is_traced(fits) else bool(fits)
    return _solve(potentials, fits, solver, messages, model.full_unary.shape, exponential, throw)


@jax.jit
def _prepare(
    compiled: Compiled, alphas: Alphas, temperature: Any, start: WarmStart | None
) -> tuple[Potentials, Messages | None, jax.Array]:
    # Inside a user's jit these may be constants, which XLA would fold in its slow interpreter.
    compiled = lax.optimization_barrier(compiled)
    if isinstance(alphas, tuple):
        alphas = compiled.real_alphas(alphas)
    potentials = prepare(*compiled.operands(), alphas, temperature)
    messages = None if start is None else start.for_model(compiled, potentials)
    fits = exponential_form.fits(*lax.stop_gradient((potentials, messages)))
    return potentials, messages, for_all_members(fits)


@functools.partial(jax.jit, static_argnames=("shape", "exponential", "throw"))
def _solve(
    potentials: Potentials,
    fits: jax.Array,
    solver: Solver,
    start: Messages | None,
    shape: tuple[int, ...],
    exponential: bool | None,
    throw: bool,
) -> Outcome:
    def fast() -> Outcome:
        form = (OddsForm if OddsForm.suits(potentials) else ExponentialForm)(potentials)
        return _solve_in(form, solver, start, shape, throw)

    def careful() -> Outcome:
        return _solve_in(LogForm(potentials), solver, start, shape, throw)

    if exponential is None:
        return lax.cond(fits, solver.economical(fast, False), solver.economical(careful, True))
    return solver.economical(fast if exponential else careful, False)()


def message_shapes(layout: Layout) -> list[tuple[int, ...]]:
    shapes = [
        (c.wiring.variable_of_row.shape[-1], c.width) for c in layout.classes[: layout.linked]
    ]
    return [shape if layout.rows.state_axis else shape[::-1] for shape in shapes]


def _solve_in(
    form: Form, solver: Solver, start: Messages | None, shape: tuple[int, ...], throw: bool
) -> Outcome:
    potentials, layout = form.potentials, form.potentials.layout
    dtype = potentials.rounding.dtype
    if start is None:
        start = tuple(jnp.zeros(size, dtype) for size in message_shapes(layout))
    solution = solver.solve(form, form.enter(tuple(m.astype(dtype) for m in start)), throw)
    messages = form.leave(solution.x)
    local_log_z = form.local_log_z(form.leave(solution.stationary_x))
    log_z = local_log_z.sum()
    by_class, _ = form.normalised_beliefs(messages)
    log_marginals = layout.rows.oriented(layout.join_variables(by_class, shape[-1], DEAD))
    log_marginals = layout.visible(log_marginals, DEAD).reshape(shape)

    invalid = ~(potentials.is_valid & solver.is_valid())
    status = jnp.where(solution.failed, Status.NOT_CONVERGED, Status.OK)
    if isinstance(form, LogForm):  # the other forms cannot kill a state
        emptied = jnp.where(
            potentials.has_nonpositive_alpha, Status.NO_SUPPORT, Status.IMPOSSIBLE_EVIDENCE
        )
        status = jnp.where(is_dead(log_z), emptied, status)
    status = jnp.where(potentials.is_hopeless, Status.IMPOSSIBLE_EVIDENCE, status)
    status = jnp.where(invalid, Status.INVALID_INPUT, status).astype(jnp.int32)

    answered = status <= Status.NOT_CONVERGED

    def reported(value: jax.Array, otherwise: Any) -> jax.Array:
        return jnp.where(
            status == Status.OK, value, jnp.where(answered, lax.stop_gradient(value), otherwise)
        )

    log_marginals = reported(log_marginals, DEAD)
    converged = solution.converged & answered
    no_log_z = jnp.where(invalid, jnp.nan, -jnp.inf)
    return Outcome(
        marginals=jnp.exp(log_marginals),
        log_marginals=dead_to_minus_infinity(log_marginals),
        log_z=reported(log_z, no_log_z),
        local_log_z=reported(layout.visible(local_log_z, 0).reshape(shape[:-1]), no_log_z),
        status=status,
        converged=converged,
        steps=jnp.where(invalid, 0, solution.steps),
        residual=solution.residual.astype(dtype),
        is_exact=converged & potentials.is_bp & (layout.forest_steps > 0),
        messages=tuple(reported(m, 0) for m in messages),
    )
