"""Message passing in a product of clusters: the factorised update, with parts for variables.

A step updates the clusters colour by colour, so at alpha <= 0 it never lowers the bound on log Z.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.families.crossings import Crossings, Terms
from alphamp.discrete.junction.queries import UNARIES, Query, answer
from alphamp.numerics.means import logsumexp, power_mean
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD, is_dead
from alphamp.solvers.problem import Policy, Problem, largest_magnitude


class Sweeps(Problem):
    """The state is the messages' cells, with a maximum of 0 in each part."""

    crossings: Crossings
    unary: jax.Array
    pool: jax.Array
    alphas: jax.Array  # of every factor
    damping: jax.Array  # of each colour's update; that of a whole sweep could lower the bound
    floor: jax.Array
    rounding: jax.Array

    @property
    def is_bound(self) -> jax.Array:
        return (self.alphas <= 0).all()

    def solved(self, x: jax.Array, with_inner: bool = False) -> tuple[jax.Array, list[jax.Array]]:
        """The clusters' log Z, and the log marginals of variables, parts and inner factors."""
        crossings, inner = self.crossings, len(self.crossings.inner_entries)
        shapes = [
            self.unary.shape,
            *(g.table_shape for g in crossings.plan.structure.groups[inner:]),
        ]
        joined = jnp.pad(self.unary.ravel(), (0, sum(map(math.prod, shapes[1:]))))
        unary, *parts = cut_into(joined.at[crossings.place_of_cell].add(x), shapes)
        tables = [self.pool[entries] for entries in crossings.inner_entries]
        wanted = (
            UNARIES,
            *range(1 + inner, inner + len(shapes)),
            *range(1, 1 + inner * with_inner),
        )
        total, found = answer(crossings.plan, Query(wanted), (unary, *tables, *parts))
        return total, list(found)

    def at_cells(self, found: Sequence[jax.Array]) -> jax.Array:
        return jnp.concatenate([logs.ravel() for logs in found])[self.crossings.place_of_cell]

    def operands(self, terms: Terms, x: jax.Array, log_q: jax.Array) -> tuple[jax.Array, ...]:
        """Each term's entry less its messages, its log weight, and whether it meets a hard zero."""
        x, log_q = (
            jnp.append(x, jnp.zeros(2, x.dtype)),
            jnp.append(log_q, np.array([0, DEAD], np.float32)),
        )
        zeros, theta = jnp.zeros(terms.entries.shape, x.dtype), self.pool[terms.entries]
        weights = materialise(sum((log_q[cells] for cells in terms.cells), zeros))
        is_ignored = is_dead(weights) | is_dead(theta)
        values = jnp.where(is_ignored, 0, theta - sum(x[cells] for cells in terms.cells))
        weights_left = jnp.where(is_ignored, DEAD, weights)
        return materialise(values), weights_left, is_dead(theta) & ~is_dead(weights)

    def means(self, terms: Terms, x: jax.Array, log_q: jax.Array) -> jax.Array:
        values, weights, meets_zero = self.operands(terms, x, log_q)
        alpha, mass = self.alphas[terms.factors], logsumexp(weights, 0)[0]
        has_zero = meets_zero.any(axis=0)
        dead = is_dead(mass) | (has_zero & (alpha <= 0))
        # Above alpha = 0 a hard zero only takes its weight away.
        loses = has_zero & ~dead
        lost = jnp.where(loses, mass, 0) / jnp.where(loses, alpha, 1)
        weights = materialise(jnp.where(dead, -math.log(len(weights)), weights - mass))
        return jnp.where(dead, DEAD, power_mean(values, weights, alpha, 0)[0] + lost)

    def sweep(self, x: jax.Array, before: jax.Array | None = None) -> jax.Array:
        """`before` has the log marginals of cells whose turn has not come, if not those of `x`."""
        crossings = self.crossings

        def update_colour(x: jax.Array, colour: jax.Array) -> tuple[jax.Array, None]:
            log_q = self.at_cells(self.solved(x)[1])
            if before is not None:
                log_q = jnp.where(crossings.colour_of_cell < colour, log_q, before)
            log_q, is_due = materialise(log_q), crossings.colour_of_cell == colour
            rows = jnp.concatenate([self.means(terms, x, log_q) for terms in crossings.updates])
            new = self.normalised(rows[crossings.update_of_cell])
            # Damping could never bring a state back.
            is_whole = (before is not None) | (is_due & (is_dead(new) != is_dead(x))).any()
            new = jnp.where(is_whole | is_dead(new), new, new + self.damping * (x - new))
            return jnp.where(is_due, new, x), None

        colours = jnp.arange(crossings.colours)
        return lax.scan(update_colour, x, colours)[0] if len(x) else x

    def normalised(self, x: jax.Array) -> jax.Array:
        parts = self.crossings.part_of_cell
        tops = jax.ops.segment_max(x, parts, self.crossings.parts, indices_are_sorted=True)
        return jnp.where(is_dead(x), DEAD, jnp.maximum(x - tops[parts], self.floor))

    def from_marginals(self, log_marginals: jax.Array) -> jax.Array:
        """The messages after one sweep from a product of these."""
        logs = jnp.append(jnp.maximum(log_marginals.ravel(), DEAD), 0).astype(self.unary.dtype)
        before = sum(logs[states] for states in self.crossings.states_of_cell)
        return self.sweep(jnp.zeros_like(before), jnp.maximum(before, DEAD))

    def update(self, x: jax.Array) -> jax.Array:
        return self.sweep(x)

    def residual(self, x: jax.Array, updated: jax.Array) -> jax.Array:
        low = self.floor / 2
        return largest_magnitude(jnp.maximum(updated, low) - jnp.maximum(x, low)) / (
            1 - self.damping
        )

    def summary(self, x: jax.Array) -> jax.Array:
        return jnp.exp(x)  # the marginals would cost a pass

    def discrepancy(self, x: jax.Array, updated: jax.Array) -> jax.Array:
        return jnp.exp(updated) - jnp.exp(x)

    def policy(self) -> Policy:
        damping = jnp.where(self.is_bound, 0, 0.3).astype(self.unary.dtype)
        # Extrapolation could lower the bound.
        reach = jnp.where(self.is_bound, 0, 2).astype(damping.dtype)
        return Policy(damping, self.rounding, jnp.int32(0), reach=reach)

    def active(self, x: jax.Array) -> jax.Array:
        return x > self.floor / 2

    def log_z(self, x: jax.Array) -> jax.Array:
        total, found = self.solved(x)
        log_q = self.at_cells(found)
        return total + sum(self.means(terms, x, log_q).sum() for terms in self.crossings.totals)

    def marginals(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The variables' log marginals, and the factors' marginals laid out as the pool is."""
        found, inner = self.solved(x, with_inner=True)[1], self.crossings.inner_entries
        log_q, pooled = self.at_cells(found), jnp.zeros_like(self.pool)
        for entries, logs in zip(inner, found[len(found) - len(inner) :], strict=True):
            pooled = pooled.at[entries].set(jnp.exp(logs))
        for terms in self.crossings.totals:
            values, weights, _ = self.operands(terms, x, log_q)
            tilted = jax.nn.softmax(self.alphas[terms.factors] * values + weights, axis=0)
            pooled = pooled.at[terms.entries].add(jnp.where(is_dead(weights), 0, tilted))
        return found[UNARIES], pooled[:-1]


def cut_into(joined: jax.Array, shapes: Sequence[tuple[int, ...]]) -> list[jax.Array]:
    bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [joined[a:b].reshape(shape) for (a, b), shape in zip(bounds, shapes, strict=True)]
