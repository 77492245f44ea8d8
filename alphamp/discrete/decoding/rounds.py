"""The rounds of the search: a few sweeps each, from the bound's messages to an assignment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from alphamp.discrete.decoding.landscape import Landscape
from alphamp.discrete.decoding.sweep import Rule, Swept, sweep, unswept
from alphamp.numerics.elementary import larger
from alphamp.numerics.sentinels import DEAD

# The first decodes the messages sequentially, and the others are iterated conditional modes.
_DECIDING_SWEEPS = 3
_LONGEST_TIGHTENING = 512
# Away from the bound, a hard zero is this many typical entries, so that contradictions stay local.
_SOFT_ZERO = 1000.0


class Recipe(NamedTuple):
    sweeps: Any  # before any variable decides; even, so that the last runs backward
    boldness: Any  # as in `Rule`
    noise: Any  # on the unaries, in typical entries
    reinforcement: Any  # a belief's weight in the next one, which grows from 0 to this
    is_fresh: Any = False  # whether it starts from uniform messages instead
    tightens: Any = False  # whether it works on the bound, and so stops before deciding

    @property
    def steps(self) -> jax.Array:
        return self.sweeps + jnp.where(self.tightens, 0, _DECIDING_SWEEPS)


# No one setting wins on spin glasses, pedigrees and diagnosis networks alike, so they take turns.
_EXPLORING = (
    Recipe(10, 0.5, 0.03, 0.5),
    Recipe(30, 1.0, 0.03, 0.3),
    Recipe(30, 0.8, 0.05, 0.3, is_fresh=True),
    Recipe(20, 0.7, 0.2, 0.2),
    Recipe(60, 1.0, 0.04, 0.1, is_fresh=True),
    Recipe(10, 1.0, 0.3, 0.3),
    Recipe(30, 1.0, 0.1, 0.3, is_fresh=True),
    Recipe(2, 1.0, 1.0, 0.0, is_fresh=True),
    Recipe(20, 1.0, 0.2, 1.0, is_fresh=True),
    Recipe(100, 1.0, 0.1, 0.3, is_fresh=True),
    Recipe(2, 1.0, 3.0, 0.0, is_fresh=True),
)


def recipe(is_exploring: jax.Array, number: jax.Array, dtype: Any) -> Recipe:
    """A round's settings. Before exploring, ever longer tightenings alternate with decodings."""
    tightens = number % 2 == 0
    length = jnp.minimum(2 << jnp.minimum((number + 2) // 4, 16), _LONGEST_TIGHTENING)
    bounding = Recipe(jnp.where(tightens, length, 0), 0, 0, 0, False, tightens)
    exploring = jnp.asarray(np.array(_EXPLORING), dtype)[number % len(_EXPLORING)]
    kinds = (jnp.int32, dtype, dtype, dtype, bool, bool)
    fields = zip(exploring, bounding, kinds, strict=True)
    return Recipe(*(jnp.where(is_exploring, a, b).astype(kind) for a, b, kind in fields))


def run(
    land: Landscape, messages: jax.Array, recipe: Recipe, seed: jax.Array, steps: jax.Array
) -> Swept:
    """The first `steps` sweeps of a round."""
    unary = land.placed(land.unary)
    noisy = unary + recipe.noise * land.scale * gumbel(seed, unary.shape, unary.dtype)
    soft_zero = -_SOFT_ZERO * land.scale
    veto = jnp.minimum(soft_zero, -100 * land.deepest)

    def step(number: jax.Array, swept: Swept) -> Swept:
        decides = number >= recipe.sweeps
        rule = Rule(
            boldness=recipe.boldness,
            decides=decides,
            floor=jnp.where(recipe.tightens, DEAD, jnp.where(decides, veto, soft_zero)),
            veto=jnp.where(recipe.tightens, DEAD, veto),
        )
        weight = recipe.reinforcement * number / jnp.maximum(recipe.sweeps, 1)
        pulled = noisy + weight * larger(swept.beliefs, soft_zero)
        return sweep(land, jnp.where(number > recipe.sweeps, unary, pulled), swept, number, rule)

    start = unswept(land, jnp.where(recipe.is_fresh, 0, messages), unary)
    return lax.fori_loop(jnp.int32(0), steps, step, start)


def gumbel(seed: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Noise from a hash of seed and position. `jax.random` takes as long to compile as a sweep."""
    bits = lax.iota(jnp.uint32, int(np.prod(shape))) + seed.astype(jnp.uint32) * np.uint32(
        0x9E3779B9
    )
    for multiplier in (0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F):
        bits = (bits ^ (bits >> 15)) * np.uint32(multiplier)
    uniform = ((bits >> 9).astype(dtype) + 0.5) / 2**23
    return -jnp.log(-jnp.log(uniform)).reshape(shape)
