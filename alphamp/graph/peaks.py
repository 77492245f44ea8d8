"""Each table's largest entry, and how far the others lie below it."""

import contextlib
import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from alphamp.factors.kind import Kind
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.validation import parameters_and_real_entries
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sentinels import DEAD_BELOW

# People write a penalty such as -1e9 for a hard zero. From this depth on it is taken for one.
MASK_DEPTH = 1e6


@jax.jit
def peaked(graph: FactorGraph) -> tuple[FactorGraph, jax.Array, jax.Array]:
    """The graph with every table's maximum at 0, the sum of the maxima, and that of their sizes."""
    graph = with_fields(graph, unary=graph.full_unary)
    counts = [graph.states.size, *(group.size for group in graph.structure.groups)]
    leaves, tree = jax.tree.flatten(graph)
    shifted, total, size = [], 0, 0
    for leaf, count, (x, real) in zip(
        leaves, counts, parameters_and_real_entries(graph), strict=True
    ):
        usable = real & (x >= DEAD_BELOW) & (x < jnp.inf)
        top = jax.lax.stop_gradient(x).max(range(1, x.ndim), None, True, -jnp.inf, usable)
        top, repeats = jnp.where(top > -jnp.inf, top, 0), count // max(1, len(x))
        shifted.append((x - top).reshape(leaf.shape))
        total, size = total + repeats * top.sum(), size + repeats * (1 + jnp.abs(top)).sum()
    return tree.unflatten(shifted), jnp.asarray(total), jnp.asarray(size)


@jax.jit
def hardened(graph: FactorGraph) -> tuple[FactorGraph, jax.Array]:
    """The graph with hard zeros for its masks, and a bound on the log of the mass that they had."""
    below, total, size = peaked(graph)
    volume = float(np.log(graph.states).sum())
    depth, masked = MASK_DEPTH + 10 * volume, jnp.array(False)
    for x, real in parameters_and_real_entries(below):
        masked |= jnp.any((x < -depth) & (x >= DEAD_BELOW), where=real)
    hard = jax.tree.map(
        lambda x, gap: jnp.where(gap < -depth, -jnp.inf, x),
        *(with_fields(graph, unary=graph.full_unary), below),
    )
    # A hundredth is ample for rounding.
    return hard, jnp.where(masked, total + volume - 0.99 * depth + 1e-5 * size, -jnp.inf)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _is_hard(kind: Kind, states: int, arity: int) -> jax.Array:
    _, span, has_zeros = kind.extent(states, arity)
    return jnp.any(span > MASK_DEPTH) | has_zeros


def has_masks(graph: FactorGraph) -> Any:
    """Whether a table on several variables may hold a mask or a hard zero."""
    tables, flags = [], []
    for group, own in zip(graph.structure.groups, graph.groups, strict=True):
        if isinstance(own, Kind):
            with contextlib.nullcontext() if is_traced(own) else jax.core.eval_context():
                flags.append(_is_hard(own.bare(), max(group.widths), group.arity))
        elif group.arity > 1:
            tables.append(own.log_table)
    if not is_traced((tables, flags)):
        return any(flags) or any((np.asarray(table) < -MASK_DEPTH).any() for table in tables)
    arrays = [x for x in parameters_and_real_entries(graph) if x[0].ndim > 2]
    return jnp.any(jnp.stack(flags + [jnp.any(x < -MASK_DEPTH, where=real) for x, real in arrays]))
