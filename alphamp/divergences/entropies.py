"""Entropies and mutual information, in nats. Tables are normalised first, so counts will do.

The variables of a joint table are its last two axes, 0 for rows and 1 for columns. Those of a
Gaussian are its coordinates.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.divergences.arguments import unless_nan
from alphamp.divergences.masses import Masses, MassTable, fault_in
from alphamp.divergences.measures import GAUSSIAN_FAULT, operand
from alphamp.divergences.normal import Gaussian, log_volume, signature
from alphamp.divergences.tables import alpha_terms
from alphamp.numerics.primitives import materialise
from alphamp.numerics.products import product

Variables = int | Sequence[int]


def entropy(p: Any, *, log: bool = False) -> jax.Array:
    """Of masses on the last axis, or the differential entropy of a Gaussian."""
    return _measure(p, "p", log, 1, (), False)


def joint_entropy(joint: Any, *, log: bool = False) -> jax.Array:
    """H(X, Y)."""
    return _measure(joint, "joint", log, 2, (), False)


def conditional_entropy(joint: Any, given: Variables = 0, *, log: bool = False) -> jax.Array:
    """The entropy of the other variables given these; by default H(column | row)."""
    return _measure(joint, "joint", log, 2, given, False)


def mutual_information(joint: Any, of: Variables = 0, *, log: bool = False) -> jax.Array:
    """Between these variables and the others.

    >>> round(float(mutual_information([[4, 1], [1, 4]])), 5)
    0.19274
    """
    return _measure(joint, "joint", log, 2, of, True)


def _measure(given: Any, name: str, log: bool, rank: int, chosen: Any, mutual: bool) -> jax.Array:
    joint = operand(given, name, log, rank)
    count = (joint.event_shape or (1,))[0] if isinstance(joint, Gaussian) else rank
    indices = np.ravel(chosen).tolist()
    if not all(isinstance(i, int) and -count <= i < count for i in indices):
        raise ValueError(f"{name} has the variables 0 to {count - 1}, so {chosen} is no choice")
    chosen = tuple(sorted({i % count for i in indices}))
    if len(chosen) == count or (mutual and not chosen):
        raise ValueError(f"choose some of the {count} variables of {name}, but not all")
    if isinstance(joint, Gaussian):
        return unless_nan(_of_gaussian(joint, chosen, mutual), lambda: GAUSSIAN_FAULT)
    value = _of_table(joint, rank, chosen, mutual)
    return unless_nan(value, lambda: fault_in(rank, **{name: joint}))


@jax.jit(static_argnums=(1, 2, 3))
def _of_table(table: MassTable, rank: int, given: tuple[int, ...], mutual: bool) -> jax.Array:
    axes = tuple(range(-rank, 0))
    p = table.masses(table.entries.dtype, axes)
    # XLA would fuse these few operations into the sum, and take ten times as long.
    if not given:
        return 0 - materialise(p.value * p.log).sum(axes)
    rows, columns = (Masses.of(p.value.sum(axis, keepdims=True)) for axis in (-1, -2))
    if not mutual:
        known = (rows, columns)[given[0]]
        return materialise(p.value * jnp.where(p.live, known.log - p.log, 0)).sum(axes)
    # A margin that underflowed has nothing to add.
    live = rows.live & columns.live
    apart = Masses(rows.value * columns.value, rows.log + columns.log, live)
    return alpha_terms(p._replace(live=p.live & live), apart, 1).sum(axes)


@jax.jit(static_argnums=(1, 2))
def _of_gaussian(joint: Gaussian, given: tuple[int, ...], mutual: bool) -> jax.Array:
    def of_member(mean: jax.Array, scale: jax.Array) -> jax.Array:
        known = np.array(given, int)
        rest = np.setdiff1d(np.arange(len(mean)), known)
        if scale.ndim == 1:
            return 0 * scale.sum() if mutual else log_volume(scale[rest]) + len(rest) / 2
        if given:  # the factor with the known coordinates first; QR does not square its condition
            scale = jnp.linalg.qr(scale[np.concatenate([known, rest])].T, mode="r").T
        explained, left = scale[len(known) :, : len(known)], scale[len(known) :, len(known) :]
        if not mutual:
            return log_volume(left) + len(rest) / 2
        signal = jax.scipy.linalg.solve_triangular(left, explained, lower=True)
        gain = product(signal, signal.T)
        root = jnp.linalg.cholesky(jnp.eye(len(rest), dtype=gain.dtype) + gain)
        return jnp.log1p(jnp.diagonal(gain) - (jnp.tril(root, -1) ** 2).sum(-1)).sum() / 2

    return jnp.vectorize(of_member, signature=f"{signature(joint)}->()")(*joint.as_vector())
