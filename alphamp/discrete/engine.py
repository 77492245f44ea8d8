"""One solve: choose the method, the layout and the arithmetic."""

import functools
import math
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
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.potentials import Alphas, Potentials
from alphamp.discrete.preparation import prepare
from alphamp.discrete.solving import Solver, iterate, message_shapes, pass_twice
from alphamp.discrete.trees.smoothing import smooth
from alphamp.discrete.warm_start import WarmStart
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.layout import Layout
from alphamp.graph.model import Compiled, DiscreteModel
from alphamp.graph.paths import is_chain
from alphamp.graph.schedule import Schedule, forest_schedule
from alphamp.graph.sided import Reordering, sided_layout
from alphamp.graph.stacked import Stack
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.means import SMALL_ALPHA
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import for_all_members, is_traced
from alphamp.solvers.converge import Converge

# With more numbers in its messages or entries in its tables, a repeated call would feel what the
# quick code generator loses.
_FEW_NUMBERS, _FEW_ENTRIES = 10_000, 1_000_000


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
    sided = _sided_layout(model, solver)
    is_ample = sided is None and bool(model.plan.layout.kinds) and _is_ample(alphas)

    def solve(model: DiscreteModel, alphas: Alphas, start: Any, schedule: Any) -> Outcome:
        layout, order = sided or (model.plan.layout, None)
        colours = model.colours if is_iterated and sided is None else None
        operands = model.compiled_in(layout), colours, order, alphas, temperature, start
        potentials, messages, fits = _prepare(*operands, is_ample)
        potentials = with_fields(potentials, layout=layout)
        # Where the choice of form is already known, only that form is compiled.
        exponential = exponential_form.may_fit(potentials) and (
            None if is_traced(fits) else bool(fits)
        )
        operands = potentials, fits, solver, messages, schedule, order
        return _solve(*operands, model.full_unary.shape, exponential, throw)

    for _ in model.batch_shape:
        alpha_axes = jax.tree.map(lambda alpha: 0 if jnp.ndim(alpha) else None, alphas)
        solve = jax.vmap(solve, (0, alpha_axes, 0, 0))
    return solve(model, alphas, start, schedule)


def check_powers(model: DiscreteModel, alphas: Alphas, temperature: Any) -> None:
    if isinstance(model, FactorGraph) and not model.structure.has_kinds:
        return
    for number in range(len(model.groups)):
        if (kind := model.kind_of(number)) is not None:
            kind.check_power(alphas[number] if isinstance(alphas, tuple) else alphas, temperature)


def _sided_layout(model: DiscreteModel, solver: Solver) -> tuple[Layout, Reordering] | None:
    may_alternate = isinstance(solver, Converge) and solver.schedule != "parallel"
    return sided_layout(model.structure) if may_alternate and type(model) is FactorGraph else None


def _may_be_one(alphas: Alphas) -> bool:
    return all(is_traced(a) or (np.asarray(a) == 1).all() for a in jax.tree.leaves(alphas))


def _is_ample(alphas: Alphas) -> bool:
    leaves = jax.tree.leaves(alphas)
    return not is_traced(leaves) and all((np.asarray(a) >= SMALL_ALPHA).all() for a in leaves)


def _is_small(first: Compiled | Potentials, *_: Any) -> bool:
    layout = first.layout
    entries = sum(block.size * math.prod(block.widths) for block in layout.blocks)
    return sum(map(math.prod, message_shapes(layout))) < _FEW_NUMBERS and entries < _FEW_ENTRIES


@functools.partial(quick_jit, is_small=_is_small, static_argnums=6)
def _prepare(
    compiled: Compiled,
    colours: Any,
    order: Reordering | None,
    alphas: Alphas,
    temperature: Any,
    start: WarmStart | None,
    is_ample: bool,
) -> tuple[Potentials, Messages | None, jax.Array]:
    # Inside a user's jit these may be constants, which XLA would fold in its slow interpreter.
    compiled, colours, order = lax.optimization_barrier((compiled, colours, order))
    if isinstance(alphas, tuple):
        alphas = compiled.real_alphas(alphas)
    potentials = prepare(*compiled.operands(), alphas, temperature, is_ample)
    potentials = potentials if colours is None else potentials.coloured(colours)
    messages = None if start is None else start.for_model(compiled, potentials)
    if messages is not None and order is not None:
        messages = order.to_sides(compiled.layout, messages)
    fits = exponential_form.fits(*lax.stop_gradient((potentials, messages)))
    # The caller has the layout, which as a result would be copied.
    return with_fields(potentials, layout=None), messages, for_all_members(fits)


@functools.partial(quick_jit, is_small=_is_small, static_argnums=(6, 7, 8))
def _solve(
    potentials: Potentials,
    fits: jax.Array,
    solver: Solver,
    start: Messages | None,
    schedule: Schedule | None,
    order: Reordering | None,
    shape: tuple[int, ...],
    exponential: bool | None,
    throw: bool,
) -> Outcome:
    """`schedule` is given for a forest under `Converge`, where alpha is 1 or may turn out to be."""
    layout, order = lax.optimization_barrier((potentials.layout, order))
    potentials = with_fields(potentials, layout=layout)
    is_direct = schedule is not None and not potentials.alphas

    def solve_in(form: Form) -> Outcome:
        if schedule is not None and is_direct:
            return pass_twice(form, solver, schedule, shape)
        return iterate(form, solver, start, schedule, shape, throw)

    def fast() -> Outcome:
        in_odds = exponential_form.has_odds(potentials) and not is_direct
        return solve_in((OddsForm if in_odds else ExponentialForm)(potentials))

    def careful() -> Outcome:
        return solve_in(LogForm(potentials))

    if exponential is None:
        outcome = lax.cond(fits, solver.economical(fast, False), solver.economical(careful, True))
    else:
        outcome = solver.economical(fast if exponential else careful, False)()
    if order is None:
        return outcome
    return outcome._replace(messages=order.to_plain(layout, outcome.messages))
