"""What the two kinds of Gaussian model share: how they are solved, and how that is reported."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from alphamp.gaussian.checks import Checked, is_valid
from alphamp.gaussian.propagation import Propagation
from alphamp.gaussian.tilt import Power
from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.modules import Record, one_line
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status, frozen_unless
from alphamp.solvers.unroll import Unroll

LARGEST_ALPHA = 1e4


class Solvable(Checked):
    """A model as arrays alone, so that those of equal shapes share a compilation."""

    @abc.abstractmethod
    def propagation(self, alphas: tuple[Power, ...]) -> Propagation: ...


class GaussianModel(Checked):
    @property
    @abc.abstractmethod
    def group_sizes(self) -> Mapping[str, int]:
        """The names that an alpha dict must have, and the number of sites under each."""

    @abc.abstractmethod
    def solvable(self) -> Solvable: ...

    @abc.abstractmethod
    def result(self, outcome: "Outcome") -> "Result": ...

    @abc.abstractmethod
    def warm_start(self, init: Any) -> Any:
        """What `Propagation.start` takes, from an earlier result. Raises if that does not fit."""

    @abc.abstractmethod
    def is_batched(self) -> bool: ...

    @abc.abstractmethod
    def working_floats(self) -> int:
        """Roughly how many numbers a solve holds."""


class Outcome(NamedTuple):
    log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    improper: jax.Array
    lowered: jax.Array
    far_tails: jax.Array
    arrays: Any


class Result(Record):
    """How a solve of a Gaussian model went.

    Attributes:
        log_z: the estimate of the log evidence.
        residual: the most that one more update would move a belief, in standard deviations.
        improper: how many sites met an improper cavity or tilted density on the way.
        lowered: how many of those ended with a lower alpha than was asked for.
        far_tails: how many sites lie over 5 standard deviations into a tail of their cavity.
    """

    log_z: jax.Array
    status: jax.Array
    converged: jax.Array
    steps: jax.Array
    residual: jax.Array
    improper: jax.Array
    lowered: jax.Array
    far_tails: jax.Array

    def __repr__(self) -> str:
        return one_line(self)


def as_reported(tree: Any, status: jax.Array) -> Any:
    """A member that failed adds no gradient, and one that has no answer reports zeros."""
    has_values = (status == Status.OK) | (status == Status.NOT_CONVERGED)
    return jax.tree.map(lambda x: jnp.where(has_values, x, 0), frozen_unless(status == 0, tree))


def in_one_dtype(tree: Any) -> Any:
    dtype = jnp.result_type(jnp.float32, *jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array)))
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree), dtype


def _run(
    model: Solvable, alphas: tuple, solver: Converge | Unroll, init: Any, throw: bool
) -> Outcome:
    model, dtype = in_one_dtype(model)
    alphas, init = jax.tree.map(lambda x: jnp.asarray(x, dtype), (alphas, init))
    sizes = [jnp.all(jnp.abs(alpha) <= LARGEST_ALPHA) for alpha in jax.tree.leaves(alphas)]
    starts = [jnp.isfinite(x).all() for x in jax.tree.leaves(init)]
    valid = jnp.array([is_valid(model), solver.is_valid(), *sizes, *starts]).all()
    obstacle = lax.stop_gradient(model).propagation(lax.stop_gradient(alphas)).obstacle()
    status = jnp.where(valid, obstacle, Status.INVALID_INPUT)

    model, alphas, init = frozen_unless(status == 0, (model, alphas, init))
    solution, found = model.propagation(alphas).solve(solver, init, status == 0, throw)
    is_lost = solution.failed | ~jnp.isfinite(found.log_z)
    status = jnp.where((status == 0) & is_lost, Status.NOT_CONVERGED, status).astype(jnp.int32)
    arrays, log_z = as_reported((found.arrays, found.log_z), status)
    log_z = jnp.where(status == Status.INVALID_INPUT, jnp.nan, log_z)
    is_empty = (status == Status.IMPOSSIBLE_EVIDENCE) | (status == Status.NO_SUPPORT)
    log_z, converged = jnp.where(is_empty, -jnp.inf, log_z), solution.converged & (status == 0)
    improper, lowered, far_tails = (jnp.asarray(count, jnp.int32) for count in found[2:])
    steps, residual = solution.steps, solution.residual
    return Outcome(log_z, status, converged, steps, residual, improper, lowered, far_tails, arrays)


run = quick_jit(_run, static_argnames="throw")
