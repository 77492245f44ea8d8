"""Finding the messages in one form, and reading off the answer."""

import functools

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Form, Messages
from alphamp.discrete.log_form import LogForm
from alphamp.discrete.outcome import Answer, Outcome, Verdict, reported
from alphamp.discrete.trees.forests import exact_messages, two_passes
from alphamp.graph.layout import Layout
from alphamp.graph.schedule import Schedule
from alphamp.numerics.primitives import stationary
from alphamp.numerics.sentinels import DEAD, is_dead
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

Solver = Converge | Unroll


def message_shapes(layout: Layout) -> list[tuple[int, ...]]:
    shapes = [
        (c.wiring.variable_of_row.shape[-1], c.width) for c in layout.classes[: layout.linked]
    ]
    return [shape if layout.rows.state_axis else shape[::-1] for shape in shapes]


def pass_twice(form: Form, solver: Solver, schedule: Schedule, shape: tuple[int, ...]) -> Outcome:
    messages = exact_messages(form, schedule)
    answer = _read_off(form, messages, tuple(map(stationary, messages)), shape)
    return reported(answer, _verdict(form, solver, answer))


def iterate(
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
