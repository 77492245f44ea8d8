"""The options `--evidence` and `--observe`."""

from argparse import Namespace

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.files import read
from alphamp.io.spellings import Spellings, state_spellings


def observed_model(arguments: Namespace) -> FactorGraph:
    return observed(read(arguments.model, arguments.evidence), arguments.observe)


def observed(graph: FactorGraph, pairs: list[tuple[str, str]]) -> FactorGraph:
    if not pairs:
        return graph
    variables, evidence = Spellings(graph.names), {}
    for variable, state in pairs:
        key = variables.meaning(variable)
        index = graph.index(key)
        position = graph.state_index(key, state_spellings(graph, index).meaning(state))
        if evidence.setdefault(index, position) != position:
            raise ValueError(f"--observe gives variable {variable} two different states")
    return graph.observe(evidence)
