"""What the verbs and the richer families share."""

from typing import Any

import jax
import numpy as np

from alphamp.api.failures import raise_on_failure
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.families.beliefs import FamilyBeliefs
from alphamp.discrete.families.kinds import Family, JoinGraph
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.potentials import Alphas
from alphamp.discrete.solving import Solver
from alphamp.discrete.warm_start import WarmStart
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module, is_traced
from alphamp.solvers.converge import Converge


def is_factorised(family: Any) -> bool:
    if not isinstance(family, Family | None):
        raise ValueError(
            f"unknown family {family!r}; use Clusters(..), Mixture(..), JoinGraph(..), or None "
            "for the factorised one"
        )
    return family is None or (isinstance(family, JoinGraph) and family.size == 1)


def warm_start(init: Beliefs) -> WarmStart | None:
    """For the factorised family."""
    if isinstance(init, FamilyBeliefs):
        raise ValueError(f"init comes from {init.method!r}, and cannot start the factorised family")
    if not init.messages:  # a junction tree has none
        return None
    return WarmStart(init.messages, jax.tree.leaves((init.graph.full_unary, init.graph.tables)))


def checked(beliefs: Beliefs) -> Beliefs:
    outcome = Outcome(*(getattr(beliefs, name) for name in Outcome._fields))
    return with_fields(beliefs, **raise_on_failure(outcome)._asdict())


def is_exclusive(alphas: Alphas) -> Any:
    """Whether any alpha is at most 0, where a hard zero within reach rules a state out."""
    xp = array_module(alphas)
    return xp.any(xp.array([xp.any(xp.asarray(a) <= 0) for a in jax.tree.leaves(alphas)], bool))


def may_be(flag: Any) -> bool:
    return is_traced(flag) or bool(flag)


def ascending(solver: Solver, alphas: Any) -> Solver:
    """Coordinate ascent, if alpha is known to make log Z a bound and the schedule is open."""
    leaves = jax.tree.leaves(alphas)
    is_bound = leaves and all(not is_traced(a) and (np.asarray(a) <= 0).all() for a in leaves)
    if not (is_bound and isinstance(solver, Converge) and solver.schedule is None):
        return solver
    damping = 0.0 if solver.damping is None else solver.damping
    return with_fields(solver, schedule="sequential", damping=damping, accelerate=False)
