"""Sequential tree-reweighted max-product on an image, one diagonal at a time.

The cells of a diagonal share no factor, and visiting diagonals in turn equals visiting cells in
raster order, so news crosses the whole image in a sweep. Arrays are skewed, with a diagonal a row.
The trees are the rows and the columns, and each holds half of a cell's belief.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.decoding.diagonals import SkewedImage
from alphamp.discrete.decoding.parts import comparable
from alphamp.discrete.decoding.search import Found
from alphamp.discrete.decoding.sweep import upper_sum
from alphamp.discrete.potentials import below_top, usable
from alphamp.factors.pairs import Labelling
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.lattice import find_lattice
from alphamp.graph.peaks import MASK_DEPTH, has_masks
from alphamp.graph.structure import Structure
from alphamp.numerics.meshes import mesh_jit
from alphamp.numerics.primitives import for_all_members, is_traced, materialise
from alphamp.numerics.sentinels import DEAD

# On a smaller image the general search, which explores more, is affordable.
_FEWEST_ENTRIES = 100_000
_SWEEPS_A_ROUND, _MOST_DEFAULT_SWEEPS = 6, 600
# By default it stops when a round narrows the gap by less than this part of the value.
_STALL = 1e-3
_ROUNDING = 16


def is_image(graph: FactorGraph) -> bool:
    is_large = graph.states.size * graph.width >= _FEWEST_ENTRIES
    if not (is_large and len(graph.groups) == 1 and isinstance(graph.groups[0], Labelling)):
        return False
    is_hard = not is_traced(graph.groups) and has_masks(graph)
    return not is_hard and find_lattice(graph.structure) is not None


def is_too_wide(graph: FactorGraph) -> bool:
    """For an image, whether exact inference is plainly out of reach, which is slow to prove."""
    lattice = find_lattice(graph.structure)
    assert lattice is not None
    unary = graph.full_unary
    is_free = is_traced(unary) or np.asarray(unary).min() > -np.inf
    return bool(is_free and min(lattice.right.shape) * math.log2(graph.states.min()) > 48)


class _Skew(NamedTuple):
    cells: Any  # (diagonals, lanes), with -1 outside the image
    places: Any  # of each cell, in the raveled diagonals
    factors: Any  # (1 + diagonals, 2, lanes): toward the next diagonal, along and across; or -1


@functools.lru_cache(maxsize=16)
def _skew(structure: Structure) -> _Skew:
    lattice = find_lattice(structure)
    assert lattice is not None
    along, across = lattice
    cells: Any = np.arange(along.size).reshape(along.shape)
    if len(cells) > cells.shape[1]:
        cells, along, across = cells.T, across.T, along.T
    lane, step = np.indices(cells.shape)

    def skewed(x: np.ndarray) -> np.ndarray:
        result = np.full((sum(cells.shape) - 1, len(cells)), -1, np.int32)
        result[lane + step, lane] = x
        return result

    factors = np.stack([skewed(along), skewed(across)], axis=1)
    factors = np.pad(factors, [(1, 0), (0, 0), (0, 0)], constant_values=-1)
    places = np.empty(cells.size, np.int32)
    places[cells] = (lane + step) * len(cells) + lane
    with jax.ensure_compile_time_eval():
        return jax.device_put(_Skew(skewed(cells), places, factors))


def search_image(graph: FactorGraph, max_steps: int | None) -> Found:
    limits = (_MOST_DEFAULT_SWEEPS, _STALL) if max_steps is None else (max_steps, -1.0)
    unary, kind = lax.stop_gradient((graph.full_unary, graph.groups[0].tuned()))
    return _search(_skew(graph.structure), unary, graph.structure.states, kind, *limits)


class _Progress(NamedTuple):
    messages: jax.Array  # (1 + diagonals, states, 2, lanes): each edge keeps the last one sent
    assignment: jax.Array
    value: jax.Array
    bound: jax.Array
    steps: jax.Array
    goes_on: jax.Array


@mesh_jit
def _search(
    skew: _Skew, unary: jax.Array, states: jax.Array, kind: Labelling, limit: Any, stall: Any
) -> Found:
    skew, states = lax.optimization_barrier((skew, states))  # or XLA would fold them, slowly
    (*shape, width), (diagonals, lanes) = unary.shape, skew.cells.shape
    dtype = jnp.result_type(unary, *jax.tree.leaves(kind))
    unary, kind = jax.tree.map(lambda x: x.astype(dtype), (unary.reshape(-1, width), kind))
    unary = jnp.where(jnp.arange(width) < states[:, None], unary, DEAD)
    tops = comparable(unary).max(axis=1, keepdims=True)
    unary = below_top(unary, usable(tops), None)
    unary = jnp.where(skew.cells[..., None] < 0, 0, unary[skew.cells]).swapaxes(1, 2)
    image = SkewedImage(
        materialise(unary), skew.factors >= 0, kind.mapped(lambda x: x[skew.factors])
    )

    pairs = 2 * len(states) - diagonals - 1
    top, span, has_zeros = kind.extent(width, 2)
    depth = jnp.where(has_zeros, MASK_DEPTH, jnp.minimum(span, MASK_DEPTH)).mean() * pairs

    def play(old: _Progress) -> _Progress:
        count = jnp.minimum(_SWEEPS_A_ROUND, (limit - old.steps) // 2 * 2).astype(jnp.int32)
        start = old.messages, jnp.zeros(image.is_linked.shape, dtype)
        messages, peaks = lax.fori_loop(
            0 * count, count, lambda k, s: image.sweep(k % 2, *s), start
        )
        peaks = peaks[1:]  # backward sweeps leave theirs in row 0
        assignment, value = image.decode(messages)
        allowance = _ROUNDING * jnp.finfo(dtype).eps * (jnp.abs(peaks).sum() + 2 * depth)
        bound = jnp.minimum(old.bound, peaks.sum(axis=2).sum() + allowance)
        assignment = jnp.where(value > old.value, assignment, old.assignment)
        value = jnp.maximum(value, old.value)
        gain, steps = (old.bound - bound) + (value - old.value), old.steps + count
        goes_on = (gain > -stall * value) & (bound - value > 2 * allowance) & (steps + 2 <= limit)
        new = _Progress(messages, assignment, value, bound, steps, goes_on)
        kept = jax.tree.map(functools.partial(jnp.where, old.goes_on), new[1:], old[1:])
        return _Progress(messages, *kept)

    messages, zero = jnp.zeros((1 + diagonals, width, 2, lanes), dtype), jnp.zeros((), dtype)
    nothing = jnp.zeros((diagonals, lanes), jnp.int32)
    first = _Progress(messages, nothing, zero - jnp.inf, zero, jnp.int32(0), jnp.array(True))
    end = lax.while_loop(lambda state: ~for_all_members(~state.goes_on), play, first)
    bound = upper_sum(jnp.concatenate([tops[:, 0], jnp.broadcast_to(top, pairs), end.bound[None]]))
    return Found(end.assignment.ravel()[skew.places].reshape(shape), bound, end.steps)
