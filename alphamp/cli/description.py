"""`alphamp describe`."""

import json
from argparse import Namespace
from decimal import Decimal
from typing import NamedTuple

import jax
import numpy as np

from alphamp.api.exactness import exact_cost
from alphamp.cli.observations import observed
from alphamp.cli.reports import aligned
from alphamp.discrete.junction.cost import DEFAULT_MAX_BYTES, size_in_words
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.files import read


class Description(NamedTuple):
    variables: int
    min_states: int
    max_states: int
    factors: int  # on two variables or more
    max_arity: int
    is_forest: bool
    width: int
    operations: int
    bytes: int
    is_partial: bool
    exact_fits: bool

    def table(self, max_bytes: float) -> list[str]:
        states = " to ".join(map(str, sorted({self.min_states, self.max_states})))
        more, limit = " or more" * self.is_partial, size_in_words(max_bytes)
        verdict = f"{'within' if self.exact_fits else 'over'} the limit of {limit}"
        return aligned(
            [
                ["variables", f"{self.variables}, with {states} states"],
                ["factors", f"{self.factors}, on up to {self.max_arity} variables"],
                ["loops", "none, so BP is exact" if self.is_forest else "yes"],
                ["width", f"{self.width}{more}"],
                ["exact: operations", f"{Decimal(self.operations):.3g}{more}"],
                ["exact: memory", f"{size_in_words(self.bytes)}{more}, {verdict}"],
            ]
        )


def run(arguments: Namespace) -> None:
    limit = DEFAULT_MAX_BYTES if arguments.max_memory is None else arguments.max_memory
    with jax.enable_x64(True):  # as in `alphamp infer`, whose cost this is
        graph = observed(read(arguments.model, arguments.evidence), arguments.observe)
        found = _description(graph, limit)
    is_json = arguments.format == "json"
    print(json.dumps(found._asdict()) if is_json else "\n".join(found.table(limit)))


def _description(graph: FactorGraph, max_bytes: float) -> Description:
    arities = np.concatenate([[0], *((g.scopes >= 0).sum(axis=1) for g in graph.groups)])
    cost = exact_cost(graph, max_bytes=max_bytes)
    return Description(
        variables=graph.states.size,
        min_states=int(graph.states.min()),
        max_states=int(graph.states.max()),
        factors=int((arities > 1).sum()),
        max_arity=int(arities.max()),
        is_forest=bool(graph.structure.is_forest),
        width=int(cost.width),
        operations=int(cost.operations),
        bytes=int(cost.bytes),
        is_partial=bool(cost.is_partial),
        exact_fits=bool(cost.bytes <= max_bytes),
    )
