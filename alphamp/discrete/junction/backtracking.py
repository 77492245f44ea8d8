"""Choosing states in the reverse order of their elimination, in NumPy or in JAX."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.junction.addresses import strides
from alphamp.discrete.junction.program import Program

_ENTRIES_AT_ONCE = 2**18


class _Choice(NamedTuple):
    """Where the two operands of the step that eliminated a variable lie."""

    variable: Any
    states: Any  # (K, 1, 1); a padded state repeats the last
    starts: Any  # (2, 1, 1, 1)
    own_strides: Any  # (2, 1, 1, 1)
    others: Any  # (2, width): variables that are chosen already
    strides: Any  # (2, width, 1, 1)


class _Elimination(NamedTuple):
    variable: int
    # For each operand: its number, the variable's stride in it, and the other variables' strides.
    operands: list[tuple[int, int, dict[int, int]]]


@functools.lru_cache(maxsize=16)
def _eliminations(program: Program) -> list[_Elimination]:
    """The last one first."""
    found = []
    for step in reversed(program.upward):
        for variable in program.summed(step):
            both = [(tensor, strides(program, tensor)) for tensor in step[:2]]
            found.append(_Elimination(variable, [(t, s.pop(variable, 0), s) for t, s in both]))
    return found


def _choices(program: Program, starts: dict[int, int]) -> _Choice:
    steps = _eliminations(program)
    others = np.zeros((len(steps), 2, max(map(len, program.scopes))), np.int32)
    other_strides, places = np.zeros_like(others), np.zeros((2, len(steps), 2, 1, 1, 1), np.int32)
    for number, step in enumerate(steps):
        for side, (tensor, stride, found) in enumerate(step.operands):
            places[:, number, side, 0, 0, 0] = starts[tensor], stride
            others[number, side, : len(found)] = list(found)
            other_strides[number, side, : len(found)] = list(found.values())
    variables = np.array([step.variable for step in steps], np.int32)
    counts = np.array(program.states, np.int32)
    states = np.minimum(np.arange(counts.max(), dtype=np.int32), counts[variables, None] - 1)
    return _Choice(
        variables,
        states[..., None, None],
        places[0],
        places[1],
        others,
        other_strides[..., None, None],
    )


def backtrack(program: Program, buffer: Any, starts: dict[int, int], uniforms: Any) -> Any:
    """(variables, draws, lanes) states: drawn by `uniforms` of that shape, or the best if None.

    `buffer` holds the logs of the upward pass, as (entries, lanes).
    """
    if uniforms is None and isinstance(buffer, np.ndarray):
        return np.array(_best(program, buffer[:, 0], starts), np.int32).reshape(-1, 1, 1)
    choices = _choices(program, starts)
    a_draw = buffer.shape[1] * (choices.states.shape[1] + choices.others.shape[2])
    most = max(1, _ENTRIES_AT_ONCE // a_draw)
    if uniforms is None or (draws := uniforms.shape[1]) <= most:
        return _chosen(choices, len(program.states), buffer, uniforms)
    choose = functools.partial(_chosen, choices, len(program.states), buffer)
    if isinstance(buffer, np.ndarray):
        return np.concatenate([choose(uniforms[:, k : k + most]) for k in range(0, draws, most)], 1)
    blocks = jnp.pad(uniforms, [(0, 0), (0, -draws % most), (0, 0)])
    blocks = jnp.moveaxis(blocks.reshape(len(uniforms), -1, most, uniforms.shape[2]), 1, 0)
    return jax.lax.collapse(jnp.moveaxis(jax.lax.map(choose, blocks), 0, 1), 1, 3)[:, :draws]


def _best(program: Program, buffer: np.ndarray, starts: dict[int, int]) -> list[int]:
    """For one assignment, Python's integers are quicker than NumPy's."""
    chosen = [0] * len(program.states)
    for variable, operands in _eliminations(program):
        scores: Any = 0
        for tensor, stride, others in operands:
            if stride:
                start = starts[tensor] + sum([chosen[v] * own for v, own in others.items()])
                scores = buffer[start : start + stride * program.states[variable] : stride] + scores
        chosen[variable] = int(scores.argmax())
    return chosen


def _chosen(choices: _Choice, variables: int, buffer: Any, uniforms: Any) -> Any:
    xp: Any = np if isinstance(buffer, np.ndarray) else jnp
    lane = np.arange(buffer.shape[1])

    def choose(chosen: Any, choice: _Choice) -> Any:
        known = (choice.strides * chosen[choice.others]).sum(axis=1, keepdims=True)
        scores = buffer[choice.starts + known + choice.own_strides * choice.states, lane].sum(0)
        if uniforms is None:
            return scores.argmax(axis=0).astype(np.int32)
        real = choice.states == np.arange(len(scores))[:, None, None]
        mass = xp.cumsum(xp.exp(scores - scores.max(axis=0)) * real, axis=0)
        # The threshold is positive and at most the total, so it never picks a state without mass.
        return (mass < (1 - uniforms[choice.variable]) * mass[-1]).sum(axis=0, dtype=np.int32)

    draws = (1, 1) if uniforms is None else uniforms.shape[1:]
    chosen = xp.zeros((variables, *np.broadcast_shapes(draws, lane.shape)), np.int32)
    if xp is jnp and len(choices.variable):
        return jax.lax.scan(
            lambda x, c: (x.at[c.variable].set(choose(x, c)), None), chosen, choices
        )[0]
    for choice in map(_Choice, *choices):
        chosen[choice.variable] = choose(chosen, choice)
    return chosen
