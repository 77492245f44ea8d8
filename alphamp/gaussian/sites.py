"""EP's update of the sites of a `LatentGaussian`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian import cavities
from alphamp.gaussian.cavities import Removal
from alphamp.gaussian.densities import Gaussian
from alphamp.gaussian.kernel_prior import KernelPrior
from alphamp.gaussian.likelihood import Likelihood
from alphamp.gaussian.newton import FEWEST_SITES, head_start
from alphamp.gaussian.prior import Marginals, Prior
from alphamp.gaussian.propagation import TURNS, Estimate, Propagation, tied
from alphamp.gaussian.tilt import Landmarks, Power, times
from alphamp.numerics.primitives import stationary
from alphamp.numerics.truncation import LOG_ROOT_TWO_PI
from alphamp.solvers.converge import Converge
from alphamp.solvers.iteration import Limits
from alphamp.solvers.problem import Policy, Solution
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll


def _is_clear(blur: Any) -> jax.Array:
    """Whether rounding leaves the means good to about a third of a standard deviation."""
    return jnp.sum(blur * blur) < 0.1**2


class Sites(NamedTuple):
    """Each site is exp(shift u - precision u^2 / 2)."""

    precision: jax.Array
    shift: jax.Array
    strikes: jax.Array
    # The marginals that the update saw. They are the scale on which its change is judged.
    mean: jax.Array
    variance: jax.Array
    blur: jax.Array


class SiteProblem(Propagation):
    default_steps = 2000

    prior: Prior
    likelihood: Likelihood
    alpha: Power
    marks: Landmarks

    def start(self, init: Any, may_guess: bool) -> Sites:
        zeros = jnp.zeros_like(self.prior.mean)
        if init is None:
            is_crowded = not isinstance(self.prior, KernelPrior)
            init = self.likelihood.first_sites(self.marks, is_crowded) if may_guess else (0.0, 0.0)
        seen = lax.stop_gradient((self.prior.mean, self.prior.variance))
        return Sites(zeros + init[0], zeros + init[1], zeros, *seen, zeros)

    def prepared(self, init: Any, solver: Converge, limits: Limits) -> tuple[Self, Sites, Any]:
        frozen, start = lax.stop_gradient(self), super().prepared(init, solver, limits)[1]
        is_free = solver.accelerate and solver.schedule is None and solver.damping is None
        if not (
            is_free and isinstance(self.prior, KernelPrior) and len(start.mean) >= FEWEST_SITES
        ):
            return self, start, 0
        start, steps = head_start(frozen, start, limits.tol, limits.steps)
        # If that is the answer, the solver's test and log Z need only one factorisation.
        known = start.precision, frozen.prior.factor(start.precision)
        return replace(self, prior=replace(self.prior, known=known)), start, steps

    def obstacle(self) -> jax.Array:
        is_hard = self.likelihood.is_hard(self.marks)
        is_excluded = jnp.any(is_hard & (self.alpha is not None and self.alpha <= 0))
        status = jnp.where(is_excluded, Status.NO_SUPPORT, Status.OK)
        if is_hard is not False:
            is_violated = jnp.isneginf(self.likelihood.log_prob(self.prior.mean))
            is_impossible = jnp.any(is_violated & (self.prior.variance == 0))
            status = jnp.where(is_impossible, Status.IMPOSSIBLE_EVIDENCE, status)
        return jnp.where(self.prior.is_semidefinite(), status, Status.INVALID_INPUT)

    def _usable(self, x: Sites) -> jax.Array:
        """The precisions. Extrapolation may have made one negative that cannot be."""
        is_usable = not self.likelihood.is_log_concave or x.precision >= 0
        return jnp.where(is_usable, x.precision, 0)

    def _removal(self, x: Sites, found: Marginals) -> tuple[Removal, Power, Any]:
        share = x.precision * found.variance
        removal = Removal(found.mean, found.variance, share, found.rest, found.force)
        if self.alpha is None and self.likelihood.is_log_concave:
            return removal, None, False
        return removal, *cavities.usable_power(self.alpha, share, x.strikes)

    def update(self, x: Sites) -> Sites:
        x = x._replace(precision=self._usable(x))
        return tied(self.updated(x, self.prior.marginals(x.precision, x.shift)))

    def updated(self, x: Sites, found: Marginals) -> Sites:
        removal, alpha, is_improper = self._removal(x, found)
        mean, variance = removal.cavity(alpha)
        tilt = self.likelihood.tilt(mean, variance, alpha, self.marks)
        precision = tilt.curvature / tilt.shrink
        shift = tilt.slope + precision * (mean + times(alpha, variance * tilt.slope))

        step = cavities.restraint(alpha, (precision - x.precision) * found.variance)
        is_finite = jnp.isfinite(precision) & jnp.isfinite(shift)
        # If the posterior is improper, the negative sites are to blame; or else rounding is.
        is_blamed = ~found.is_proper & ((x.precision < 0) | (x.precision >= 0).all())
        precision, shift = (
            jnp.where(
                found.is_proper & is_finite,
                step * new + (1 - step) * old,
                old / (1 + 3 * is_blamed),
            )
            for new, old in ((precision, x.precision), (shift, x.shift))
        )
        is_improper = jnp.where(
            found.is_proper,
            is_improper | ~jnp.asarray(tilt.is_proper),
            x.precision * x.variance < -0.1,
        )
        strikes = cavities.with_strike(x.strikes, is_improper)
        blur = jnp.where(is_finite | ~found.is_proper, found.blur, 1).astype(mean.dtype)
        mean = jnp.where(found.is_proper, found.mean, x.mean)
        variance = jnp.where(found.is_proper, found.variance, x.variance)
        return Sites(precision, shift, strikes, *lax.stop_gradient((mean, variance, blur)))

    def residual(self, x: Sites, updated: Sites) -> jax.Array:
        changes = cavities.site_change(x, updated, updated.mean, updated.variance)
        changes = jnp.maximum(changes - 4 * updated.blur, 0)
        # Many sites on few variables each change little, but their changes add up.
        dimensions = jnp.maximum(1, jnp.abs(updated.precision * updated.variance).sum())
        change = jnp.maximum(changes.max(), changes.sum() / dimensions)
        change += cavities.is_undecided(x.strikes, updated.strikes)
        return jnp.where(_is_clear(updated.blur), change, jnp.inf)

    def summary(self, x: Sites) -> tuple[jax.Array, jax.Array]:
        scale = jnp.where(self.prior.variance > 0, self.prior.variance, 1)
        return x.mean * lax.rsqrt(scale), jnp.sqrt(jnp.abs(x.variance) / scale)

    def policy(self) -> Policy:
        dtype = self.prior.mean.dtype
        is_gentle = self.alpha is None or jnp.all(self.alpha >= 0.5)
        damping = jnp.where(is_gentle & self.likelihood.is_log_concave, 0.0, 0.3).astype(dtype)
        stiffness = (self.prior.variance / self.marks.scales[0] ** 2).sum()
        rounding = jnp.minimum(jnp.finfo(dtype).eps * (1000 + stiffness / 100), 1e-3).astype(dtype)
        turns = min(TURNS, len(self.prior.mean))
        return Policy(damping, rounding, jnp.int32(0), turns, jnp.inf)

    def colours(self) -> Sites:
        return Sites(
            *[jnp.arange(len(self.prior.mean), dtype=jnp.int32) % TURNS] * len(Sites._fields)
        )

    def _proper(self, x: Sites) -> Sites:
        """Only a solve that was cut short can end improper. Its negative sites are left out."""
        x = x._replace(precision=self._usable(x))
        if self.likelihood.is_log_concave:
            return x
        prior, fixed = lax.stop_gradient((self.prior, x))
        keeps = prior.marginals(*fixed[:2]).is_proper | (x.precision >= 0)
        return x._replace(
            precision=jnp.where(keeps, x.precision, 0), shift=jnp.where(keeps, x.shift, 0)
        )

    def estimate(self, solution: Solution, is_fixed_point: bool) -> Estimate:
        x, still = self._proper(solution.x), self._proper(solution.stationary_x)
        factor = self.prior.factor(x.precision)
        found = self.prior.marginals(*still[:2], factor)
        # At a fixed point log Z is stationary in the marginals too, which spares two n^3 products.
        at = jax.tree.map(stationary, found[:4]) if is_fixed_point else found[:4]
        removal, alpha, is_improper = self._removal(still, Marginals._make((*at, *found[4:])))
        tilt = self.likelihood.tilt(*removal.cavity(alpha), alpha, self.marks)
        terms = (
            tilt.log_mean + removal.log_mean(alpha) + removal.force * (found.mean - removal.mean)
        )
        is_lowered = cavities.is_lowered(x.strikes) | is_improper | ~jnp.asarray(tilt.is_proper)
        counts = (x.strikes != 0) | is_lowered, is_lowered, removal.is_far()
        arrays = *x[:2], *self.prior.marginals(*x[:2], factor)[:2]
        return Estimate(arrays, found.log_mass + terms.sum(), *map(jnp.sum, counts))


class ExactSites(SiteProblem):
    """A Gaussian likelihood is its own site."""

    def solve(
        self, solver: Converge | Unroll, init: Any, may_run: Any, throw: bool
    ) -> tuple[Solution, Estimate]:
        likelihood: Any = self.likelihood
        x = self.start((1 / likelihood.variance, likelihood.y / likelihood.variance), False)
        found = self.prior.marginals(x.precision, x.shift)
        # From the force, because the gap between y and the mean may be lost to rounding.
        misfit = found.force * found.force / x.precision
        log_z = found.log_mass + ((jnp.log(x.precision) - misfit) / 2 - LOG_ROOT_TWO_PI).sum()
        far_tails = self._removal(x, found)[0].is_far().sum()
        is_clear = found.is_proper & _is_clear(found.blur)
        solution = Solution(x, x, jnp.int32(0), jnp.zeros_like(log_z), is_clear, ~is_clear)
        return solution, Estimate((*x[:2], *found[:2]), log_z, 0, 0, far_tails)

    def obstacle(self) -> jax.Array:
        is_valid = self.prior.is_semidefinite() & ~jnp.any(self.likelihood.is_hard(self.marks))
        return jnp.where(is_valid, Status.OK, Status.INVALID_INPUT)


def site_problem(prior: Prior, likelihood: Likelihood, alpha: Power) -> SiteProblem:
    kind = ExactSites if isinstance(likelihood, Gaussian) else SiteProblem
    return kind(prior, likelihood, alpha, likelihood.located(prior.mean, prior.variance))
