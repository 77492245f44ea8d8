"""A good assignment, and a bound on the best one.

The search tightens the bound until that stalls, decoding as it goes, and then explores with noisy
max-product. Each assignment is fused into the best so far. If that one is still forbidden,
backtracking looks for one that is allowed, and the exploring resumes.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding.labellings import is_labelling
from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.schedule import Schedule, schedule
from alphamp.discrete.decoding.stages import MOST_STEPS, Progress, improve, rescue, start
from alphamp.discrete.decoding.sweep import upper_sum
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.primitives import is_traced

# The default number of sweeps reads this many table entries, which takes a second or two.
_DEFAULT_WORK = 3e9
_FEWEST_DEFAULT_STEPS = 300
_MOST_DEFAULT_STEPS = 40_000
# By default, a search that has no allowed assignment may take this many times as long.
_BACKTRACKING_ALLOWANCE = 5


class Found(NamedTuple):
    assignment: jax.Array  # (*shape,) int32
    upper_bound: jax.Array  # no assignment has a larger log-potential; -inf proves that Z = 0
    steps: jax.Array  # sweeps
    is_valid: jax.Array  # false if a parameter is NaN or +inf


def search(graph: FactorGraph, max_steps: int | None = None) -> Found:
    """Search for at most `max_steps` sweeps; by default, as many as suit the graph's size.

    It stops sooner if the bound meets the assignment's value, or neither improves any more.
    """
    tables = tuple(
        own.tuned() if is_labelling(g) else own.table(g.widths) if g.formula else own.log_table
        for g, own in zip(graph.structure.groups, graph.groups, strict=True)
    )
    land, progress, last_step = _begin(
        schedule(graph.structure),
        graph.full_unary,
        tables,
        -1 if max_steps is None else min(max(max_steps, 0), MOST_STEPS),
        tuple(0 if group.arity else group.size for group in graph.structure.groups),
    )
    if land.parts and is_traced(progress):
        progress = _all_stages(land, progress, last_step)
    elif land.parts:
        progress = improve(land, progress)
        # Few graphs need backtracking, and the others need not wait for it to compile.
        if progress.is_stuck:
            progress = improve(land, rescue(land, progress, last_step))
    return _finish(land.tops, progress, graph.shape)


@functools.partial(quick_jit, static_argnames="constant_factors")
def _begin(
    planned: Schedule,
    unary: jax.Array,
    tables: tuple,
    max_steps: int,
    constant_factors: tuple[int, ...],
) -> tuple[Landscape, Progress, jax.Array]:
    """The landscape, the search's start, and the last step that backtracking may take."""
    dtype = jnp.result_type(jnp.float32, unary, *jax.tree.leaves(tables))
    unary, frozen = jax.tree.map(lambda x: lax.stop_gradient(x).astype(dtype), (unary, tables))
    pairs = zip(frozen, constant_factors, strict=True)
    constants = [jnp.broadcast_to(table, count) for table, count in pairs if count]
    land = Landscape(planned, unary.reshape(-1, unary.shape[-1]), frozen, constants)

    default = jnp.clip(_DEFAULT_WORK / planned.work, _FEWEST_DEFAULT_STEPS, _MOST_DEFAULT_STEPS)
    limit = jnp.where(max_steps < 0, default.astype(jnp.int32), max_steps).astype(jnp.int32)
    last_step = jnp.where(max_steps < 0, _BACKTRACKING_ALLOWANCE * limit, limit)
    return land, start(land, limit), last_step


@quick_jit
def _all_stages(land: Landscape, progress: Progress, last_step: jax.Array) -> Progress:
    # A loop holds one copy of each stage. A stage that has nothing to do takes no step.
    return lax.fori_loop(0, 2, lambda _, p: rescue(land, improve(land, p), last_step), progress)


@functools.partial(quick_jit, static_argnames="shape")
def _finish(tops: jax.Array, progress: Progress, shape: tuple[int, ...]) -> Found:
    return Found(
        assignment=progress.best.assignment.reshape(shape),
        upper_bound=upper_sum(jnp.append(tops, progress.bound)),
        steps=progress.steps,
        is_valid=jnp.all(tops < jnp.inf),
    )
