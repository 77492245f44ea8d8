"""A conditional random field as an Equinox layer."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
from jax.typing import ArrayLike

from alphamp.api.inference import infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.solving import Solver
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.learn.alpha_network import AlphaNetwork
from alphamp.learn.constraints import Bounded
from alphamp.learn.losses import partial_nll, surrogate_nll
from alphamp.numerics.modules import with_fields
from alphamp.solvers.converge import Converge


class _Fixed(eqx.Module):
    """A Python number kept out of the leaves, where an optimiser would find it."""

    value: float = eqx.field(static=True)


def _fixed(settings: Any) -> Any:
    return jax.tree.map(lambda x: _Fixed(x) if isinstance(x, int | float) else x, settings)


def _values(settings: Any) -> Any:
    def is_wrapped(x: Any) -> bool:
        return isinstance(x, _Fixed | Bounded)

    return jax.tree.map(lambda x: x.value if is_wrapped(x) else x, settings, is_leaf=is_wrapped)


class CRF(eqx.Module):
    """Inference with learned factors, on unary scores that another model supplies.

    Args:
        graph: the structure and the starting tables. Its `unary`, if any, is a learned bias.
        alpha: a Python number stays fixed. A JAX array, a `Bounded`, a dict of these by group, or
            an `AlphaNetwork` is trained with the tables.
        temperature: a number, an array or a `Bounded`, in the same way.
        solver: as for `infer`; settings that are Python numbers stay fixed.

    Each method takes one example; use `jax.vmap` for a batch. Each also takes `graph=`, another
    graph or stack with the same group names, to which the layer's shared tables are applied.
    That graph's unary, and so its evidence, is added to the scores.
    """

    graph: FactorGraph
    alpha: Any
    temperature: Any
    solver: Solver

    def __init__(
        self,
        graph: FactorGraph,
        alpha: Any = 1.0,
        *,
        temperature: ArrayLike | Bounded = 1.0,
        solver: Solver | None = None,
    ) -> None:
        if not isinstance(graph, FactorGraph):
            raise TypeError(f"a CRF needs a FactorGraph, not {type(graph).__name__}")
        self.graph = graph
        self.alpha = _fixed(dict(alpha) if isinstance(alpha, Mapping) else alpha)
        self.temperature = _fixed(temperature)
        self.solver = _fixed(Converge() if solver is None else solver)

    def model(self, unary: ArrayLike, graph: DiscreteModel | None = None) -> DiscreteModel:
        """The graph that the layer solves for these scores."""
        base = self.graph if graph is None else graph.replace(factors=self._shared_tables(graph))
        model = base.replace(unary=unary)
        return model.replace(unary=model.full_unary + base.full_unary)

    def _shared_tables(self, graph: DiscreteModel) -> dict[str, Any]:
        if self.graph.unary is not None:
            raise ValueError("this layer's bias belongs to its own graph; build it from states")
        for group in self.graph.structure.groups:
            if not group.is_shared:
                raise ValueError(
                    f"group {group.name!r} has a table a factor, so it fits no other graph"
                )
            if group.name not in graph.group_names:
                raise ValueError(f"the graph has no group {group.name!r}, only {graph.group_names}")
        shared = {}
        for name, own in self.graph.factors.items():
            other = graph.factors[name]
            if type(other) is type(own):
                shared[name] = with_fields(own, indices=other.indices)
            elif len(parameters := jax.tree.leaves(own)) > 1:
                raise ValueError(f"group {name!r} has several parameters, so it fits no stack")
            elif parameters:
                shared[name] = parameters[0]
        return shared

    def __call__(
        self, unary: ArrayLike, graph: DiscreteModel | None = None, **options: Any
    ) -> Beliefs:
        """The beliefs; `options` such as `init` and `throw` go to `infer`."""
        model = self.model(unary, graph)
        return infer(model, **self._settings(model) | options)

    def nll(
        self,
        unary: ArrayLike,
        labels: ArrayLike,
        graph: DiscreteModel | None = None,
        **options: Any,
    ) -> jax.Array:
        """`surrogate_nll` of a full labelling."""
        model = self.model(unary, graph)
        return surrogate_nll(model, labels, **self._settings(model) | options)

    def partial_nll(
        self,
        unary: ArrayLike,
        labels: ArrayLike,
        graph: DiscreteModel | None = None,
        **options: Any,
    ) -> jax.Array:
        """`partial_nll` of a labelling with -1 for the hidden variables."""
        model = self.model(unary, graph)
        return partial_nll(model, labels, **self._settings(model) | options)

    def _settings(self, model: DiscreteModel) -> dict[str, Any]:
        alpha = self.alpha(model) if isinstance(self.alpha, AlphaNetwork) else self.alpha
        return _values({"alpha": alpha, "temperature": self.temperature, "solver": self.solver})
