"""A likelihood from any function, and the search for where it changes fast."""

from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.checks import Condition, values_of
from alphamp.gaussian.likelihood import Likelihood
from alphamp.gaussian.tilt import Landmarks

_PROBES, _KEPT_CELLS = 33, 4
_REACH = 10.0  # in standard deviations of the prior
_RESOLVED = 0.1  # a second difference of f / max f below this shows no sharper detail


class LogProb(Likelihood):
    """log f(u) = function(u, *parameters), integrated numerically.

    The function must work entry by entry and broadcast, as `jax.scipy.stats` does. Each parameter
    is a scalar or has one value a site. Calls that pass the same function share a compilation.
    """

    is_log_concave = False

    function: Callable = eqx.field(static=True)
    parameters: tuple[jax.Array, ...]

    def __init__(self, function: Callable, *parameters: ArrayLike) -> None:
        if not callable(function):
            raise TypeError(f"LogProb takes a function first, not {type(function).__name__}")
        self.function = function
        self.parameters = tuple(as_parameter(value, "a parameter") for value in parameters)
        self.check()

    def conditions(self) -> Iterator[Condition]:
        for number, parameter in enumerate(self.parameters):
            xp, values = values_of(parameter)
            yield f"parameter {number} must not be NaN", ~xp.isnan(values)

    def log_prob(self, u: jax.Array) -> jax.Array:
        values = jnp.asarray(self.function(u, *self.parameters), u.dtype)
        if values.shape != u.shape:
            raise ValueError(
                f"LogProb: for u of shape {u.shape}, the function returned shape {values.shape}. "
                "It must give one value for each entry of u, and not sum them"
            )
        return values

    def is_hard(self, marks: Landmarks) -> Any:
        return marks.is_hard

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        precision, shift = marks.as_sites()
        return jnp.where(marks.jumps, 0, precision), jnp.where(marks.jumps, 0, shift)

    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        """Zoom in on the first and on the last place where f bends sharply."""
        eps, sd = jnp.finfo(mean.dtype).eps, jnp.sqrt(variance)
        sd = jnp.where(sd > 0, sd, 1)
        grid = np.arange(_PROBES, dtype=mean.dtype)[:, None, None] - _PROBES // 2
        side = np.array([[-1], [1]], mean.dtype)

        def zoom(_: Any, state: tuple) -> tuple:
            centre, cell, scale, _, _ = state
            u = centre + cell * grid
            values = self.log_prob(u)
            values = jnp.where(jnp.isnan(values), -jnp.inf, values)
            f = jnp.nan_to_num(jnp.exp(values - values.max(0)))
            bends = jnp.abs(jnp.diff(f, 2, axis=0))
            sharpest = bends.max(0)
            place = side * jnp.where(bends >= 0.4 * sharpest, side * u[1:-1], -jnp.inf).max(0)
            is_sharp = sharpest > _RESOLVED
            width = jnp.minimum(cell * lax.rsqrt(sharpest), _REACH * sd)
            scale = jnp.where((scale == 0) & ~is_sharp, width, scale)
            finer = jnp.maximum(cell * _KEPT_CELLS / (_PROBES - 1), 2 * eps * jnp.abs(place))
            centre = jnp.where(sharpest > 0, place, centre)
            return centre, finer, scale, sharpest > 0.01, jnp.isneginf(values).any(0) & is_sharp

        # A narrow peak often lies at a parameter, such as y, so a probe is put on the likeliest.
        guesses = jnp.stack(jnp.broadcast_arrays(mean, *self.parameters))
        heights = jnp.nan_to_num(self.log_prob(guesses), nan=-jnp.inf)
        best = jnp.take_along_axis(guesses, heights.argmax(0)[None], 0)[0]
        start = jnp.where(jnp.abs(best - mean) < _REACH * sd, best, mean)
        both = jnp.zeros((2, *mean.shape), mean.dtype)
        first = (
            both + start,
            both + 2 * (_REACH * sd + jnp.abs(start - mean)) / (_PROBES - 1),
            both,
            both > 0,
            both > 0,
        )
        levels = 9 if mean.dtype == jnp.float32 else 17
        places, _, scales, jumps, is_hard = lax.fori_loop(0, levels, zoom, first)
        scales = jnp.where(scales > 0, scales, sd)  # either side of a jump may be smooth
        return Landmarks(
            (places.min(0), places.max(0)), tuple(scales), jumps.any(0), is_hard.any(0)
        )
