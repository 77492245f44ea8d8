"""Joint tables and points, from CSV, TSV and .npy."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from alphamp.graph.names import Labels
from alphamp.io.npy import read_array, refuse_entries
from alphamp.io.numerals import MISSING, as_numbers, is_numeral
from alphamp.io.sheets import SEPARATORS, Row, Sheet, as_name
from alphamp.io.text import AnyPath, FormatError, known_extension
from alphamp.numerics.modules import one_line

_TOTALS = ("total", "totals", "grand total", "sum", "all")
_INDEX_NAMES = ("", "#", "id", "index")


class Labelled(NamedTuple):
    """A float64 matrix, with the names of its rows and its columns where the file has them."""

    values: np.ndarray
    rows: Labels | None
    columns: Labels | None

    def __repr__(self) -> str:
        return one_line(self)


class _Options(NamedTuple):
    header: bool | None
    labels: bool | None
    ignore: Iterable[str]
    decimal: str | None


def read_points(
    path: AnyPath,
    *,
    header: bool | None = None,
    labels: bool | None = None,
    ignore: Iterable[str] = (),
    decimal: str | None = None,
) -> Labelled:
    """A point on each row of a `.csv`, `.tsv` or `.npy` file, plain or `.gz`.

    Args:
        path: the file.
        header: whether the first row names the columns.
        labels: whether the first column names the rows.
        ignore: the names of columns to leave out.
        decimal: "." or ",".

    What is not given is worked out from the file, and an error asks for it if that is ambiguous.
    """
    return _read(Path(path), _Options(header, labels, ignore, decimal), is_joint=False)


def read_joint(
    path: AnyPath,
    *,
    header: bool | None = None,
    labels: bool | None = None,
    ignore: Iterable[str] = (),
    decimal: str | None = None,
) -> Labelled:
    """Counts or probabilities of (row, column), not normalised. See `read_points` for the rest."""
    table = _read(Path(path), _Options(header, labels, ignore, decimal), is_joint=True)
    if not table.values.any():
        raise FormatError(f"{path}: every entry of the joint table is 0")
    return table


def _read(path: Path, options: _Options, *, is_joint: bool) -> Labelled:
    if known_extension(path, [*SEPARATORS, ".npy"]) != ".npy":
        return _from_sheet(Sheet(path), options, is_joint)
    values = read_array(path).astype(np.float64, copy=False)
    if not values.size or values.ndim not in ((2,) if is_joint else (1, 2)):
        raise FormatError(f"{path}: expected rows and columns, found the shape {values.shape}")
    refuse_entries(path, values, ~np.isfinite(values), "a finite number")
    refuse_entries(path, values, is_joint & (values < 0), "a count or a probability")
    return Labelled(values.reshape(len(values), -1), None, None)


def _from_sheet(sheet: Sheet, options: _Options, is_joint: bool) -> Labelled:
    sheet.drop(options.ignore)
    rows = [row for row in sheet.rows if any(row.cells)] or sheet.rows
    has_header = _has_header(sheet, rows) if options.header is None else options.header
    header, body = (rows[0], rows[1:]) if has_header else (None, rows)
    if options.labels is None:
        label = _label_column(sheet, header, body, is_joint)
    else:
        label = 0 if options.labels else None
    kept = [k for k in range(len(sheet.columns)) if k != label]
    if not (body and kept):
        raise sheet.error("the table holds no numbers", rows[0])

    def error(problem: str, place: int) -> FormatError:
        row, column = body[place // len(kept)], kept[place % len(kept)]
        if header and header.cells[column]:
            problem += f" (under {header.cells[column]!r})"
            if not any(is_numeral(other.cells[column]) for other in body):
                problem += "; ignore the column by name if it is no data"
        return sheet.error(problem, row, column)

    cells = [row.cells[k] for row in body for k in kept]
    values = as_numbers(cells, options.decimal, sheet.separator, error)
    for place in np.flatnonzero(is_joint & (values < 0)).tolist():
        raise error(f"{cells[place]} is not a count or a probability", place)
    values = values.reshape(len(body), -1)
    names = None if label is None else tuple(as_name(row.cells[label]) for row in body)
    columns = header and tuple(as_name(header.cells[k].removeprefix("# ")) for k in kept)
    if _ends_in_total(values, names):
        values, names = values[:-1], names and names[:-1]
    if is_joint and _ends_in_total(values.T, columns):
        values, columns = values[:, :-1], columns and columns[:-1]
    return Labelled(values, names, columns)


def _has_header(sheet: Sheet, rows: list[Row]) -> bool:
    first, below = rows[0].cells, [row.cells for row in rows[1:]]
    if not any(map(is_numeral, first)):
        return not all(cell.lower() in MISSING for cell in first)
    # Columns may be numbered too: by years, by states, or by pandas.
    if not is_numeral(first[0]) and _is_rising(first[1:], at_least=2):
        if not first[0] or all(is_numeral(cells[0]) for cells in below):
            return True
    elif not _is_range(first, 0) or len(below) < 3 or any(c[0].isdecimal() for c in below):
        return False
    raise sheet.error("this row may be data or column names; say if there is a header", rows[0])


def _label_column(sheet: Sheet, header: Row | None, body: list[Row], is_joint: bool) -> int | None:
    if len(sheet.columns) == 1:
        return None
    first = [row.cells[0] for row in body]
    if header:
        corner, *names = header.cells
        if corner.lower() in _INDEX_NAMES or "\\" in corner or all(map(is_numeral, names)):
            return 0
    if not any(map(is_numeral, first)) and _has_names(first):
        return 0
    last = [row.cells[-1] for row in body]
    if all(cell[:1].isalpha() and not is_numeral(cell) for cell in last) and _has_names(last):
        return len(sheet.columns) - 1
    if is_joint and header and len(first) > 2 and (_is_range(first, 0) or _is_range(first, 1)):
        problem = "this column may be counts or row names; say if there are labels"
        raise sheet.error(problem, header, 0)
    return None


def _has_names(cells: list[str]) -> bool:
    return any(cell.lower() not in MISSING for cell in cells)


def _is_rising(cells: list[str], at_least: int) -> bool:
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    return at_least <= len(cells) == len(numbers) and numbers == sorted(set(numbers))


def _is_range(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _ends_in_total(values: np.ndarray, names: Labels | None) -> bool:
    """Whether the last row is called a total, and is one, up to the rounding of a display."""
    if not names or len(names) < 2 or names[-1].lower() not in _TOTALS:
        return False
    return np.allclose(values[-1], values[:-1].sum(axis=0), rtol=0.02)
