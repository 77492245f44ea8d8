"""From other libraries' nodes, which may be any objects, to variables."""

import numbers
from collections.abc import Iterable
from typing import Any

from alphamp.graph.names import variable_names


def is_numbering(values: Iterable[Any]) -> bool:
    """Whether these are the integers 0, 1, 2, .. in order."""
    return all(_is_integer(value) and value == k for k, value in enumerate(values))


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def named_nodes(nodes: Iterable[Any]) -> dict[Any, str]:
    """Each node's name, in the variables' order.

    The nodes 0 to N - 1 are sorted, because to a graph an integer is a variable's index.
    """
    nodes = list(nodes)
    if not nodes:
        raise ValueError("the model has no variables")
    if all(map(_is_integer, nodes)) and is_numbering(sorted(nodes)):
        nodes.sort()
    return dict(zip(nodes, variable_names(list(map(str, nodes))), strict=True))
