"""Tables of numbers as the commands read them."""

import contextlib
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from alphamp.graph.names import suggestion
from alphamp.info.inputs import check_size
from alphamp.info.tables import count_pairs
from alphamp.io.sheets import SEPARATORS, Sheet, as_name
from alphamp.io.spellings import Spellings
from alphamp.io.tables import Labelled
from alphamp.io.text import FormatError, known_extension

UNITS = {"nats": 1.0, "bits": math.log(2)}
# The readers ask for a setting in words that suit Python too.
_OPTIONS = {
    "say if there is a header": "--header or --no-header",
    "say if there are labels": "--labels or --no-labels",
    "give the decimal mark": "--decimal",
    "ignore the column by name": "--ignore COLUMN",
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


def read_table(reader: Callable[..., Labelled], arguments: Namespace) -> Labelled:
    settings = {key: getattr(arguments, key) for key in ("header", "labels", "ignore", "decimal")}
    with naming_options():
        return reader(arguments.table, **settings)


def read_pairs(path: Path, names: Sequence[str]) -> Labelled:
    """How often each value in one column of a sheet meets each value in another."""
    known_extension(path, SEPARATORS)
    sheet = Sheet(path)
    header, *records = (row for row in sheet.rows if any(row.cells))
    if not records:
        raise sheet.error("there is no record below the header", header)
    titles, samples = list(map(as_name, header.cells)), []
    for name in names:
        if (title := Spellings(titles).meaning(name)) not in titles:
            hint = suggestion(name, titles, "columns")
            raise sheet.error(f"there is no column {name!r}; {hint}", header)
        column = titles.index(str(title))
        for record in records:
            if not record.cells[column]:
                raise sheet.error(f"{title!r} has no value; fill it in or drop the row", record)
        samples.append([as_name(record.cells[column]) for record in records])
    counts, rows, columns = count_pairs(*samples)
    check_size("the table of pairs", "use columns with fewer values", len(rows), len(columns))
    return Labelled(counts.toarray().astype(float), tuple(rows.tolist()), tuple(columns.tolist()))


def names_or_numbers(names: Sequence[str] | None, count: int) -> list[Any]:
    return list(names or range(count))


def key_of(seed: int) -> np.ndarray:
    """A raw key, which costs no compilation. Seed 0 is the library's default."""
    return np.array([0, seed], np.uint32)
