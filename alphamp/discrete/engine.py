"""One solve: choose the method and the arithmetic, find the messages, and read off the answer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete import exponential_form
from alphamp.discrete.exponential_form import ExponentialForm
from alphamp.discrete.form import Form, Messages
from alphamp.discrete.log_form import LogForm
from alphamp.discrete.odds_form import OddsForm
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.potentials import Alphas, Potentials, prepare
from alphamp.discrete.trees.forests import exact_messages, two_passes
from alphamp.discrete.trees.smoothing import smooth
from alphamp.discrete.warm_start import WarmStart
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.layout import Layout
from alphamp.graph.model import Compiled, DiscreteModel
from alphamp.graph.paths import is_chain
from alphamp.graph.planning import SidedPlan, sided_plan
from alphamp.graph.schedule import Schedule, forest_schedule
from alphamp.graph.stacked import Stack
from alphamp.graph.wiring import take
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.means import SMALL_ALPHA
from alphamp.numerics.primitives import for_all_members, is_traced, stationary
from alphamp.numerics.sentinels import DEAD, is_dead
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

Solver = Converge | Unroll


def run(
    model: DiscreteModel,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    start: WarmStart | None,
    throw: bool,
) -> Outcome:
    """Solve a model, or each member of a stack. `throw` concerns only a backward solve."""
    check_powers(model, alphas, temperature)
    schedule = None
    if isinstance(solver, Converge) and _may_be_one(alphas):
        is_one = not is_traced(alphas)
        if is_one and isinstance(model, FactorGraph) and is_chain(model.structure):
            return smooth(model, temperature, solver)
        schedule = model.schedule if isinstance(model, Stack) else forest_schedule(model.structure)
        if is_one and schedule is not None:
            alphas = start = None

    is_iterated = isinstance(solver, Converge) and (schedule is None or alphas is not None)
    sided = _sided_plan(model, solver)
    is_ample = sided is None and bool(model.plan.layout.kinds) and _is_ample(alphas)

    def solve(model: DiscreteModel, alphas: Alphas, start: Any, schedule: Any) -> Outcome:
        if sided is None:
            compiled, colours, rows = model.compiled(), model.colours if is_iterated else None, None
        else:
            compiled = Compiled(sided.layout, model.full_unary, model.tables)
            colours, rows = None, sided.rows
        operands = compiled, colours, rows, alphas, temperature, start
        potentials, messages, fits = _prepare(*operands, is_ample)
        # Where the choice of form is already known, only that form is compiled.
        exponential = exponential_form.may_fit(potentials) and (
            None if is_traced(fits) else bool(fits)
        )
        operands = potentials, fits, solver, messages, schedule, rows
        return _solve(*operands, model.full_unary.shape, exponential, throw)

    for _ in model.batch_shape:
        alpha_axes = jax.tree.map(lambda alpha: 0 if jnp.ndim(alpha) else None, alphas)
        solve = jax.vmap(solve, (0, alpha_axes, 0, 0))
    return solve(model, alphas, start, schedule)


def check_powers(model: DiscreteModel, alphas: Alphas, temperature: Any) -> None:
    for number in range(len(model.groups)):
        if (kind := model.kind_of(number)) is not None:
            kind.check_power(alphas[number] if isinstance(alphas, tuple) else alphas, temperature)


def _sided_plan(model: DiscreteModel, solver: Solver) -> SidedPlan | None:
    may_alternate = isinstance(solver, Converge) and solver.schedule != "parallel"
    return sided_plan(model.structure) if may_alternate and type(model) is FactorGraph else None


def _may_be_one(alphas: Alphas) -> bool:
    return all(is_traced(a) or (np.asarray(a) == 1).all() for a in jax.tree.leaves(alphas))


def _is_ample(alphas: Alphas) -> bool:
    leaves = jax.tree.leaves(alphas)
    return not is_traced(leaves) and all((np.asarray(a) >= SMALL_ALPHA).all() for a in leaves)


@functools.partial(quick_jit, static_argnums=6)
def _prepare(
    compiled: Compiled,
    colours: Any,
    sided_rows: Any,
    alphas: Alphas,
    temperature: Any,
    start: WarmStart | None,
    is_ample: bool,
) -> tuple[Potentials, Messages | None, jax.Array]:
    # Inside a user's jit these may be constants, which XLA would fold in its slow interpreter.
    compiled, colours = lax.optimization_barrier((compiled, colours))
    if isinstance(alphas, tuple):
        alphas = compiled.real_alphas(alphas)
    potentials = prepare(*compiled.operands(), alphas, temperature, is_ample)
    potentials = potentials if colours is None else potentials.coloured(colours)
    messages = None if start is None else start.for_model(compiled, potentials)
    if messages is not None and sided_rows is not None:
        messages = _by_sides(compiled.layout, sided_rows, *messages)
    fits = exponential_form.fits(*lax.stop_gradient((potentials, messages)))
    return potentials, messages, for_all_members(fits)


@functools.partial(quick_jit, static_argnames=("shape", "exponential", "throw"))
def _solve(
    potentials: Potentials,
    fits: jax.Array,
    solver: Solver,
    start: Messages | None,
    schedule: Schedule | None,
    sided_rows: Any,
    shape: tuple[int, ...],
    exponential: bool | None,
    throw: bool,
) -> Outcome:
    """`schedule` is given for a forest under `Converge`, where alpha is 1 or may turn out to be."""
    is_direct = schedule is not None and not potentials.alphas

    def solve_in(form: Form) -> Outcome:
        if schedule is not None and is_direct:
            return _pass_twice(form, solver, schedule, shape)
        return _iterate(form, solver, start, schedule, shape, throw)

    def fast() -> Outcome:
        in_odds = exponential_form.has_odds(potentials) and not is_direct
        return solve_in((OddsForm if in_odds else ExponentialForm)(potentials))

    def careful() -> Outcome:
        return solve_in(LogForm(potentials))

    if exponential is None:
        outcome = lax.cond(fits, solver.economical(fast, False), solver.economical(careful, True))
    else:
        outcome = solver.economical(fast if exponential else careful, False)()
    if sided_rows is None:
        return outcome
    # Messages leave in the plain plan's order, whichever solver found them.
    rows = potentials.layout.rows
    return outcome._replace(
        messages=(take(rows.join(outcome.messages), sided_rows, rows.row_axis),)
    )


def _by_sides(layout: Layout, sided_rows: jax.Array, messages: jax.Array) -> Messages:
    rows, half = layout.rows, len(sided_rows) // 2
    plain_rows = jnp.zeros_like(sided_rows).at[sided_rows].set(lax.iota(jnp.int32, 2 * half))
    return tuple(take(messages, own, rows.row_axis) for own in plain_rows.reshape(2, half))


def message_shapes(layout: Layout) -> list[tuple[int, ...]]:
    shapes = [
        (c.wiring.variable_of_row.shape[-1], c.width) for c in layout.classes[: layout.linked]
    ]
    return [shape if layout.rows.state_axis else shape[::-1] for shape in shapes]


def _pass_twice(form: Form, solver: Solver, schedule: Schedule, shape: tuple[int, ...]) -> Outcome:
    messages = exact_messages(form, schedule)
    answer = _read_off(form, messages, tuple(map(stationary, messages)), shape)
    return reported(answer, _verdict(form, solver, answer))


def _iterate(
    form: Form,
    solver: Solver,
    start: Messages | None,
    schedule: Schedule | None,
    shape: tuple[int, ...],
    throw: bool,
) -> Outcome:
    potentials, layout = form.potentials, form.potentials.layout
    dtype = potentials.rounding.dtype
    if start is None:
        start = tuple(jnp.zeros(size, dtype) for size in message_shapes(layout))
    messages = tuple(m.astype(dtype) for m in start)
    if schedule is not None:
        # A traced alpha that is 1 starts at the fixed point, and keeps its derivative.
        exact = two_passes(form, schedule, wanted=potentials.is_bp)
        messages = jax.tree.map(functools.partial(jnp.where, potentials.is_bp), exact, messages)
    solution = solver.solve(form, form.enter(messages), throw)
    answer = _read_off(form, form.leave(solution.x), form.leave(solution.stationary_x), shape)
    verdict = _verdict(form, solver, answer)._replace(
        failed=solution.failed,
        converged=solution.converged,
        steps=solution.steps,
        residual=solution.residual,
        is_exact_if_converged=potentials.is_bp & (layout.forest_steps > 0),
    )
    return reported(answer, verdict)


def _read_off(
    form: Form, messages: Messages, stationary_messages: Messages, shape: tuple[int, ...]
) -> Answer:
    layout = form.potentials.layout
    local_log_z = form.local_log_z(stationary_messages)
    by_class, _ = form.normalised_beliefs(messages)
    log_marginals = layout.rows.oriented(layout.join_variables(by_class, shape[-1], DEAD))
    log_marginals = layout.visible(log_marginals, DEAD).reshape(shape)
    return Answer(
        jnp.exp(log_marginals),
        log_marginals,
        local_log_z.sum(),
        layout.visible(local_log_z, 0).reshape(shape[:-1]),
        messages,
    )


def _verdict(form: Form, solver: Solver, answer: Answer) -> Verdict:
    potentials = form.potentials
    # The other forms cannot kill a state.
    is_emptied = is_dead(answer.log_z) if isinstance(form, LogForm) else False
    return Verdict(
        is_valid=potentials.is_valid & solver.is_valid(),
        is_impossible=potentials.is_hopeless | (is_emptied & ~potentials.has_nonpositive_alpha),
        lacks_support=is_emptied,
    )
