"""exp, log and their alpha-scaled relatives, for finite arguments.

Half of a message update is spent here. In float32, `exp` and `log` leave out XLA's handling of
NaN, infinities and subnormals and shorten its dependency chains, which makes a step 1.4x faster.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

# `scaled_log1p` is accurate while |log1p(alpha * x)| stays below this.
SERIES_REACH = 0.34

# Minimax fit of 2**r on [-1/2, 1/2]; relative error 1e-7.
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073375, 0.00967151263, 0.00132647252)
# Minimax fit of log1p(f) / f for 1 + f within a factor sqrt(2) of one; relative error 3e-8.
_LOG1P = (
    *(1.0, -0.499999916, 0.333339502, -0.250017553, 0.199620721),
    *(-0.165705078, 0.14917973, -0.143075246, 0.0873484861),
)
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """Estrin's scheme: its products are independent, so a CPU overlaps them."""
    terms: list = list(coefficients)
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x
    return terms[0]


def _log_series(w: jax.Array) -> jax.Array:
    """log((1 + w) / (1 - w)) / w for |w| <= 0.172."""
    length = 4 if w.dtype == jnp.float32 else 11
    return _polynomial([2 / (2 * k + 1) for k in range(length)], w * w)


def larger(a: jax.Array, b: ArrayLike) -> jax.Array:
    """A maximum that ignores NaN and so takes one instruction. Ties differentiate as `b`."""
    return jnp.where(a > b, a, b)


def smaller(a: jax.Array, b: ArrayLike) -> jax.Array:
    return jnp.where(a < b, a, b)


@jax.custom_jvp
def reciprocal(y: jax.Array) -> jax.Array:
    """1 / y, with a derivative that does not square y and so survives any normal y."""
    return 1 / y


reciprocal.defjvps(lambda dy, inverse, _: -inverse * (dy * inverse))


@jax.custom_jvp
def divide(x: jax.Array, y: jax.Array) -> jax.Array:
    """x / y, as safe to differentiate as `reciprocal`."""
    return x / y


@divide.defjvp
def _divide_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    ratio = divide(x, y)
    return ratio, (dx - ratio * dy) * reciprocal(y)


@jax.custom_jvp
@jax.jit
def exp(x: jax.Array) -> jax.Array:
    """exp(x) for x <= 87. It never returns 0: small results stop near the least normal number."""
    if x.dtype != jnp.float32:
        return jnp.exp(larger(x, -700.0))
    power = lax.max(x * math.log2(math.e), -125.0)
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    biased = lax.bitcast_convert_type(whole + (2.0**23 + 127), jnp.int32)
    return _polynomial(_EXP2, power - whole) * lax.bitcast_convert_type(biased << 23, jnp.float32)


@exp.defjvp
def _exp_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    value = exp(*primals)
    return value, value * tangents[0]


@jax.custom_jvp
@jax.jit
def log(x: jax.Array) -> jax.Array:
    """log(x) for normal, positive x."""
    if x.dtype != jnp.float32:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    # A product, not a cast, so that it has a derivative where jax 0.10's scan drops the rule below.
    mantissa = x * lax.bitcast_convert_type((127 - exponent) << 23, jnp.float32)
    f = mantissa - 1
    return exponent.astype(x.dtype) * math.log(2) + f * _polynomial(_LOG1P, f)


@log.defjvp
def _log_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    return log(x), dx * reciprocal(x)


def scaled_log1p(x: jax.Array, alpha: jax.Array) -> jax.Array:
    """log1p(alpha * x) / alpha within `SERIES_REACH`; smooth through alpha = 0."""
    v = x / (2 + alpha * x)
    return v * _log_series(alpha * v)


def exprel(z: jax.Array) -> jax.Array:
    """expm1(z) / z for |z| <= `SERIES_REACH`."""
    length = 7 if z.dtype == jnp.float32 else 14
    return _polynomial([1 / math.factorial(k + 1) for k in range(length)], z)


def scaled_expm1(x: jax.Array, alpha: jax.Array) -> jax.Array:
    """expm1(alpha * x) / alpha for alpha * x <= 87; smooth through alpha = 0."""
    z = alpha * x
    near = jnp.abs(z) < SERIES_REACH
    far = divide(jnp.exp(z) - 1, jnp.where(near, 1, alpha))
    return jnp.where(near, x * exprel(jnp.where(near, z, 0)), far)
