"""`infer` in the richer families: their argument checks, and where each starts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.api.arguments import parse_alpha
from alphamp.api.families import ascending, checked, is_exclusive, may_be
from alphamp.api.mixing import solve_mixture
from alphamp.api.named import mean_field
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.engine import check_powers
from alphamp.discrete.expanded_beliefs import ExpandedBeliefs
from alphamp.discrete.families import clusters, join_graph
from alphamp.discrete.families.beliefs import (
    ClusterBeliefs,
    FamilyBeliefs,
    JoinGraphBeliefs,
    MixtureBeliefs,
    has_parameters_of,
    settings_of,
)
from alphamp.discrete.families.crossings import crossings
from alphamp.discrete.families.kinds import Clusters, JoinGraph, Mixture
from alphamp.discrete.families.partition import chosen_labels, given_labels
from alphamp.discrete.potentials import Alphas
from alphamp.discrete.solving import Solver
from alphamp.factors.arrays import FrozenIndices
from alphamp.graph.expansion import expanded
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.graph.peaks import has_masks
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import constant, is_traced
from alphamp.numerics.sentinels import is_dead
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status

# An earlier answer must not rule states out: the parameters may have changed.
_LEAST_STARTING_LOG = -30.0


def infer_in(
    family: Any,
    model: DiscreteModel,
    alpha: Any,
    temperature: Any,
    solver: Solver,
    init: Beliefs | None,
    throw: bool,
) -> Beliefs:
    name = type(family).__name__
    if not isinstance(model, FactorGraph):
        raise TypeError(
            f"{name} needs one FactorGraph, not a stack: call infer on each graph, or use "
            "jax.vmap over the parameters or the evidence of one"
        )
    if model.structure.has_kinds:
        beliefs = _on_tables(family, model, alpha, temperature, solver, init, throw)
        return ExpandedBeliefs.of(model, beliefs)
    kind, solve = _FAMILIES[type(family)]
    if isinstance(init, FamilyBeliefs) and not isinstance(init, kind):
        raise ValueError(f"init comes from {init.method!r}, and cannot start {name}")
    beliefs = solve(family, model, parse_alpha(alpha, model), temperature, solver, init, throw)
    return checked(beliefs) if throw else beliefs


def _on_tables(
    family: Any,
    graph: FactorGraph,
    alpha: Any,
    temperature: Any,
    solver: Solver,
    init: Beliefs | None,
    throw: bool,
) -> Beliefs:
    alphas = parse_alpha(alpha, graph)
    check_powers(graph, alphas, temperature)
    expansion = expanded(graph)
    if isinstance(alphas, tuple):
        alpha = expansion.by_group(dict(zip(graph.group_names, alphas, strict=True)))
    if isinstance(init, ExpandedBeliefs):
        init = init.inner
    elif graph.structure.contracted or expansion.graph.shape != graph.shape:
        init = None  # its messages have no place among the tables
    elif init is not None:
        init = with_fields(init, graph=expanded(init._single_graph()).graph)
    if isinstance(family, Clusters) and family.members:
        members = [[graph.index(variable) for variable in own] for own in family.members]
        family = Clusters(members)
    return infer_in(family, expansion.graph, alpha, temperature, solver, init, throw)


def _join_graph(family: JoinGraph, graph: FactorGraph, alphas: Alphas, *options: Any) -> Beliefs:
    if is_traced(alphas) or any((np.asarray(a) != 1).any() for a in jax.tree.leaves(alphas)):
        raise ValueError("JoinGraph needs a constant alpha of 1; for any other, use Clusters")
    return join_graph.solve(graph, family.size, *options)


def _clusters(
    family: Clusters,
    graph: FactorGraph,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    init: Beliefs | None,
    throw: bool,
) -> Beliefs:
    method = "clusters" if family.size is None else f"clusters (size {family.size})"
    if family.size is None:
        labels = FrozenIndices(given_labels(graph, family.members or ()), "labels")
    elif isinstance(init, ClusterBeliefs) and init.method == method:
        labels = init.labels
    else:
        labels = FrozenIndices(chosen_labels(graph, family.size), "labels")
    planned, messages, needs_start = crossings(graph.structure, labels), None, True
    if isinstance(init, ClusterBeliefs):
        if init.labels != labels:
            raise ValueError("init has other clusters; pass Clusters(init.clusters) to keep them")
        # With hard zeros, messages for other parameters may leave no state.
        has_zeros = has_masks(graph)
        is_same = has_parameters_of(init, graph) & (init.status <= Status.NOT_CONVERGED)
        (old,), needs_start, init = init.messages, may_be(has_zeros), None
        old = jnp.where(is_same | ~is_dead(old), old, 0)
        messages = is_same | jnp.logical_not(has_zeros), old

    start = np.zeros((*graph.shape, graph.width), np.float32)
    if init is not None:
        start = jnp.maximum(init.log_marginals, _LEAST_STARTING_LOG)
    if needs_start and may_be(excludes := is_exclusive(alphas)):
        model, heat, first = graph, 1.0 if temperature is None else temperature, solver
        if isinstance(solver, Converge):
            model, heat, first = constant((model, heat, solver))
        plain = mean_field(model, temperature=heat, solver=first, init=init, throw=False)
        is_usable = excludes & (plain.status <= Status.NOT_CONVERGED)
        start = jnp.where(is_usable, plain.log_marginals, start)
    solver = ascending(solver, alphas)
    outcome, groups = clusters.solve(
        planned, graph, alphas, temperature, solver, start, messages, throw
    )
    settings = settings_of(graph, alphas, temperature)
    return ClusterBeliefs.of(outcome, settings, groups, labels, method=method)


_FAMILIES: dict[type, tuple[type, Any]] = {
    JoinGraph: (JoinGraphBeliefs, _join_graph),
    Clusters: (ClusterBeliefs, _clusters),
    Mixture: (MixtureBeliefs, solve_mixture),
}
