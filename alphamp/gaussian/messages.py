"""EP on a sparse graph, with one Gaussian belief a variable."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian import cavities
from alphamp.gaussian.densities import log_normal
from alphamp.gaussian.factors import Projected
from alphamp.gaussian.groups import Group, Messages
from alphamp.gaussian.propagation import TURNS, Estimate, Propagation, tied
from alphamp.gaussian.wiring import Wiring
from alphamp.numerics.primitives import stationary
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.problem import Policy, Solution, largest_magnitude
from alphamp.solvers.status import Status

State = tuple[Messages, ...]


class _Beliefs(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    is_proper: jax.Array  # if not, the rest is the first guess


def first_guess(variance: jax.Array) -> jax.Array:
    """The prior variances, with the widest in place of those that are infinite."""
    variance = lax.stop_gradient(variance)
    widest = jnp.where(variance < jnp.inf, variance, 0).max()
    return jnp.where(variance < jnp.inf, variance, jnp.where(widest > 0, widest, 1))


class MessageProblem(Propagation):
    mean: jax.Array
    precision: jax.Array  # 0 for a variable without a prior
    guess: jax.Array
    log_scale: jax.Array
    groups: tuple[Group, ...]
    wiring: Wiring
    levels: bool = eqx.field(static=True, default=False)

    def prepared(self, init: Any, solver: Converge, limits: Limits) -> tuple[Self, State, Any]:
        return dataclasses.replace(self, levels=True), *super().prepared(init, solver, limits)[1:]

    def start(self, init: Any, may_guess: bool) -> State:
        if init is None:  # a variable without a prior needs some belief to start from
            degrees = jnp.maximum(self.wiring.degrees, 1)
            each = jnp.where(self.precision > 0, 0, 1 / (self.guess * degrees))
            spread = (self.wiring.spread(x, 0) for x in (each, each * lax.stop_gradient(self.mean)))
            init = zip(*spread, strict=True)
        return tuple(Messages(own[0], own[1], jnp.zeros_like(own[0][0])) for own in init)

    def obstacle(self) -> jax.Array:
        excluded = [
            jnp.any(g.is_hard() & (g.alpha is not None and g.alpha <= 0)) for g in self.groups
        ]
        status = jnp.where(jnp.array(excluded, bool).any(), Status.NO_SUPPORT, Status.OK)
        is_adrift = jnp.any((self.precision == 0) & (self.wiring.degrees == 0))
        return jnp.where(is_adrift, Status.INVALID_INPUT, status)

    def _beliefs(self, x: State) -> tuple[State, _Beliefs]:
        x = tuple(map(Group.usable, self.groups, x))
        precision = self.wiring.collect([own.precision for own in x], self.precision)
        shift = self.wiring.collect([own.shift for own in x], self.precision * self.mean)
        is_proper = precision > jnp.finfo(precision.dtype).tiny ** 0.5
        variance = jnp.where(is_proper, 1 / jnp.where(is_proper, precision, 1), self.guess)
        return x, _Beliefs(jnp.where(is_proper, shift * variance, self.mean), variance, is_proper)

    def _at_factors(self, mean: jax.Array, variance: jax.Array) -> tuple[list, list]:
        return self.wiring.spread(mean, 0), self.wiring.spread(variance, 1)

    def _levelled(self, x: State, updated: State, mean: jax.Array, means: list) -> State:
        """Move each connected part bodily to where its priors balance.

        Factors on differences, such as games, leave only the priors to hold the common level, and
        plain iteration would take about as many steps as the factors outweigh them.
        """
        pulls, stiffness, moves = zip(*map(Group.anchoring, self.groups, x, means), strict=True)
        pull = self.wiring.part_sums(self.precision * (self.mean - mean), pulls)
        stiffness = self.wiring.part_sums(self.precision, stiffness)
        step = jnp.where(stiffness > 0, pull / jnp.where(stiffness > 0, stiffness, 1), 0)
        return tuple(
            own._replace(shift=own.shift + jnp.where(moving, own.precision * distance, 0))
            for own, moving, distance in zip(
                updated, moves, self.wiring.from_parts(step), strict=True
            )
        )

    def update(self, x: State) -> State:
        x, beliefs = self._beliefs(x)
        means, variances = self._at_factors(*beliefs[:2])
        updated = tuple(map(Group.update, self.groups, x, means, variances))
        if self.levels and any(isinstance(group.factor, Projected) for group in self.groups):
            updated = self._levelled(x, updated, beliefs.mean, means)
        if all(group.is_tame for group in self.groups):
            return tied(updated)
        return tied(tuple(map(_retreat, x, updated, self.wiring.spread(beliefs.is_proper, True))))

    def residual(self, x: State, updated: State) -> jax.Array:
        _, beliefs = self._beliefs(x)
        changes = map(cavities.site_change, x, updated, *self._at_factors(*beliefs[:2]))
        change = self.wiring.collect(list(changes), jnp.zeros_like(self.mean))
        pairs = zip(x, updated, strict=True)
        unsettled = [cavities.is_undecided(old.strikes, new.strikes) for old, new in pairs]
        change = largest_magnitude(change) + jnp.array([~beliefs.is_proper.all(), *unsettled]).any()
        # Contradictory constraints squeeze a belief until the floats give out.
        info = jnp.finfo(change.dtype)
        least = jnp.maximum((info.eps * beliefs.mean) ** 2 / 16, info.tiny**0.45)
        return jnp.where((beliefs.variance > least).all(), change, jnp.inf)

    def summary(self, x: State) -> tuple[jax.Array, jax.Array]:
        _, beliefs = self._beliefs(x)
        return beliefs.mean * lax.rsqrt(self.guess), jnp.sqrt(beliefs.variance / self.guess)

    def policy(self) -> Policy:
        dtype = self.mean.dtype
        gentle = [g.is_tame & jnp.all(g.alpha is None or g.alpha >= 0.5) for g in self.groups]
        damping = jnp.where(jnp.array(gentle, bool).all(), 0.2, 0.3).astype(dtype)
        rounding = jnp.asarray(1000 * jnp.finfo(dtype).eps, dtype)
        return Policy(damping, rounding, jnp.int32(0), TURNS, jnp.inf)

    def colours(self) -> State:
        """By the variable that a message goes to."""
        turns = self.wiring.spread(jnp.arange(len(self.mean), dtype=jnp.int32) % TURNS, 0)
        return tuple(Messages(own, own, own[0]) for own in turns)

    def estimate(self, solution: Solution, is_fixed_point: bool) -> Estimate:
        x, beliefs = self._beliefs(solution.x)
        still, (mean, variance, _) = self._beliefs(solution.stationary_x)
        at = jax.tree.map(stationary, (mean, variance)) if is_fixed_point else (mean, variance)
        at_factors = self._at_factors(*at)
        by_group = zip(
            (0, 0, 0, 0), *map(Group.estimate, self.groups, still, *at_factors), strict=True
        )
        log_z, *counts = map(sum, by_group)
        has_prior = self.precision > 0
        prior = log_normal(at[0] - self.mean, 1 / jnp.where(has_prior, self.precision, 1))
        terms = jnp.where(has_prior, prior, 0) - log_normal(at[0] - mean, variance)
        arrays = beliefs.mean, beliefs.variance, tuple(own[:2] for own in x)
        return Estimate(arrays, log_z + terms.sum() + self.log_scale, *counts)


def _retreat(old: Messages, new: Messages, is_proper: jax.Array) -> Messages:
    """Where a belief is improper, its negative messages are to blame."""
    is_blamed = ~is_proper & (old.precision < 0)
    pairs = zip(old[:2], new[:2], strict=True)
    precision, shift = (jnp.where(is_blamed, before / 4, after) for before, after in pairs)
    return Messages(precision, shift, cavities.with_strike(new.strikes, is_blamed.any(0)))
