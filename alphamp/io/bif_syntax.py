"""The grammar of BIF: from text to declarations that remember where they stood.

Lists of names and numbers are matched whole by regular expressions. A parser that visits each
token in Python takes seconds on the larger public networks.
"""

import functools
import re
from pathlib import Path

from alphamp.io.documents import Conditional, Entry, Variable
from alphamp.io.text import FormatError, line_error, read_text

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_QUOTED = r'"[^"\n]*+"'
_SLASH = r"/(?![/*])"  # as in the state Asy/Patch
_SPACE = re.compile(rf"(?:\s++|{_COMMENT})*+")
_KEYWORD = re.compile(r"[A-Za-z]++|\S?")
_ITEM = re.compile(rf'{_COMMENT}|({_QUOTED}|(?:[^\s,"/]++|{_SLASH})++)')
_COMMENTS = re.compile(_COMMENT)
# Free text, so // starts no comment. Some writers leave out the semicolon at the end of a line.
_NEXT_STATEMENT = r"[}(]|(?i:property|type|table|default)\b"
_PROPERTY = re.compile(rf'(?:[^;"\n]++|{_QUOTED}|"[^";{{}}]*+"|"|\n\s*+(?!{_NEXT_STATEMENT}))*+;?')
_TYPE = re.compile(r"discrete ?\[ ?([0-9]{1,18}) ?\]", re.IGNORECASE)
_NOISY_MAX = re.compile(r"\s*function\s+max\b")


def items(text: str) -> list[str]:
    """The words of a list, which commas or spaces separate, without quotes and comments."""
    if '"' not in text and "/" not in text:
        return text.replace(",", " ").split()
    return [word.strip('"') for word in _ITEM.findall(text) if word]


def counted_items(text: str, count: int) -> list[str]:
    """`items`; or names with spaces in them, if it is the commas that make `count` of them."""
    words = items(text)
    if len(words) > count and '"' not in text:
        phrases = [" ".join(part.split()) for part in _COMMENTS.sub("", text).split(",")]
        if len(phrases) == count and all(phrases):
            return phrases
    return words


@functools.cache
def _list_pattern(stops: str) -> re.Pattern[str]:
    return re.compile(rf'(?:[^{re.escape(stops)};{{}}"/]++|{_QUOTED}|{_COMMENT}|{_SLASH})*+')


class BifDocument:
    """The variables and the conditional tables of a file, in its order."""

    block_name, is_child_fastest = "probability block", False

    def __init__(self, path: Path) -> None:
        self.variables: list[Variable] = []
        self.conditionals: list[Conditional] = []
        self.path, self._text = path, read_text(path)
        self._position = self._start = 0
        self._properties: list[str] = []
        blocks = {"network": self._network, "variable": self._variable, "probability": self._table}
        while keyword := self._keyword():
            if keyword in blocks:
                blocks[keyword](self._start)
            elif keyword != ";":
                raise self._unexpected("'network', 'variable' or 'probability'", self._start)

    def error(self, problem: str, position: int) -> FormatError:
        line = self._text.count("\n", 0, min(position, len(self._text.rstrip()))) + 1
        return line_error(self.path, line, problem)

    def _unexpected(self, expected: str, position: int) -> FormatError:
        found = self._text[position : position + 30].split("\n")[0]
        if not found:
            return self.error(f"the file ends early: expected {expected}", position)
        if found.startswith("/*"):
            return self.error("a comment is never closed", position)
        return self.error(f"expected {expected}, found {found!r}", position)

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._position)
        assert match  # each pattern matches the empty string
        self._position = match.end()
        return match[0]

    def _keyword(self) -> str:
        """The next word or sign, in lower case; empty at the end of the file."""
        self._take(_SPACE)
        self._start = self._position
        return self._take(_KEYWORD).lower()

    def _list(self, end: str, stops: str = "") -> str:
        """The text up to the sign `end`, which is passed over. None of `stops` may come first."""
        text = self._take(_list_pattern(end + stops))
        self._expect(end)
        return text

    def _expect(self, sign: str) -> None:
        if not self._text.startswith(sign, self._position):
            raise self._unexpected(repr(sign), self._position)
        self._position += 1

    def _statement(self, *keywords: str) -> str | None:
        """The keyword of a block's next statement that is no property; None at its end."""
        while (keyword := self._keyword()) in ("property", ";"):
            if keyword == "property":
                self._properties.append(self._take(_PROPERTY))
        if keyword != "}" and keyword not in keywords:
            expected = ", ".join(map(repr, (*keywords, "property")))
            raise self._unexpected(f"{expected} or '}}'", self._start)
        return None if keyword == "}" else keyword

    def _names(self, names: list[str], position: int) -> list[str]:
        for name in names:
            if "\ufffd" in name:
                raise self.error(
                    f"the name {name!r} is not UTF-8; save the file as UTF-8", position
                )
        return names

    def _network(self, _position: int) -> None:
        self._list("{")
        self._statement()

    def _variable(self, position: int) -> None:
        names, states = self._names(items(self._list("{")), position), None
        if len(names) != 1:
            problem = f"a variable needs one name, in quotes if it has spaces, not {names[:3]}"
            raise self.error(problem, position)
        while self._statement("type"):
            if states is not None:
                raise self.error(f"variable {names[0]!r} has a second type", self._start)
            states = self._states(names[0], self._start)
        if states is None:
            raise self.error(f"variable {names[0]!r} has no type", position)
        self.variables.append(Variable(position, names[0], states))

    def _states(self, name: str, position: int) -> list[str]:
        declared = _TYPE.fullmatch(" ".join(items(self._list("{"))))
        if not declared:
            raise self.error(f"the type of {name!r} must be 'discrete [ count ]'", position)
        count = int(declared[1])
        states = self._names(counted_items(self._list("}"), count), position)
        if len(states) != count:
            problem = f"variable {name!r} declares {count} states, but lists {len(states)}"
            raise self.error(problem, position)
        return states

    def _table(self, position: int) -> None:
        self._take(_SPACE)
        self._expect("(")
        before = items(self._take(_list_pattern(")|")))
        has_bar = self._text.startswith("|", self._position)
        self._position += has_bar
        after = items(self._list(")"))
        if not before or (has_bar and len(before) > 1):
            raise self.error("a probability block must be for exactly one variable", position)
        self._take(_SPACE)
        self._expect("{")
        entries, self._properties = [], []
        while keyword := self._statement("(", "table", "default"):
            start, is_row = self._start, keyword == "("
            labels = self._list(")") if is_row else ""
            numbers = items(self._list(";", stops="("))
            entries.append(Entry(start, "row" if is_row else keyword, labels, numbers))
        child, *parents = before + after
        is_noisy_max = any(map(_NOISY_MAX.match, self._properties))
        self.conditionals.append(Conditional(position, child, parents, entries, is_noisy_max))
