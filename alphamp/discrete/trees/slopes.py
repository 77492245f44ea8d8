"""Derivatives of a chain's log Z. They are marginals, so neither pass need be differentiated.

Each function returns the terms of log Z that it was given, with more in their derivative. The
marginals stay differentiable, which makes the higher derivatives right too.
"""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from alphamp.discrete.potentials import is_forbidden, tempered
from alphamp.discrete.trees.scans import scan_links
from alphamp.discrete.trees.segments import Segments
from alphamp.discrete.trees.semirings import Semiring
from alphamp.numerics.contraction import resize


def with_unary_slopes(
    terms: jax.Array, unary: jax.Array, temperature: jax.Array | None, marginals: jax.Array
) -> jax.Array:
    """For (T,) terms and (T, K) arrays."""
    if temperature is not None:
        unary = tempered(jnp.where(is_forbidden(unary), 0, unary), temperature)
    return _with_unary_slopes(terms, unary, marginals)


@jax.custom_jvp
def _with_unary_slopes(terms: jax.Array, unary: jax.Array, marginals: jax.Array) -> jax.Array:
    return terms


@_with_unary_slopes.defjvp
def _with_unary_slopes_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    _, unary, marginals = primals
    moved = jnp.where(is_forbidden(unary), 0, tangents[1])
    return _with_unary_slopes(*primals), tangents[0] + (marginals * moved).sum(axis=1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_table_slopes(
    ring: Semiring,
    segments: Segments,
    terms: jax.Array,
    tables: jax.Array,
    filtered: jax.Array,
    marginals: jax.Array,
) -> jax.Array:
    """For arrays as `passes` has them."""
    return terms


def _with_table_slopes_jvp(
    ring: Semiring, segments: Segments, primals: tuple, tangents: tuple
) -> tuple[jax.Array, jax.Array]:
    """A table moves log Z as it moves the mean of the log message that it sends forward."""
    _, tables, filtered, marginals = primals
    terms = with_table_slopes(ring, segments, *primals)
    if isinstance(tangents[1], SymbolicZero):
        return terms, jnp.zeros_like(terms)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(_: None, table: jax.Array, cavity: jax.Array, following: jax.Array) -> tuple:
        return None, resize(following * ring.to_log(ring.through(table, cavity)), 0, 1)[0]

    def mean_messages(tables: jax.Array) -> jax.Array:
        return scan_links(step, None, ring.from_log(tables), (filtered, following), False)[1]

    following = jnp.concatenate([marginals[1:], jnp.roll(marginals[:1], -segments.members, -1)])
    moved = jax.jvp(mean_messages, (tables,), (tangents[1],))[1]
    return terms, jnp.where(segments.has_next(), moved, 0)


with_table_slopes.defjvp(_with_table_slopes_jvp, symbolic_zeros=True)
