"""The order in which a forest's factors speak: toward the roots, deepest first, and then back."""

import functools

import equinox as eqx
import jax
import numpy as np

from alphamp.graph.colouring import depths
from alphamp.graph.incidence import Incidence
from alphamp.graph.layout import Indices, Layout
from alphamp.graph.planning import plan
from alphamp.graph.structure import Structure

NEVER = np.iinfo(np.int32).max


class Turns(eqx.Module):
    """A block's turns, two a factor, in order of time. One more at time `NEVER` ends them.

    Turns that have the same time do not depend on each other. The shapes do not depend on depth.
    """

    time: Indices
    factor: Indices
    sends: Indices  # (turns, arity): the slots whose messages the turn computes
    # About how many turns have each time, in coarse steps. None in a stack, where it would differ
    # from batch to batch, and each value would be a compilation.
    breadth: int | None = eqx.field(static=True)


Schedule = tuple[Turns, ...]


@functools.lru_cache(maxsize=64)
def forest_schedule(structure: Structure) -> Schedule | None:
    if not structure.is_forest or structure.contracted:
        return None
    with jax.ensure_compile_time_eval():
        return jax.device_put(schedule_of(plan(structure).layout, structure.states))


def schedule_of(layout: Layout, states: Indices) -> Schedule:
    """For a forest with (variables,) state counts, or a stack with (members, variables)."""
    if not layout.blocks:
        return ()
    counts = np.atleast_2d(states)
    first_of_member = counts.shape[1] * np.arange(len(counts))[:, None]
    variable_of_row = []
    for state_class in layout.classes[: layout.linked]:
        own = np.asarray(state_class.wiring.variable_of_row)
        own = own if state_class.members is None else np.asarray(state_class.members)[own]
        variable_of_row.append(first_of_member + own)
    scopes = [
        np.stack([variable_of_row[c][:, start : start + b.size] for c, start in b.slots], axis=-1)
        for b in layout.blocks
    ]
    # A variable with one state has nothing to hear, and may lie on a cycle.
    linked = [counts.ravel()[scope] > 1 for scope in scopes]
    matrix = Incidence.of(scopes, counts.ravel()).matrix()
    # How many factors lie between each variable and the first variable of its tree.
    depth = depths(matrix + matrix.T)[: counts.size].astype(np.int32) // 2
    levels = int(depth.max())
    is_stack = states.ndim > 1
    return tuple(
        _turns(depth[scope], links, levels, is_stack)
        for scope, links in zip(scopes, linked, strict=True)
    )


def _turns(depth: np.ndarray, linked: np.ndarray, levels: int, is_stack: bool) -> Turns:
    """From (members, factors, arity) depths of the variables. A factor's parent is the highest."""
    size = depth.shape[1]
    level = np.where(linked, depth, levels).min(axis=-1)
    to_parent = linked & (depth == level[..., None])
    sends = np.concatenate([to_parent, linked & ~to_parent, np.zeros_like(linked[:, :1])], axis=1)
    time = np.concatenate([-1 - level, level, level[:, :1]], axis=1)
    time = np.where(sends.any(axis=-1), time, NEVER).astype(np.int32)
    order = np.argsort(time, axis=1, kind="stable")
    member = np.arange(len(order))[:, None] if is_stack else 0
    order = order if is_stack else order[0]
    breadth = None if is_stack else 4 ** ((size // max(levels, 1)).bit_length() // 2)
    return Turns(
        time[member, order], (order % size).astype(np.int32), sends[member, order], breadth
    )
