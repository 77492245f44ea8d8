"""Choosing and weighing the components of a mixture.

With L_k each component's log Z and B_kj = sum sqrt(q_k q_j) their overlaps, the mixture's is

    sum_k w_k (L_k - log sum_j w_j B_kj).

The second term is at most the entropy that mixing adds, so lower bounds L_k give a lower bound. It
is the entropy of the weights for disjoint components, and zero for equal ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

from alphamp.discrete.outcome import Outcome
from alphamp.numerics.sentinels import DEAD, dead_to_minus_infinity, is_dead
from alphamp.solvers.status import Status

_WEIGHT_STEPS = 40
# A candidate is tried at the weight that it would have if it were disjoint, and at smaller ones.
_TRIAL_SHARES = np.log(np.array([1, 1 / 4, 1 / 16], np.float32))
_LEAST_GAIN = 1e-6
# Components closer than this are one solution, found twice to the solver's tolerance.
_SAME = -1e-3


def mixed(candidates: Outcome, count: int) -> tuple[Outcome, Outcome, jax.Array]:
    """The mixture, its `count` components from the best down, and their weights."""
    # Only if every candidate failed does one that did count.
    is_usable = candidates.status == candidates.status.min()
    frozen = lax.stop_gradient(candidates)
    scores = _scores(frozen, is_usable, is_usable.argmax())
    places, is_used = _chosen(scores, _log_overlaps(frozen), count)
    own = jax.tree.map(lambda x: x[places], candidates)
    scores = _scores(own, is_used, 0)
    log_weights, gain = _weighed(scores, _log_overlaps(own))

    logs = jnp.maximum(own.log_marginals, DEAD)
    logs = logsumexp(logs + jnp.expand_dims(log_weights, range(1, logs.ndim)), axis=0)
    has_answer = own.status[0] <= Status.NOT_CONVERGED
    mixture = Outcome(
        marginals=jnp.exp(logs),
        log_marginals=dead_to_minus_infinity(logs),
        log_z=own.log_z[0] + gain,
        local_log_z=own.local_log_z[0] + gain / own.local_log_z[0].size,
        status=own.status[0],
        converged=own.converged.all(where=is_used),
        steps=own.steps.max(where=is_used, initial=0),
        residual=own.residual.max(where=is_used, initial=0),
        is_exact=own.is_exact[0] & ~is_used[1:].any(),
        messages=(),
    )
    return mixture, own, jnp.where(has_answer, jnp.exp(log_weights), 0)


def _scores(outcomes: Outcome, is_usable: jax.Array, base: Any) -> jax.Array:
    """Each log Z less that of `base`, subtracted term by term to keep the digits."""
    terms = outcomes.local_log_z.reshape(len(is_usable), -1)
    terms = jnp.where(jnp.isfinite(terms), terms, 0)
    return jnp.where(is_usable, (terms - terms[base]).sum(axis=1), DEAD)


def _log_overlaps(outcomes: Outcome) -> jax.Array:
    roots = jnp.exp(jnp.maximum(outcomes.log_marginals, DEAD) / 2)
    roots = roots.reshape(len(roots), -1, roots.shape[-1])

    def with_all(root: jax.Array) -> jax.Array:
        # From the distance, equal marginals give exactly 0. Too large an overlap is safe.
        distances = ((roots - root) ** 2).sum(axis=2) / 2
        return jnp.log1p(-jnp.minimum(distances, 1 - 1e-6)).sum(axis=1)

    return lax.map(with_all, roots)


def _value(log_weights: jax.Array, scores: jax.Array, log_sums: jax.Array) -> jax.Array:
    terms = jnp.where(is_dead(log_weights), 0, scores - log_sums)
    return (jnp.exp(log_weights) * terms).sum(axis=-1)


def _chosen(scores: jax.Array, overlaps: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The best candidate, then each time the one that adds most; and which add anything."""
    first = scores.argmax()
    scores, alone = scores - scores[first], jnp.where(np.eye(len(scores), dtype=bool), 0, DEAD)

    def add(mixture: tuple, _: None) -> tuple[tuple, tuple]:
        log_weights, log_sums, value = mixture
        share = (jax.nn.log_sigmoid(scores - value) + _TRIAL_SHARES[:, None])[..., None]
        rest = jnp.log1p(-jnp.minimum(jnp.exp(share), 1 - 1e-6))
        weights = jnp.logaddexp(rest + log_weights, share + alone)
        sums = jnp.logaddexp(rest + log_sums, share + overlaps)
        is_new = ~is_dead(scores) & ((overlaps < _SAME) | is_dead(log_weights)).all(axis=1)
        values = jnp.where(is_new, _value(weights, scores, sums), DEAD)
        best = jnp.unravel_index(values.argmax(), values.shape)
        gains = values[best] > value + _LEAST_GAIN
        trial = weights[best], sums[best], values[best]
        kept = tuple(jnp.where(gains, new, old) for new, old in zip(trial, mixture, strict=True))
        return kept, (jnp.where(gains, best[1], first), gains)

    start = alone[first].astype(scores.dtype), overlaps[first], jnp.zeros((), scores.dtype)
    places, gains = lax.scan(add, start, None, count - 1)[1]
    return jnp.append(first, places), jnp.append(True, gains)


def _weighed(scores: jax.Array, overlaps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log weights, by exponentiated gradients, and the gain over the first component alone."""

    def normalised(logs: jax.Array) -> jax.Array:
        return jnp.where(is_dead(scores), DEAD, jax.nn.log_softmax(logs))

    def log_sums(log_weights: jax.Array) -> jax.Array:
        return logsumexp(overlaps + log_weights, axis=1)

    def improve(log_weights: jax.Array, _: None) -> tuple[jax.Array, None]:
        sums = log_sums(log_weights)
        crowding = jnp.exp(overlaps + log_weights - sums).sum(axis=1)
        return normalised(log_weights + scores - sums - crowding), None

    log_weights = lax.scan(improve, normalised(scores), None, _WEIGHT_STEPS)[0]
    gain = _value(log_weights, scores, log_sums(log_weights))
    first_alone = jnp.where(np.arange(len(scores)) == 0, 0, DEAD)
    return jnp.where(gain >= 0, log_weights, first_alone), jnp.where(gain >= 0, gain, 0)
