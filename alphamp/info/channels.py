"""Channel capacity, by Arimoto's iteration."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.arithmetic import TINY, ratio, safe_log
from alphamp.info.compiling import sized_jit
from alphamp.info.failures import Causes, Result, reported, sealed, status_of
from alphamp.numerics.primitives import stationary
from alphamp.numerics.products import product
from alphamp.numerics.sequential import undifferentiated
from alphamp.solvers.momentum import Step, limits_of
from alphamp.solvers.simplex import SimplexProblem, attach_sensitivity, minimise
from alphamp.solvers.unroll import Unroll

_CAUSES = Causes("Blahut-Arimoto", "the channel has a negative, NaN or infinite entry, or is zero")


class Capacity(Result):
    """The true capacity lies between `capacity` and `capacity + gap`, in nats.

    Attributes:
        capacity: the mutual information that `input` achieves.
        input, output: the distributions at the two ends of the channel.
    """

    capacity: jax.Array
    input: jax.Array
    output: jax.Array
    gap: jax.Array
    steps: jax.Array


class _Transmission(SimplexProblem):
    channel: jax.Array
    # Divergences are measured from the mean row, which keeps those of a weak channel accurate.
    reference: jax.Array
    from_reference: jax.Array  # very negative for a row of zeros, which is no input

    @staticmethod
    def of(counts: jax.Array) -> "_Transmission":
        totals = counts.sum(1)
        channel = ratio(counts, totals[:, None])
        reference = jax.lax.stop_gradient(channel.sum(0) / channel.sum())
        divergences = (channel * safe_log(ratio(channel, reference))).sum(1)
        return _Transmission(channel, reference, jnp.where(totals > TINY, divergences, -50))

    def divergences(self, weights: jax.Array) -> jax.Array:
        """Of each row from the output distribution."""
        output = product(weights, self.channel)
        return self.from_reference - product(self.channel, safe_log(ratio(output, self.reference)))

    def advance(self, x: jax.Array) -> Step:
        weights = jnp.exp(x)
        divergences = self.divergences(weights)
        information = (weights * divergences).sum()
        return Step(self.admitted(x + divergences), -information, divergences.max() - information)

    def slopes(self, weights: jax.Array) -> jax.Array:
        divergences = self.divergences(weights)
        return (weights * divergences).sum() - divergences

    def curvature(self, weights: jax.Array) -> jax.Array:
        output = product(weights, self.channel)
        return jnp.sqrt(weights)[:, None] * self.channel * jnp.exp(-safe_log(output) / 2)

    def rounding(self) -> jax.Array:
        return 8 * jnp.finfo(self.channel.dtype).eps * (1 + self.from_reference.max())


def channel_capacity(
    channel: ArrayLike, *, solver: inputs.Solver = inputs.DEFAULT_SOLVER, throw: bool = True
) -> Capacity:
    """The largest mutual information between the input and the output of a channel.

    Args:
        channel: (inputs, outputs) probabilities or counts. Each row is normalised, and a row of
            zeros is an input that cannot be used.
        solver: `Converge`, whose `tol` bounds the gap, or `Unroll`.
        throw: whether a failed solve raises. If not, `status` reports it.
    """
    inputs.check_solver(solver)
    counts = inputs.masses(channel, "channel", ("inputs", "outputs"), throw)
    return reported(_capacity(counts, solver), _CAUSES, throw)


@sized_jit
def _capacity(counts: jax.Array, solver: inputs.Solver) -> Capacity:
    counts, is_valid = inputs.distribution(counts)
    problem = _Transmission.of(counts)
    is_usable = counts.sum(1) > TINY
    start = problem.admitted(jnp.where(is_usable, 0, -jnp.inf).astype(counts.dtype))
    if isinstance(solver, Unroll):
        x, fixed, steps, *_ = solver.solve(problem, start, False)
        converged = True
    else:
        search = functools.partial(minimise, accelerate=solver.accelerate)
        rest = undifferentiated(search, counts.size, problem, start, limits_of(solver, start.dtype))
        x, steps, converged = attach_sensitivity(problem, rest.x), rest.steps, rest.converged
        fixed = stationary(x)
    _, objective, gap = problem.advance(fixed)
    weights = jnp.where(is_usable, jnp.exp(x), 0)
    result = Capacity(
        status=status_of(is_valid & solver.is_valid(), converged),
        capacity=jnp.maximum(-objective, 0),
        input=weights,
        output=product(weights, problem.channel),
        gap=jax.lax.stop_gradient(jnp.maximum(gap, 0)),
        steps=steps,
    )
    return sealed(result)
