"""Bayesian networks in XMLBIF 0.3."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.directed import all_names, families
from alphamp.io.documents import Conditional, Entry, Variable
from alphamp.io.flat import flattened
from alphamp.io.networks import network
from alphamp.io.text import FormatError, line_error, opened

_UNWRITABLE = re.compile(r"\A\Z|\A\s|\s\Z|[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def read_model(path: Path) -> FactorGraph:
    return network(_XmlDocument(path))


class _XmlDocument:
    """Positions are line numbers."""

    block_name, is_child_fastest = "<DEFINITION>", True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Element, int] = {}
        root = self._parse()
        networks = list(root.iter("NETWORK"))
        if len(networks) != 1:
            problem = f"an XMLBIF file holds one <NETWORK>, and this has {len(networks)}"
            raise self.error(problem, self._lines[root])
        for old in root.iter("PROBABILITY"):
            problem = "<PROBABILITY> is from before XMLBIF 0.3, and orders its table differently"
            raise self.error(problem, self._lines[old])
        self.variables = [self._variable(element) for element in root.iter("VARIABLE")]
        self.conditionals = [self._conditional(element) for element in root.iter("DEFINITION")]

    def error(self, problem: str, position: int) -> FormatError:
        return line_error(self.path, max(position, 1), problem)

    def _parse(self) -> Element:
        """ElementTree's own parser forgets the lines, and expands entities."""
        parser, builder = expat.ParserCreate(), TreeBuilder()

        def start(tag: str, attributes: dict[str, str]) -> None:
            upper = {key.upper(): value for key, value in attributes.items()}
            self._lines[builder.start(tag.upper(), upper)] = parser.CurrentLineNumber

        def refuse(name: str, *_: Any) -> None:
            raise ValueError(f"the entity {name!r} is refused, as it could expand to any size")

        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
        parser.EndElementHandler = lambda tag: builder.end(tag.upper())
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
        with opened(self.path, "rb") as file:
            try:
                parser.Parse(file.read(), True)
            except expat.ExpatError as error:
                problem = f"malformed XML at column {error.offset + 1}"
                raise self.error(
                    f"{problem}: {expat.ErrorString(error.code)}", error.lineno
                ) from None
            except (LookupError, ValueError) as error:  # an entity, or an unknown encoding
                raise self.error(str(error), parser.CurrentLineNumber) from None
        return builder.close()

    def _only(self, parent: Element, tag: str) -> Element:
        found = parent.findall(tag)
        if len(found) != 1:
            problem = f"a <{parent.tag}> needs one <{tag}>, and this has {len(found)}"
            raise self.error(problem, self._lines[parent])
        return found[0]

    def _text(self, element: Element) -> str:
        text = (element.text or "").strip()
        if len(element) or not text:
            raise self.error(f"a <{element.tag}> must hold text, and no tags", self._lines[element])
        return text

    def _variable(self, element: Element) -> Variable:
        name, line = self._text(self._only(element, "NAME")), self._lines[element]
        if (kind := element.get("TYPE", "nature").lower()) not in ("nature", "discrete"):
            problem = f"variable {name!r} has the type {kind!r}; only 'nature' can be read"
            raise self.error(problem, line)
        return Variable(line, name, list(map(self._text, element.findall("OUTCOME"))))

    def _conditional(self, element: Element) -> Conditional:
        child, table = self._text(self._only(element, "FOR")), self._only(element, "TABLE")
        parents = list(map(self._text, element.findall("GIVEN")))
        entry = Entry(self._lines[table], "table", "", self._text(table).split())
        return Conditional(self._lines[element], child, parents, [entry], False)


def model_text(graph: FactorGraph) -> Iterator[str]:
    found = families(flattened(graph), " ")
    for name in filter(_UNWRITABLE.search, all_names(found)):
        raise FormatError(f"XMLBIF cannot spell the name {name!r}; a .uai file can")
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield '<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>\n'
    for family in found:
        yield f'<VARIABLE TYPE="nature">\n{_element("NAME", family.child)}'
        yield from (_element("OUTCOME", state) for state in family.states)
        yield "</VARIABLE>\n"
    for family in found:
        yield f"<DEFINITION>\n{_element('FOR', family.child)}"
        yield from (_element("GIVEN", parent) for parent in family.parents)
        yield _element("TABLE", " ".join(family.rows)) + "</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _element(tag: str, text: str) -> str:
    return f"  <{tag}>{html.escape(text, quote=False)}</{tag}>\n"
