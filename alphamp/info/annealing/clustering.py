"""Clustering by deterministic annealing, and the rate-distortion curve of a sample."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.annealing.births import grow
from alphamp.info.annealing.cloud import Cloud, Sample, sample_of
from alphamp.info.annealing.codebook import Codebook, Quantising
from alphamp.info.annealing.cooling import COLDEST, HOTTEST, cool
from alphamp.info.annealing.coresets import coreset, coreset_size, with_exact_onset
from alphamp.info.annealing.outcome import CAUSES, Clustering, describe
from alphamp.info.annealing.relocation import finish, relocate
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import reported, status_of
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, is_traced
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.momentum import limits_of, with_implicit_gradient


def anneal(
    points: ArrayLike,
    clusters: int,
    *,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    temperature: ArrayLike = 0.0,
    solver: Converge = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Clustering:
    """Cluster by cooling from one centre, splitting clusters at their critical temperatures.

    Args:
        points: (points, features), or a vector of scalars.
        clusters: the most there may be. Fewer are used if the temperature or data allow no more.
        key: breaks symmetries. The default is a fixed key.
        weights: (points,) counts or probabilities. The default is equal weights.
        temperature: where to stop, in units of squared distance. At 0 the clusters are hard, and
            minimise the k-means objective.
        solver: the `tol` and `max_steps` of the solve at the last temperature.
        throw: whether a failed solve raises. If not, `status` reports it.
    """
    temperature = inputs.non_negative(temperature, "temperature", (), throw)
    is_hard = not is_traced(temperature) and bool(temperature == 0)
    return design(
        sample_of(points, weights, throw), clusters, temperature, is_hard, key, solver, throw
    )


def entropy_constrained_quantiser(
    points: ArrayLike,
    clusters: int,
    price: ArrayLike,
    *,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    solver: Converge = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Clustering:
    """Hard clusters that minimise distortion + `price` * entropy. The rest is as for `anneal`."""
    price = inputs.non_negative(price, "price", (), throw)
    return design(sample_of(points, weights, throw), clusters, price, True, key, solver, throw)


def continuous_rate_distortion(
    points: ArrayLike,
    betas: ArrayLike,
    *,
    clusters: int = 32,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    solver: Converge = inputs.DEFAULT_SOLVER,
    throw: bool = True,
) -> Clustering:
    """R(D) of a sample under squared error: `anneal` at each temperature 1 / beta.

    Every field gains a leading axis. Each (`distortion`, `rate`) is achieved, so it lies on or
    above the sample's curve. Where all the `clusters` are in use, more of them may lower it.
    """
    betas = inputs.non_negative(betas, "betas", ("betas",), throw)
    with np.errstate(divide="ignore", over="ignore"):
        temperatures = array_module(betas).reciprocal(betas)
    sample = sample_of(points, weights, throw)
    return design(sample, clusters, temperatures, False, key, solver, throw)


def design(
    sample: Sample,
    clusters: int,
    price: Any,
    is_hard: bool,
    key: Any,
    solver: Converge,
    throw: bool,
    slots: int | None = None,
) -> Clustering:
    """At one price, or along an R(D) curve. Calls with equal `slots` share a compilation."""
    inputs.check_converge(solver, "annealing")
    most = inputs.count(clusters, "clusters")
    slots = most if slots is None else slots
    widest = max(*sample.points.shape, slots)
    inputs.check_size("the memberships", "ask for fewer clusters", price.size, widest, slots)
    result = _anneal(sample, price, most, inputs.key_bits(key), solver, slots, is_hard, throw)
    return reported(result, CAUSES, throw)


def _search(
    cloud: Cloud,
    price: jax.Array,
    most: jax.Array,
    bits: jax.Array,
    limits: Limits,
    *,
    slots: int,
    is_hard: bool,
    has_births: bool,
) -> tuple:
    final = jnp.maximum(price, COLDEST)
    # Hard clusters of many points are found on samples of them, and only finished on all.
    size = coreset_size(len(cloud.p), slots) if is_hard else None
    one = Codebook(jnp.zeros_like(cloud.middle)[None], jnp.ones_like(cloud.p[:1]))
    some = coreset(cloud, one, size, bits) if size else cloud
    book, history = cool(some, final, most, slots, bits, limits)
    if size:
        some, history = coreset(cloud, book, size, bits), with_exact_onset(history, cloud, bits)
    problem = Quantising.near(book, some, None if is_hard else final, price if is_hard else final)
    if has_births:
        book = grow(problem, book, bits, limits)
    book, moves = relocate(problem, book, most, bits, limits)
    return finish(with_fields(problem, cloud=cloud), book, limits), problem.unit, history, moves


@functools.partial(sized_jit, static_argnums=(5, 6, 7))
def _anneal(
    sample: Sample,
    prices: jax.Array,
    most: jax.Array,
    bits: jax.Array,
    solver: Converge,
    slots: int,
    is_hard: bool,
    throw: bool,
) -> Clustering:
    cloud, limits = Cloud.of(sample), limits_of(solver, prices.dtype, slots * sample.points.size)
    search = functools.partial(_search, slots=slots, is_hard=is_hard, has_births=prices.ndim > 0)

    def at(price: jax.Array) -> Clustering:
        is_valid = cloud.is_valid & (price >= 0) & solver.is_valid()
        scaled = jnp.minimum(jnp.where(is_valid, price, 0) / cloud.scale / cloud.scale, HOTTEST)
        arguments = cloud, scaled, most, bits, limits
        rest, unit, history, moves = undifferentiated(search, slots * len(cloud.p), *arguments)
        temperature = None if is_hard else jnp.maximum(scaled, COLDEST)
        problem = Quantising(cloud, temperature, scaled, None, unit)
        # Hard assignments are constants, so one more update carries the whole derivative.
        x = rest.x if is_hard else with_implicit_gradient(problem, rest, solver, limits, throw)
        status = status_of(is_valid, rest.converged)
        return describe(problem, x, history, moves, sample.origin, price, status)

    return jax.vmap(at)(prices) if prices.ndim else at(prices)
