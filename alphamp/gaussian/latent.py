"""A dense Gaussian prior with one likelihood term for each linear function of it."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.basis_prior import BasisPrior
from alphamp.gaussian.checks import Condition, finite, not_negative, values_of
from alphamp.gaussian.densities import Gaussian
from alphamp.gaussian.kernel_prior import KernelPrior
from alphamp.gaussian.likelihood import Likelihood, check_likelihood
from alphamp.gaussian.posterior import LatentPosterior
from alphamp.gaussian.predictive import Predictive
from alphamp.gaussian.prior import Prior
from alphamp.gaussian.problem import GaussianModel, Outcome, Solvable
from alphamp.gaussian.sites import SiteProblem, site_problem
from alphamp.gaussian.tilt import Power
from alphamp.numerics.products import product

# A solve holds about ten matrices of this side.
LARGEST_DENSE = 16_384


@jax.custom_jvp
def _symmetric(matrix: jax.Array) -> jax.Array:
    """For a matrix that is symmetric already: it makes its gradient so."""
    return matrix


_symmetric.defjvps(lambda tangent, *_: (tangent + tangent.T) / 2)


class LatentGaussian(GaussianModel, Solvable):
    """x ~ N(mean, cov), with one site of the likelihood on each entry of u = design @ x.

    With a design it is a Bayesian GLM. Without one u = x, and it is a Gaussian process.

    Args:
        mean: (d,), or a scalar.
        cov: (d, d), which may be singular; or its diagonal, (d,); or one variance for all.
        likelihood: such as `Probit(y)`, with n observations.
        design: (n, d).
    """

    mean: jax.Array
    cov: jax.Array
    likelihood: Likelihood
    design: jax.Array | None

    def __init__(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        likelihood: Likelihood,
        design: ArrayLike | None = None,
    ) -> None:
        mean, self.cov = as_parameter(mean, "mean"), as_parameter(cov, "cov")
        self.design = None if design is None else as_parameter(design, "design")
        self.likelihood = likelihood
        size = _size(mean.shape, self.cov.shape, self.design, likelihood)
        with jax.ensure_compile_time_eval():
            self.mean = mean if mean.ndim else as_parameter(values_of(mean)[0].full(size, mean), "")
        sites = self.group_sizes["sites"]
        source = f"x has {size} entries" if design is None else f"the design has {sites} rows"
        check_likelihood(likelihood, sites, source + "; sites act on design @ x" * (design is None))
        if min(size, sites) == 0:
            raise ValueError("LatentGaussian needs at least one variable and one observation")
        if min(size, sites) > LARGEST_DENSE:
            raise ValueError(
                f"{sites:,} observations of {size:,} variables need dense matrices beyond the "
                f"limit of {LARGEST_DENSE:,} rows. Use fewer columns, or a GaussianGraph"
            )
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield finite("mean", self.mean)
        if self.design is not None:
            yield finite("design", self.design)
        if isinstance(self.likelihood, Gaussian):
            _, variance = values_of(self.likelihood.variance)
            yield "the noise needs a positive variance; a small one will do", variance > 0
        xp, cov = values_of(self.cov)
        if cov.ndim < 2:
            yield not_negative("cov", cov)
            return
        yield not_negative("the diagonal of cov", xp.diagonal(cov))
        # One product with each side is much quicker than a transpose, and shows a NaN too.
        sd = xp.sqrt(xp.where(xp.diagonal(cov) > 0, xp.diagonal(cov), 1))
        probe = (1.5 + np.sin(np.arange(len(cov), dtype=cov.dtype) ** 2)) / sd
        with np.errstate(invalid="ignore"):
            gap = (cov * probe).sum(1) - (cov * probe[:, None]).sum(0)
        yield "cov must be finite and symmetric", abs(gap) <= (1e-3 + 3e-5 * len(cov)) * sd

    @property
    def group_sizes(self) -> dict[str, int]:
        return {"sites": self.mean.shape[-1] if self.design is None else self.design.shape[-2]}

    @property
    def has_few_sites(self) -> bool:
        """Whether it is cheaper to work with u than with x."""
        return self.group_sizes["sites"] <= self.mean.shape[-1]

    def covariance(self) -> jax.Array:
        """`cov` as a matrix or as its diagonal."""
        if self.cov.ndim < 2:
            return jnp.broadcast_to(self.cov, self.mean.shape)
        return _symmetric(self.cov)

    def times_cov(self, rows: jax.Array) -> jax.Array:
        cov = self.covariance()
        return rows * cov if cov.ndim == 1 else product(rows, cov)

    def prior(self) -> Prior:
        design, cov = self.design, self.covariance()
        mean = self.mean if design is None else product(design, self.mean)
        if not self.has_few_sites:
            return BasisPrior.of(mean, cov, design)
        if design is not None:
            cov = product(self.times_cov(design), design.T)
        if self.likelihood.is_log_concave:
            return KernelPrior(mean, cov if cov.ndim == 2 else jnp.diag(cov))
        return BasisPrior.of(mean, cov, None)

    def solvable(self) -> Solvable:
        return self

    def propagation(self, alphas: tuple[Power, ...]) -> SiteProblem:
        return site_problem(self.prior(), self.likelihood, *alphas)

    def result(self, outcome: Outcome) -> LatentPosterior:
        precision, shift, *latent = outcome.arrays
        return LatentPosterior(*outcome[:-1], precision, shift, Predictive(*latent), self)

    def warm_start(self, init: Any) -> tuple[jax.Array, jax.Array]:
        if not isinstance(init, LatentPosterior):
            raise TypeError(f"init must be an earlier LatentPosterior, not {type(init).__name__}")
        if init.site_shift.shape != (sites := self.group_sizes["sites"],):
            raise ValueError(f"init has sites of shape {init.site_shift.shape}, not ({sites},)")
        return init.site_precision, init.site_shift

    def is_batched(self) -> bool:
        others = jax.tree.leaves((self.mean, self.likelihood))
        matrices = jax.tree.leaves((self.cov, self.design))
        return any(jnp.ndim(x) > 1 for x in others) or any(jnp.ndim(x) > 2 for x in matrices)

    def working_floats(self) -> int:
        sites = self.group_sizes["sites"]
        return sites * (10 * min(sites, len(self.mean)) + 1000)


def _size(mean: tuple, cov: tuple, design: jax.Array | None, likelihood: Any) -> int:
    """The length of x, on which the shapes must agree."""
    if len(mean) > 1 or len(cov) > 2 or (design is not None and design.ndim != 2):
        shapes = f"mean {mean} and cov {cov}" + (
            "" if design is None else f", design {design.shape}"
        )
        raise ValueError(
            f"LatentGaussian takes a mean (d,), a cov (d, d) and a design (n, d), not {shapes}. "
            "Map over a batch with jax.vmap"
        )
    sizes = {*mean, *cov, *(() if design is None else design.shape[1:])}
    if len(sizes) > 1:
        columns = "" if design is None else f", and the design has {design.shape[1]} columns"
        raise ValueError(f"the mean has shape {mean} and cov has shape {cov}{columns}")
    if not sizes and isinstance(likelihood, Likelihood):
        sizes = set(likelihood.site_shape())
    return sizes.pop() if sizes else 1
