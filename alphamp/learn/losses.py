"""Losses, in nats and summed over one graph. On a stack they give one value a member.

Each subtracts variable by variable before it sums, so a small loss on a large graph keeps its
digits. Under `throw=False`, a member whose solve failed has loss 0 and adds no gradient.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.inference import infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.graph.evidence import UNOBSERVED, checked_states
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.status import Status


def surrogate_nll(
    graph: DiscreteModel,
    labels: ArrayLike,
    alpha: Any = 1.0,
    *,
    temperature: ArrayLike = 1.0,
    **options: Any,
) -> jax.Array:
    """-log p(labels), with log Z as `infer` estimates it; `options` go to `infer`.

    It is exact on a tree at alpha = 1. Under `Converge` its gradient needs no backward solve.
    """
    graph = _peaked(graph)
    beliefs = infer(graph, alpha, temperature=temperature, **options)
    scores = graph.local_log_potential(labels)
    finite = jnp.isfinite(scores)
    terms = beliefs.local_log_z - jnp.where(finite, scores, 0) / temperature
    return _total(jnp.where(finite, terms, jnp.inf), beliefs)


def partial_nll(
    graph: DiscreteModel, labels: ArrayLike, alpha: Any = 1.0, **options: Any
) -> jax.Array:
    """-log p(the observed labels), summing over the variables labelled -1: two solves."""
    graph = _peaked(graph)
    free = infer(graph, alpha, **options)
    clamped = infer(graph.observe(labels), alpha, **options)
    return _total(free.local_log_z - clamped.local_log_z, free, clamped)


def marginal_cross_entropy(beliefs: Beliefs, targets: ArrayLike) -> jax.Array:
    """-sum over variables of E[log marginal] under the targets.

    `targets` is integer labels, with -1 to leave a variable out, or float probabilities of the
    marginals' shape. Beliefs in a batch give one value a member. A traced label that is out of
    range gives an infinite loss.
    """
    logs = beliefs.log_marginals
    states = jnp.broadcast_to(beliefs.graph.states, logs.shape[:-1])
    targets = jnp.asarray(targets) if is_traced(targets) else np.asarray(targets)
    is_soft = jnp.issubdtype(targets.dtype, jnp.floating)
    if (
        is_soft
        and targets.shape != logs.shape[-max(targets.ndim, logs.ndim - beliefs.status.ndim) :]
    ):
        raise ValueError(
            f"targets must be integer labels of shape {logs.shape[:-1]} or probabilities of shape "
            f"{logs.shape}, not floats of shape {targets.shape}"
        )
    if is_soft:
        weights, impossible = targets, False
    else:
        # A sweep repeats a stack's state counts along axes that the labels need not have.
        counts = beliefs.graph.states
        extra = min(counts.ndim - targets.ndim, beliefs.status.ndim - 1)
        labels = checked_states("targets", targets, counts[(0,) * extra], UNOBSERVED)
        weights = jax.nn.one_hot(labels, logs.shape[-1], dtype=logs.dtype)
        impossible = (states > 0) & ((labels >= states) | (labels < UNOBSERVED))
    counted = (weights != 0) & (jnp.arange(logs.shape[-1]) < states[..., None])
    terms = jnp.where(counted, weights, 0) * jnp.where(counted, logs, 0)
    return _total(jnp.where(impossible, jnp.inf, -terms.sum(-1)), beliefs)


def _peaked(graph: DiscreteModel) -> DiscreteModel:
    """The same distribution without the unaries' offsets, which would only cancel later."""
    unary = graph.full_unary
    real = jnp.arange(unary.shape[-1]) < graph.states[..., None]
    top = jnp.max(jax.lax.stop_gradient(unary), -1, keepdims=True, where=real, initial=-jnp.inf)
    return graph.replace(unary=unary - jnp.where(jnp.isfinite(top), top, 0))


def _total(terms: jax.Array, *solves: Beliefs) -> jax.Array:
    total = terms.sum(tuple(range(solves[0].status.ndim - solves[0].local_log_z.ndim, 0)))
    for beliefs in solves:
        total = jnp.where(beliefs.status == Status.OK, total, 0)
    return total
