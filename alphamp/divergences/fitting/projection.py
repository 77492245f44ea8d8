"""The step of a Gaussian or a mixture toward its projection, in units where it starts standard."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.divergences.fitting.approach import Near
from alphamp.divergences.fitting.moments import Blend, Cloud, Moments, moments, probe, view, whole
from alphamp.divergences.fitting.nodes import Nodes, Shape, paired_draws, reshaped
from alphamp.divergences.fitting.stochastic import BASELINE_SHARE
from alphamp.divergences.fitting.target import Target
from alphamp.divergences.fitting.tilting import blended
from alphamp.divergences.normal import colour
from alphamp.numerics.products import product
from alphamp.solvers.problem import Policy, Problem, largest_magnitude

_LOWEST_LOG_WEIGHT = -30.0


class Offset(NamedTuple):
    """From the starting q."""

    log_weights: jax.Array
    shift: jax.Array
    log_diagonal: jax.Array  # of the factor on its scale
    below: Any  # its part below the diagonal; () if q is diagonal

    @staticmethod
    def none(q: Blend) -> "Offset":
        zeros = jnp.zeros_like(q.mean)
        return Offset(q.log_weights, zeros, zeros, jnp.zeros_like(q.scale) if q.is_full else ())

    @property
    def factor(self) -> jax.Array:
        diagonal = jnp.exp(self.log_diagonal)
        return (
            diagonal if isinstance(self.below, tuple) else self.below + jax.vmap(jnp.diag)(diagonal)
        )

    def of(self, q: Blend) -> Blend:
        scale = product(q.scale, self.factor) if q.is_full else q.scale * self.factor
        mean = q.mean + jax.vmap(colour)(q.scale, self.shift)
        return Blend(jax.nn.log_softmax(self.log_weights), mean, scale)

    def stepped(self, near: Near, found: Moments, gains: jax.Array, rate: jax.Array) -> "Offset":
        """A step in the mean and the Cholesky factor, which cannot make q improper."""
        rows = (found.spread**2).sum(-1) if found.spread.ndim == 3 else found.spread**2
        squared = rate**2 * jnp.maximum(rows, found.mean**2 / 4).max(-1)
        rates = (rate * jax.lax.rsqrt(jnp.maximum(squared, 1)))[:, None]
        step, steering = rates * found.mean, near.steering
        step = product(steering, step[..., None])[..., 0] if steering.ndim else steering * step
        growth, below = rates * found.variance / 2, self.below
        if near.q.is_full:
            change = rates[..., None] * jnp.tril(found.spread, -1)
            below = self.below * jnp.exp(growth)[:, None] + product(self.factor, change)
        logits = jax.nn.log_softmax(self.log_weights + jnp.clip(gains, -2, 2))
        shift = self.shift + jax.vmap(colour)(self.factor, step)
        return Offset(
            jnp.maximum(logits, _LOWEST_LOG_WEIGHT), shift, self.log_diagonal + growth, below
        )


class Projection(Problem):
    """q = proj[p^alpha q^(1 - alpha)].

    A grid stays where it was laid: the target is read once, and its rounding and its jumps cannot
    disturb the iteration. Draws move with q.
    """

    near: Near
    alpha: jax.Array
    source: Cloud | tuple[Target, Nodes]

    def update(self, x: Offset) -> Offset:
        q = x.of(self.near.q)
        if isinstance(self.source, Cloud):
            seen = view(self.source, q, True)
        else:
            seen = view(probe(self.source[0], q, self.source[1]), q)
        each = seen.tilted(self.alpha)
        gains = each.log_mass - whole(q, each, self.alpha).log_mass
        found = moments(seen, each, self.alpha, q.is_full, self.near.reliance)
        # Outside [0, 1], weight in the tails makes the variance's step overshoot by this factor.
        is_stiff = self.alpha * (self.alpha - 1) > 0
        overshoot = (1 + (self.alpha - 1) * found.kurtosis / 2) / jnp.where(is_stiff, self.alpha, 1)
        rates = 1 / jnp.where(is_stiff, jnp.maximum(overshoot, 1), 1)
        return x.stepped(self.near, found, gains, rates)

    def residual(self, x: Offset, updated: Offset) -> jax.Array:
        """A component counts for as much as it weighs."""
        weights = jnp.exp(x.log_weights - x.log_weights.max())
        return largest_magnitude(jax.tree.map(lambda a, b: (a - b).T * weights, x, updated))

    def summary(self, x: Offset) -> Offset:
        return x

    def policy(self) -> Policy:
        q, steering = self.near.q, self.near.steering
        eps = jnp.finfo(q.mean.dtype).eps
        spread = jnp.abs(jnp.diagonal(q.scale, 0, 1, 2) if q.is_full else q.scale)
        rounding = eps * (64 + 4 * (jnp.abs(q.mean) / spread).max()) * jnp.abs(steering).max()
        if not isinstance(self.source, Cloud):
            # The target's own rounding, and the jump as one draw crosses a kink in it.
            rounding += (
                eps * jnp.abs(self.alpha * self.near.log_mass) + 8 / self.source[1].z.shape[1]
            )
        return Policy(jnp.full_like(rounding, 0.2), jnp.minimum(rounding, 0.1), jnp.int32(0))


class NoisyProjection(eqx.Module):
    """A natural-gradient step from fresh draws."""

    near: Near
    alpha: jax.Array
    target: Target
    shape: Shape | None
    samples: int = eqx.field(static=True)

    def __call__(
        self, x: Offset, baseline: jax.Array, key: jax.Array, rate: jax.Array
    ) -> tuple[Offset, jax.Array]:
        q, alpha = x.of(self.near.q), self.alpha
        nodes = paired_draws(key, self.samples, q.mean.shape[1], alpha.dtype)
        cloud = probe(self.target, q, reshaped(nodes, self.shape))
        seen = view(cloud, q)
        each = seen.tilted(alpha)
        own = baseline - cloud.level
        each = each._replace(log_mass=jnp.where(each.is_empty, own, each.log_mass))
        change = blended(whole(q, each, alpha).log_mass - own, BASELINE_SHARE, alpha)
        found = moments(seen, each, alpha, q.is_full, self.near.reliance, own + change)
        gains = blended(each.log_mass - own - change, rate, alpha)
        return x.stepped(self.near, found, gains, rate), baseline + change
