"""Tables of masses: their intake, and the form in which the kernels read them."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.divergences.arguments import real_array
from alphamp.numerics.elementary import divide, log
from alphamp.numerics.primitives import materialise


class Masses(NamedTuple):
    value: jax.Array  # NaN where the input is invalid
    log: jax.Array  # 0 where not live
    live: jax.Array  # above zero, although `value` may have underflowed

    @staticmethod
    def of(value: jax.Array) -> "Masses":
        live = value >= jnp.finfo(value.dtype).tiny
        return Masses(value, log(jnp.where(live, value, 1)), live)

    @staticmethod
    def of_logs(logs: jax.Array) -> "Masses":
        live = logs > -jnp.inf
        return Masses(jnp.exp(logs), jnp.where(live, logs, 0), live)


class MassTable(eqx.Module):
    """A user's array of masses, or of their logs."""

    entries: Any
    holds_logs: bool = eqx.field(static=True)

    def masses(self, dtype: Any, normalise: tuple[int, ...] = ()) -> Masses:
        x = self.entries.astype(dtype)
        if self.holds_logs:
            x = jnp.where(x < jnp.inf, x, jnp.nan)
            return Masses.of_logs(jax.nn.log_softmax(x, normalise) if normalise else x)
        x = jnp.where((x >= 0) & (x < jnp.inf), x, jnp.nan)
        if not normalise:
            return Masses.of(x)
        total = self.entries.astype(dtype).sum(normalise, keepdims=True)
        total = materialise(jnp.where(total < 1 / jnp.finfo(dtype).tiny, total, jnp.nan))
        return Masses.of(divide(x, total))


def as_table(values: Any, name: str, holds_logs: bool, rank: int = 1) -> MassTable:
    entries = real_array(values, name)
    if entries.ndim < rank or 0 in entries.shape[-rank:]:
        axes = "last axis" if rank == 1 else "last two axes"
        raise ValueError(f"{name} must hold masses on its {axes}, but has shape {entries.shape}")
    if isinstance(entries, np.ndarray):
        dtype = jax.dtypes.canonicalize_dtype(entries.dtype)
        try:
            with np.errstate(all="ignore" if holds_logs else "raise"):
                entries = entries.astype(dtype, copy=False)
        except FloatingPointError:  # float32 would lose a mass, but holds its log
            with np.errstate(all="ignore"):
                return MassTable(np.log(entries).astype(dtype), True)
    return MassTable(entries, holds_logs)


def fault_in(rank: int = 1, **tables: MassTable) -> str:
    """Why these tables gave NaN."""
    for name, table in tables.items():
        entries = np.asarray(table.entries)
        faulty = ~(entries < np.inf) | ((entries < 0) & (not table.holds_logs))
        if faulty.any():
            place = np.argwhere(faulty)[0].tolist()
            rule = "masses must be finite and at least 0 (for their logs, pass log=True)"
            rule = "it must be a finite mass, at least 0" if table.holds_logs else rule
            return f"{name}{place} is {entries[tuple(place)]}: {rule}"
    for name, table in tables.items():
        top = np.asarray(table.entries).max(tuple(range(-rank, 0)))
        if (top <= (-np.inf if table.holds_logs else 0)).any():
            return f"{name} has no mass, so it cannot be normalised"
    return "the masses overflow this precision: scale them down, or enable float64"
