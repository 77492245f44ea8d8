"""Other libraries' distributions, known only by their `log_prob` and `sample`."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp


def check_density(density: Any, name: str) -> None:
    if not (hasattr(density, "log_prob") or callable(density)):
        raise TypeError(
            f"{name} must have a log_prob method or be a function that gives the log-density of "
            f"one point, not {type(density).__name__}"
        )


def draw(distribution: Any, key: jax.Array, count: int) -> Any:
    if "seed" in inspect.signature(distribution.sample).parameters:  # distrax, TFP
        return distribution.sample(seed=key, sample_shape=(count,))
    return distribution.sample(key, (count,))


def is_reparameterised(distribution: Any, draws: Any) -> bool:
    """Whether the draws carry the gradient. A mixture's do not carry that of its weights."""
    is_real = all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(draws))
    is_mixture = hasattr(distribution, "mixture_distribution")
    return is_real and not is_mixture and bool(getattr(distribution, "has_rsample", True))


def log_prob(distribution: Any, x: Any) -> jax.Array:
    """Also outside the support, where numpyro's own `log_prob` may give any number."""
    support = getattr(distribution, "support", None)
    if support is None or not hasattr(support, "feasible_like"):
        return distribution.log_prob(x)
    inside = jnp.asarray(support(x))
    mask = inside.reshape(inside.shape + (1,) * support.event_dim)
    feasible = jnp.where(mask, x, jnp.asarray(support.feasible_like(x), x.dtype))
    return jnp.where(inside, distribution.log_prob(feasible), -jnp.inf)
