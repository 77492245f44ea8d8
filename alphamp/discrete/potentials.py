"""A graph's parameters as the kernels take them, and how they are shifted and tempered."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.structured import KindTerm
from alphamp.graph.layout import Layout
from alphamp.graph.wiring import take
from alphamp.numerics.agreement import largest_of_shares, on_every_share
from alphamp.numerics.elementary import larger, smaller
from alphamp.numerics.modules import Record
from alphamp.numerics.primitives import materialise
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW, LOWEST, is_dead

# None stands for a literal 1, which spares the kernels some work.
Alpha = jax.Array | None
# One alpha for the graph, or for each group a scalar or one a factor.
Alphas = Alpha | tuple[jax.Array, ...]

# Alpha times a finite potential must not reach the values that stand for hard zeros.
LARGEST_ALPHA = 1e4


class BlockTables(Record):
    """A block's tables in the user's units, and what the kernels need to know about each."""

    values: jax.Array  # `Rows` over configurations; one row if shared
    top: jax.Array  # of each row, its largest entry
    span: jax.Array  # of each row, the range of its finite entries over the temperature
    alpha: Alpha  # a scalar, or one a factor, ready to broadcast over `Rows`
    run_alphas: tuple[Alpha, ...]  # the same for the rows of each run


class Colouring(NamedTuple):
    of_rows: tuple[jax.Array, ...]
    colours: jax.Array


class Potentials(Record):
    layout: Layout
    unary: tuple[jax.Array, ...]  # for each class: tempered, with each row's maximum near 0
    tables: tuple[BlockTables, ...]
    row_alpha: tuple[Alpha, ...]  # for each message array
    temperature: jax.Array | None
    constants: jax.Array  # for each variable, what shifting its unary took from log Z
    is_valid: jax.Array
    is_hopeless: jax.Array  # one factor or variable alone rules everything out
    has_reachable_zero: jax.Array  # a table has a zero on states that the unaries allow
    widest_span: jax.Array
    total_span: jax.Array  # no message on a tree is larger
    rounding: jax.Array
    kinds: tuple[KindTerm, ...]
    colouring: Colouring | None = None  # for sequential sweeps

    @property
    def alphas(self) -> list[jax.Array]:
        """Of the blocks, unless it is a literal 1."""
        return [term.alpha for term in self.tables + self.kinds if term.alpha is not None]

    @property
    def has_zeros(self) -> jax.Array:
        return self.has_reachable_zero | ~all_of([~term.has_zeros for term in self.kinds])

    @property
    def alpha_range(self) -> tuple[jax.Array, jax.Array]:
        alphas = lax.stop_gradient(self.alphas) or [jnp.ones(1, self.rounding.dtype)]
        joined = jnp.concatenate([alpha.ravel() for alpha in alphas])
        return -largest_of_shares(-joined.min()), largest_of_shares(joined.max())

    def coloured(self, colours: jax.Array) -> "Potentials":
        """With each message in the colour of its variable."""
        classes = self.layout.classes[: self.layout.linked]
        members = (colours if c.members is None else take(colours, c.members, 0) for c in classes)
        of_rows = tuple(c.wiring.spread(own, 0) for c, own in zip(classes, members, strict=True))
        return dataclasses.replace(self, colouring=Colouring(of_rows, colours.max() + 1))

    @property
    def is_bp(self) -> jax.Array:
        return all_of([jnp.all(alpha == 1) for alpha in self.alphas])

    @property
    def has_nonpositive_alpha(self) -> jax.Array:
        return ~all_of([jnp.all(alpha > 0) for alpha in self.alphas])

    def tempered(self, x: jax.Array) -> jax.Array:
        return tempered(x, self.temperature)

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
    return on_every_share(jnp.all(jnp.stack(flags))) if flags else jnp.array(True)


def times(alpha: Alpha, x: jax.Array) -> jax.Array:
    return x if alpha is None else alpha * x


def tempered(x: jax.Array, temperature: jax.Array | None) -> jax.Array:
    return x if temperature is None else x / temperature


def is_forbidden(values: jax.Array) -> jax.Array:
    """Hard zeros, and also NaN and +inf, so that an invalid member still computes something."""
    return ~((values >= DEAD_BELOW) & (values < jnp.inf))


def below_top(values: jax.Array, top: jax.Array, temperature: jax.Array | None) -> jax.Array:
    """(values - top) / temperature, with `DEAD` for hard zeros."""
    forbidden = is_forbidden(values)
    shifted = tempered(jnp.where(forbidden, 0, values - top), temperature)
    return jnp.where(forbidden, DEAD, larger(shifted, LOWEST))


def row_tops(values: jax.Array, rows: Rows) -> jax.Array:
    """Each row's maximum: `DEAD` if all is forbidden, and +inf if it holds NaN or +inf."""
    top = rows.max(smaller(lax.stop_gradient(values), jnp.inf))  # `smaller` turns NaN into +inf
    return materialise(larger(top, DEAD))


def usable(top: jax.Array) -> jax.Array:
    return jnp.where(is_forbidden(top), 0, top)


def checked_temperature(temperature: Any, dtype: Any) -> tuple[jax.Array | None, jax.Array]:
    """A temperature that is safe to divide by, and whether the given one was."""
    if temperature is None:
        return None, jnp.array(True)
    temperature = jnp.asarray(temperature, dtype)
    return jnp.where(temperature > 0, temperature, 1), temperature > 0


def pooled(layout: Layout, tables: Sequence[jax.Array], dtype: Any) -> jax.Array:
    return jnp.concatenate([*(tables[n].ravel() for n in layout.pooled), jnp.zeros(1, dtype)])


def prepare_unary(
    layout: Layout, unary: jax.Array, pool: jax.Array, temperature: jax.Array | None
) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
    """The unaries with the small factors folded in, the constants taken out, and the row maxima."""
    rows, tops = layout.rows, []

    def shifted(by_row: jax.Array, temperature: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        values = materialise(rows.oriented(by_row))
        tops.append(row_tops(values, rows))
        top = usable(tops[-1])
        return materialise(below_top(values, top, temperature)), tempered(top, temperature).ravel()

    unary = unary.reshape(-1, unary.shape[-1])
    if layout.states is not None:
        unary = jnp.where(jnp.arange(unary.shape[1]) < layout.states[:, None], unary, DEAD)
    unary, constants = shifted(unary, temperature)
    if layout.unary_entries is not None:
        extra, taken = shifted(take(pool, layout.unary_entries, 0), temperature)
        summed = rows.oriented(unary).at[layout.unary_variables].add(rows.oriented(extra))
        unary, taken_again = shifted(summed, None)
        constants = constants.at[layout.unary_variables].add(taken) + taken_again
    if layout.constant_entries is not None:
        # Each differs from its own shift by zero; the difference is what carries its gradient.
        rest, taken = shifted(take(pool, layout.constant_entries, 0), temperature)
        constants = constants.at[0].add(taken.sum() + jnp.where(is_dead(rest), 0, rest).sum())
    return unary, constants, tops


def repeat_rows(values: Any, count: int, rows: Rows) -> Any:
    """One value a factor, repeated for the `count` slots of a run. Scalars stay as they are."""
    return values if values is None or values.size == 1 else rows.join([values] * count)


def at_message_rows(layout: Layout, by_block: Sequence[Any], uniform: bool = False) -> tuple:
    """From a scalar or a value a factor for each block, to the same for each message array."""
    if uniform or (len(by_block) == 1 and by_block[0].size == 1):
        return tuple(by_block[:1]) * layout.linked
    return layout.join_slots(
        [
            [layout.rows.per_row(jnp.tile(x.ravel(), block.size // x.size))] * len(block.slots)
            for block, x in zip(layout.every_block, by_block, strict=True)
        ]
    )
