"""Supervised annealing: a nearest-prototype classifier, trained on its own error rate."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.annealing.cloud import Cloud, Placed, Sample, exact_distances, sample_of
from alphamp.info.annealing.cooling import COLDEST, cool
from alphamp.info.annealing.outcome import CAUSES
from alphamp.info.annealing.structured import anneal_partition
from alphamp.info.arithmetic import TINY, ratio
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import InvalidInputError, reported, sealed, status_of
from alphamp.numerics.primitives import is_traced
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.momentum import limits_of

_CAUSES = CAUSES._replace(invalid=f"a label is out of range; {CAUSES.invalid}")


class Prototypes(Placed):
    """A point gets the class of its nearest prototype.

    Attributes:
        classes: each prototype's class, or -1 if it is unused.
        error: the weighted share of the training points that are misclassified.
    """

    offsets: jax.Array
    classes: jax.Array
    error: jax.Array

    @property
    def prototypes(self) -> jax.Array:
        """(prototypes, features)."""
        return self.origin[..., None, :] + self.offsets

    def predict(self, points: ArrayLike) -> jax.Array:
        """The classes of new points."""
        return _classify(self._relative(points), self.offsets, self.classes)


def prototype_classifier(
    points: ArrayLike,
    labels: ArrayLike,
    per_class: int = 1,
    *,
    classes: int | None = None,
    key: jax.Array | None = None,
    weights: ArrayLike | None = None,
    throw: bool = True,
) -> Prototypes:
    """Cluster each class, then anneal all the prototypes together to make the fewest errors.

    Args:
        points: (points, features).
        labels: (points,) integers from 0.
        per_class: the most prototypes that a class may have.
        classes: how many there are. It is needed only if the labels are traced.
        key, weights, throw: as for `anneal`.
    """
    sample = sample_of(points, weights, throw)
    given: Any = labels if is_traced(labels) else np.asarray(labels)
    if given.shape != sample.weights.shape or given.dtype.kind not in "biu":
        raise ValueError(
            f"labels must be {len(sample.weights)} integers, one a point, not {given.dtype} of "
            f"shape {given.shape}; np.unique(labels, return_inverse=True) numbers other labels"
        )
    if classes is None and is_traced(given):
        raise TypeError("the labels are traced, so pass the number of classes too")
    classes = inputs.count(max(1, int(given.max()) + 1) if classes is None else classes, "classes")
    if throw and not is_traced(given) and not 0 <= given.min() <= given.max() < classes:
        raise InvalidInputError(f"labels must lie from 0 to {classes - 1}, the last class")
    sizes = classes, inputs.count(per_class, "per_class")
    inputs.check_size("the memberships", "use fewer prototypes", max(sample.points.shape), *sizes)
    result = _train(sample, given.astype(np.int32), inputs.key_bits(key), *sizes)
    return reported(result, _CAUSES, throw)


@jax.jit
def _classify(points: jax.Array, prototypes: jax.Array, classes: jax.Array) -> jax.Array:
    scale = abs(prototypes).max() + TINY
    distances = exact_distances(points / scale, prototypes / scale)
    return classes[jnp.where(classes[:, None] >= 0, distances, jnp.inf).argmin(0)]


def _search(
    cloud: Cloud, labels: jax.Array, bits: jax.Array, *, classes: int, per_class: int
) -> tuple[jax.Array, jax.Array]:
    dtype = cloud.p.dtype

    def clustered(label: jax.Array) -> tuple[jax.Array, jax.Array]:
        p = jnp.where(labels == label, cloud.p, 0)
        if per_class == 1:
            centres, masses = cloud.means(jnp.ones_like(p)[None], p)
            return centres, jnp.where(masses > 0, label, -1)
        own = cloud._replace(p=jnp.where(p.any(), ratio(p, p.sum()), cloud.p))
        limits, coldest = limits_of(inputs.DEFAULT_SOLVER, dtype), jnp.array(COLDEST, dtype)
        book, _ = cool(own, coldest, jnp.array(per_class), per_class, bits, limits)
        return book.centres, jnp.where(book.is_live & p.any(), label, -1)

    start, owners = (lax.collapse(v, 0, 2) for v in lax.map(clustered, jnp.arange(classes)))
    is_wrong, is_used = owners[:, None] != labels, owners[:, None] >= 0
    nearest = jnp.where(is_wrong, jnp.inf, cloud.distances(start)).min(0)
    spread = (jnp.where(cloud.p > 0, nearest, 0) * cloud.p).sum() + 1e-6 * cloud.variance() + 1e-20

    def placed(parameters: tuple) -> jax.Array:
        return start + parameters[0] * jnp.sqrt(spread / len(cloud.points))

    def scores(parameters: tuple) -> jax.Array:
        sharpness = 2 * jnp.exp(parameters[1]) / spread
        return jnp.where(is_used, -sharpness * cloud.distances(placed(parameters)), -1e25)

    _, best = anneal_partition(
        (jnp.zeros_like(start), jnp.zeros((), dtype)),
        lambda parameters: jax.nn.log_softmax(scores(parameters), 0),
        lambda parameters: jax.nn.one_hot(scores(parameters).argmax(0), len(start), axis=0),
        lambda _: is_wrong.astype(dtype),
        cloud.p,
        (0.2, 0.005),
    )
    return placed(best), owners


@functools.partial(sized_jit, static_argnums=(3, 4))
def _train(
    sample: Sample, labels: jax.Array, bits: jax.Array, classes: int, per_class: int
) -> Prototypes:
    cloud = Cloud.of(lax.stop_gradient(sample))
    is_valid = cloud.is_valid & ((labels >= 0) & (labels < classes)).all()
    search = functools.partial(_search, classes=classes, per_class=per_class)
    labels = labels.clip(0, classes - 1)
    centres, owners = undifferentiated(search, len(labels) * classes, cloud, labels, bits)
    error = (cloud.p * (_classify(cloud.points, centres, owners) != labels)).sum()
    offsets = cloud.offsets(centres)
    return sealed(Prototypes(status_of(is_valid, True), sample.origin, offsets, owners, error))
