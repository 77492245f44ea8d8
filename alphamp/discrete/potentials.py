"""A graph's parameters, checked, shifted, tempered and laid out for the kernels."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors import dense
from alphamp.graph.layout import Block, Layout
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import larger, smaller
from alphamp.numerics.primitives import for_all_members, materialise
from alphamp.numerics.reductions import fold
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW, LOWEST, is_dead

# None stands for a literal 1, which spares the kernels some work.
Alpha = jax.Array | None
# One alpha for the graph, or for each group a scalar or one a factor.
Alphas = Alpha | tuple[jax.Array, ...]

# A penalty this large is a zero to float arithmetic, and says nothing about rounding.
_LARGEST_TELLING_RANGE = 2000.0


class BlockTables(eqx.Module):
    """A block's tables in the user's units, and what the kernels need to know about each."""

    values: jax.Array  # `Rows` over configurations; one row if shared
    top: jax.Array  # of each row, its largest entry
    span: jax.Array  # of each row, the range of its finite entries over the temperature
    alpha: Alpha  # a scalar, or one a factor, ready to broadcast over `Rows`


class Potentials(eqx.Module):
    layout: Layout
    unary: tuple[jax.Array, ...]  # for each class: tempered, with each row's maximum near 0
    tables: tuple[BlockTables, ...]
    row_alpha: tuple[Alpha, ...]  # for each message array
    temperature: jax.Array | None
    constant: jax.Array  # what the unaries' shifts and the empty factors add to log Z
    is_valid: jax.Array
    is_hopeless: jax.Array  # one factor or variable alone rules everything out
    has_reachable_zero: jax.Array  # a table has a zero on states that the unaries allow
    widest_span: jax.Array
    total_span: jax.Array  # no message on a tree is larger
    rounding: jax.Array

    @property
    def is_bp(self) -> jax.Array:
        return all_of([jnp.all(t.alpha == 1) for t in self.tables if t.alpha is not None])

    @property
    def has_nonpositive_alpha(self) -> jax.Array:
        return ~all_of([jnp.all(t.alpha > 0) for t in self.tables if t.alpha is not None])

    def tempered(self, x: jax.Array) -> jax.Array:
        return _tempered(x, self.temperature)

    def beliefs(self, messages: Sequence[jax.Array]) -> list[jax.Array]:
        """For each class, the unnormalised log beliefs."""
        axis = self.layout.rows.row_axis
        linked = zip(self.layout.classes, self.unary, messages, strict=False)
        summed = [materialise(u + c.wiring.collect(m, axis)) for c, u, m in linked]
        return summed + list(self.unary[len(summed) :])

    def at_rows(self, beliefs: Sequence[jax.Array]) -> list[jax.Array]:
        """For each message array, the belief of each row's variable."""
        linked = zip(self.layout.classes[: self.layout.linked], beliefs, strict=False)
        return [c.wiring.spread(b, self.layout.rows.row_axis) for c, b in linked]


def all_of(flags: Sequence[jax.Array]) -> jax.Array:
    return jnp.all(jnp.stack(flags)) if flags else jnp.array(True)


def times(alpha: Alpha, x: jax.Array) -> jax.Array:
    return x if alpha is None else alpha * x


def _tempered(x: jax.Array, temperature: jax.Array | None) -> jax.Array:
    return x if temperature is None else x / temperature


def is_forbidden(values: jax.Array) -> jax.Array:
    """Hard zeros, and also NaN and +inf, so that an invalid member still computes something."""
    return ~((values >= DEAD_BELOW) & (values < jnp.inf))


def below_top(values: jax.Array, top: jax.Array, temperature: jax.Array | None) -> jax.Array:
    """(values - top) / temperature, with `DEAD` for hard zeros."""
    forbidden = is_forbidden(values)
    shifted = _tempered(jnp.where(forbidden, 0, values - top), temperature)
    return jnp.where(forbidden, DEAD, larger(shifted, LOWEST))


def _row_tops(values: jax.Array, rows: Rows) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's maximum (0 if it has none), whether all is valid, and whether a row is all dead."""
    values = lax.stop_gradient(values)
    top = materialise(rows.max(smaller(values, jnp.inf)))  # `smaller` turns NaN into +inf
    return jnp.where(is_forbidden(top), 0, top), jnp.all(top < jnp.inf), jnp.any(is_dead(top))


def prepare(
    layout: Layout,
    unary: jax.Array,
    tables: Sequence[jax.Array],
    alphas: Alphas,
    temperature: jax.Array | None,
) -> Potentials:
    rows, dtype = layout.rows, jnp.result_type(unary, *tables)
    valid, hopeless, constants = [], [], []
    alphas = jax.tree.map(lambda alpha: jnp.asarray(alpha, dtype), alphas)
    valid += [jnp.all(jnp.isfinite(alpha)) for alpha in jax.tree.leaves(alphas)]
    alphas = jax.tree.map(lambda alpha: jnp.where(jnp.isfinite(alpha), alpha, 1), alphas)
    if temperature is not None:
        temperature = jnp.asarray(temperature, dtype)
        valid.append(temperature > 0)
        temperature = jnp.where(temperature > 0, temperature, 1)

    def checked_tops(values: jax.Array) -> jax.Array:
        top, is_valid, is_hopeless = _row_tops(values, rows)
        valid.append(is_valid)
        hopeless.append(is_hopeless)
        return top

    def shifted(values: jax.Array, temperature: jax.Array | None) -> jax.Array:
        top = checked_tops(values)
        constants.append(_tempered(top.sum(), temperature))
        return below_top(values, top, temperature)

    pool = jnp.concatenate([*(tables[n].astype(dtype).ravel() for n in layout.pooled), jnp.zeros(1, dtype)])
    unary = unary.astype(dtype).reshape(-1, unary.shape[-1])
    if layout.states is not None:
        unary = jnp.where(jnp.arange(unary.shape[1]) < layout.states[:, None], unary, DEAD)
    unary = shifted(materialise(rows.oriented(unary)), temperature)
    if layout.unary_entries is not None:
        extra = shifted(rows.oriented(take(pool, layout.unary_entries, 0)), temperature)
        summed = rows.oriented(unary).at[layout.unary_variables].add(rows.oriented(extra))
        unary = shifted(rows.oriented(summed), None)
    if layout.constant_entries is not None:
        # Each differs from its own shift by zero; the difference is what carries its gradient.
        rest = shifted(rows.oriented(take(pool, layout.constant_entries, 0)), temperature)
        constants.append(jnp.where(is_dead(rest), 0, rest).sum())
    unary = materialise(unary)
    by_class = layout.split_variables(unary, DEAD)

    spans = [-fold(smaller, jnp.where(is_dead(unary), 0, lax.stop_gradient(unary)), rows.state_axis)]
    repeats, blocks, reachable = [1], [], []
    for block, alpha in zip(layout.blocks, _block_alphas(layout, alphas), strict=True):
        if block.entries is None:
            assert block.group is not None
            values = tables[block.group].astype(dtype).reshape(-1, math.prod(block.widths))
        else:
            values = take(pool, block.entries, 0)
        values = rows.oriented(values)
        values = values if rows.state_axis and block.entries is None else materialise(values)
        top = checked_tops(values)
        bottom, has_zero = _bottoms(lax.stop_gradient((layout, by_class, values)), block, top)
        span = lax.stop_gradient(smaller(_tempered(top - bottom, temperature), -LOWEST))
        blocks.append(BlockTables(values, top, span, alpha if alpha is None else rows.per_row(alpha)))
        reachable.append(has_zero)
        spans.append(span)
        repeats.append(block.size // span.size)

    telling = [jnp.max(jnp.where(s < _LARGEST_TELLING_RANGE, s, 0)) for s in spans]
    return Potentials(
        layout=layout,
        unary=by_class,
        tables=tuple(blocks),
        row_alpha=_row_alphas(layout, blocks, alphas),
        temperature=temperature,
        constant=jnp.sum(jnp.stack(constants)),
        is_valid=all_of(valid),
        is_hopeless=jnp.any(jnp.stack(hopeless)),
        has_reachable_zero=~all_of([~flag for flag in reachable]),
        widest_span=jnp.max(jnp.stack([jnp.zeros((), dtype), *map(jnp.max, spans[1:])])),
        total_span=jnp.sum(jnp.stack([n * s.sum() for n, s in zip(repeats, spans, strict=True)])),
        rounding=8 * jnp.finfo(dtype).eps * jnp.max(jnp.stack(telling)),
    )


def _bottoms(operands: tuple, block: Block, top: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each table's least finite entry, and whether a hard zero lies on allowed states."""
    layout, unary, values = operands
    rows = layout.rows
    least = fold(smaller, values, rows.state_axis)

    def with_zeros() -> tuple[jax.Array, jax.Array]:
        forbidden = is_forbidden(values)
        linked = zip(layout.classes[: layout.linked], unary, strict=False)
        allowed = [~is_dead(c.wiring.spread(u, rows.row_axis)) for c, u in linked]
        reached = forbidden & dense.outer(jnp.logical_and, layout.slots_of(block, allowed), rows)
        return fold(smaller, jnp.where(forbidden, top, values), rows.state_axis), jnp.any(reached)

    is_finite = for_all_members(~jnp.any(is_forbidden(least)))
    return lax.cond(is_finite, lambda: (least, jnp.array(False)), with_zeros)


def _block_alphas(layout: Layout, alphas: Alphas) -> list[Alpha]:
    if not isinstance(alphas, tuple):
        return [alphas] * len(layout.blocks)
    sized = zip(alphas, layout.group_sizes, strict=True)
    by_factor = jnp.concatenate([jnp.broadcast_to(alpha, size) for alpha, size in sized] or [jnp.ones(0)])
    return [by_factor[b.factors] if b.group is None else alphas[b.group] for b in layout.blocks]


def _row_alphas(layout: Layout, tables: Sequence[BlockTables], alphas: Alphas) -> tuple[Alpha, ...]:
    if not isinstance(alphas, tuple):
        return (alphas,) * layout.linked
    if len(tables) == 1 and jnp.ndim(tables[0].alpha) == 0:
        return (tables[0].alpha,) * layout.linked
    by_block = []
    for block, table in zip(layout.blocks, tables, strict=True):
        ones = layout.rows.per_row(jnp.ones(block.size, table.values.dtype))
        by_block.append([times(table.alpha, ones)] * len(block.slots))
    return layout.join_slots(by_block)
