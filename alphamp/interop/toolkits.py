"""Models from pgmpy and pyAgrum."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from alphamp.extras import require
from alphamp.graph.bayesian import bayesian_network
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.undirected import markov_network
from alphamp.interop.nodes import is_numbering, named_nodes


def from_pgmpy(model: Any) -> FactorGraph:
    """The distribution of a discrete pgmpy model, with its variables' and states' names as strings.

    It takes a `DiscreteBayesianNetwork`, `DiscreteMarkovNetwork`, `FactorGraph`, `ClusterGraph` or
    `JunctionTree`, with its factors as they stand.
    """
    models = require("pgmpy.models")
    is_directed = isinstance(model, models.DiscreteBayesianNetwork)
    if is_directed or isinstance(model, models.DiscreteMarkovNetwork):
        nodes = list(model.nodes)
    elif isinstance(model, models.ClusterGraph):
        nodes = list(dict.fromkeys(node for cluster in model.nodes for node in cluster))
    elif isinstance(model, models.FactorGraph):
        factor_type = require("pgmpy.factors.discrete").DiscreteFactor
        nodes = [node for node in model.nodes if not isinstance(node, factor_type)]
    else:
        is_dynamic = isinstance(model, models.DynamicBayesianNetwork)
        raise TypeError(
            "from_pgmpy needs a DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph, "
            f"ClusterGraph or JunctionTree, not {_type_of(model)}"
            + "; its get_constant_bn() gives two slices as a network"
            * is_dynamic
        )
    names, factors = named_nodes(nodes), model.cpds if is_directed else model.factors
    labels = _state_names(names, factors)
    states = {names[v]: len(own) if is_numbering(own) else own for v, own in labels.items()}
    if not is_directed:
        tables = [([names[v] for v in f.variables], _aligned(f, labels)) for f in factors]
        return markov_network(states, tables)
    conditionals = {}
    for cpd in factors:
        child, *parents = cpd.variables
        if set(parents) != set(model.predecessors(child)):
            raise ValueError(
                f"the CPD of {child!r} is conditioned on {parents}, but its parents in the "
                f"network are {list(model.predecessors(child))}"
            )
        table = np.moveaxis(_aligned(cpd, labels), 0, -1)
        conditionals[names[child]] = [names[parent] for parent in parents], table
    return bayesian_network(states, conditionals)


def _state_names(nodes: Mapping[Any, str], factors: Sequence[Any]) -> dict[Any, list[Any]]:
    """As a variable's own CPD has them, or else the first factor that names them."""
    found: dict[Any, list[Any]] = {}
    for factor in factors:
        if not hasattr(factor, "cardinality"):
            raise TypeError(f"from_pgmpy needs discrete tables, not {_type_of(factor)}")
        for variable in factor.variables:
            if variable not in nodes:
                raise ValueError(f"a factor is on {variable!r}, which is not a node of the model")
            own, old = list(factor.state_names[variable]), found.get(variable)
            is_child = hasattr(factor, "variable") and variable == factor.variable
            if old is None or is_numbering(old) or (is_child and not is_numbering(own)):
                found[variable] = own
    for node in nodes:
        if node not in found:
            raise ValueError(f"{node!r} has no CPD or factor, so its states are unknown")
    return {node: found[node] for node in nodes}


def _aligned(factor: Any, labels: Mapping[Any, list[Any]]) -> np.ndarray:
    """Its table, with each variable's states in the common order. Unnamed states go by position."""
    values = factor.values  # a tensor, under pgmpy's torch backend
    table = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    for axis, variable in enumerate(factor.variables):
        own, common = list(factor.state_names[variable]), labels[variable]
        if set(own) == set(common):
            table = table if own == common else table.take(list(map(own.index, common)), axis)
        elif not is_numbering(own) or len(own) != len(common):
            raise ValueError(
                f"{variable!r} has the states {common}, but {own} in the factor on "
                f"{factor.variables}"
            )
    return table


def from_pyagrum(model: Any) -> FactorGraph:
    """The distribution of a `BayesNet` or a `MarkovRandomField`, in the order of the node ids."""
    gum = require("pyagrum")
    is_directed = isinstance(model, gum.BayesNet)
    if not (is_directed or isinstance(model, gum.MarkovRandomField)):
        raise TypeError(
            f"from_pyagrum needs a BayesNet or a MarkovRandomField, not {_type_of(model)}"
        )
    variables = [model.variable(node) for node in sorted(model.nodes())]
    states = {variable.name(): variable.labels() for variable in variables}
    if not is_directed:
        return markov_network(states, [_unpacked(model.factor(f)) for f in model.factors()])
    tables = {name: _unpacked(model.cpt(name)) for name in states}
    return bayesian_network(states, {name: (v[:-1], table) for name, (v, table) in tables.items()})


def _unpacked(tensor: Any) -> tuple[list[str], np.ndarray]:
    """pyAgrum's first variable, which in a CPT is the child, lies along the last axis."""
    return list(reversed(tensor.names)), tensor.toarray()


def _type_of(value: Any) -> str:
    """With its package, since pgmpy has a `FactorGraph` too."""
    package = type(value).__module__.partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}'s {type(value).__name__}"
