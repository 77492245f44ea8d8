"""Taking the better of two assignments, region by region."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.discrete.decoding.landscape import Landscape
from alphamp.graph.wiring import take
from alphamp.numerics.sentinels import is_dead

_IN_BOUNDS = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Scored(NamedTuple):
    assignment: jax.Array
    scores: jax.Array  # as `Landscape.scores` gives them

    @property
    def violations(self) -> jax.Array:
        return is_dead(self.scores).sum(dtype=jnp.int32)

    @property
    def value(self) -> jax.Array:
        """The sum of the scores that are not forbidden."""
        return _finite(self.scores).sum()


def _finite(scores: jax.Array) -> jax.Array:
    return jnp.where(is_dead(scores), 0, scores)


def fuse(land: Landscape, best: Scored, assignment: jax.Array) -> Scored:
    """`best`, changed to `assignment` in each region where that is no worse.

    A region is a connected set of variables on which the two differ. No factor touches two, so each
    is decided alone: by its count of forbidden entries, and then by its log-potential.
    """
    scores = land.scores(assignment)
    region = _regions(land, assignment != best.assignment)
    gains = jnp.stack(
        [
            is_dead(best.scores).astype(scores.dtype) - is_dead(scores),
            _finite(scores) - _finite(best.scores),
        ],
        axis=1,
    )
    repaired, gained = jnp.zeros_like(gains).at[region].add(gains, **_IN_BOUNDS).T
    taken = take((repaired > 0) | ((repaired == 0) & (gained >= 0)), region, 0)
    return Scored(
        jnp.where(taken[: len(assignment)], assignment, best.assignment),
        jnp.where(taken, scores, best.scores),
    )


def _regions(land: Landscape, differs: jax.Array) -> jax.Array:
    """For each variable and then each factor, the first variable of its region, or itself."""
    schedule, count = land.schedule, len(differs)
    factors = count + schedule.edge_factors
    # The edges of a variable that does not differ become loops at their factors.
    variables = jnp.where(
        take(differs, schedule.edge_variables, 0), schedule.edge_variables, factors
    )

    def merge(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        labels = state[1]
        one, other = take(labels, variables, 0), take(labels, factors, 0)
        hooked = labels.at[jnp.maximum(one, other)].min(jnp.minimum(one, other), **_IN_BOUNDS)
        jumped = take(hooked, take(hooked, take(hooked, hooked, 0), 0), 0)
        return jnp.any(jumped != labels), jumped

    nodes = count + sum(len(part.tops) for part in land.parts)
    start = (jnp.array(True), jnp.arange(nodes, dtype=jnp.int32))
    return lax.while_loop(lambda state: state[0], merge, start)[1]
