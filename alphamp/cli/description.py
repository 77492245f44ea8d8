"""`alphamp describe`."""

from argparse import Namespace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from alphamp.api.exactness import exact_cost
from alphamp.cli.observations import observed_model
from alphamp.cli.progress import Progress
from alphamp.cli.reports import Report, Rows, texts
from alphamp.discrete.junction.cost import size_in_words
from alphamp.graph.factor_graph import FactorGraph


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

    def table(self, max_bytes: float) -> Rows:
        states = " to ".join(map(str, sorted({self.min_states, self.max_states})))
        more, limit = " or more" * self.is_partial, size_in_words(max_bytes)
        count = (
            f"{self.operations:,}" if self.operations < 1e9 else f"{Decimal(self.operations):.3g}"
        )
        verdict = f"{'within' if self.exact_fits else 'over'} the limit of {limit}"
        return [
            ["variables", f"{self.variables}, with {states} states"],
            ["factors", f"{self.factors}, on up to {self.max_arity} variables"],
            ["loops", "none, so BP is exact" if self.is_forest else "yes"],
            ["width", f"{self.width}{more}"],
            ["exact: operations", f"{count}{more}"],
            ["exact: memory", f"{size_in_words(self.bytes)}{more}, {verdict}"],
        ]


def run(arguments: Namespace, progress: Progress) -> Report:
    graph = observed_model(arguments)
    progress.stage("planning the junction tree")
    found = _description(graph, arguments.max_memory)
    text = texts(found._asdict(), [found._fields, found], found.table(arguments.max_memory))
    return Report(text, lambda plot: plot.factor_graph(graph))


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
