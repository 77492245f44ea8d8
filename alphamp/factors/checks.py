"""The messages of parity checks as log-odds, with one exponential and one logarithm each."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.factors.masses import Probabilities, in_pairs
from alphamp.numerics.elementary import divide, exp, larger, log, smaller
from alphamp.numerics.folding import combine_all, unstack
from alphamp.numerics.primitives import materialise

_LONGEST_WRITTEN_OUT = 12


def check_odds(odds: jax.Array) -> jax.Array:
    """From the (slots, factors) log-odds of the cavities to those of the messages.

    Each bit is taken at its likelier state, and what combines is the odds of an odd number of
    errors. They underflow for sure bits. But errors that rare simply add up, so all but the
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
    errors = exp(jnp.where(is_weakest, (weakest - size) - kept, (second - size) - kept_second))
    taken = jnp.where(is_weakest, second - kept_second, weakest - kept)
    return (taken - log(_all_but_one(materialise(errors)))) * jnp.where(is_one, sign, -sign)


def _ranked(odds: jax.Array) -> tuple[jax.Array, ...]:
    """Each check's two least sizes, and -1 if an odd number of its bits lean to 1."""

    def merged(a: tuple, b: tuple) -> tuple:
        second = smaller(larger(a[0], b[0]), smaller(a[1], b[1]))
        return smaller(a[0], b[0]), second, a[2] * b[2]

    signs = jnp.where(odds > 0, -1, jnp.ones_like(odds))
    fields = jnp.abs(odds), jnp.full_like(odds, jnp.inf), signs
    while (count := len(fields[0])) > _LONGEST_WRITTEN_OUT:
        halves = ([x[start : start + count // 2] for x in fields] for start in (0, count // 2))
        pairs = zip(merged(*map(tuple, halves)), fields, strict=True)
        fields = [materialise(jnp.concatenate([x, old[count // 2 * 2 :]])) for x, old in pairs]
    rows = zip(*(unstack(x, 0) for x in fields), strict=True)
    return tuple(map(materialise, combine_all(merged, rows)))


def _either(a: tuple, b: tuple) -> tuple:
    """For the masses of an even and of an odd number of errors."""
    return a[0] * b[0] + a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _all_but_one(errors: jax.Array) -> jax.Array:
    if (count := len(errors)) <= _LONGEST_WRITTEN_OUT:
        others = (errors[(np.arange(count) + k) % count] for k in range(1, count))
        even, odd = combine_all(_either, ((1, x) for x in others))
        return materialise(odd if count == 2 else divide(odd, even))

    def either(a: Probabilities, b: Probabilities) -> Probabilities:
        even, odd = _either((1, a.values), (1, b.values))
        return Probabilities(divide(odd, even))

    leaves = Probabilities(errors[None])
    return in_pairs(leaves, lambda a, b: (either(a, b), either), lambda x: x.where(False)).values[0]
