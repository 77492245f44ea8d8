"""One loop that visits a forest's factors in the order of its schedule, a few at a time.

Each message is written once, and added to its variable's belief. What a factor computes from its
cavities is the caller's, so the same loop finds the messages, their tangents and their cotangents.
It is never differentiated, so it can run for as long as the data say and update in place.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.form import Messages
from alphamp.graph.layout import Block, Layout
from alphamp.graph.schedule import NEVER, Schedule, Turns
from alphamp.graph.wiring import take
from alphamp.numerics.chunks import lanes_of
from alphamp.numerics.fetching import on_one_thread
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows

Weights = tuple[tuple[jax.Array, ...], ...]  # by block and run, as `dense.arrange` makes them
# (block, rows, weights by run, cavities by slot, *more arrays by slot) -> messages by slot
Rule = Callable[..., Sequence[jax.Array]]

# In table entries: what one step of the loop costs, and what a factor costs besides its table.
_STEP_COST = 4096
_FACTOR_COST = 60
_MOST_STEP_WORK = 16 * _STEP_COST
# Beliefs are kept in two parts. Multiples of this add up exactly, so a hub keeps its digits.
_GRAIN = 1 / 16


def visit(
    rule: Rule,
    layout: Layout,
    schedule: Schedule,
    weights: Weights,
    unary: Sequence[jax.Array],
    extras: Sequence[Messages] = (),
    wanted: Any = True,
) -> Messages:
    """The messages for which each equals `rule` of the other slots' cavities.

    `extras` are shaped like messages, and `rule` gets its own rows of each. If `wanted` is false
    the result is zero, at no cost.
    """
    rows, classes = layout.rows, layout.classes[: layout.linked]
    if not classes:
        return ()
    variables = [c.wiring.variable_of_row for c in classes]
    unary = [rows.oriented(u) for u in unary[: len(classes)]]
    shapes = [
        jax.ShapeDtypeStruct((len(v), u.shape[1]), u.dtype)
        for v, u in zip(variables, unary, strict=True)
    ]
    # Only the blocks' static fields are read, and their arrays may be tracers.
    blocks = jax.tree.map(lambda _: None, layout.blocks)
    by_row = jax.tree.map(lambda w: jnp.moveaxis(w, 1 + rows.row_axis, 0), weights)
    # Inside a user's jit it is a constant, which XLA would fold in its slow interpreter.
    schedule = lax.optimization_barrier(schedule)
    data = _Data(schedule, variables, by_row, unary, jax.tree.map(rows.oriented, extras), wanted)
    found = lanewise(functools.partial(_run, rule, blocks), [data], shapes)
    return tuple(map(rows.oriented, found))


class _Data(NamedTuple):
    """Rows come first and lanes last."""

    schedule: Schedule
    variables: Sequence[jax.Array]
    weights: Weights
    unary: Sequence[jax.Array]
    extras: Sequence[Messages]
    wanted: jax.Array


class _Interleaved(NamedTuple):
    """The members' rows in one array, so that a gather or a scatter moves whole rows."""

    values: jax.Array
    lanes: int

    @classmethod
    def of(cls, x: jax.Array) -> "_Interleaved":
        return cls(materialise(lax.collapse(jnp.moveaxis(x, -1, 1), 0, 2)), x.shape[-1])

    def places(self, rows: jax.Array) -> jax.Array:
        return rows * self.lanes + jnp.arange(self.lanes, dtype=rows.dtype)

    def at(self, rows: jax.Array) -> jax.Array:
        """For (.., lanes) row numbers."""
        return on_one_thread(take(self.values, self.places(rows), 0), self.values)


def _run(rule: Rule, blocks: Sequence[Block], data: _Data) -> list[jax.Array]:
    lanes = lanes_of(data)
    orders = lanes_of((data.schedule, data.wanted))
    sizes = [len(u) for u in data.unary]

    def fresh(unary: jax.Array, variables: jax.Array) -> jax.Array:
        """A class's coarse beliefs, then its fine ones, then its messages."""
        unary = jnp.broadcast_to(unary, (*unary.shape[:-1], lanes))
        padding = [(len(unary), len(variables)), (0, 0), (0, 0)]
        return _Interleaved.of(jnp.pad(unary, padding)).values

    tasks = [_tasks(b, t, data.variables) for b, t in zip(blocks, data.schedule, strict=True)]
    weights, extras = jax.tree.map(_Interleaved.of, (data.weights, data.extras))
    breadths = [_breadth(b, t, lanes) for b, t in zip(blocks, data.schedule, strict=True)]

    def upcoming(cursors: Sequence[jax.Array]) -> list[jax.Array]:
        return [
            own.at(jnp.minimum(cursor + jnp.arange(breadth, dtype=jnp.int32)[:, None], 2 * b.size))
            for b, own, cursor, breadth in zip(blocks, tasks, cursors, breadths, strict=True)
        ]

    def earliest(windows: Sequence[jax.Array]) -> jax.Array:
        return functools.reduce(jnp.minimum, [window[0, :, 0] for window in windows])

    def step(state: tuple) -> tuple:
        buffers, cursors, windows = state
        now, advanced = earliest(windows), []
        for block, own, cursor, window in zip(blocks, weights, cursors, windows, strict=True):
            due = (window[..., 0] == now) & (now < NEVER)
            advanced.append(cursor + due.sum(axis=0, dtype=jnp.int32))
            window = jnp.broadcast_to(window, (len(window), lanes, window.shape[-1]))
            respond = functools.partial(_respond, rule, block, own, extras, window[..., 1])
            if len(blocks) > 1 and math.prod(block.widths) > _STEP_COST // 4:
                respond = functools.partial(lax.cond, due.any(), respond, list)
            buffers = _exchange(respond, block, window, due, buffers, sizes)
        return buffers, advanced, upcoming(advanced)

    wanted = jnp.broadcast_to(data.wanted, orders)
    cursors = [jnp.where(wanted, 0, 2 * block.size).astype(jnp.int32) for block in blocks]
    start = list(map(fresh, data.unary, data.variables)), cursors, upcoming(cursors)
    buffers, _, _ = lax.while_loop(lambda state: earliest(state[2]).min() < NEVER, step, start)
    return [
        jnp.moveaxis(buffer.reshape(-1, lanes, buffer.shape[1])[2 * size :], 1, -1)
        for buffer, size in zip(buffers, sizes, strict=True)
    ]


def _tasks(block: Block, turns: Turns, variables: Sequence[jax.Array]) -> _Interleaved:
    """A row a turn: its time and factor, each slot's variable, and whether each slot sends."""
    own = [_Interleaved.of(variables[c]).at(start + turns.factor) for c, start in block.slots]
    columns = jnp.stack(jnp.broadcast_arrays(turns.time, turns.factor, *own), axis=1)
    sends = jnp.broadcast_to(turns.sends, (*turns.sends.shape[:2], columns.shape[-1]))
    return _Interleaved.of(jnp.concatenate([columns, sends.astype(columns.dtype)], axis=1))


def _breadth(block: Block, turns: Turns, lanes: int) -> int:
    """How many turns a step takes. If fewer are due, the rest of the work is wasted."""
    work = lanes * (math.prod(block.widths) + _FACTOR_COST)
    if turns.breadth is None:
        return max(1, min(block.size, _STEP_COST // work))
    return max(1, min(block.size, turns.breadth, _MOST_STEP_WORK // work))


def _exchange(
    respond: Callable,
    block: Block,
    window: jax.Array,
    due: jax.Array,
    buffers: Sequence[jax.Array],
    sizes: Sequence[int],
) -> list[jax.Array]:
    """Read the cavities of a window of turns, and write what the due ones send."""
    arity, lanes, buffers = len(block.slots), window.shape[1], list(buffers)
    by_class: dict[int, list[int]] = {}
    for slot, (number, _) in enumerate(block.slots):
        by_class.setdefault(number, []).append(slot)

    places, cavities = {}, {}
    for number, slots in by_class.items():
        buffer, size = _Interleaved(buffers[number], lanes), sizes[number]
        variables = jnp.stack([window[..., 2 + slot] for slot in slots])
        own = jnp.stack([2 * size + block.slots[slot].start + window[..., 1] for slot in slots])
        places[number] = buffer.places(jnp.stack([variables, size + variables, own]))
        coarse, fine, sent = on_one_thread(take(buffer.values, places[number], 0), buffer.values)
        cavities.update(zip(slots, (coarse - sent) + fine, strict=True))

    messages = respond([cavities[slot] for slot in range(arity)])
    for number, slots in by_class.items():
        sending = jnp.stack([due & (window[..., 2 + arity + slot] > 0) for slot in slots])
        sent = jnp.where(sending[..., None], jnp.stack([messages[slot] for slot in slots]), 0)
        coarse = jnp.round(sent / _GRAIN) * _GRAIN
        buffers[number] = (
            buffers[number]
            .at[places[number]]
            .add(
                jnp.stack([coarse, sent - coarse, sent]),
                mode="promise_in_bounds",
                wrap_negative_indices=False,
            )
        )
    return buffers


def _respond(
    rule: Rule,
    block: Block,
    weights: Sequence[_Interleaved],
    extras: Sequence[Sequence[_Interleaved]],
    factors: jax.Array,
    cavities: Sequence[jax.Array],
) -> list[jax.Array]:
    """`rule` for (breadth, lanes) factors, between arrays of (breadth, lanes, states)."""
    rows = Rows(state_axis=0 if factors.size > max(block.widths) else 1)

    def as_rows(x: jax.Array) -> jax.Array:
        return materialise(rows.oriented(lax.collapse(x, 0, 2)))

    def of_run(run: Sequence[int], own: _Interleaved) -> jax.Array:
        if len(own.values) == 1:
            return jnp.moveaxis(own.values, 0, 1 + rows.row_axis)
        numbers = jnp.concatenate([k * block.size + factors for k in range(len(run))])
        is_shared = len(own.values) == own.lanes
        picked = lax.collapse(own.at(0 * numbers if is_shared else numbers), 0, 2)
        return materialise(jnp.moveaxis(picked, 0, 1 + rows.row_axis))

    more = [[as_rows(extra[c].at(start + factors)) for c, start in block.slots] for extra in extras]
    own_weights = list(map(of_run, block.runs, weights))
    messages = rule(block, rows, own_weights, list(map(as_rows, cavities)), *more)
    return [rows.oriented(m).reshape(*factors.shape, -1) for m in messages]
