"""A text file as a stream of tokens, with errors that give the file and the line."""

import itertools
import re
from pathlib import Path

import numpy as np

from alphamp.io.limits import MAX_ARITY
from alphamp.io.text import FormatError, line_error, read_text

_COMMENT = re.compile(r"#.*")


def _is_whole(word: str) -> bool:
    return word.isdecimal() and len(word) <= 18


def as_integers(words: list[str]) -> np.ndarray:
    """With -1 for any word that is not a whole number."""
    return np.array([int(word) if _is_whole(word) else -1 for word in words], np.int64)


def first_fault(is_faulty: np.ndarray) -> int:
    """The length, if there is none."""
    return int(np.append(is_faulty, True).argmax())


class Tokens:
    def __init__(self, path: Path) -> None:
        self.path, self.source = path, read_text(path)
        self._text = _COMMENT.sub("", self.source)
        self.items = self._text.split()
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.items) - self.position

    def line_lengths(self) -> list[int]:
        """The number of tokens on each line."""
        return [len(line.split()) for line in self._text.rstrip().split("\n")]

    def error(self, problem: str, position: int | None = None) -> FormatError:
        """An error at a token; by default the one just read."""
        position = self.position - 1 if position is None else position
        lines = np.cumsum(self.line_lengths())
        line = min(int(np.searchsorted(lines, position, side="right")) + 1, len(lines))
        return line_error(self.path, line, problem)

    def bad_entry(self, table: str, position: int) -> FormatError:
        word = self.items[position][:40]
        problem = f"{table} holds {word!r}; entries must be finite numbers, at least 0"
        return self.error(problem, position)

    def expect_end(self, last: str) -> None:
        if self.remaining:
            word = self.items[self.position][:40]
            raise self.error(f"{word!r} is left over after {last}", self.position)

    def skip(self, count: int, what: str) -> int:
        """Pass over `count` tokens, and return where they start."""
        if count > self.remaining:
            detail = f": it needs {count} values and {self.remaining} are left" if count > 1 else ""
            raise self.error(f"the file ends early, at {what}{detail}", len(self.items))
        self.position += count
        return self.position - count

    def word(self, what: str) -> str:
        return self.items[self.skip(1, what)]

    def integers(self, count: int, what: str, step: int = 1) -> list[int]:
        """`count` whole numbers, none of them negative; each is the first of `step` tokens."""
        start = self.skip(count * step, what)
        words = self.items[start : self.position : step]
        for offset, word in enumerate(words):
            if not _is_whole(word):
                problem = f"expected a whole number for {what}, found {word[:40]!r}"
                raise self.error(problem, start + offset * step)
        return list(map(int, words))

    def integer(self, what: str) -> int:
        return self.integers(1, what)[0]

    def runs(self, count: int) -> np.ndarray:
        """The bounds of the next `count` runs, each a length and that many tokens. Reads nothing.

        It stops before a run that is malformed. The caller can then read that one for its error.
        """
        items, place, bounds = self.items, self.position, [self.position]
        for _ in range(count):
            if place == len(items) or not _is_whole(word := items[place]):
                break
            if (place := place + 1 + int(word)) > len(items):
                break
            bounds.append(place)
        return np.array(bounds)

    def contents(self, bounds: np.ndarray) -> list[str]:
        """The tokens of these runs, without their lengths."""
        is_content = np.ones(bounds[-1] - bounds[0], bool)
        is_content[bounds[:-1] - bounds[0]] = False
        return list(itertools.compress(self.items[bounds[0] : bounds[-1]], is_content.tolist()))

    def scope(self, factor: int) -> list[int]:
        """A count, and that many distinct variables."""
        what = f"the scope of factor {factor}"
        scope = self.integers(self.integer(what), what)
        if len(scope) > MAX_ARITY:
            raise self.error(
                f"factor {factor} has {len(scope)} variables; the limit is {MAX_ARITY}"
            )
        if len(set(scope)) < len(scope):
            raise self.error(f"factor {factor} has a repeated variable in its scope {scope}")
        return scope
