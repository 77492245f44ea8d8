"""What a file says of a Bayesian network, in any syntax, and where it says it."""

from pathlib import Path
from typing import NamedTuple, Protocol

from alphamp.io.text import FormatError


class Variable(NamedTuple):
    position: int
    name: str
    states: list[str]


class Entry(NamedTuple):
    position: int
    kind: str  # "row", "default" or "table"
    labels: str  # of a row
    numbers: list[str]


class Conditional(NamedTuple):
    position: int
    child: str
    parents: list[str]
    entries: list[Entry]
    is_noisy_max: bool


class Document(Protocol):
    path: Path
    variables: list[Variable]
    conditionals: list[Conditional]
    block_name: str  # what the format calls a conditional
    is_child_fastest: bool  # in a whole table

    def error(self, problem: str, position: int) -> FormatError: ...
