"""Reductions over short axes, written out as elementwise work.

XLA's own `reduce` is up to 30x slower on a CPU when the axis is short, and it ends a fusion.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.primitives import materialise

Combine = Callable[[jax.Array, jax.Array], jax.Array]

_T = TypeVar("_T")

LONGEST_UNROLLED = 32
_RADIX = 8


def combine_all(combine: Callable[[_T, _T], _T], items: Iterable[_T]) -> _T:
    """Reduce as a balanced tree, which rounds less and overlaps better than a chain."""
    items = list(items)
    while len(items) > 1:
        pairs = [combine(a, b) for a, b in zip(items[::2], items[1::2], strict=False)]
        items = pairs + items[2 * len(pairs) :]
    return items[0]


def unstack(x: jax.Array, axis: int) -> list[jax.Array]:
    """The slices along `axis`, each keeping that axis at length one."""
    return [lax.slice_in_dim(x, k, k + 1, axis=axis) for k in range(x.shape[axis])]


def fold(combine: Combine, x: jax.Array, axis: int) -> jax.Array:
    """Reduce `axis` to length one."""
    while x.shape[axis] > LONGEST_UNROLLED:
        part = x.shape[axis] // _RADIX
        parts = (lax.slice_in_dim(x, k * part, (k + 1) * part, axis=axis) for k in range(_RADIX))
        rest = lax.slice_in_dim(x, _RADIX * part, None, axis=axis)
        x = materialise(jnp.concatenate([combine_all(combine, parts), rest], axis))
    return combine_all(combine, unstack(x, axis))
