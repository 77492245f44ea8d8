"""The messages of parity checks as log-odds, with one exponential and one logarithm each."""

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.factors.masses import Probabilities, in_pairs
from alphamp.numerics.elementary import divide, exp, larger, log, smaller
from alphamp.numerics.folding import combine_all, unstack
from alphamp.numerics.primitives import materialise

_LONGEST_WRITTEN_OUT = 12


def check_odds(odds: jax.Array) -> jax.Array:
    """From the (slots, factors) log-odds of the cavities to those of the messages.

    Each bit is taken at its likelier state, and what combines is the chance of an odd number of
    errors. That underflows for sure bits. But errors that rare simply add up, so all but the
    weakest bit can share a common scale, and so can the weakest if it is sure too.
    """
    rare = 20.0 if odds.dtype == jnp.float32 else 45.0
    odds = materialise(odds)
    is_one = odds > 0
    size = jnp.where(is_one, odds, -odds)
    weakest, second, sign = _ranked(lax.stop_gradient(odds))
    is_weakest = size <= weakest
    kept = smaller(weakest, rare)
    kept_second = smaller(second - (weakest - kept), 2.25 * rare)
    lesser = exp(jnp.where(is_weakest, (weakest - size) - kept, (second - size) - kept_second))
    wrong = _all_but_one(materialise(divide(lesser, 1 + lesser)))
    taken = jnp.where(is_weakest, second - kept_second, weakest - kept)
    return (log(divide(1 - wrong, wrong)) + taken) * jnp.where(is_one, sign, -sign)


def _ranked(odds: jax.Array) -> tuple[jax.Array, ...]:
    """Each check's two least sizes, and -1 if an odd number of its bits lean to 1."""

    def merged(a: tuple, b: tuple) -> tuple:
        second = smaller(larger(a[0], b[0]), smaller(a[1], b[1]))
        return smaller(a[0], b[0]), second, a[2] * b[2]

    fields = (
        jnp.abs(odds),
        jnp.full_like(odds, jnp.inf),
        jnp.where(odds > 0, -1, jnp.ones_like(odds)),
    )
    while (count := len(fields[0])) > _LONGEST_WRITTEN_OUT:
        halves = ([x[start : start + count // 2] for x in fields] for start in (0, count // 2))
        pairs = zip(merged(*map(tuple, halves)), fields, strict=True)
        fields = [materialise(jnp.concatenate([x, old[count // 2 * 2 :]])) for x, old in pairs]
    rows = zip(*(unstack(x, 0) for x in fields), strict=True)
    return tuple(map(materialise, combine_all(merged, rows)))  # pyright: ignore[reportArgumentType]


def _either(p: jax.Array, q: jax.Array) -> jax.Array:
    return p + q * (1 - 2 * p)


def _all_but_one(wrong: jax.Array) -> jax.Array:
    if len(wrong) > _LONGEST_WRITTEN_OUT:

        def either(a: Probabilities, b: Probabilities) -> Probabilities:
            return a.map(_either, b)

        found = in_pairs(
            Probabilities(wrong[None]),
            lambda a, b: (either(a, b), either),
            lambda x: x.where(False),
        )
        return found.values[0]
    slot, rows = lax.broadcasted_iota(jnp.int32, wrong.shape, 0), unstack(wrong, 0)
    return combine_all(
        _either, (jnp.where(slot > k, rows[k], rows[k + 1]) for k in range(len(rows) - 1))
    )
