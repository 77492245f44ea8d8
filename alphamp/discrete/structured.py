"""A structured kind inside the engine: its sum, run in whichever arithmetic alpha needs."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors.kind import Kind
from alphamp.factors.masses import Logs, Mass, Probabilities, Series
from alphamp.factors.weights import Weigh
from alphamp.graph.layout import KindBlock, Layout
from alphamp.numerics.elementary import exp, larger, log, smaller
from alphamp.numerics.means import SMALL_ALPHA, logsumexp, may_use_series, over_alpha
from alphamp.numerics.primitives import for_all_members, materialise
from alphamp.numerics.sentinels import DEAD, LOWEST, is_dead


class KindTerm(eqx.Module):
    """Arrays of the kernels are (states, slots, factors), and the fields broadcast against them."""

    kind: Kind
    alpha: jax.Array | None
    temperature: jax.Array | None
    top: jax.Array
    span: jax.Array  # over the temperature
    is_valid: jax.Array
    has_zeros: jax.Array
    has_small_alpha: jax.Array | None  # in any member of a batch; None if known not to
    is_soft_pair: bool = eqx.field(static=True)  # whether its messages can be bounded by its span

    def __init__(
        self,
        kind: Kind,
        block: KindBlock,
        alpha: Any,
        temperature: Any,
        dtype: Any,
        is_ample: bool = False,
    ) -> None:
        states, arity, _ = block.shape
        self.is_valid = kind.all_valid()
        self.kind = jax.tree.map(lambda x: jnp.where(self.is_valid, x, 0), kind)
        self.alpha, self.temperature = alpha, temperature
        top, span, has_zeros = lax.stop_gradient(self.kind).extent(states, arity)
        self.top = jnp.asarray(top, dtype)
        self.span = smaller(self.tempered(jnp.asarray(span, dtype)), -LOWEST)
        self.has_zeros = jnp.asarray(has_zeros)
        self.is_soft_pair = arity == 2 and has_zeros is not True
        self.has_small_alpha = None
        if alpha is not None and not is_ample:
            self.has_small_alpha = ~for_all_members(jnp.all(alpha >= SMALL_ALPHA))

    def _by_alpha(self, carefully: Callable, plainly: Callable) -> jax.Array:
        if self.has_small_alpha is None:
            return plainly()
        return lax.cond(self.has_small_alpha, carefully, plainly)

    def tempered(self, x: jax.Array) -> jax.Array:
        return x if self.temperature is None else x / self.temperature

    def _sum(self, cavities: Mass, **options: Any) -> Any:
        weigh = Weigh(type(cavities), self.top, self.alpha, self.temperature, **options)
        return self.kind.messages(cavities.stored(), weigh).stored()

    def _series(self, masses: jax.Array, may_use: Any) -> jax.Array:
        """The mean of expm1(alpha * theta) / alpha, under cavities of mass one."""
        assert self.alpha is not None
        cavities = Series(masses, jnp.zeros_like(masses), self.alpha)
        return self._sum(cavities, skips_zeros=False, is_tame=may_use).slopes

    def in_logs(
        self, cavities: jax.Array, keeps_scale: bool, by_odds: bool = False
    ) -> tuple[jax.Array, Any]:
        """The update, less the top, and for which factors the cavities were scaled to mass one."""
        alpha = self.alpha

        def plainly() -> jax.Array:
            if by_odds and self.kind.odds is not None:
                off, on = larger(cavities, DEAD)
                odds = materialise(self.kind.odds(on - off))
                total = jnp.where(
                    (odds > 0) == (jnp.arange(2) > 0)[:, None, None],
                    0,
                    jnp.where(odds > 0, -odds, odds),
                )
            else:
                total = self._sum(Logs(cavities), keeps_scale=keeps_scale).values
            return larger(total, DEAD) if alpha is None else over_alpha(total, alpha)

        if alpha is None:
            return plainly(), False
        may_use = may_use_series(alpha, self.span)

        def carefully() -> jax.Array:
            mass = materialise(logsumexp(cavities, 0))
            scaled = jnp.where(may_use & ~is_dead(cavities), cavities - mass, cavities)
            total = self._sum(Logs(scaled), skips_zeros=False).values
            mean = self._series(jnp.where(may_use, exp(smaller(scaled, 1)), 0), may_use)
            return over_alpha(total, alpha, mean, may_use)

        return self._by_alpha(carefully, plainly), may_use

    def update_in_logs(
        self, layout: Layout, block: KindBlock, cavities: Sequence[jax.Array]
    ) -> jax.Array:
        heard = self._heard(layout, block, cavities, 0, DEAD)
        update, _ = self.in_logs(heard, keeps_scale=False, by_odds=block.has_odds)
        return _as_rows(layout, block, update)

    def update_in_probabilities(
        self, layout: Layout, block: KindBlock, masses: Sequence[jax.Array]
    ) -> jax.Array:
        """For a pair. Like a table's, its messages are centred on zero."""
        heard, alpha = Probabilities(self._heard(layout, block, masses, 1, 0)), self.alpha
        share = materialise(1 / heard.sum().values)
        total = log(self._sum(heard).values * share[:, ::-1])
        if alpha is None:
            return _as_rows(layout, block, total + self.span / 2)

        def carefully() -> jax.Array:
            may_use = may_use_series(alpha, self.span)
            return over_alpha(total, alpha, self._series(heard.values * share, may_use), may_use)

        update = self._by_alpha(carefully, lambda: total * (1 / alpha))
        return _as_rows(layout, block, update + self.span / 2)

    def update_in_odds(self, block: KindBlock, cavities: jax.Array, floor: jax.Array) -> jax.Array:
        assert self.kind.odds is not None
        start = block.slots[0].start
        heard = cavities[start : start + block.size].reshape(block.shape[1:])
        if block.real is not None:
            heard = jnp.where(block.real, heard, -DEAD if self.kind.neutral else DEAD)
        update = self.kind.odds(heard)
        update = update if self.alpha is None else update * (1 / self.alpha)
        update = smaller(larger(update, floor), -floor)
        return (update if block.real is None else jnp.where(block.real, update, 0)).ravel()

    def log_z_rows(
        self,
        layout: Layout,
        block: KindBlock,
        cavities: Sequence[jax.Array],
        messages: Sequence[jax.Array],
    ) -> tuple[jax.Array, jax.Array]:
        """For each row, what `Form.local_log_z` takes the power mean of, and a constant to add."""
        update, is_scaled = self.in_logs(self._heard(layout, block, cavities, 0, DEAD), True)
        own = _as_block(layout, block, messages)
        slot = jnp.arange(block.shape[1])[:, None]
        is_first = (
            slot == 0 if block.real is None else block.real & (slot == jnp.argmax(block.real, 0))
        )
        exponents = jnp.where(is_first, update - own, jnp.where(is_scaled, -own, 0))
        shifts = jnp.broadcast_to(jnp.where(is_first, self.tempered(self.top), 0), block.shape[1:])
        return _as_rows(layout, block, exponents), layout.rows.per_row(shifts.ravel())

    def _heard(
        self,
        layout: Layout,
        block: KindBlock,
        arrays: Sequence[jax.Array],
        sure: float,
        none: float,
    ) -> jax.Array:
        return materialise(self.padded(block, _as_block(layout, block, arrays), sure, none))

    def padded(self, block: KindBlock, x: jax.Array, sure: float, none: float) -> jax.Array:
        """With padding fixed in the neutral state."""
        if block.real is None:
            return x
        is_neutral = jnp.arange(len(x))[:, None, None] == (self.kind.neutral or 0)
        return jnp.where(block.real, x, jnp.where(is_neutral, sure, none).astype(x.dtype))


def _as_block(layout: Layout, block: KindBlock, arrays: Sequence[jax.Array]) -> jax.Array:
    (own,) = layout.slots_of(block, arrays)
    own = own.T if layout.rows.state_axis else own
    return own[: block.shape[0]].reshape(block.shape)


def _as_rows(layout: Layout, block: KindBlock, x: jax.Array) -> jax.Array:
    """A padded state repeats the last real one, which changes neither range nor support."""
    x = x if block.real is None else jnp.where(block.real, x, 0)
    x = lax.collapse(x, 1)
    if extra := layout.classes[block.slots[0].state_class].width - len(x):
        x = jnp.concatenate([x, jnp.broadcast_to(x[-1], (extra, block.size))])
    return x.T if layout.rows.state_axis else x
