"""Solving a split graph: each device runs the engine on its share of the factors."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from alphamp.discrete import engine
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.potentials import Alphas
from alphamp.discrete.solving import Solver
from alphamp.discrete.warm_start import WarmStart
from alphamp.factors.pairs import Bipartite
from alphamp.graph.dealing import is_dealt
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.placing import dealt_spec, typed, with_repeats
from alphamp.graph.share import Share
from alphamp.graph.split import WHOLE, SplitGraph
from alphamp.numerics.modules import with_fields


def run(
    graph: SplitGraph,
    alphas: Alphas,
    temperature: Any,
    solver: Solver,
    start: WarmStart | None,
    throw: bool,
) -> Outcome:
    """As `engine.run`. The messages stay on the devices that sent them."""
    engine.check_powers(graph, alphas, temperature)
    (alphas, alpha_specs), rows = _dealt_alphas(graph, alphas), _message_spec(graph)
    parameters: Any = jax.tree.leaves((WHOLE, graph.table_specs()))
    specs = alpha_specs, WHOLE, WHOLE, start and WarmStart((rows,), parameters)
    results = Outcome._make(rows if name == "messages" else WHOLE for name in Outcome._fields)
    return graph.on_shares(_Solve(throw), (alphas, temperature, solver, start), specs, results)


@dataclasses.dataclass(frozen=True)
class _Solve:
    throw: bool

    def __call__(self, share: Share, *settings: Any) -> Outcome:
        return engine.run(share, *settings, throw=self.throw)


def _message_spec(graph: SplitGraph) -> Any:
    return dealt_spec(graph.mesh, graph.plan.layout.rows.row_axis)


def _dealt_alphas(graph: SplitGraph, alphas: Any) -> tuple[Any, Any]:
    if not isinstance(alphas, tuple):
        return alphas, WHOLE
    dealt = (
        (with_repeats(alpha, graph.mesh.size), dealt_spec(graph.mesh))
        if is_dealt(group) and jnp.ndim(alpha)
        else (alpha, WHOLE)
        for group, alpha in zip(graph.whole.groups, alphas, strict=True)
    )
    return tuple(zip(*dealt, strict=True))  # pyright: ignore[reportReturnType]


class SplitBeliefs(Beliefs):
    """A group's factor marginals are sharded like its tables if the devices divide its size."""

    def _single_graph(self) -> FactorGraph:
        assert isinstance(self.graph, SplitGraph)
        return self.graph.outline

    def _group_marginals(self, number: int) -> jax.Array:
        return self._member_by_member(lambda beliefs: _group_marginals(beliefs, number))


def _group_marginals(beliefs: Any, number: int) -> jax.Array:
    graph: SplitGraph = beliefs.graph
    group, (alphas, alpha_specs) = graph.whole.groups[number], _dealt_alphas(graph, beliefs.alphas)
    fields: Any = {f.name: getattr(beliefs, f.name) for f in dataclasses.fields(beliefs)}
    fields.update(graph=None, messages=None, alphas=None)
    marginals = graph.on_shares(
        _Marginals(number),
        (Beliefs(**fields), beliefs.messages, alphas),
        (WHOLE, _message_spec(graph), alpha_specs),
        dealt_spec(graph.mesh) if is_dealt(group) else WHOLE,
    )
    if len(marginals) > group.size:
        marginals = typed(marginals, graph.mesh, PartitionSpec())[: group.size]
    if isinstance(graph.groups[number], Bipartite):
        return typed(marginals, graph.mesh, PartitionSpec()).reshape(group.parameter_shapes[0])
    return marginals


@dataclasses.dataclass(frozen=True)
class _Marginals:
    number: int

    def __call__(self, share: Share, beliefs: Beliefs, messages: Any, alphas: Any) -> jax.Array:
        own = with_fields(beliefs, graph=share, messages=messages, alphas=alphas)
        return own.factor_marginals[share.group_names[self.number]]


def beliefs_of(model: Any) -> type[Beliefs]:
    return SplitBeliefs if isinstance(model, SplitGraph) else Beliefs
