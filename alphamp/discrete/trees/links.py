"""A chain's parameters in time order, and then shifted and cut for the scans."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.potentials import (
    below_top,
    is_forbidden,
    pooled,
    prepare_unary,
    row_tops,
    tempered,
    usable,
)
from alphamp.discrete.trees.segments import Segments
from alphamp.discrete.trees.semirings import Semiring
from alphamp.factors.table import real_entries
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.paths import Path, find_path
from alphamp.numerics.chunks import lanes_of
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD

_TIME_FIRST = Rows(state_axis=1)


class Links(NamedTuple):
    """In the user's units. Padded states are ruled out, and hold no NaN."""

    unary: jax.Array  # (T, K), with the factors on one variable folded in
    tables: jax.Array  # (T - 1, K, K), or (1, K, K) if shared; the earlier variable comes first
    constants: jax.Array | None  # (T,): what that folding took out


class Shifted(NamedTuple):
    """Cut into segments, with lanes last; tempered, and with every maximum at 0."""

    unary: jax.Array
    tables: jax.Array
    # (steps, lanes): what was taken from the unaries, and from all else. Each is dead where a row
    # rules everything out, and +inf where one holds NaN or +inf.
    unary_tops: jax.Array
    constants: jax.Array


def path_of(graph: FactorGraph) -> Path:
    path = find_path(graph.structure)
    assert path is not None, "the graph must be a chain"
    return path


def links_of(graph: FactorGraph) -> Links:
    structure, width = graph.structure, graph.width
    dtype = jnp.result_type(jnp.float32, graph.full_unary, *graph.tables)
    unary, constants = graph.full_unary.reshape(-1, width).astype(dtype), None
    if any(group.size and group.arity < 2 for group in structure.groups):
        layout = graph.plan.layout
        unary, constants, tops = prepare_unary(
            layout, unary, pooled(layout, graph.tables, dtype), None
        )
        unary = layout.rows.oriented(unary)
        flaws = jnp.concatenate([(top - usable(top)).ravel() for top in tops]).sum()
        constants = constants + jnp.where(is_forbidden(flaws), flaws, 0)
    elif structure.is_padded:
        unary = jnp.where(jnp.arange(width) < structure.states[:, None], unary, DEAD)
    return Links(unary, _square_tables(graph).astype(dtype), constants)


def _square_tables(graph: FactorGraph) -> jax.Array:
    path = path_of(graph)
    group = graph.structure.groups[path.group]
    tables = graph.tables[path.group].reshape(-1, *group.widths)
    if graph.structure.is_padded:
        counts = graph.structure.states[group.scopes]
        counts = counts.max(axis=0, keepdims=True) if group.is_shared else counts
        tables = jnp.pad(tables, [(0, 0), *((0, graph.width - k) for k in group.widths)])
        # A copy of a real entry changes neither the range nor the support.
        tables = jnp.where(real_entries(tables.shape, counts), tables, tables[:, :1, :1])
    if path.factors is not None and not group.is_shared:
        tables = tables[path.factors]
    return jnp.swapaxes(tables, 1, 2) if path.is_reversed else tables


def shifted(
    links: Links, temperature: jax.Array | None, ring: Semiring
) -> tuple[Shifted, Segments]:
    """For arguments that have lanes."""
    members = lanes_of((links, temperature))
    length, states, _ = links.unary.shape
    segments = Segments.suited_to(length, states, members, ring)
    temperature = None if temperature is None else segments.repeated(temperature)

    unary = jnp.broadcast_to(links.unary, (length, states, members))
    unary, unary_tops = at_zero(materialise(segments.cut(unary)), temperature)
    tables = lax.collapse(links.tables, 1, 3)
    tables = segments.repeated(tables) if len(tables) == 1 else segments.cut(tables)
    tables, taken = at_zero(materialise(tables), temperature)
    constants = jnp.where(segments.has_next(), taken, 0)
    if links.constants is not None:
        constants += _tempered_unless_flawed(segments.cut(links.constants), temperature)
    tables = tables.reshape(len(tables), states, states, -1)
    return Shifted(unary, tables, unary_tops, constants), segments


def at_zero(rows: jax.Array, temperature: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """(steps, entries, lanes) values less their maxima, and the maxima, both tempered."""
    top = row_tops(rows, _TIME_FIRST)
    # A member with a flawed row fails, and need only compute something finite.
    rest = jnp.where(is_forbidden(top), 0, below_top(rows, usable(top), temperature))
    return rest, _tempered_unless_flawed(top, temperature)[:, 0]


def _tempered_unless_flawed(constants: jax.Array, temperature: jax.Array | None) -> jax.Array:
    flawed = is_forbidden(constants)
    return jnp.where(flawed, constants, tempered(jnp.where(flawed, 0, constants), temperature))
