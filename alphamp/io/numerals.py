"""Numbers as spreadsheets show them: either decimal mark, thousands and typographic signs."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from alphamp.io.potentials import as_floats

MISSING = frozenset(["", "?", "*", "na", "n/a", "#n/a", "nan"])  # in lower case
_NUMERAL = re.compile(
    r"[-+\u2212($€£\s]*+(?:[.,]?\d[\d.,'\s]*+(?:e[-+]?\d+)?|nan|inf(?:inity)?)[-)%$€£\s]*+",
    re.IGNORECASE,
)


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|\d*"
    return re.compile(rf"[-+]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


def is_numeral(cell: str) -> bool:
    """Whether a cell is meant as a number, even one that cannot be read. Such a cell is no name."""
    return bool(_NUMERAL.fullmatch(cell))


def as_numbers(
    cells: list[str], decimal: str | None, separator: str, error: Callable[[str, int], Exception]
) -> np.ndarray:
    """Finite numbers. Unless `decimal` is given, it is the mark under which all can be read."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    # Semicolons come from places where 1.200 may be a thousand and two hundred.
    if decimal == "." or (decimal is None and separator != ";"):
        values = as_floats(cells)
        if np.isfinite(values).all():
            return values
    readings = [_reading(cells, mark) for mark in decimal or ".,"]
    values = max(readings, key=lambda reading: np.isfinite(reading).sum())
    for k in np.flatnonzero(~np.isfinite(values)).tolist():
        if any(np.isfinite(reading[k]) for reading in readings):
            raise error(f"{cells[k]!r} has another decimal mark than the other numbers", k)
        found = f"{cells[k][:40]!r}" if cells[k] else "an empty cell"
        raise error(f"expected a finite number, found {found}", k)
    if np.isfinite(readings).all():
        for k in np.flatnonzero(readings[0] != readings[-1]).tolist():
            both = f"{readings[0][k]:g} or {readings[-1][k]:g}"
            raise error(f"{cells[k]!r} may be {both}; give the decimal mark, '.' or ','", k)
    return values


def _reading(cells: list[str], mark: str) -> np.ndarray:
    fits, plain = _GRAMMARS[mark].fullmatch, _PLAIN[mark]
    words = (cell if cell.isascii() else _in_ascii(cell) for cell in cells)
    return as_floats([word.translate(plain) if fits(word) else "nan" for word in words])


def _in_ascii(cell: str) -> str:
    spaces_and_signs = (" " if unicodedata.category(sign) == "Zs" else sign for sign in cell)
    return "".join(spaces_and_signs).translate({0x2212: "-", 0x2019: "'", 0xFF0E: "."})
