"""The approximating families other than the single Gaussian."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.divergences.arguments import real_array
from alphamp.divergences.normal import Gaussian, as_shape, assemble
from alphamp.numerics.primitives import array_module, is_traced, on_device


class GaussianMixture(eqx.Module):
    """A weighted sum of Gaussians of one kind.

    Args:
        components: a list of `Gaussian`s, or a batch of them from `jax.vmap(Gaussian)`.
        weights: positive, and normalised here. They are equal by default.
    """

    has_rsample = False  # a draw does not move with the weights

    components: Gaussian
    logits: jax.Array

    def __init__(self, components: Any, weights: Any = None) -> None:
        if isinstance(components, list | tuple):
            components = _stacked(components)
        if not isinstance(components, Gaussian) or len(components.batch_shape) != 1:
            raise TypeError("components must be a list of Gaussians, or a batch with one axis")
        count = components.batch_shape[0]
        weights = real_array(np.ones(count) if weights is None else weights, "weights")
        if weights.shape != (count,):
            raise ValueError(f"there are {count} components, but weights has shape {weights.shape}")
        xp = array_module(weights)
        if xp is np and not (np.greater(weights, 0) & np.isfinite(weights)).all():
            raise ValueError("weights must be finite and above 0")
        self.components = components
        self.logits = on_device(xp.log(weights).astype(components.mean.dtype))

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.components.event_shape

    @property
    def weights(self) -> jax.Array:
        return jax.nn.softmax(self.logits)

    def log_prob(self, x: ArrayLike) -> jax.Array:
        each = self.components.log_prob(
            jnp.expand_dims(real_array(x, "x"), -1 - len(self.event_shape))
        )
        return jax.nn.logsumexp(each + jax.nn.log_softmax(self.logits), -1)

    def sample(self, key: jax.Array, sample_shape: int | tuple[int, ...] = ()) -> jax.Array:
        shape, (choice_key, noise_key) = as_shape(sample_shape), jax.random.split(key)
        shape += self.logits.shape[:-1]
        choice = jax.random.categorical(choice_key, self.logits, shape=shape)
        choice = choice.reshape(*shape, 1, *[1] * len(self.event_shape))
        each = self.components.sample(noise_key, as_shape(sample_shape))
        return jnp.take_along_axis(each, choice, len(shape)).squeeze(len(shape))


def _stacked(members: Any) -> Gaussian:
    if not members or not all(isinstance(member, Gaussian) for member in members):
        raise TypeError("components must be a list of at least one Gaussian")
    if len({(m.event_shape, m.is_full, m.batch_shape) for m in members}) > 1:
        raise ValueError("the components must have one dimension, and be all diagonal or all full")
    xp = array_module(members)
    mean, scale = xp.stack([m.mean for m in members]), xp.stack([m.scale for m in members])
    return assemble(on_device(mean), on_device(scale), members[0].event_shape, members[0].is_full)


class Factorised(eqx.Module):
    """Independent discrete variables.

    Args:
        logits: (*shape, K), unnormalised. A state at -inf does not exist, and a fit leaves it so.
    """

    logits: jax.Array
    event_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, logits: Any) -> None:
        logits = real_array(logits, "logits")
        if not logits.ndim or not logits.size:
            raise ValueError(f"logits must have shape (*variables, states), not {logits.shape}")
        if not is_traced(logits) and not np.isfinite(np.max(np.asarray(logits), -1)).all():
            raise ValueError("logits must not be NaN or +inf, and each variable needs a finite one")
        self.logits, self.event_shape = on_device(logits), logits.shape[:-1]

    @property
    def marginals(self) -> jax.Array:
        return jax.nn.softmax(self.logits)

    def log_prob(self, x: ArrayLike) -> jax.Array:
        x, logs = jnp.asarray(x), jax.nn.log_softmax(self.logits)
        is_chosen = x[..., None] == jnp.arange(logs.shape[-1])
        each = jnp.where(is_chosen.any(-1), jnp.where(is_chosen, logs, 0).sum(-1), -jnp.inf)
        return each.sum(tuple(range(-len(self.event_shape), 0)))

    def sample(self, key: jax.Array, sample_shape: int | tuple[int, ...] = ()) -> jax.Array:
        shape = as_shape(sample_shape) + self.logits.shape[:-1]
        return jax.random.categorical(key, self.logits, shape=shape)
