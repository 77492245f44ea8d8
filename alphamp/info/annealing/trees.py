"""A quantiser that is a binary tree of hyperplanes, so that a point is encoded in `depth` tests."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.annealing.cloud import Cloud, Placed, Sample, sample_of
from alphamp.info.annealing.outcome import CAUSES
from alphamp.info.annealing.splitting import jittered, principal_axes
from alphamp.info.annealing.structured import anneal_partition
from alphamp.info.arithmetic import TINY
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import reported, sealed, status_of
from alphamp.numerics.products import product
from alphamp.numerics.sequential import undifferentiated

_DEEPEST = 12
_TWO_MEANS_STEPS = 12
_SHARPNESS = 4.0  # of a first test, in logits for each standard deviation along its normal


class TreeQuantiser(Placed):
    """Node i has the children 2 i + 1 and 2 i + 2.

    A point goes to the second if `normals[i] @ (point - origin) > thresholds[i]`.

    Attributes:
        labels: each point's leaf, from 0.
        masses: each leaf's share of the weight.
        distortion: the mean squared distance from a point to its leaf's centre.
    """

    normals: jax.Array
    thresholds: jax.Array
    offsets: jax.Array
    labels: jax.Array
    masses: jax.Array
    distortion: jax.Array

    @property
    def centres(self) -> jax.Array:
        """(leaves, features)."""
        return self.origin[..., None, :] + self.offsets

    def predict(self, points: ArrayLike) -> jax.Array:
        """The leaves of new points."""
        return _leaves(self._relative(points), self.normals, self.thresholds)


def tree_quantiser(
    points: ArrayLike,
    depth: int,
    *,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    throw: bool = True,
) -> TreeQuantiser:
    """A tree with 2**depth leaves, grown greedily and then annealed as a whole.

    The other arguments are as for `anneal`.
    """
    if inputs.count(depth, "depth") > _DEEPEST:
        raise ValueError(
            f"depth must be at most {_DEEPEST}, not {depth}: there are 2**depth leaves"
        )
    sample = sample_of(points, weights, throw)
    inputs.check_size("the memberships", "use a smaller depth", max(sample.points.shape), 2**depth)
    return reported(_design(sample, inputs.key_bits(key), int(depth)), CAUSES, throw)


@jax.jit
def _leaves(points: jax.Array, normals: jax.Array, thresholds: jax.Array) -> jax.Array:
    def descend(_: int, nodes: jax.Array) -> jax.Array:
        return 2 * nodes + 1 + ((normals[nodes] * points.T).sum(1) > thresholds[nodes])

    roots = jnp.zeros(points.shape[1], jnp.int32)
    return lax.fori_loop(0, len(normals).bit_length(), descend, roots) - len(normals)


def _greedy(cloud: Cloud, bits: jax.Array, depth: int, steps: jax.Array) -> tuple[jax.Array, ...]:
    """2-means at each node: the tests' unit normals, a point on each, and the nodes' widths."""
    widest, dtype = 2 ** (depth - 1), cloud.p.dtype

    def level(nodes: jax.Array, turn: jax.Array) -> tuple:
        members = jax.nn.one_hot(nodes, widest, dtype=dtype, axis=0)
        middles, _ = cloud.means(members, cloud.p)
        variances, normals = principal_axes(cloud, members, jittered(0 * middles, bits, turn), 1e-3)

        def children(normals: jax.Array, middles: jax.Array) -> jax.Array:
            return 2 * nodes + ((normals[nodes] * (cloud.points.T - middles[nodes])).sum(1) > 0)

        def two_means(_: int, test: tuple) -> tuple:
            halves = jax.nn.one_hot(children(*test), 2 * widest, dtype=dtype, axis=0)
            centres, masses = cloud.means(halves, cloud.p)
            gap, is_split = centres[1::2] - centres[::2], (masses[1::2] * masses[::2] > 0)[:, None]
            new = gap * lax.rsqrt((gap**2).sum(1, keepdims=True) + TINY), centres[::2] + gap / 2
            return tuple(jnp.where(is_split, *pair) for pair in zip(new, test, strict=True))

        test = lax.fori_loop(0, steps, two_means, (normals, middles))
        return children(*test), (*test, jnp.sqrt(variances))

    levels = lax.scan(level, jnp.zeros(len(cloud.p), jnp.int32), jnp.arange(depth))[1]
    return tuple(jnp.concatenate([part[k, : 2**k] for k in range(depth)]) for part in levels)


def _search(cloud: Cloud, bits: jax.Array, *, depth: int) -> tuple[jax.Array, jax.Array]:
    """2-means can strand half the leaves on a few far points, so cuts at the mean are tried too."""
    costs, normals, thresholds = lax.map(
        lambda steps: _annealed(cloud, *_greedy(cloud, bits, depth, steps)),
        jnp.array([_TWO_MEANS_STEPS, 0]),
    )
    return normals[costs.argmin()], thresholds[costs.argmin()]


def _annealed(
    cloud: Cloud, first_normals: jax.Array, middles: jax.Array, widths: jax.Array
) -> tuple[jax.Array, ...]:
    """The distortion of the best tree met, and its tests."""
    depth = len(widths).bit_length()
    widths = jnp.maximum(widths, jnp.finfo(widths.dtype).eps)

    def tests(parameters: tuple) -> tuple[jax.Array, jax.Array]:
        turns, shifts, _ = parameters
        normals = first_normals + turns / len(cloud.points) ** 0.5
        return normals, (normals * middles).sum(1) + shifts * widths

    def log_members(parameters: tuple) -> jax.Array:
        normals, thresholds = tests(parameters)
        gains = _SHARPNESS * jnp.exp(parameters[2]) / widths
        logits = (product(normals, cloud.points) - thresholds[:, None]) * gains[:, None]
        first, logs = jax.nn.log_sigmoid(-logits), jnp.zeros_like(cloud.p)[None]
        for k in range(depth):
            own = slice(2**k - 1, 2 ** (k + 1) - 1)
            logs = logs + first[own]
            logs = jnp.stack([logs, logs + logits[own]], 1).reshape(-1, len(cloud.p))
        return jnp.minimum(logs, 0)

    def hard_members(parameters: tuple) -> jax.Array:
        leaves = _leaves(cloud.points, *tests(parameters))
        return jax.nn.one_hot(leaves, 2**depth, dtype=widths.dtype, axis=0)

    # The last splits set the scale of the temperatures that matter.
    unit = (widths[len(widths) // 2 :] ** 2).mean()

    def costs(members: jax.Array) -> jax.Array:
        return cloud.distances(cloud.means(members, cloud.p)[0]) / unit

    start = tuple(map(jnp.zeros_like, (first_normals, widths, widths)))
    cost, best = anneal_partition(start, log_members, hard_members, costs, cloud.p, (1.0, 0.02))
    return cost * unit, *tests(best)


@functools.partial(sized_jit, static_argnums=2)
def _design(sample: Sample, bits: jax.Array, depth: int) -> TreeQuantiser:
    cloud = Cloud.of(sample)
    search = functools.partial(_search, depth=depth)
    normals, thresholds = undifferentiated(search, len(cloud.p) * 2**depth, cloud, bits)
    thresholds = cloud.scale * thresholds + product(normals, cloud.middle)
    labels = _leaves(lax.stop_gradient(sample.points.T), normals, thresholds)
    members = jax.nn.one_hot(labels, 2**depth, dtype=cloud.p.dtype, axis=0)
    centres, masses = cloud.means(members, cloud.p)
    centres = _filled(centres, masses)
    errors = ((cloud.points.T - centres[labels]) ** 2).sum(1)
    distortion = (cloud.p * errors).sum() * cloud.scale * cloud.scale
    status, offsets = status_of(cloud.is_valid, True), cloud.offsets(centres)
    return sealed(
        TreeQuantiser(
            status, sample.origin, normals, thresholds, offsets, labels, masses, distortion
        )
    )


def _filled(centres: jax.Array, masses: jax.Array) -> jax.Array:
    """An empty leaf takes the centre of its nearest relative in the tree."""
    leaves = jnp.arange(len(masses))
    return centres[jnp.where(masses > 0, leaves ^ leaves[:, None], len(leaves)).argmin(1)]
