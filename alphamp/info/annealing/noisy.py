"""A quantiser whose indices cross a noisy channel."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.annealing.cloud import Cloud, Sample, sample_of
from alphamp.info.annealing.codebook import Codebook, Quantising, brief
from alphamp.info.annealing.cooling import COLDEST, History
from alphamp.info.annealing.outcome import CAUSES, Clustering, describe
from alphamp.info.annealing.splitting import jittered, principal_axes
from alphamp.info.arithmetic import ratio
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import InvalidInputError, reported, status_of
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import limits_of

_COOLING = 0.9


def noisy_channel_quantiser(
    points: ArrayLike,
    channel: ArrayLike,
    *,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    solver: Converge = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Clustering:
    """The codebook of least distortion at the far end of a channel.

    `channel[k, j]` is the probability that index k arrives as j; each row is normalised. `labels`
    are the indices to send, and `centres[j]` is the reproduction when j arrives. All the centres
    part together, so there is no history of splits. The rest is as for `anneal`.
    """
    inputs.check_converge(solver, "annealing")
    sample = sample_of(points, weights, throw)
    counts = inputs.masses(channel, "channel", ("sent", "received"), throw)
    if counts.shape[0] != counts.shape[1]:
        raise ValueError(f"channel must be square, but it has shape {counts.shape}")
    if throw and not is_traced(counts):
        for row in np.flatnonzero(~counts.any(1)):
            raise InvalidInputError(f"row {row} of channel is zero, so that index never arrives")
    inputs.check_size("the memberships", "use fewer points", len(sample.points), len(counts))
    return reported(_design(sample, counts, inputs.key_bits(key), solver), CAUSES, throw)


def _search(cloud: Cloud, channel: jax.Array, bits: jax.Array, limits: Limits) -> tuple:
    zero, size = jnp.zeros((), channel.dtype), len(channel)
    book = Codebook(
        jnp.zeros((size, len(cloud.points)), zero.dtype), jnp.full(size, 1 / size) + zero
    )
    whole = jnp.ones_like(cloud.p)[None]
    variance = principal_axes(cloud, whole, jittered(book.centres[:1], bits, 0), 1e-3)[0][0]

    def step(carry: tuple) -> tuple:
        book, now, turn, _ = carry
        book = book._replace(
            centres=book.centres + 0.1 * jnp.sqrt(now) * jittered(0 * book.centres, bits, turn)
        )
        problem = Quantising.near(book, cloud, now, zero, channel)
        book, _ = problem.settled(book, brief(limits))
        is_soft = (cloud.p / problem.assign(book)[1]).sum() < 0.97
        return book, _COOLING * now, turn + 1, is_soft & (now > 1e-5 * variance + COLDEST)

    first = book, 2 * variance + COLDEST, 1, jnp.array(True)
    book = lax.while_loop(lambda carry: carry[-1], step, first)[0]
    problem = Quantising.near(book, cloud, None, zero, channel)
    return problem.settled(book, limits)[1], problem.unit


@sized_jit
def _design(sample: Sample, counts: jax.Array, bits: jax.Array, solver: Converge) -> Clustering:
    cloud, (counts, is_valid) = Cloud.of(sample), inputs.distribution(counts)
    is_valid &= cloud.is_valid & (counts.sum(1) > 0).all() & solver.is_valid()
    channel, zero = ratio(counts, counts.sum(1, keepdims=True)), jnp.zeros((), counts.dtype)
    arguments = cloud, channel, bits, limits_of(solver, zero.dtype)
    rest, unit = undifferentiated(_search, len(channel) * len(cloud.p), *arguments)
    history = History(jnp.zeros_like(channel[0]), jnp.full(len(channel), -1))
    problem, moves = Quantising(cloud, None, zero, channel, unit), jnp.full((0, 2), -1)
    status = status_of(is_valid, rest.converged)
    return describe(problem, rest.x, history, moves, sample.origin, zero, status)
