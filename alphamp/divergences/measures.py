"""Divergences between two tables of masses, or between two Gaussians.

Masses lie on the last axis and need not sum to one; other axes broadcast, with alpha's too. With
`log=True` the tables hold the masses' logs. Bad input raises, or under a trace gives NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.divergences import closed_forms, tables
from alphamp.divergences.arguments import checked_alpha, real_array, unless_nan
from alphamp.divergences.masses import MassTable, as_table, fault_in
from alphamp.divergences.normal import Gaussian, as_gaussian
from alphamp.divergences.special import safe_sqrt
from alphamp.numerics.primitives import is_traced

GAUSSIAN_FAULT = "a Gaussian is not finite, or has a scale of 0 or beyond this precision's range"


def alpha_divergence(p: Any, q: Any, alpha: ArrayLike, *, log: bool = False) -> jax.Array:
    """sum(alpha p + (1 - alpha) q - p^alpha q^(1 - alpha)) / (alpha (1 - alpha)).

    It is KL(p || q) at alpha = 1 and KL(q || p) at 0, and smooth through both.

    >>> round(float(alpha_divergence(Gaussian(0, 1), Gaussian(1, 1), 0.5)), 5)
    0.47001
    """
    return _measure("alpha", p, q, log, checked_alpha(alpha))


def kl_divergence(p: Any, q: Any, *, log: bool = False) -> jax.Array:
    """KL(p || q) = sum(p log(p / q) - p + q)."""
    return _measure("kl", p, q, log)


def reverse_kl_divergence(p: Any, q: Any, *, log: bool = False) -> jax.Array:
    """KL(q || p)."""
    return _measure("reverse_kl", p, q, log)


def renyi_divergence(p: Any, q: Any, order: Any, *, log: bool = False) -> jax.Array:
    """log(sum(p^order q^(1 - order))) / (order - 1), after both are normalised.

    For tables the order may be infinite.
    """
    order = real_array(order, "order")
    if not is_traced(order):
        is_allowed = np.isposinf(order) & (not hasattr(p, "log_prob"))
        checked_alpha(np.where(is_allowed, 0, order), "order")
    return _measure("renyi", p, q, log, order)


def hellinger_distance(p: Any, q: Any, *, log: bool = False) -> jax.Array:
    """sqrt(sum((sqrt(p) - sqrt(q))^2) / 2), which is at most 1 between distributions."""
    return _measure("hellinger", p, q, log)


def chi_square_divergence(p: Any, q: Any, *, log: bool = False) -> jax.Array:
    """Pearson's sum((p - q)^2 / q)."""
    return _measure("chi_square", p, q, log)


def jensen_shannon_divergence(p: Any, q: Any, *, log: bool = False) -> jax.Array:
    """(KL(p || m) + KL(q || m)) / 2 with m = (p + q) / 2; at most log 2 between distributions."""
    return _measure("jensen_shannon", p, q, log)


def operand(given: Any, name: str, log: bool, rank: int = 1) -> Gaussian | MassTable:
    if not hasattr(given, "log_prob"):
        return as_table(given, name, bool(log), rank)
    if (gaussian := as_gaussian(given)) is None:
        raise TypeError(
            f"{name} is a {type(given).__name__}, but there are closed forms only for tables and "
            "Gaussians; f_divergence estimates a divergence from draws"
        )
    return gaussian


def _measure(kind: str, p: Any, q: Any, log: bool, alpha: Any = 0.0) -> jax.Array:
    p, q = operand(p, "p", log), operand(q, "q", log)
    if isinstance(p, Gaussian) and isinstance(q, Gaussian):
        sizes = [(*g.batch_shape, *(g.event_shape or (1,))) for g in (p, q)]
        _check_shapes(sizes[0], sizes[1], np.shape(alpha), "dimensions")
        return unless_nan(_between(kind, p, q, alpha), lambda: GAUSSIAN_FAULT)
    if isinstance(p, Gaussian) or isinstance(q, Gaussian):
        raise TypeError("p and q must be two tables or two Gaussians, not one of each")
    _check_shapes(p.entries.shape, q.entries.shape, np.shape(alpha), "masses on the last axis")
    return unless_nan(_between(kind, p, q, alpha), lambda: fault_in(p=p, q=q))


def _check_shapes(p: tuple, q: tuple, alpha: tuple, what: str) -> None:
    if p[-1] != q[-1]:
        raise ValueError(f"p has {p[-1]} {what}, but q has {q[-1]}")
    try:
        np.broadcast_shapes(p[:-1], q[:-1], alpha)
    except ValueError:
        raise ValueError(
            f"the batch shapes do not broadcast: {p[:-1]} for p, {q[:-1]} for q, {alpha} for alpha"
        ) from None


@jax.jit(static_argnums=0)
def _between(kind: str, p: Any, q: Any, alpha: Any) -> jax.Array:
    if kind == "hellinger":
        return safe_sqrt(_between("alpha", p, q, 0.5)) / 2
    if kind == "chi_square":
        return 2 * _between("alpha", p, q, 2.0)
    if kind == "reverse_kl":
        return _between("kl", q, p, alpha)
    if isinstance(p, Gaussian):
        form = getattr(closed_forms, "alpha_divergence" if kind == "alpha" else kind)
        return closed_forms.over_batches(form, p, q, *[alpha] * (kind in ("alpha", "renyi")))

    dtype = jnp.result_type(p.entries, q.entries)
    p, q = (table.masses(dtype, (-1,) if kind == "renyi" else ()) for table in (p, q))
    alpha = jnp.asarray(alpha, dtype)[..., None]
    if kind == "renyi":
        return tables.renyi(p, q, alpha)
    if kind == "jensen_shannon":
        return tables.jensen_shannon_terms(p, q).sum(-1)
    return tables.alpha_terms(p, q, 1 if kind == "kl" else alpha).sum(-1)
