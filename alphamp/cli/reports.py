"""What a command found, and its forms as text."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from alphamp.io.sheets import SEPARATORS, sheet_text

Rows = Sequence[Sequence[Any]]
TOLERANCE = 1e-6
_DECIMALS = 6


class Report(NamedTuple):
    text: Callable[[str], str]  # in a format
    draw: Callable[[Any], Any]  # see `pictures.save`
    failure: str | None = None


def texts(fields: Mapping[str, Any], sheet: Rows, *tables: Rows) -> Callable[[str], str]:
    """`fields` become JSON, `sheet` CSV or TSV, and `tables` are for people."""

    def text(form: str) -> str:
        if form == "json":
            return json_text(fields)
        if form == "table":
            return "\n\n".join("\n".join(aligned(table)) for table in tables) + "\n"
        return sheet_text(map(_plain, sheet), SEPARATORS[f".{form}"])

    return text


def json_text(value: Any) -> str:
    return json.dumps(_plain(value, strict=True)) + "\n"


def _plain(value: Any, strict: bool = False) -> Any:
    """Python's own types. A NaN is None, and in strict JSON an infinity is too."""
    if isinstance(value, Mapping):
        return {key: _plain(item, strict) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | Iterator):
        return [_plain(item, strict) for item in value]
    is_lost = isinstance(value, float) and (math.isnan(value) or (strict and math.isinf(value)))
    return None if is_lost else value


def rows_of(columns: Mapping[str, Any]) -> Rows:
    return [list(columns), *zip(*map(_plain, columns.values()), strict=True)]


def aligned(rows: Rows) -> list[str]:
    """Text stands to the left, and a column of numbers to the right."""
    columns = []
    for k in range(max(map(len, rows))):
        cells = [row[k] if k < len(row) else "" for row in rows]
        words = _words(cells)
        is_numeric = any(isinstance(cell, int | float) for cell in cells)
        justify, width = str.rjust if is_numeric else str.ljust, max(map(len, words))
        columns.append([justify(word, width) for word in words])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _words(cells: list[Any]) -> list[str]:
    """A column's numbers share their decimals, and whole ones need none."""
    sizes = [abs(x) for x in cells if isinstance(x, float) and 0 < abs(x) < math.inf]
    top, form = max(sizes, default=1.0), "z.3e"
    if 1e-2 <= top < 1e12:
        fits = (n for n in range(_DECIMALS) if all(round(x, n) == x for x in sizes))
        form = f"z.{next(fits, _DECIMALS)}f"
    words = (format(x, form) if isinstance(x, float) else "-" if x is None else x for x in cells)
    return [re.sub(r"[\x00-\x1f]", " ", str(word)) for word in words]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def shortened(names: Iterable[Any], most: int = 8) -> str:
    names = [text if len(text) <= 24 else f"{text[:22]}.." for text in map(str, names)]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" * (len(names) > most))
