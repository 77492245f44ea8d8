"""Tables of numbers as the commands read them."""

import contextlib
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from alphamp.graph.names import suggestion
from alphamp.io.spellings import Spellings
from alphamp.io.tables import Labelled
from alphamp.io.text import FormatError

UNITS = {"nats": 1.0, "bits": math.log(2)}
# The readers ask for a setting in words that suit Python too.
_OPTIONS = {
    "say if there is a header": "--header or --no-header",
    "say if there are labels": "--labels or --no-labels",
    "give the decimal mark": "--decimal",
    "ignore the column by name": "--ignore COLUMN",
    "unknown format": "a spreadsheet can save 'CSV UTF-8'",
}


@contextlib.contextmanager
def naming_options(more: Mapping[str, str] | None = None) -> Iterator[None]:
    """Add to a reader's error the option that settles it."""
    try:
        yield
    except FormatError as error:
        known = {**_OPTIONS, **(more or {})}
        hints = [hint for words, hint in known.items() if words in str(error).lower()]
        raise FormatError(f"{error} ({'; '.join(hints)})" if hints else str(error)) from None


def read_table(
    reader: Callable[..., Labelled], arguments: Namespace, hints: Mapping[str, str] | None = None
) -> Labelled:
    settings = {key: getattr(arguments, key) for key in ("header", "labels", "ignore", "decimal")}
    with naming_options(hints):
        return reader(arguments.table, **settings)


def place_of(name: str, known: Sequence[str], path: Any, noun: str) -> int:
    """Where a row or a column is, whatever its letter case."""
    if name not in known and (name := str(Spellings(known).meaning(name))) not in known:
        raise ValueError(f"{path} has no {noun} {name!r}; {suggestion(name, known, noun + 's')}")
    if known.count(name) > 1:
        raise ValueError(f"{path} has more than one {noun} {name!r}")
    return known.index(name)


def names_or_numbers(names: Sequence[str] | None, count: int) -> list[Any]:
    return list(names or range(count))


def key_of(seed: int) -> Any:
    """A raw key, which costs no compilation. Seed 0 is the library's default."""
    return np.array([0, seed], np.uint32)
