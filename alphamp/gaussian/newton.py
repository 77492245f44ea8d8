"""A head start for a large Gaussian process, whose steps each cost a factorisation.

Around one factorisation the marginals are linear in the sites, to first order, at n^2 a step. EP
run to convergence on that stand-in is Newton's method, and about three rounds reach the fixed
point. The shared solver tests the result, and carries on from it if need be.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.kernel_prior import KernelPrior
from alphamp.gaussian.prior import Marginals
from alphamp.numerics.cholesky import with_diagonal
from alphamp.numerics.primitives import for_all_members
from alphamp.numerics.products import product
from alphamp.solvers.problem import damp

# With fewer sites, plain steps take less time than this takes to compile.
FEWEST_SITES = 300
_MOST_ROUNDS, _MOST_INNER_STEPS = 12, 30
_ROUGH = 0.2  # after a round that began further off, float32 is good enough for the next


class _Expansion(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    rest: jax.Array
    links: jax.Array  # the posterior covariance without its diagonal; float32 will do

    def marginals(self, origin: Any, x: Any) -> Marginals:
        """At the sites `x`, having been expanded at `origin`. Each site's own effect is exact."""
        precision, shift = x.precision - origin.precision, x.shift - origin.shift

        def through(links: jax.Array, changes: jax.Array) -> jax.Array:
            return product(links, changes.astype(links.dtype)).astype(changes.dtype)

        pull = through(self.links, shift - precision * x.mean) + self.variance * shift
        mean = (self.mean + pull) / (1 + self.variance * precision)
        scale = self.variance * self.rest
        narrowing = through(self.links**2, precision) / jnp.where(scale > 0, scale, 1)
        cavity = self.variance / self.rest * jnp.exp(-narrowing)
        rest = 1 / (1 + x.precision * cavity)
        force = x.shift - x.precision * mean
        return Marginals(mean, cavity * rest, rest, force, jnp.zeros(()), jnp.array(True))


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype), tree)


def _expansion(prior: KernelPrior, x: Any, is_rough: jax.Array) -> _Expansion:
    dtype = prior.mean.dtype

    def in_dtype(working: Any) -> _Expansion:
        own, precision, shift = _cast((prior, *x[:2]), working)
        factor = own.factor(precision)
        mean, variance, rest = _cast(own.marginals(precision, shift, factor)[:3], dtype)
        own, precision, factor = _cast((own, precision, factor), jnp.float32)
        links = own.posterior_cov(precision, factor)
        return _Expansion(mean, variance, rest, with_diagonal(links, 0))

    def apart() -> _Expansion:
        """Without sites there is nothing to factorise, and each may as well start alone."""
        links = jnp.zeros(prior.cov.shape, jnp.float32)
        return _Expansion(prior.mean, prior.variance, jnp.ones_like(prior.mean), links)

    ways = [apart, lambda: in_dtype(jnp.float32), lambda: in_dtype(dtype)]
    is_blank = for_all_members(~(x.precision != 0).any() & ~(x.shift != 0).any())
    way = jnp.where(is_blank, 0, jnp.where(for_all_members(is_rough), 1, 2))
    return lax.switch(way, ways[: 2 if dtype == jnp.float32 else 3])


def head_start(
    problem: Any, start: Any, tol: jax.Array, most_steps: jax.Array
) -> tuple[Any, jax.Array]:
    """Better sites for a `SiteProblem`, and the number of factorisations that they took."""
    damping, far = problem.policy().damping, jnp.full_like(tol, jnp.inf)

    def run_round(state: tuple) -> tuple:
        origin, last_residual, rounds, _ = state
        is_rough = last_residual > _ROUGH
        expansion = _expansion(problem.prior, origin, is_rough)

        def step(inner: tuple) -> tuple:
            x, best, first, least, count, _ = inner
            x = x._replace(precision=jnp.maximum(x.precision, 0))
            updated = problem.updated(x, expansion.marginals(origin, x))
            residual = problem.residual(x, updated)
            first, is_better = jnp.where(count == 0, residual, first), residual < least
            x = damp(x, updated, damping)._replace(mean=updated.mean, strikes=origin.strikes)
            best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), x, best)
            enough = jnp.maximum(tol / 10, jnp.minimum(first * first, first) / 300)
            goes_on = (residual < 4 * least) & (residual > enough) & (count < _MOST_INNER_STEPS)
            return x, best, first, jnp.fmin(residual, least), count + 1, goes_on

        x = origin._replace(mean=expansion.mean)
        inner = lax.while_loop(lambda inner: inner[-1], step, (x, x, far, far, 0, True))
        x, residual, least = inner[1:4]
        # The next residual would be below this one's square, if the inner loop got that far.
        is_short = (residual**2 > 10 * tol) | (least > tol) | (is_rough & (tol < 1e-6))
        goes_on = is_short & ((residual < last_residual) | (rounds < 3))
        return (
            x,
            residual,
            rounds + 1,
            goes_on & (rounds + 1 < jnp.minimum(most_steps, _MOST_ROUNDS)),
        )

    state = lax.while_loop(lambda state: state[-1], run_round, (start, far, 0, most_steps > 0))
    return state[0], jnp.asarray(state[2], jnp.int32)
