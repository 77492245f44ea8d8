"""The ways to iterate, from the quickest to the surest. A solve that stalls climbs one rung."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.solvers.problem import Policy

SCHEDULES = ("parallel", "sequential", "double_loop")

# A sweep takes turns by the colours' low bits: none, enough for a sparse graph, or all.
_TOGETHER, _SIXTEEN_TURNS, _EVERY_COLOUR = 0, 15, 2**24 - 1


class Rung(NamedTuple):
    colour_bits: Any
    damping: Any
    strength: Any  # of the pull toward the anchor; at 1 the inner problem is convex
    sweeps: Any  # in a round, which ends with a test and moves the anchor
    patience: Any  # the rounds without progress that make a stall
    may_accelerate: Any = True

    @staticmethod
    def of(row: jax.Array) -> "Rung":
        whole = row.astype(jnp.int32)
        return Rung(whole[0], row[1], row[2], whole[3], whole[4], row[5] > 0)


def ladder(
    policy: Policy, has_anchor: bool, schedule: str | None, damping: Any, accelerate: bool
) -> jax.Array:
    """A row for each `Rung`. A schedule or a damping that is given holds on all."""
    first = policy.damping

    def damped(bits: Any, *dampings: Any) -> list[Rung]:
        chosen = dampings if damping is None else [damping]
        return [Rung(bits, d, 0.0, 3 + 2 * (k > 0), 4 * 2**k) for k, d in enumerate(chosen)]

    # Exact inner solves without acceleration are sure to converge; the last rung comes nearest.
    double_loop = [
        Rung(_SIXTEEN_TURNS, 0.0, 1.0, 3, 40),
        Rung(_EVERY_COLOUR, 0.0, 1.0, 8, 40),
        Rung(_EVERY_COLOUR, 0.0, 1.0, 25, 40, False),
    ]
    if schedule == "parallel" or (schedule is None and not has_anchor):
        rungs = damped(_TOGETHER, first, (1 + first) / 2, (7 + first) / 8)
    elif schedule == "sequential":
        rungs = damped(_EVERY_COLOUR, 0.0, 0.5, 0.875)
    elif schedule == "double_loop":
        rungs = double_loop
    else:
        # With two colours, a sweep costs two parallel steps and achieves as much as two at least.
        few = policy.colours <= 2
        bits, first = jnp.where(few, _EVERY_COLOUR, _TOGETHER), jnp.where(few, 0, first)
        rungs = damped(bits, first, (1 + first) / 2)
        rungs += [Rung(_SIXTEEN_TURNS, 0.0, 0.25, 1, 24), *double_loop]
    rungs = [
        rung._replace(
            damping=rung.damping if damping is None else damping,
            may_accelerate=rung.may_accelerate and accelerate,
        )
        for rung in rungs
    ]
    return jnp.array(rungs, policy.rounding.dtype)
