"""Differentiable approximate inference on JAX, with one dial: alpha."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alphamp import divergences as divergences
    from alphamp import gaussian as gaussian
    from alphamp import info as info
    from alphamp import interop as interop
    from alphamp import io as io
    from alphamp import learn as learn
    from alphamp import plot as plot
    from alphamp.api.automatic import auto as auto
    from alphamp.api.bounding import log_z_bounds as log_z_bounds
    from alphamp.api.exactness import exact as exact
    from alphamp.api.exactness import exact_cost as exact_cost
    from alphamp.api.exactness import sample as sample
    from alphamp.api.inference import infer as infer
    from alphamp.api.maximising import MostProbable as MostProbable
    from alphamp.api.maximising import max_marginals as max_marginals
    from alphamp.api.maximising import most_probable as most_probable
    from alphamp.api.named import belief_propagation as belief_propagation
    from alphamp.api.named import mean_field as mean_field
    from alphamp.api.named import tree_reweighted as tree_reweighted
    from alphamp.api.named import tree_weights as tree_weights
    from alphamp.api.sweeping import sweep as sweep
    from alphamp.discrete.beliefs import Beliefs as Beliefs
    from alphamp.discrete.families.kinds import Clusters as Clusters
    from alphamp.discrete.families.kinds import JoinGraph as JoinGraph
    from alphamp.discrete.families.kinds import Mixture as Mixture
    from alphamp.discrete.junction.cost import TooWideError as TooWideError
    from alphamp.factors.configurations import Configurations as Configurations
    from alphamp.factors.kind import Kind as Kind
    from alphamp.factors.logic import And as And
    from alphamp.factors.logic import Cardinality as Cardinality
    from alphamp.factors.logic import Equality as Equality
    from alphamp.factors.logic import Max as Max
    from alphamp.factors.logic import Or as Or
    from alphamp.factors.logic import Parity as Parity
    from alphamp.factors.noisy import NoisyOr as NoisyOr
    from alphamp.factors.pairs import Bipartite as Bipartite
    from alphamp.factors.pairs import Ising as Ising
    from alphamp.factors.pairs import Potts as Potts
    from alphamp.factors.pairs import TruncatedLinear as TruncatedLinear
    from alphamp.factors.table import Table as Table
    from alphamp.graph.bayesian import bayesian_network as bayesian_network
    from alphamp.graph.builders import grid as grid
    from alphamp.graph.builders import grid_edges as grid_edges
    from alphamp.graph.builders import parity_code as parity_code
    from alphamp.graph.builders import rbm as rbm
    from alphamp.graph.chains import chain as chain
    from alphamp.graph.factor_graph import FactorGraph as FactorGraph
    from alphamp.graph.stacked import Stack as Stack
    from alphamp.graph.stacking import stack as stack
    from alphamp.graph.undirected import forney_graph as forney_graph
    from alphamp.graph.undirected import markov_network as markov_network
    from alphamp.io.files import read as read
    from alphamp.io.files import write as write
    from alphamp.solvers.converge import Converge as Converge
    from alphamp.solvers.status import InferenceError as InferenceError
    from alphamp.solvers.status import Status as Status
    from alphamp.solvers.unroll import Unroll as Unroll

__version__ = "0.1.0"

# Names load on first use, so that `alphamp --help` does not wait for JAX.
_HOMES = {
    "Configurations": "factors.configurations",
    "Kind": "factors.kind",
    "And": "factors.logic",
    "Cardinality": "factors.logic",
    "Equality": "factors.logic",
    "Max": "factors.logic",
    "Or": "factors.logic",
    "Parity": "factors.logic",
    "NoisyOr": "factors.noisy",
    "Bipartite": "factors.pairs",
    "Ising": "factors.pairs",
    "Potts": "factors.pairs",
    "TruncatedLinear": "factors.pairs",
    "grid": "graph.builders",
    "parity_code": "graph.builders",
    "rbm": "graph.builders",
    "Beliefs": "discrete.beliefs",
    "Clusters": "discrete.families.kinds",
    "Converge": "solvers.converge",
    "FactorGraph": "graph.factor_graph",
    "InferenceError": "solvers.status",
    "JoinGraph": "discrete.families.kinds",
    "Mixture": "discrete.families.kinds",
    "MostProbable": "api.maximising",
    "Stack": "graph.stacked",
    "Status": "solvers.status",
    "Table": "factors.table",
    "TooWideError": "discrete.junction.cost",
    "Unroll": "solvers.unroll",
    "auto": "api.automatic",
    "bayesian_network": "graph.bayesian",
    "chain": "graph.chains",
    "belief_propagation": "api.named",
    "exact": "api.exactness",
    "exact_cost": "api.exactness",
    "forney_graph": "graph.undirected",
    "grid_edges": "graph.builders",
    "infer": "api.inference",
    "markov_network": "graph.undirected",
    "log_z_bounds": "api.bounding",
    "max_marginals": "api.maximising",
    "mean_field": "api.named",
    "most_probable": "api.maximising",
    "read": "io.files",
    "sample": "api.exactness",
    "stack": "graph.stacking",
    "sweep": "api.sweeping",
    "tree_reweighted": "api.named",
    "tree_weights": "api.named",
    "write": "io.files",
}
_SUBPACKAGES = ("divergences", "gaussian", "info", "interop", "io", "learn", "plot")
__all__ = [*_HOMES, *_SUBPACKAGES]  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"alphamp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'alphamp' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"alphamp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
