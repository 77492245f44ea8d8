"""What a fit returns, and how its failures reach the user."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.divergences.fitting.tilting import NEGLIGIBLE, Tilt
from alphamp.numerics.modules import one_line
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.status import InferenceError, Status, checked_result, frozen_unless

FEWEST_EFFECTIVE_SAMPLES = 20

_EXPLANATIONS = {
    Status.NOT_CONVERGED: (
        "the fit did not converge, or its integrals cannot be trusted. Either it needs more steps, "
        "points or samples; or q is too unlike the target for this alpha (try a richer family, or "
        "alpha nearer 0); or the divergence is infinite, as for heavy tails at alpha >= 1. "
        "throw=False returns the last iterate"
    ),
    Status.IMPOSSIBLE_EVIDENCE: (
        "the log-density is -inf at every point tried. If it has any mass, start nearer to that"
    ),
    Status.INVALID_INPUT: (
        "invalid input: alpha or the start is not finite, or the log-density is NaN or +inf where "
        "q has mass. Outside its support it must be -inf"
    ),
    Status.NO_SUPPORT: (
        "at alpha <= 0 the divergence is infinite, because q has mass where the target has none. "
        "Use alpha > 0, transform a bounded variable to an unbounded one, or start a discrete fit "
        "near an allowed assignment"
    ),
}


class GlobalFit(eqx.Module):
    """A normalised `q`, and the mass by which to scale it.

    Attributes:
        log_mass: at most log Z for alpha < 1, log Z at 1, and at least log Z above. It is the
            evidence lower bound at 0.
        standard_error: of `log_mass`. From a grid, it is the gap to a second grid.
        effective_samples: how many draws carry `log_mass`; infinite if it was not sampled.
        residual: the last undamped step, in log-probabilities or standard deviations.
    """

    q: Any
    log_mass: jax.Array
    standard_error: jax.Array
    effective_samples: jax.Array
    status: jax.Array
    steps: jax.Array
    residual: jax.Array

    def __repr__(self) -> str:
        return one_line(self)

    @property
    def mass(self) -> jax.Array:
        return jnp.exp(self.log_mass)

    @property
    def converged(self) -> jax.Array:
        return self.status == Status.OK


def concluded(fit: GlobalFit, total: Tilt, alpha: jax.Array, is_valid: Any) -> GlobalFit:
    """Settle the status, which arrives as whether the solve failed. A failure has no gradient."""
    is_unsupported = (alpha <= 0) & (total.stray > NEGLIGIBLE)
    failed = fit.status | ~(fit.effective_samples >= FEWEST_EFFECTIVE_SAMPLES)
    status = jnp.where(failed | ~jnp.isfinite(fit.log_mass), Status.NOT_CONVERGED, Status.OK)
    status = jnp.where(is_unsupported, Status.NO_SUPPORT, status)
    status = jnp.where(total.is_empty, Status.IMPOSSIBLE_EVIDENCE, status)
    status = jnp.where(is_valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    log_mass = jnp.where(total.is_empty | is_unsupported, -jnp.inf, fit.log_mass)
    q, log_mass = frozen_unless(
        status == Status.OK, (fit.q, jnp.where(is_valid, log_mass, jnp.nan))
    )
    error, effective, residual = lax.stop_gradient(
        (fit.standard_error, fit.effective_samples, fit.residual)
    )
    return GlobalFit(q, log_mass, error, effective, status, fit.steps, residual)


def unless_failed(fit: GlobalFit) -> GlobalFit:
    def detailed(error: InferenceError, _member: tuple[int, ...]) -> InferenceError:
        if error.status != Status.NOT_CONVERGED or is_traced(fit.residual):
            return error
        facts = f"residual {fit.residual:.3g}, error of log_mass {fit.standard_error:.3g}"
        if fit.effective_samples < jnp.inf:
            facts += f", {fit.effective_samples:.0f} effective samples"
        return InferenceError(f"after {fit.steps} steps ({facts}), {error}")

    return checked_result(fit, fit.status, _EXPLANATIONS, detailed)
