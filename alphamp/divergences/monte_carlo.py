"""Csiszar f-divergences estimated from draws."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.divergences import foreign
from alphamp.divergences.arguments import checked_alpha, checked_count, checked_key, unless_nan
from alphamp.divergences.masses import Masses
from alphamp.divergences.special import safe_sqrt
from alphamp.divergences.tables import alpha_terms, jensen_shannon_terms
from alphamp.numerics.modules import one_line

_NAMED: dict[str, Callable[[Masses, Masses], jax.Array]] = {
    "kl": lambda p, q: alpha_terms(p, q, 1),
    "reverse_kl": lambda p, q: alpha_terms(p, q, 0),
    "squared_hellinger": lambda p, q: alpha_terms(p, q, 0.5) / 4,
    "chi_square": lambda p, q: 2 * alpha_terms(p, q, 2.0),
    "jensen_shannon": jensen_shannon_terms,
    "total_variation": lambda p, q: jnp.abs(p.value - q.value) / 2,
}


class Estimate(eqx.Module):
    value: jax.Array
    standard_error: jax.Array

    def __repr__(self) -> str:
        return one_line(self)


def f_divergence(p: Any, q: Any, f: Any, key: jax.Array, samples: int = 10_000) -> Estimate:
    """Estimate the integral of q f(p / q), with its standard error.

    Half of the draws come from each side, and each is weighted by (p + q) / 2, so that neither's
    tails are missed. Gradients pass through the draws where those are reparameterised, and
    otherwise use the score function.

    Args:
        p, q: objects with `log_prob` and `sample`. One of them may lack `sample` or be a function
            of one point, and need not be normalised; every draw then comes from the other.
        f: "kl", "reverse_kl", "squared_hellinger", "chi_square", "jensen_shannon" or
            "total_variation"; a number, for that alpha-divergence; or a function of the ratio.
    """
    foreign.check_density(p, "p")
    foreign.check_density(q, "q")
    if not (hasattr(p, "sample") or hasattr(q, "sample")):
        raise TypeError("p or q must have a sample method")
    shapes = [tuple(d.event_shape) for d in (p, q) if hasattr(d, "event_shape")]
    if len(set(shapes)) > 1:
        raise ValueError(f"p's points have shape {shapes[0]}, but q's have shape {shapes[1]}")
    if isinstance(f, str) and f not in _NAMED:
        raise ValueError(f"f must be a function, an alpha or one of {list(_NAMED)}, not {f!r}")
    # Anything but a tree of numbers may change between calls, which a cached program would miss.
    numbers = (jax.Array, np.ndarray, np.number, int, float)
    is_tree = all(isinstance(leaf, numbers) for leaf in jax.tree.leaves((p, q)))
    draws = _compiled_draws if is_tree else _draws
    p, q, scores = draws(p, q, checked_key(key), checked_count(samples, "samples", 4))

    if callable(f):
        estimate = _mean(_custom_terms(f, p, q), scores)
    elif isinstance(f, str):
        estimate = _named(f, p, q, scores)
    else:
        estimate = _of_alpha(checked_alpha(f), p, q, scores)
    unless_nan(estimate.value, lambda: _fault(p, q))
    return estimate


def _log_densities(density: Any, x: Any) -> jax.Array:
    if hasattr(density, "log_prob"):
        return jnp.asarray(foreign.log_prob(density, x))
    return jax.vmap(density)(x)


def _draws(p: Any, q: Any, key: jax.Array, samples: int) -> tuple[Masses, Masses, jax.Array]:
    """Both densities over the proposal's, and factors of 1 that carry the score function.

    The last axes are the source and its draws.
    """
    sources = [side for side, density in enumerate((p, q)) if hasattr(density, "sample")]
    count, rows = samples // len(sources), []
    batch = np.broadcast_shapes(*(getattr(d, "batch_shape", ()) for d in (p, q)))
    for side, own_key in zip(sources, jax.random.split(key, len(sources)), strict=True):
        source = (p, q)[side]
        x = foreign.draw(source, own_key, count)
        is_smooth = foreign.is_reparameterised(source, x)
        missing = range(1, 1 + len(batch) - len(getattr(source, "batch_shape", batch)))
        x = jax.tree.map(lambda leaf, axes=tuple(missing): jnp.expand_dims(leaf, axes), x)
        logs = [_log_densities(d, x if is_smooth else lax.stop_gradient(x)) for d in (p, q)]
        if logs[0].ndim != logs[1].ndim or any(log.shape[:1] != (count,) for log in logs):
            raise ValueError(
                f"for {count} draws, p gave log-densities of shape {logs[0].shape} and q of shape "
                f"{logs[1].shape}; each must give one number a draw"
            )
        own = jnp.where(jnp.isfinite(logs[side]), logs[side], 0)
        score = jnp.ones_like(own) if is_smooth else jnp.exp(own - lax.stop_gradient(own))
        rows.append([jnp.moveaxis(a, 0, -1) for a in jnp.broadcast_arrays(*logs, score)])
    log_p, log_q, scores = (
        jnp.stack(jnp.broadcast_arrays(*column), -2) for column in zip(*rows, strict=True)
    )
    if len(sources) == 1:
        proposal = (log_p, log_q)[sources[0]]
        return Masses.of_logs(log_p - proposal), Masses.of_logs(log_q - proposal), scores
    # A draw can round onto a pole or an edge of its own density, and then says nothing.
    ratio = jnp.where(log_p == log_q, 0, log_p - log_q)
    ratio = jnp.where(jnp.isinf(jnp.stack([log_p[..., 0, :], log_q[..., 1, :]], -2)), 0, ratio)
    p, q = (Masses.of_logs(math.log(2) + jax.nn.log_sigmoid(r)) for r in (ratio, -ratio))
    return p, q, scores


_compiled_draws = jax.jit(_draws, static_argnums=3)


def _custom_terms(f: Callable, p: Masses, q: Masses) -> jax.Array:
    ratio = jnp.where(q.live, jnp.where(p.live, jnp.exp(p.log - q.log), 0), jnp.inf)
    # t log t is NaN at 0, although it has a limit there.
    least = jnp.where(jnp.isnan(f(jnp.zeros_like(ratio))), jnp.finfo(ratio.dtype).tiny, 0)
    terms = q.value * f(jnp.maximum(ratio, least))
    # Between two live densities, an infinity is an overflow and not the answer.
    return jnp.where(jnp.isinf(terms) & p.live & q.live, jnp.nan, terms)


@jax.jit(static_argnums=0)
def _named(name: str, p: Masses, q: Masses, scores: jax.Array) -> Estimate:
    return _mean(_NAMED[name](p, q), scores)


@jax.jit
def _of_alpha(alpha: Any, p: Masses, q: Masses, scores: jax.Array) -> Estimate:
    return _mean(alpha_terms(p, q, jnp.asarray(alpha, p.value.dtype)[..., None, None]), scores)


@jax.jit
def _mean(terms: jax.Array, scores: jax.Array) -> Estimate:
    sources, count = terms.shape[-2:]
    is_infinite = (terms == jnp.inf).any((-2, -1))
    terms = jnp.where(terms == jnp.inf, 0, terms)
    means = terms.mean(-1, keepdims=True)
    # The other draws' mean is a baseline that lowers the score function's variance, without bias.
    centred = (terms - means) * (count / (count - 1))
    value = means.mean((-2, -1)) + (centred * (scores - 1)).mean((-2, -1))
    size = lax.stop_gradient(jnp.abs(centred).max((-2, -1))) + jnp.finfo(terms.dtype).tiny
    variance = ((centred / size[..., None, None]) ** 2).mean((-2, -1)) / (sources * count)
    return Estimate(
        *(jnp.where(is_infinite, jnp.inf, x) for x in (value, size * safe_sqrt(variance)))
    )


def _fault(p: Masses, q: Masses) -> str:
    if not np.isfinite(p.value + q.value).all():
        return "a log-density is NaN at a draw, or the ratio of the densities overflows"
    return (
        "f is not finite at a ratio of the densities, which may have reached 0 or infinity in "
        "this precision. The named divergences and the alphas work in logs, and do not overflow"
    )
