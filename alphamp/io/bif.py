"""Bayesian networks in the Bayesian Interchange Format."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.bif_syntax import BifDocument
from alphamp.io.directed import all_names, families
from alphamp.io.flat import flattened
from alphamp.io.networks import network
from alphamp.io.text import FormatError

_NEEDS_QUOTES = re.compile(r"^$|[\s(){};,|]|/[/*]")
_UNWRITABLE = re.compile('["\n\r\ufffd]')


def read_model(path: Path) -> FactorGraph:
    return network(BifDocument(path))


def model_text(graph: FactorGraph) -> Iterator[str]:
    found = families(flattened(graph), ", ")
    for name in filter(_UNWRITABLE.search, all_names(found)):
        raise FormatError(f"BIF cannot spell the name {name!r}; a .xmlbif file can")
    yield "network unknown {\n}\n"
    for family in found:
        yield (
            f"variable {_quoted(family.child)} {{\n"
            f"  type discrete [ {len(family.states)} ] {{ {_listed(family.states)} }};\n}}\n"
        )
    for family in found:
        given = f" | {_listed(family.parents)}" if family.parents else ""
        yield f"probability ( {_quoted(family.child)}{given} ) {{\n"
        labels = itertools.product(*(map(_quoted, own) for own in family.parent_states))
        for states, row in zip(labels, family.rows, strict=True):
            yield f"  ({', '.join(states)}) {row};\n" if states else f"  table {row};\n"
        yield "}\n"


def _quoted(name: str) -> str:
    return f'"{name}"' if _NEEDS_QUOTES.search(name) else name


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, names))
