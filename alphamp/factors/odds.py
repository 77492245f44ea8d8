"""Messages of binary constraints as log-odds, in a few elementary functions each.

A sure bit has odds of about `DEAD` in size, and so does a message that rules a state out.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.factors.masses import Mass, Probabilities
from alphamp.factors.running import Operation, all_but_one
from alphamp.numerics.contraction import resize
from alphamp.numerics.elementary import (
    SERIES_REACH,
    divide,
    exp,
    exprel,
    larger,
    log,
    scaled_log1p,
    smaller,
)
from alphamp.numerics.folding import combine_all, fold, unstack
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD

_LONGEST_WRITTEN_OUT = 12


def check_odds(odds: jax.Array) -> jax.Array:
    """From the (slots, factors) log-odds of the cavities to those of the messages.

    Each bit is taken at its likelier state, and what combines is the odds of an odd number of
    errors. They underflow for sure bits. But errors that rare simply add up, so all but the
    weakest bit can share a common scale, and so can the weakest if it is sure too.
    """
    odds, rare = materialise(odds), _rare(odds)
    is_one = odds > 0
    size = jnp.where(is_one, odds, -odds)
    weakest, second = _two_least(lax.stop_gradient(size))
    sign = materialise(fold(lax.mul, jnp.where(is_one, -1, jnp.ones_like(odds)), 0))
    is_weakest = size <= weakest
    kept = smaller(weakest, rare)
    kept_second = smaller(second - (weakest - kept), 2.25 * rare)
    errors = exp(jnp.where(is_weakest, (weakest - size) - kept, (second - size) - kept_second))
    taken = jnp.where(is_weakest, second - kept_second, weakest - kept)
    return (taken - log(_odd_among_others(materialise(errors)))) * jnp.where(is_one, sign, -sign)


def or_odds(odds: jax.Array) -> jax.Array:
    """Likewise, for an output in slot 0 that is the OR of the others.

    An input's *hazard* is -log P(0), and hazards add up. The likeliest input's is kept apart, so
    that any other can be subtracted; and tiny ones are lifted by a common factor.
    """
    odds, rare = materialise(odds), _rare(odds)
    if len(odds) == 3:
        return _or_of_two(*unstack(odds, 0))
    output, inputs = odds[:1], odds[1:]
    first, second = (-x for x in _two_least(-lax.stop_gradient(inputs)))
    is_first = inputs > second
    lift, lift_rest = larger(-rare - first, 0), larger(-rare - second, 0)
    peak = jnp.where(is_first, first, second)
    hazards = materialise(_softplus(jnp.where(peak < -rare, (inputs - peak) - rare, inputs)))
    own, rest = (materialise(resize(jnp.where(x, hazards, 0), 0, 1)) for x in (is_first, ~is_first))
    lowering = materialise(exp(lift - lift_rest))

    whole = own + rest * lowering
    to_output = log(_chance(whole)) + jnp.where(lift > 0, -lift, whole)
    others = jnp.where(is_first, rest, own + larger(rest - hazards, 0) * lowering)
    lifted = jnp.where(is_first, lift_rest, lift)
    # The log of P(0) for the output and for all the others, against the output's P(1).
    all_off = -output - jnp.where(lifted > 0, 0, others)
    is_off = all_off + lifted > 2 * rare
    terms = exp(jnp.where(is_off, 0, all_off + lifted)) + jnp.where(is_off, 0, _chance(others))
    to_inputs = jnp.where(is_off, -all_off, lifted - log(materialise(terms)))
    return jnp.concatenate([materialise(to_output), to_inputs])


def _or_of_two(output: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The closed forms log(e^a + e^b + e^(a + b)), and log(1 + e^b) - log(e^-output + e^b)."""

    def log_sum(x: jax.Array | float, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The larger term's log, and the sum over that term."""
        return jnp.where(y > x, y, x), 1 + exp(jnp.where(y > x, x - y, y - x))

    def to_input(other: jax.Array) -> jax.Array:
        (top, above), (bottom, below) = log_sum(0.0, other), log_sum(-output, other)
        return (top - bottom) + log(materialise(divide(above, below)))

    high, low = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    top, terms = log_sum(0.0, low)
    to_output = high + top + log(materialise(terms + exp((low - top) - high)))
    return jnp.concatenate([materialise(x) for x in (to_output, to_input(b), to_input(a))])


def _softplus(x: jax.Array) -> jax.Array:
    """With full relative precision for negative x."""
    small = exp(jnp.where(x > 0, -x, x))
    # log1p(s) = log(2) / 2 + log1p((1 + s) / sqrt(2) - 1), which keeps the series within its reach.
    is_high = small > math.sqrt(2) - 1
    rest = scaled_log1p(
        jnp.where(is_high, (1 + small) / math.sqrt(2) - 1, small), jnp.ones((), x.dtype)
    )
    return larger(x, 0) + jnp.where(is_high, math.log(2) / 2, 0) + rest


def _chance(hazard: jax.Array) -> jax.Array:
    """1 - exp(-hazard), and never quite 0."""
    near = hazard < SERIES_REACH
    return jnp.where(near, hazard * exprel(-smaller(hazard, 1)) + 1e-35, 1 - exp(-hazard))


def _rare(odds: jax.Array) -> float:
    """Beyond this many nats, the square of a chance is lost in rounding beside it."""
    return 20.0 if odds.dtype == jnp.float32 else 45.0


def _two_least(x: jax.Array) -> tuple[jax.Array, ...]:
    def merged(a: Sequence, b: Sequence) -> tuple:
        return smaller(a[0], b[0]), smaller(larger(a[0], b[0]), smaller(a[1], b[1]))

    fields = x, jnp.full_like(x, -DEAD)
    while (count := len(fields[0])) > _LONGEST_WRITTEN_OUT:
        part = count // 8
        parts = ([x[k * part : (k + 1) * part] for x in fields] for k in range(8))
        pairs = zip(combine_all(merged, parts), fields, strict=True)
        fields = [materialise(jnp.concatenate([x, old[8 * part :]])) for x, old in pairs]
    rows = zip(*(unstack(x, 0) for x in fields), strict=True)
    return tuple(map(materialise, combine_all(merged, rows)))


def _either(a: tuple, b: tuple) -> tuple:
    """For the masses of an even and of an odd number of errors."""
    return a[0] * b[0] + a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _odd_among_others(errors: jax.Array) -> jax.Array:
    if (count := len(errors)) <= _LONGEST_WRITTEN_OUT:
        others = (errors[(np.arange(count) + k) % count] for k in range(1, count))
        even, odd = combine_all(_either, ((1, x) for x in others))
        return materialise(odd if count == 2 else divide(odd, even))

    def either(a: Mass, b: Mass) -> Mass:
        even, odd = _either((1, a.values), (1, b.values))
        return Probabilities(divide(odd, even))

    operation = Operation(1, either, either, either)
    found = all_but_one(Probabilities(errors[None]), lambda *_: operation, lambda x: x.where(False))
    return found.values[0]
