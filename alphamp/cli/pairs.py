"""The option `--pairs`: a joint table from a sheet of records."""

import unicodedata
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np

from alphamp.cli.tables import naming_options, place_of
from alphamp.info.inputs import check_size
from alphamp.io.numerals import as_numbers
from alphamp.io.sheets import SEPARATORS, Row, Sheet, as_name
from alphamp.io.tables import Labelled
from alphamp.io.text import known_extension


def read_pairs(arguments: Namespace) -> Labelled:
    """How often each value in one column meets each value in another."""
    path = Path(arguments.table)
    with naming_options():
        known_extension(path, SEPARATORS)
        sheet = Sheet(path)
        header, *records = (row for row in sheet.rows if any(row.cells))
        if not records:
            raise sheet.error("there is no record below the header", header)
        titles, counts = list(map(as_name, header.cells)), 1
        if arguments.counts:
            column = place_of(arguments.counts, titles, path, "column")
            counts = _counts(sheet, records, column, arguments.decimal)
    places = [place_of(name, titles, path, "column") for name in arguments.pairs]
    (rows, x), (columns, y) = (_categories(sheet, records, place) for place in places)
    check_size("the table of pairs", "use columns with fewer values", len(rows), len(columns))
    table = np.zeros((len(rows), len(columns)))
    np.add.at(table, (x, y), counts)
    return Labelled(table, rows, columns)


def _counts(sheet: Sheet, records: list[Row], column: int, decimal: str | None) -> np.ndarray:
    def error(problem: str, place: int) -> Exception:
        return sheet.error(problem, records[place], column)

    cells = [record.cells[column] for record in records]
    counts = as_numbers(cells, decimal, sheet.separator, error)
    for place in np.flatnonzero(counts < 0).tolist():
        raise error(f"{cells[place]} is not a count", place)
    if not counts.any():
        raise error("every count is 0", 0)
    return counts


def _categories(sheet: Sheet, records: list[Row], column: int) -> tuple[tuple[str, ...], list[int]]:
    """The values in order of appearance, and which each record has."""
    codes: dict[str, int] = {}
    found = []
    for record in records:
        if not (cell := record.cells[column]):
            raise sheet.error("this cell is empty; fill it in, or drop the row", record, column)
        found.append(codes.setdefault(unicodedata.normalize("NFC", as_name(cell)), len(codes)))
    # They may be slips, or letters of an alphabet, so they stay apart.
    alike: dict[str, str] = {}
    for value in codes:
        key = " ".join(unicodedata.normalize("NFKC", value).casefold().rstrip(".").split())
        if (other := alike.setdefault(key, value)) != value:
            warnings.warn(f"{other!r} and {value!r} count as different values", stacklevel=1)
            break
    return tuple(codes), found
