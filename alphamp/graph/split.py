"""One graph whose factors are split among the devices of a mesh."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from alphamp.factors.group import FactorGroup
from alphamp.factors.kind import Kind
from alphamp.graph.dealing import Deal, deal, is_dealt
from alphamp.graph.evidence import as_assignment, checked_states
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.graph.placing import dealt_spec, placed, renewed, typed, with_repeats
from alphamp.graph.share import Share, ShareGroup
from alphamp.graph.structure import Group, Structure
from alphamp.numerics.agreement import is_first_share, split_axes, sum_of_shares
from alphamp.numerics.modules import with_fields
from alphamp.numerics.sealing import sealed

WHOLE = PartitionSpec()


class SplitGraph(DiscreteModel, eqx.Module):
    """A graph made by `shard`. Each device holds the variables, and a share of the factors.

    Attributes:
        unary: (*shape, K), on every device.
        factors: the groups by name. A parameter with a row a factor is sharded along that axis,
            and lengthened to a multiple of the devices. The extra rows are ignored.

    It has integer leaves, so differentiate through `replace`, or use `equinox.filter_grad`.
    """

    unary: jax.Array
    groups: tuple[Any, ...]
    deal: Deal
    whole: Structure = eqx.field(static=True)
    mesh: Any = eqx.field(static=True)

    def __init__(self, graph: FactorGraph, mesh: Any) -> None:
        self.whole, self.mesh = graph.structure, mesh
        self.unary = placed(graph.full_unary, mesh, WHOLE)
        self.groups = tuple(map(self._stored, self.whole.groups, graph.groups))
        self.deal = _placed_deal(self.whole, mesh)

    def _stored(self, group: Group, own: Any) -> Any:
        own = with_fields(own.bare(), indices=own.indices) if isinstance(own, Kind) else own

        def stored(x: Any, spec: PartitionSpec) -> Any:
            return placed(x if spec == WHOLE else with_repeats(x, self.mesh.size), self.mesh, spec)

        return jax.tree.map(stored, own, self._specs(group, own))

    def _specs(self, group: Group, own: Any) -> Any:
        """How each parameter of a group, of its bare kind or of its tables lies on the mesh."""
        by_factor = dealt_spec(self.mesh) if is_dealt(group) else WHOLE
        if not isinstance(own, Kind):
            return jax.tree.map(lambda _: WHOLE if group.is_shared else by_factor, own)
        specs = {
            k: by_factor if x.ndim > own.ranks.get(k, 0) else WHOLE for k, x in own.parameters()
        }
        return with_fields(own, **specs)

    @property
    def outline(self) -> FactorGraph:
        """For names, scopes and unaries only: its groups may have extra rows."""
        fields = {"unary": self.unary, "groups": self.groups, "structure": self.whole}
        return with_fields(object.__new__(FactorGraph), **fields)

    @property
    def structure(self) -> Hashable:
        return self.whole, self.mesh.size

    @property
    def group_names(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.whole.groups)

    @property
    def states(self) -> np.ndarray:
        return self.whole.counts.array

    @property
    def full_unary(self) -> jax.Array:
        return self.unary

    @property
    def plan(self) -> Any:
        return self.deal.plan

    @property
    def tables(self) -> tuple[Any, ...]:
        """The groups' parameters: tables, or bare kinds."""
        return tuple(
            (own.tuned() if own.is_shared else own.bare())
            if isinstance(own, Kind)
            else own.log_table
            for own in self.groups
        )

    def table_specs(self) -> tuple[Any, ...]:
        return tuple(map(self._specs, self.whole.groups, self.tables))

    def replace(
        self, *, unary: ArrayLike | None = None, factors: Mapping[str, Any] | None = None
    ) -> "SplitGraph":
        """The same scopes with other parameters, in the shapes that the unsplit graph has."""
        groups = self.factors
        for name, given in (factors or {}).items():
            if name not in groups:
                raise ValueError(f"there is no group {name!r}; the groups are {list(groups)}")
            group, old = self.whole.groups[self.group_names.index(name)], groups[name]
            new = given if isinstance(given, FactorGroup) else old.with_parameter(given)
            if type(new) is not type(old) or new.indices != old.indices:
                raise ValueError(f"group {name!r}: a split graph keeps its scopes and kinds")
            leaves = jax.tree.leaves(new), jax.tree.leaves(old), group.parameter_shapes
            for x, stored, shape in zip(*leaves, strict=True):
                if x.shape not in (shape, stored.shape):
                    raise ValueError(f"group {name!r} needs shape {shape}, not {x.shape}")
            groups[name] = self._stored(group, new)
        unary = placed(self.outline.replace(unary=unary).unary, self.mesh, WHOLE)
        return with_fields(self, unary=unary, groups=tuple(groups.values()))

    def observe(self, evidence: Any) -> "SplitGraph":
        """As `FactorGraph.observe`."""
        return self.replace(unary=self.outline.observe(evidence).unary)

    def local_log_potential(self, assignment: Mapping[Any, Any] | ArrayLike) -> jax.Array:
        if isinstance(assignment, Mapping):
            assignment = as_assignment(assignment, self.whole)
        assignment = checked_states("assignment", assignment, self.states, 0)
        return self.on_shares(_log_potential_of_shares, (assignment,), (WHOLE,), WHOLE)

    def on_shares(self, function: Callable, args: tuple, specs: tuple, results: Any) -> Any:
        """`function(share, *args)` on each device. `specs` and `results` are prefixes of pytrees.

        It is compiled once for each `function`, which must be hashable.
        """
        specs = (WHOLE, self.table_specs(), dealt_spec(self.mesh), *specs)
        args = (self.unary, self.tables, self.deal, *args)
        specs = tuple(jax.tree.leaves(jax.tree.broadcast(specs, args)))
        results, tree = jax.tree.flatten(results)
        call = _Call(function, self.whole, self.mesh, specs, tuple(results), tree)
        return _on_shares(call, args)

    def __repr__(self) -> str:
        return f"SplitGraph({self.outline!r}, devices={self.mesh.size})"


@functools.lru_cache(maxsize=8)
def _placed_deal(structure: Structure, mesh: Any) -> Deal:
    return jax.tree.map(lambda x: placed(x, mesh, dealt_spec(mesh)), deal(structure, mesh.size))


def _log_potential_of_shares(share: Share, assignment: jax.Array) -> jax.Array:
    """The first device alone counts what all of them hold."""
    first = is_first_share()
    groups = tuple(
        own if is_dealt(group) else with_fields(own, mask=own.mask & first)
        for group, own in zip(share.whole.groups, share.groups, strict=True)
    )
    share = with_fields(share, unary=jnp.where(first, share.unary, 0), groups=groups)
    return sum_of_shares(share.local_log_potential(assignment))


class _Call(NamedTuple):
    function: Callable
    whole: Structure
    mesh: Any
    specs: tuple[PartitionSpec, ...]  # of each leaf of the arguments
    results: tuple[PartitionSpec, ...]
    results_tree: Any


@functools.partial(jax.jit, static_argnums=0)
def _on_shares(call: _Call, args: tuple) -> Any:
    leaves, tree = jax.tree.flatten(args)
    _, table_specs, *_ = tree.unflatten(call.specs)

    def of_share(*leaves: jax.Array) -> Any:
        unary, tables, dealt, *rest = tree.unflatten(leaves)
        plan, scopes, masks, states, colours = jax.tree.map(lambda x: x[0], dealt)

        def group_of(number: int) -> ShareGroup:
            def fresh(x: jax.Array, spec: PartitionSpec) -> jax.Array:
                count = call.whole.groups[number].size
                return x if spec == WHOLE else renewed(x, masks[number], count, call.mesh.size)

            parameters = jax.tree.map(fresh, tables[number], table_specs[number])
            return ShareGroup(parameters, scopes[number], masks[number])

        groups = tuple(map(group_of, range(len(tables))))
        names = tuple(group.name for group in call.whole.groups)
        share = Share(unary, groups, states, plan, colours, None, names, call.whole)
        return call.function(share, *rest)

    def in_step(*leaves: jax.Array) -> Any:
        with split_axes(tuple(call.mesh.axis_names)):
            return sealed(of_share, *leaves)

    with jax.sharding.use_abstract_mesh(call.mesh.abstract_mesh):
        leaves = [typed(x, call.mesh, spec) for x, spec in zip(leaves, call.specs, strict=True)]
        out_specs = call.results_tree.unflatten(call.results)
        return jax.shard_map(in_step, in_specs=call.specs, out_specs=out_specs, check_vma=False)(
            *leaves
        )
