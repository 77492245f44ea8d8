"""A text file as a stream of tokens, with errors that give the file and the line."""

import re
from pathlib import Path

import numpy as np

from alphamp.io.text import FormatError, read_text

_COMMENT = re.compile(r"#.*")


class Tokens:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = _COMMENT.sub("", read_text(path))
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
        return FormatError(f"{self.path}, line {line}: {problem}")

    def skip(self, count: int, what: str) -> int:
        """Pass over `count` tokens, and return where they start."""
        if count > self.remaining:
            detail = f": it needs {count} values and {self.remaining} are left" if count > 1 else ""
            raise self.error(f"the file ends early, at {what}{detail}", len(self.items))
        self.position += count
        return self.position - count

    def word(self, what: str) -> str:
        return self.items[self.skip(1, what)]

    def integers(self, count: int, what: str) -> list[int]:
        """The next `count` tokens as whole numbers, none of them negative."""
        start = self.skip(count, what)
        words = self.items[start : self.position]
        for offset, word in enumerate(words):
            if not word.isdecimal() or len(word) > 18:
                problem = f"expected a whole number for {what}, found {word[:40]!r}"
                raise self.error(problem, start + offset)
        return [int(word) for word in words]

    def integer(self, what: str) -> int:
        return self.integers(1, what)[0]

    def floats(self, start: int, stop: int) -> np.ndarray:
        """A run of tokens as float64, with NaN for any that is not a number."""
        return as_floats(self.items[start:stop])


def as_floats(words: list[str]) -> np.ndarray:
    """Words as float64, with NaN for any that is not a number."""
    try:
        return np.array(words, np.float64)
    except ValueError:
        return np.array([_float_or_nan(word) for word in words])


def _float_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan
