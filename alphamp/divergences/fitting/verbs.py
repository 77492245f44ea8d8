"""The two ways to fit, and their arguments."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.divergences.arguments import checked_alpha, checked_count, checked_key
from alphamp.divergences.families import Factorised, GaussianMixture
from alphamp.divergences.fitting import continuous, discrete
from alphamp.divergences.fitting.nodes import GRIDS, grid
from alphamp.divergences.fitting.results import GlobalFit, unless_failed
from alphamp.divergences.fitting.target import Target
from alphamp.divergences.normal import as_gaussian
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

_DRAWS = 4096
_CONVERGE = Converge(max_steps=2000)

_by_enumeration = quick_jit(discrete.fit_by_enumeration, static_argnames="throw")
_on_grid = quick_jit(continuous.fit_on_grid, static_argnames="throw")
_on_draws = quick_jit(continuous.fit_on_draws, static_argnames=("throw", "count"))
_discrete_descent = quick_jit(discrete.fit_by_descent, static_argnames=("steps", "samples"))
_continuous_descent = quick_jit(continuous.fit_by_descent, static_argnames=("steps", "samples"))


def fit(
    log_density: Any,
    start: Any,
    alpha: ArrayLike = 1.0,
    *,
    points: int | None = None,
    key: jax.Array | None = None,
    solver: Converge | Unroll = _CONVERGE,
    throw: bool = True,
) -> GlobalFit:
    """Minimise the alpha-divergence from a density, by iterating q = proj[p^alpha q^(1 - alpha)].

    Discrete variables are enumerated. Continuous ones are integrated on a grid in up to three
    dimensions, and above that on one fixed set of draws.

    Args:
        log_density: an unnormalised function of one point, or an object with `log_prob`. Gradients
            reach the arrays that it closes over.
        start: a `Gaussian`, `GaussianMixture` or `Factorised`. It sets the family, and among local
            optima decides which is found. It carries no gradient.
        points: the size of the grid, or the number of draws, for each Gaussian component.
        key: for those draws. The default is a fixed one.
        throw: whether a failure raises, or only shows in `status`.
    """
    if not isinstance(solver, Converge | Unroll):
        raise TypeError(f"solver must be Converge(..) or Unroll(..), not {solver!r}")
    target, start, alpha = _arguments(log_density, start, alpha)
    size, throw = math.prod(start.event_shape), bool(throw)
    if isinstance(start, Factorised):
        states = start.logits.shape[-1]
        if size * math.log(states) > math.log(discrete.MOST_ASSIGNMENTS + 0.5):
            raise ValueError(
                f"{states}**{size} assignments are more than the {discrete.MOST_ASSIGNMENTS} that "
                "fit enumerates; use stochastic_fit"
            )
        result = _by_enumeration(target, start, alpha, solver, throw)
    elif size in GRIDS:
        points = GRIDS[size][0] ** size if points is None else points
        points, dtype = checked_count(points, "points", 16**size), jax.tree.leaves(start)[0].dtype
        side = round(points ** (1 / size))
        grids = grid(size, side, dtype), grid(size, side, dtype, True)
        result = _on_grid(target, start, alpha, grids, solver, throw)
    else:
        least = 4 * size if getattr(start, "components", start).is_full else 0
        count = checked_count(
            max(_DRAWS, least) if points is None else points, "points", max(64, least)
        )
        key = jax.random.key(0) if key is None else checked_key(key)
        result = _on_draws(target, start, alpha, key, solver, throw, count)
    return unless_failed(result) if throw else result


def stochastic_fit(
    log_density: Any,
    start: Any,
    alpha: ArrayLike = 1.0,
    *,
    key: jax.Array,
    steps: int = 300,
    samples: int = 64,
    throw: bool = True,
) -> GlobalFit:
    """As `fit`, by stochastic natural gradients. There is no step size to choose.

    Args:
        steps: of which the last two thirds are averaged. Gradients of `q` pass through them all.
        samples: the draws in a step, for each Gaussian component.
    """
    target, start, alpha = _arguments(log_density, start, alpha)
    run = _discrete_descent if isinstance(start, Factorised) else _continuous_descent
    steps, samples = checked_count(steps, "steps", 1), checked_count(samples, "samples", 2)
    result = run(target, start, alpha, checked_key(key), steps, samples)
    return unless_failed(result) if throw else result


def _arguments(log_density: Any, start: Any, alpha: Any) -> tuple[Target, Any, Any]:
    alpha = checked_alpha(alpha)
    if np.ndim(alpha):
        raise ValueError(f"alpha has shape {alpha.shape}; to try many, use jax.vmap")
    if isinstance(start, Factorised):
        batch, point_type = start.logits.shape[: -1 - len(start.event_shape)], jnp.int32
    elif isinstance(start, GaussianMixture):
        batch, point_type = start.logits.shape[:-1], start.components.mean.dtype
        _check_distinct(start)
    elif (gaussian := as_gaussian(start)) is not None:
        start, batch, point_type = gaussian, gaussian.batch_shape, gaussian.mean.dtype
    else:
        raise TypeError(
            f"start must be a Gaussian, GaussianMixture or Factorised, not {type(start).__name__}"
        )
    if batch:
        raise ValueError(f"start is a batch of shape {batch}; use jax.vmap to fit from each")
    dtype = jax.tree.leaves(start)[0].dtype
    return Target(log_density, start.event_shape, point_type, dtype), start, alpha


def _check_distinct(mixture: GaussianMixture) -> None:
    if is_traced(mixture):
        return
    count = len(mixture.logits)
    rows = np.hstack(
        [np.reshape(np.asarray(x), (count, -1)) for x in jax.tree.leaves(mixture.components)]
    )
    if len(np.unique(rows, axis=0)) < count:
        raise ValueError("two components of start are equal, and would never part: move one")
