"""Weighted points, centred and scaled so that no distance overflows or cancels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.info import inputs
from alphamp.info.arithmetic import fold, ratio
from alphamp.info.failures import Result
from alphamp.numerics.primitives import for_all_members, is_traced
from alphamp.numerics.products import inner_products, product

_FEW_FEATURES = 8
# A matrix product gives the distances while its rounding is this small beside them.
_TOLERABLE = 3e-5


class Sample(NamedTuple):
    """As the caller gave it, but moved to `origin` while all of its digits were there."""

    points: Any
    weights: Any
    origin: Any


def _finite_points(points: Any, throw: bool) -> Any:
    if np.ndim(points) == 1:
        points = (jnp if is_traced(points) else np).asarray(points)[:, None]
    points = inputs.real_array(points, "points", ("points", "features"))
    if throw and not is_traced(points):
        inputs.refuse(points, ~np.isfinite(points), "points", "every coordinate must be finite")
    return points


def sample_of(points: Any, weights: Any, throw: bool) -> Sample:
    points = _finite_points(points, throw)
    weights = np.ones(len(points)) if weights is None else weights
    weights = inputs.masses(weights, "weights", ("points",), throw)
    if len(weights) != len(points):
        raise ValueError(f"there are {len(points)} points but {len(weights)} weights")
    origin = np.zeros(points.shape[1]) if is_traced(points) else points.mean(0)
    origin = inputs.narrowed(np.where(np.isfinite(origin), origin, 0))
    return Sample(inputs.narrowed(points - origin), weights, origin)


class Placed(Result):
    """A result that keeps places as offsets from an origin, which spares their digits."""

    origin: jax.Array

    def _relative(self, points: Any) -> jax.Array:
        """New points, as (features, points)."""
        points = _finite_points(points, True)
        if self.origin.shape != points.shape[1:]:
            raise ValueError(
                f"the points have {points.shape[1]} features, but this result has shape "
                f"{self.origin.shape}; for a batch of results, use jax.vmap"
            )
        origin = self.origin if is_traced(self.origin) else np.asarray(self.origin)
        return jnp.asarray(inputs.narrowed(points - origin).T)


class Cloud(NamedTuple):
    points: jax.Array  # (features, points), within [-1, 1]
    squares: jax.Array  # of their lengths
    p: jax.Array
    middle: jax.Array
    scale: jax.Array
    is_valid: jax.Array

    @staticmethod
    def of(sample: Sample) -> "Cloud":
        p, is_valid = inputs.distribution(sample.weights)
        is_valid &= jnp.isfinite(sample.points).all()
        points = jnp.where(is_valid, sample.points.T, 0)
        middle = lax.stop_gradient(product(points, p))
        points = points - middle[:, None]
        largest = lax.stop_gradient(jnp.where(p > 0, abs(points), 0).max())
        scale = jnp.where(largest > 0, largest, 1)
        points = jnp.clip(points / scale, -1e12, 1e12)
        return Cloud(points, (points**2).sum(0), p, middle, scale, is_valid)

    def variance(self) -> jax.Array:
        return (self.squares * self.p).sum()

    def offsets(self, centres: jax.Array) -> jax.Array:
        return self.middle + self.scale * centres

    def means(self, members: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each cluster's centroid and mass, where it has members[k, x] * weights[x] of a point."""
        rows = jnp.concatenate([self.points * weights, weights[None]])
        sums = inner_products(rows, members).T
        return ratio(sums[:, :-1], sums[:, -1:]), sums[:, -1]

    def distances(self, centres: jax.Array) -> jax.Array:
        """Squared, as (centres, points)."""
        if len(self.points) <= _FEW_FEATURES:
            return exact_distances(self.points, centres)
        quick = self.squares + (centres**2).sum(1)[:, None] - product(2 * centres, self.points)
        nearest = (self.p * fold(jnp.minimum, lax.stop_gradient(quick))).sum()
        rounding = jnp.finfo(quick.dtype).eps * lax.stop_gradient(self.variance())
        is_accurate = for_all_members(rounding <= _TOLERABLE * nearest)
        return lax.cond(is_accurate, lambda: quick, lambda: exact_distances(self.points, centres))


@jax.checkpoint
def exact_distances(points: jax.Array, centres: jax.Array) -> jax.Array:
    if len(points) <= _FEW_FEATURES:
        return jnp.asarray(
            sum((x - c[:, None]) ** 2 for x, c in zip(points, centres.T, strict=True))
        )
    return lax.map(jax.checkpoint(lambda centre: ((points - centre[:, None]) ** 2).sum(0)), centres)
