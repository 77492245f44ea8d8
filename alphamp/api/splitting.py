"""`shard`, and the graphs that `infer` splits of its own accord."""

import math
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding

from alphamp.api.arguments import check_graph
from alphamp.discrete.beliefs import Beliefs
from alphamp.graph.dealing import is_dealt
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.split import SplitGraph
from alphamp.graph.structure import Structure
from alphamp.numerics.primitives import is_traced

# Padding may take this many entries a device, or multiply the tables by this much.
_FREE_PADDING, _MOST_PADDING = 2**24, 8


def shard(graph: FactorGraph, mesh: Mesh) -> SplitGraph:
    """Split a graph by factors over all the devices of a mesh, for `infer` and `sweep`.

    Tables, messages and index arrays are shared out. Every device holds the variables' arrays, and
    each step sums their beliefs in one all-reduce.

    Raises:
        ValueError: no factor joins two variables, or the state counts are too unequal: every
            table is padded to the widest variable.
    """
    check_graph("shard", graph, 0)
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"shard needs a jax.sharding.Mesh with devices, not {mesh!r}")
    if obstacle := _obstacle(graph.structure, mesh.size):
        raise ValueError(f"this graph cannot be split: {obstacle}")
    return SplitGraph(graph, mesh)


def _obstacle(structure: Structure, devices: int) -> str | None:
    if not any(map(is_dealt, structure.groups)):
        return "it has no factor on two or more variables"
    for number, group in enumerate(structure.groups):
        if not group.size or number in structure.contracted:
            continue
        growth = structure.width**group.arity / math.prod(group.widths)
        entries = growth * math.prod(group.table_shape) / (1 if group.is_shared else devices)
        if growth > _MOST_PADDING and entries > _FREE_PADDING:
            return (
                f"padding group {group.name!r} to {structure.width} states in each of its "
                f"{group.arity} slots would make its tables {growth:.3g} times as large"
            )
    return None


def as_laid_out(model: Any, init: Any) -> Any:
    """The model, split if its warm start was, or else if a table is sharded by factors."""
    if isinstance(init, Beliefs):
        if isinstance(init.graph, SplitGraph) and isinstance(model, FactorGraph):
            return SplitGraph(model, init.graph.mesh)
        if isinstance(model, SplitGraph) and not isinstance(init.graph, SplitGraph):
            raise ValueError("a split graph can start only from the beliefs of a split graph")
    elif jax.device_count() > 1 and isinstance(model, FactorGraph):
        mesh = _mesh_of_factors(model)
        # Split, a forest would lose its two exact passes.
        if mesh is not None and not (
            model.structure.is_forest or _obstacle(model.structure, mesh.size)
        ):
            return SplitGraph(model, mesh)
    return model


def _mesh_of_factors(graph: FactorGraph) -> Any:
    """Of a traced array, only the sharding along explicit axes is known."""
    for group, own in zip(graph.structure.groups, graph.groups, strict=True):
        for x in () if group.is_shared else jax.tree.leaves(own):
            sharding = jax.typeof(x).sharding if is_traced(x) else getattr(x, "sharding", None)
            if not (isinstance(sharding, NamedSharding) and sharding.mesh.size > 1 and x.ndim):
                continue
            if sharding.shard_shape(x.shape)[0] * sharding.mesh.size == len(x):
                return sharding.mesh
    return None
