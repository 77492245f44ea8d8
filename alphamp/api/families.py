"""`infer` in the richer families: their argument checks, and where each starts."""

from typing import Any

import jax
import numpy as np

from alphamp.api.arguments import parse_alpha
from alphamp.api.failures import raise_on_failure
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.engine import Solver
from alphamp.discrete.families import join_graph
from alphamp.discrete.families.beliefs import FamilyBeliefs
from alphamp.discrete.families.kinds import Family, JoinGraph
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.warm_start import WarmStart
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel, with_fields
from alphamp.numerics.primitives import is_traced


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
    return WarmStart(init.messages, (init.graph.full_unary, *init.graph.tables))


def infer_in(
    family: Any,
    model: DiscreteModel,
    alpha: Any,
    temperature: Any,
    solver: Solver,
    init: Beliefs | None,
    throw: bool,
) -> Beliefs:
    if not isinstance(model, FactorGraph):
        raise TypeError(
            f"{type(family).__name__} needs one FactorGraph, not a stack: call infer on each "
            "graph, or use jax.vmap over the parameters or the evidence of one"
        )
    alphas = parse_alpha(alpha, model)
    if is_traced(alphas) or any((np.asarray(a) != 1).any() for a in jax.tree.leaves(alphas)):
        raise ValueError(
            "a join graph needs a constant alpha of 1; for another alpha use Clusters(size=..)"
        )
    beliefs = join_graph.solve(model, family.size, temperature, solver, init, throw)
    return checked(beliefs) if throw else beliefs


def checked(beliefs: Beliefs) -> Beliefs:
    outcome = Outcome(*(getattr(beliefs, name) for name in Outcome._fields))
    return with_fields(beliefs, **raise_on_failure(outcome)._asdict())
