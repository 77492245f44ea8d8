"""From typed or saved text to a graph's variables and states."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io.numerals import is_numeral

_POSITION = re.compile(r"([0-9]{1,18})(?:[.,]0*)?")  # pandas writes 1.0 in a column with gaps


class Spellings:
    """Spreadsheets change case, spaces, the bytes of accents, and how numbers are written."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self._names = set(names or ())
        self._alike: dict[str, list[str]] = {}
        for name in self._names:
            self._alike.setdefault(_folded(name), []).append(name)
        # Among names such as 1, 2 and 3, a number that is no name is a mistake and not a position.
        self._has_numbers = any(map(is_numeral, self._names))

    def __contains__(self, text: str) -> bool:
        return _folded(text) in self._alike

    def meaning(self, text: str) -> str | int:
        """A name, a position, or else the text itself, for the graph to refuse."""
        if text in self._names:
            return text
        if len(alike := self._alike.get(_folded(text), ())) == 1:
            return alike[0]
        position = _POSITION.fullmatch(text)
        return int(position[1]) if position and not self._has_numbers else text


def state_spellings(graph: FactorGraph, variable: int) -> Spellings:
    return Spellings(graph.state_names[variable] if graph.state_names else None)


def _folded(text: str) -> str:
    with contextlib.suppress(ValueError):
        return repr(float(text))
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
