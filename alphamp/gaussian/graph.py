"""A sparse factor graph over real variables."""

from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.checks import Condition, finite, values_of
from alphamp.gaussian.factors import GaussianFactor, Projected, checked_scopes, difference_unless
from alphamp.gaussian.groups import Group, is_log_concave
from alphamp.gaussian.messages import MessageProblem, first_guess
from alphamp.gaussian.predictive import Predictive
from alphamp.gaussian.problem import GaussianModel, Outcome, Result, Solvable
from alphamp.gaussian.tilt import Power
from alphamp.gaussian.wiring import Wiring, wire
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import is_traced


class GaussianBeliefs(Result):
    """Independent Gaussian beliefs, one for each variable of a `GaussianGraph`.

    Attributes:
        messages: for each group, their precisions and shifts, (arity, F).
    """

    mean: jax.Array
    variance: jax.Array
    messages: tuple[tuple[jax.Array, jax.Array], ...]

    def predict(self, scopes: ArrayLike, weights: ArrayLike | None = None) -> Predictive:
        """Weighted sums over (m, arity) scopes. By default a pair's difference, or one variable."""
        indices, size = checked_scopes(scopes, "predict").array, self.mean.shape[-1]
        _check_range(indices, size, "predict")
        w = as_parameter(difference_unless(weights, indices), "weights")
        w = jnp.where(indices >= 0, w, 0)
        mean, variance = w * self.mean[..., indices], w * w * self.variance[..., indices]
        return Predictive(mean.sum(-1), variance.sum(-1))


def _check_range(scopes: np.ndarray, size: int, name: str) -> None:
    if scopes.max(initial=0) >= size:
        raise ValueError(f"{name} refers to variable {scopes.max()}, but there are only {size}")


def _prior_conditions(model: Any) -> Iterator[Condition]:
    yield from (finite("mean", model.mean), finite("log_scale", model.log_scale))
    yield "variance must be positive, or inf for no prior", values_of(model.variance)[1] > 0


class GaussianGraph(GaussianModel):
    """Independent priors N(mean, variance), times groups of factors, times exp(log_scale).

    Args:
        mean: (n,).
        variance: (n,), or a scalar. Infinite for a variable without a prior, whose mean is then
            only where the iteration starts.
        factors: named groups, such as `Linear`, `GreaterThan` and `Within`.
    """

    mean: jax.Array
    variance: jax.Array
    groups: tuple[GaussianFactor, ...]
    log_scale: jax.Array
    group_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        mean: ArrayLike,
        variance: ArrayLike,
        factors: Mapping[str, GaussianFactor] | None = None,
        log_scale: ArrayLike = 0.0,
    ) -> None:
        self.mean, self.variance = as_parameter(mean, "mean"), as_parameter(variance, "variance")
        self.log_scale = as_parameter(log_scale, "log_scale")
        shapes = self.mean.shape, self.variance.shape, self.log_scale.shape
        if (
            self.mean.ndim != 1
            or not self.mean.size
            or shapes[1] not in ((), shapes[0])
            or shapes[2]
        ):
            raise ValueError(
                "GaussianGraph takes a mean (n,), a variance (n,) or a scalar, and a scalar "
                f"log_scale, not the shapes {shapes}"
            )
        factors = {} if factors is None else factors
        if not isinstance(factors, Mapping):
            raise TypeError(f"factors must be a dict of named groups, not {type(factors).__name__}")
        for name, factor in factors.items():
            if not isinstance(factor, GaussianFactor):
                raise TypeError(
                    f"factors[{name!r}] must be a group such as Linear or GreaterThan, "
                    f"not {type(factor).__name__}"
                )
            _check_range(factor.scopes, len(self.mean), f"factors[{name!r}]")
        self.group_names, self.groups = tuple(factors), tuple(factors.values())
        self.check()

    def conditions(self) -> Iterator[Condition]:
        yield from _prior_conditions(self)
        if not is_traced(self.variance):
            is_held = (np.asarray(self.variance) < np.inf) | (
                np.asarray(self._wiring().degrees) > 0
            )
            yield "a variable without a prior must be in a factor", is_held

    @property
    def factors(self) -> dict[str, GaussianFactor]:
        return dict(zip(self.group_names, self.groups, strict=True))

    @property
    def group_sizes(self) -> dict[str, int]:
        return {name: len(group.scopes) for name, group in self.factors.items()}

    def _wiring(self) -> Wiring:
        return wire(self.mean.shape[-1], tuple(group.indices for group in self.groups))

    def solvable(self) -> Solvable:
        groups = tuple(with_fields(group, indices=None) for group in self.groups)
        return _Wired(self.mean, self.variance, groups, self.log_scale, self._wiring())

    def result(self, outcome: Outcome) -> GaussianBeliefs:
        return GaussianBeliefs(*outcome[:-1], *outcome.arrays)

    def warm_start(self, init: Any) -> Any:
        if not isinstance(init, GaussianBeliefs):
            raise TypeError(f"init must be earlier GaussianBeliefs, not {type(init).__name__}")
        found, wanted = (
            [own[0].shape for own in init.messages],
            [g.scopes.T.shape for g in self.groups],
        )
        if found != wanted:
            raise ValueError(f"init has messages of shapes {found}, but this graph's are {wanted}")
        return init.messages

    def is_batched(self) -> bool:
        likelihoods = [getattr(group, "likelihood", group) for group in self.groups]
        vectors = jax.tree.leaves((self.mean, self.variance, likelihoods))
        return any(jnp.ndim(x) > 1 for x in vectors) or jnp.ndim(self.log_scale) > 0

    def working_floats(self) -> int:
        return 20 * len(self.mean) + sum(
            40 * g.scopes.size + 1000 * len(g.scopes) for g in self.groups
        )


class _Wired(Solvable):
    mean: jax.Array
    variance: jax.Array
    groups: tuple[GaussianFactor, ...]
    log_scale: jax.Array
    wiring: Wiring

    def conditions(self) -> Iterator[Condition]:
        return _prior_conditions(self)

    def propagation(self, alphas: tuple[Power, ...]) -> MessageProblem:
        variance, wiring = jnp.broadcast_to(self.variance, self.mean.shape), self.wiring
        guess, is_tame = first_guess(variance), all(map(is_log_concave, self.groups))
        at_factors = wiring.spread(lax.stop_gradient(self.mean), 0), wiring.spread(guess, 1)
        groups = []
        for factor, alpha, bins, is_padded, *prior in zip(
            self.groups, alphas, wiring.bins, wiring.is_padded, *at_factors, strict=True
        ):
            marks = None
            if isinstance(factor, Projected):
                if is_padded:
                    weights = jnp.where(len(variance) == bins.T, 0, factor.weights)
                    factor = with_fields(factor, weights=weights)
                marks = factor.likelihood.located(*factor.projection(*prior))
            groups.append(Group(factor, alpha, marks, is_tame))
        return MessageProblem(self.mean, 1 / variance, guess, self.log_scale, tuple(groups), wiring)
