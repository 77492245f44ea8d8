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
    from alphamp.api.splitting import shard as shard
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
    from alphamp.gaussian import Clutter as Clutter
    from alphamp.gaussian import Coupling as Coupling
    from alphamp.gaussian import Gaussian as Gaussian
    from alphamp.gaussian import GaussianBeliefs as GaussianBeliefs
    from alphamp.gaussian import GaussianGraph as GaussianGraph
    from alphamp.gaussian import GreaterThan as GreaterThan
    from alphamp.gaussian import Interval as Interval
    from alphamp.gaussian import LatentGaussian as LatentGaussian
    from alphamp.gaussian import LatentPosterior as LatentPosterior
    from alphamp.gaussian import Linear as Linear
    from alphamp.gaussian import Logistic as Logistic
    from alphamp.gaussian import LogProb as LogProb
    from alphamp.gaussian import Poisson as Poisson
    from alphamp.gaussian import Predictive as Predictive
    from alphamp.gaussian import Probit as Probit
    from alphamp.gaussian import Projected as Projected
    from alphamp.gaussian import StudentT as StudentT
    from alphamp.gaussian import TrueSkill as TrueSkill
    from alphamp.gaussian import Within as Within
    from alphamp.gaussian import gaussian_field as gaussian_field
    from alphamp.graph.bayesian import bayesian_network as bayesian_network
    from alphamp.graph.builders import grid as grid
    from alphamp.graph.builders import grid_edges as grid_edges
    from alphamp.graph.builders import parity_code as parity_code
    from alphamp.graph.builders import rbm as rbm
    from alphamp.graph.chains import chain as chain
    from alphamp.graph.factor_graph import FactorGraph as FactorGraph
    from alphamp.graph.split import SplitGraph as SplitGraph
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

__version__ = "0.3.0"

# Names load on first use, so that `alphamp --help` does not wait for JAX.
_NAMES = {
    "api.automatic": "auto",
    "api.bounding": "log_z_bounds",
    "api.exactness": "exact exact_cost sample",
    "api.inference": "infer",
    "api.maximising": "MostProbable max_marginals most_probable",
    "api.named": "belief_propagation mean_field tree_reweighted tree_weights",
    "api.splitting": "shard",
    "api.sweeping": "sweep",
    "discrete.beliefs": "Beliefs",
    "discrete.families.kinds": "Clusters JoinGraph Mixture",
    "discrete.junction.cost": "TooWideError",
    "factors.configurations": "Configurations",
    "factors.kind": "Kind",
    "factors.logic": "And Cardinality Equality Max Or Parity",
    "factors.noisy": "NoisyOr",
    "factors.pairs": "Bipartite Ising Potts TruncatedLinear",
    "factors.table": "Table",
    "gaussian": (
        "Clutter Coupling Gaussian GaussianBeliefs GaussianGraph GreaterThan Interval "
        "LatentGaussian LatentPosterior Linear LogProb Logistic Poisson Predictive Probit "
        "Projected StudentT TrueSkill Within gaussian_field"
    ),
    "graph.bayesian": "bayesian_network",
    "graph.builders": "grid grid_edges parity_code rbm",
    "graph.chains": "chain",
    "graph.factor_graph": "FactorGraph",
    "graph.split": "SplitGraph",
    "graph.stacked": "Stack",
    "graph.stacking": "stack",
    "graph.undirected": "forney_graph markov_network",
    "io.files": "read write",
    "solvers.converge": "Converge",
    "solvers.status": "InferenceError Status",
    "solvers.unroll": "Unroll",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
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
