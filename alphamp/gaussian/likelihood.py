"""What EP asks of a likelihood."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian import quadrature
from alphamp.gaussian.checks import Checked
from alphamp.gaussian.tilt import Landmarks, Power, Tilt


class Likelihood(Checked):
    """One function f(u) a site. Each parameter is a scalar or has one value a site."""

    is_log_concave: ClassVar[bool] = True  # so that no site's precision is negative

    @abc.abstractmethod
    def log_prob(self, u: jax.Array) -> jax.Array:
        """log f(u), with the sites on the last axis."""

    @abc.abstractmethod
    def landmarks(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        """Where f changes fastest. The prior of u says where to look, if that is not known."""

    def located(self, mean: jax.Array, variance: jax.Array) -> Landmarks:
        """`landmarks`, as constants with one value a site."""
        marks = lax.stop_gradient(self).landmarks(*lax.stop_gradient((mean, variance)))
        places, scales = jax.tree.map(lambda x: jnp.full(mean.shape, x, mean.dtype), marks[:2])
        return marks._replace(places=places, scales=scales)

    def tilt(self, mean: jax.Array, variance: jax.Array, alpha: Power, marks: Landmarks) -> Tilt:
        """The moments of N(u; mean, variance) f(u)^alpha."""
        return quadrature.tilt(self, mean, variance, 1.0 if alpha is None else alpha, marks)

    def first_sites(self, marks: Landmarks, is_crowded: bool) -> tuple[Any, Any]:
        """The precision and shift that `Converge` starts from.

        Sites that outnumber the variables would overshoot together from a flat start.
        """
        return 0.0, 0.0

    def is_hard(self, marks: Landmarks) -> Any:
        """Which sites rule values out."""
        return False

    def site_shape(self) -> tuple[int, ...]:
        """(sites,), or () if every parameter is a scalar."""
        shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(self)]
        found = set(shapes) - {()}
        if len(found) > 1 or any(len(shape) > 1 for shape in found):
            raise ValueError(
                f"{type(self).__name__}: each parameter must be a scalar or a vector with one "
                f"value a site, but the shapes are {shapes}. Flatten a column; map over a batch "
                "with jax.vmap"
            )
        return found.pop() if found else ()

    def check(self) -> None:
        self.site_shape()
        super().check()


def check_likelihood(likelihood: Any, sites: int, source: str) -> None:
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            "likelihood must be one such as Probit(y) or LogProb(function, y), not "
            f"{type(likelihood).__name__}"
        )
    if (shape := likelihood.site_shape()) not in ((), (sites,)):
        raise ValueError(f"the likelihood has {shape[0]} observations, but {source}")
