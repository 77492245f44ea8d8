"""Checking a graph's parameters, measuring their ranges and laying them out as `Potentials`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.potentials import (
    LARGEST_ALPHA,
    Alpha,
    Alphas,
    BlockTables,
    Potentials,
    all_of,
    at_message_rows,
    checked_temperature,
    is_forbidden,
    pooled,
    prepare_unary,
    repeat_rows,
    row_tops,
    tempered,
    usable,
)
from alphamp.discrete.structured import KindTerm
from alphamp.factors import dense
from alphamp.graph.layout import Block, Layout
from alphamp.graph.wiring import take
from alphamp.numerics.agreement import largest_of_shares
from alphamp.numerics.elementary import larger, smaller
from alphamp.numerics.folding import fold
from alphamp.numerics.primitives import for_all_members, materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, LOWEST, is_dead

# A penalty this large is a zero to float arithmetic, and says nothing about rounding.
_LARGEST_TELLING_RANGE = 2000.0
# Among several blocks, one with fewer entries is not worth a branch to skip the search for zeros.
_SEARCH_ALWAYS_BELOW = 50_000
_LONG = 900  # entries from which an array is reduced apart


def prepare(
    layout: Layout,
    unary: jax.Array,
    tables: Sequence[Any],
    alphas: Alphas,
    temperature: jax.Array | None,
    is_ample: bool = False,
) -> Potentials:
    """`is_ample` promises that no structured kind has a small alpha, which spares compilation."""
    rows, dtype = layout.rows, jnp.result_type(jnp.float32, unary, *jax.tree.leaves(tables))
    alphas = jax.tree.map(lambda alpha: jnp.asarray(alpha, dtype), alphas)
    valid = [jnp.all(jnp.abs(alpha) <= LARGEST_ALPHA) for alpha in jax.tree.leaves(alphas)]
    alphas = jax.tree.map(
        lambda alpha: jnp.where(jnp.abs(alpha) <= LARGEST_ALPHA, alpha, 1), alphas
    )
    temperature, is_positive = checked_temperature(temperature, dtype)
    valid.append(is_positive)

    tables = jax.tree.map(lambda x: x.astype(dtype), tables)
    pool = pooled(layout, tables, dtype)
    unary, constants, tops = prepare_unary(layout, unary.astype(dtype), pool, temperature)
    by_class = layout.split_variables(unary, DEAD)

    by_block = _block_alphas(layout, alphas)
    kinds = tuple(
        KindTerm(tables[block.group], block, alpha, temperature, dtype, is_ample)
        for block, alpha in zip(layout.kinds, by_block[len(layout.blocks) :], strict=True)
    )
    valid += [term.is_valid for term in kinds]
    blocks, zeros = [], []
    for block, alpha in zip(layout.blocks, by_block, strict=False):
        if block.group is not None and block.entries is None:
            values = _as_rows(tables[block.group], block, rows)
        else:
            values = materialise(rows.oriented(take(pool, block.entries, 0)))
        tops.append(row_tops(values, rows))
        top = usable(tops[-1])
        bottom, has_zero = _bottoms(*lax.stop_gradient((layout, by_class, values)), block, top)
        span = lax.stop_gradient(smaller(tempered(top - bottom, temperature), -LOWEST))
        alpha = None if alpha is None else rows.per_row(alpha)
        by_run = tuple(repeat_rows(alpha, len(run), rows) for run in block.runs)
        blocks.append(BlockTables(values, top, materialise(span), alpha, by_run))
        zeros.append(has_zero)

    unary_span = rows.max(jnp.where(is_dead(unary), 0, -lax.stop_gradient(unary)))
    table_spans = [term.span for term in (*blocks, *kinds)]
    spans = [unary_span, *table_spans]
    highest, lowest, has_zero, widest_table, widest, widest_telling = _maxima(
        tops,
        [-top for top in tops],
        zeros,
        table_spans,
        spans,
        [jnp.where(span < _LARGEST_TELLING_RANGE, span, 0) for span in spans],
        dtype=dtype,
    )
    # The logs inside a wide factor's sum grow with its arity.
    widest_telling = larger(widest_telling, max((b.shape[1] / 4 for b in layout.kinds), default=0))
    return Potentials(
        layout=layout,
        unary=by_class,
        tables=tuple(blocks),
        row_alpha=at_message_rows(
            layout,
            [term.alpha for term in (*blocks, *kinds)],
            uniform=not isinstance(alphas, tuple),
        ),
        temperature=temperature,
        constants=constants,
        is_valid=all_of([*valid, highest < jnp.inf]),
        is_hopeless=is_dead(-lowest),
        has_reachable_zero=has_zero > 0,
        widest_span=widest_table,
        total_span=widest * (unary_span.size + sum(block.size for block in layout.every_block)),
        rounding=8 * jnp.finfo(dtype).eps * widest_telling,
        kinds=kinds,
    )


def _as_rows(tables: jax.Array, block: Block, rows: Rows) -> jax.Array:
    """The tables of a block that is one whole group."""

    def stored(x: jax.Array) -> jax.Array:
        return rows.oriented(x.reshape(-1, math.prod(block.widths)))

    if block.flipped is None:
        return stored(tables) if rows.state_axis else materialise(stored(tables))
    turned = stored(jnp.swapaxes(tables, -1, -2))
    if tables.ndim == 2:  # a shared table faces one way
        return turned
    return materialise(jnp.where(rows.per_row(block.flipped), turned, stored(tables)))


def _joined(arrays: Sequence[jax.Array], dtype: jnp.dtype) -> jax.Array:
    return jnp.concatenate([x.ravel().astype(dtype) for x in arrays] or [jnp.zeros(1, dtype)])


def _maxima(*lists: Sequence[jax.Array], dtype: Any) -> jax.Array:
    """The maximum of each list of arrays and 0.

    Every reduction is a kernel to compile, so short arrays share one. Joining long ones is slow.
    """
    vectors = [
        _joined([x if x.size < _LONG else x.astype(dtype).max() for x in own], dtype)
        for own in lists
    ]
    length = max(map(len, vectors))
    padded = jnp.stack([jnp.pad(x, (0, length - len(x))) for x in vectors])
    return largest_of_shares(padded.max(axis=1, initial=0))


def _bottoms(
    layout: Layout, unary: Sequence[jax.Array], values: jax.Array, block: Block, top: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each table's least finite entry, and whether each factor has a zero on allowed states."""
    rows = layout.rows

    def with_zeros() -> tuple[jax.Array, jax.Array]:
        forbidden = is_forbidden(values)
        linked = zip(layout.classes[: layout.linked], unary, strict=False)
        allowed = [~is_dead(c.wiring.spread(u, rows.row_axis)) for c, u in linked]
        bottom = fold(smaller, jnp.where(forbidden, top, values), rows.state_axis)
        return bottom, dense.any_reached(forbidden, layout.slots_of(block, allowed), rows)

    if len(layout.blocks) > 1 and block.size * math.prod(block.widths) < _SEARCH_ALWAYS_BELOW:
        return with_zeros()
    least = fold(smaller, values, rows.state_axis)
    none = rows.per_row(jnp.zeros(block.size, bool))
    return lax.cond(
        for_all_members(~jnp.any(is_forbidden(least))), lambda: (least, none), with_zeros
    )


def _block_alphas(layout: Layout, alphas: Alphas) -> list[Alpha]:
    if not isinstance(alphas, tuple):
        return [alphas] * len(layout.every_block)
    sized = zip(alphas, layout.group_sizes, strict=True)
    by_factor = jnp.concatenate(
        [jnp.broadcast_to(alpha, size) for alpha, size in sized] or [jnp.ones(0)]
    )
    tabulated: list[Alpha] = [
        by_factor[b.factors] if b.group is None else alphas[b.group] for b in layout.blocks
    ]
    return tabulated + [alphas[block.group] for block in layout.kinds]
