"""Belief propagation's fixed point on a forest, and its derivatives, each in two passes.

The derivatives are implicit. On a forest their linear system is triangular in the order of the
schedule, and so is its transpose, so one more visit solves either exactly.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.exponential_form import ExponentialForm
from alphamp.discrete.form import Form, Messages
from alphamp.discrete.log_form import LogForm
from alphamp.discrete.trees.visits import Rule, Weights, visit
from alphamp.factors import dense
from alphamp.graph.layout import Block
from alphamp.graph.schedule import Schedule
from alphamp.numerics.elementary import exp, log
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, is_dead
from alphamp.solvers.converge import kept
from alphamp.solvers.implicit import parameter_slope

Slots = Sequence[jax.Array]


def two_passes(form: Form, schedule: Schedule, wanted: Any = True) -> Messages:
    """The exact messages at alpha = 1, without derivatives; zeros unless `wanted`."""
    form = lax.stop_gradient(form)
    weights, update = _kernel(form)
    potentials = form.potentials
    return kept(visit(update, potentials.layout, schedule, weights, potentials.unary, (), wanted))


def exact_messages(form: Form, schedule: Schedule) -> Messages:
    """`two_passes`, differentiable to any order."""
    return _differentiable(form, two_passes(form, schedule), schedule)


def _kernel(form: Form) -> tuple[Weights, Rule]:
    if isinstance(form, LogForm):
        return form.exponents, functools.partial(_update, dense.log_sum_product)
    assert isinstance(form, ExponentialForm)
    layout = form.potentials.layout
    weights = tuple(
        dense.arrange(table, block.widths, block.runs, layout.rows)
        for block, table in zip(layout.blocks, form.tables, strict=True)
    )
    return weights, functools.partial(_update, _in_probabilities)


def _in_probabilities(weights: jax.Array, inputs: Slots, rows: Rows) -> jax.Array:
    return log(materialise(dense.sum_product(weights, [materialise(exp(x)) for x in inputs], rows)))


def _update(
    contract: Callable, block: Block, rows: Rows, weights: Slots, cavities: Slots
) -> list[jax.Array]:
    """The message to each slot, from the cavities of the others."""

    def peaked(x: jax.Array) -> jax.Array:
        return jnp.where(is_dead(x), DEAD, rows.peak_at_zero(x))

    cavities, count = list(map(peaked, cavities)), cavities[0].shape[rows.row_axis]
    messages = []
    for run, own in zip(block.runs, weights, strict=True):
        joined = peaked(materialise(contract(own, dense.inputs_of(run, cavities, rows), rows)))
        messages += [rows.part(joined, k * count, count) for k in range(len(run))]
    return messages


@eqx.filter_custom_jvp
def _differentiable(form: Form, messages: Messages, schedule: Schedule) -> Messages:
    return messages


@_differentiable.def_jvp
def _differentiable_jvp(primals: tuple, tangents: tuple) -> tuple[Messages, Messages]:
    form, _, schedule = primals
    # Going through the function again gives the messages the derivative that second order needs.
    messages = _differentiable(*primals)
    if not jax.tree.leaves(tangents[0]) or not messages:
        return messages, jax.tree.map(jnp.zeros_like, messages)
    source = parameter_slope(form, tangents[0], messages)
    jacobian = jax.linearize(form.update, messages)[1]

    potentials, (weights, update) = form.potentials, _kernel(form)
    layout = potentials.layout
    point = tuple(form.cavities(potentials.beliefs(messages), messages))

    def solved(rule: Callable, target: Messages) -> Messages:
        nothing = jax.tree.map(jnp.zeros_like, potentials.unary)
        return visit(rule, layout, schedule, weights, nothing, (point, target))

    def push(block: Block, rows: Rows, own: Slots, *by_slot: Slots) -> Slots:
        cavities, at, target = by_slot
        _, moved = jax.jvp(functools.partial(update, block, rows, own), (at,), (cavities,))
        return jax.tree.map(jnp.add, moved, target)

    def pull(block: Block, rows: Rows, own: Slots, *by_slot: Slots) -> Slots:
        cavities, at, target = by_slot
        _, transposed = jax.vjp(functools.partial(update, block, rows, own), at)
        return transposed(jax.tree.map(jnp.add, cavities, target))[0]

    def solve_transposed(_: Callable, target: Messages) -> Messages:
        """The visit finds the cotangents of the cavities, which then pass to the other factors."""
        pulled = solved(pull, target)
        wirings = (state_class.wiring for state_class in layout.classes)
        axis = layout.rows.row_axis
        return tuple(
            b + wiring.spread(wiring.collect(x, axis), axis) - x
            for b, x, wiring in zip(target, pulled, wirings, strict=False)
        )

    return messages, lax.custom_linear_solve(
        lambda v: jax.tree.map(jnp.subtract, v, jacobian(v)),
        source,
        lambda _, target: solved(push, target),
        solve_transposed,
    )
