"""CSV and TSV as spreadsheets save them, as rows of text."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from alphamp.graph.names import suggestion
from alphamp.io.numerals import is_numeral
from alphamp.io.text import FormatError, extension, line_error, read_text

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_DECLARED = re.compile(r'"?sep=([^"\n])"?[,;\t]*$', re.MULTILINE)
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_SIGNED = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_SAMPLED_ROWS = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet:
    """Rows of equal length, without titles, blank lines, empty columns and empty last rows."""

    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path)
        if (stray := text.find("\ufffd")) >= 0:
            line = text.count("\n", 0, stray) + 1
            raise line_error(path, line, "this is not UTF-8; save the file as 'CSV UTF-8'")
        if declared := _DECLARED.match(text):
            self.separator, text = declared[1], text[declared.end() :]
        else:
            self.separator = _separator(text, SEPARATORS[extension(path)])
        rows = _from_first_row(list(self._parse(text)))
        if not rows:
            raise line_error(path, 1, "the file holds no table")
        self.rows = self._rectangular(rows)
        self.columns = list(range(len(self.rows[0].cells)))  # their places in the file
        self._keep([k for k in self.columns if any(row.cells[k] for row in self.rows)])

    def error(self, problem: str, row: Row, column: int | None = None) -> FormatError:
        where = "" if column is None else f", column {self.columns[column] + 1}"
        return FormatError(f"{self.path}, line {row.line}{where}: {problem}")

    def drop(self, names: Iterable[str]) -> None:
        """Leave out the columns with these names in the first row."""
        names, header = [names] if isinstance(names, str) else list(names), self.rows[0]
        for name in names:
            if name not in header.cells:
                hint = suggestion(name, header.cells, "columns")
                raise self.error(f"there is no column {name!r} to ignore; {hint}", header)
        self._keep([k for k, name in enumerate(header.cells) if name not in names])
        if not self.columns:
            raise self.error("every column is ignored", header)

    def _keep(self, kept: list[int]) -> None:
        if len(kept) < len(self.columns):
            self.columns = [self.columns[k] for k in kept]
            self.rows = [Row(line, [cells[k] for k in kept]) for line, cells in self.rows]

    def _parse(self, text: str) -> Iterator[Row]:
        reader, line = _reader(text, self.separator, strict=True), 1
        try:
            for cells in reader:
                yield Row(line, list(map(str.strip, cells)))
                line = reader.line_num + 1
        except csv.Error as error:
            raise line_error(self.path, line, f"{error}; is a quote out of place?") from None

    def _rectangular(self, rows: list[Row]) -> list[Row]:
        while not any(rows[-1].cells):
            rows.pop()
        width, even = max(_filled(row.cells) for row in rows), []
        for row in rows:
            if len(row.cells) >= width:
                even.append(Row(row.line, row.cells[:width]) if len(row.cells) > width else row)
            elif width == 1:  # where a blank line is an empty cell
                even.append(Row(row.line, [""]))
            elif any(row.cells):
                widest = next(other for other in rows if _filled(other.cells) == width)
                problem = f"this row has {len(row.cells)} cells, and line {widest.line} has {width}"
                hint = "" if even else "; a title needs an empty row below it"
                raise line_error(self.path, row.line, problem + hint)
        return even


def _reader(text: str, separator: str, *, strict: bool) -> Any:
    lines = io.StringIO(text)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _separator(text: str, default: str) -> str:
    """The first that splits most rows. The comma is last, as it also stands inside numbers."""
    start = text[: csv.field_size_limit()]
    for separator in "\t;," if default == "," else default:
        rows = itertools.islice(_reader(start, separator, strict=False), _SAMPLED_ROWS)
        splits = [len(row) > 1 for row in rows if len(row) > 1 or (row and row[0][:1] != "#")]
        if 2 * sum(splits) > len(splits):
            return separator
    return default


def _filled(cells: list[str]) -> int:
    """The length without empty cells at the end."""
    length = len(cells)
    while length and not cells[length - 1]:
        length -= 1
    return length


def _from_first_row(rows: list[Row]) -> list[Row]:
    """Above a table there may be comments, and lines of a title that a blank row ends."""
    start, is_wide = 0, any(_filled(row.cells) > 1 for row in rows)
    for k, (_, cells) in enumerate(rows):
        if _filled(cells) > 1 or (cells and is_numeral(cells[0])):
            break
        if not any(cells) or cells[0].startswith("#" if is_wide else "# "):
            start = k + 1
        elif not is_wide:
            break
    return rows[start:]


def as_name(cell: str) -> str:
    """Without the apostrophe that kept it from being a formula."""
    return cell[1:].strip() if cell.startswith("'") and _FORMULA.match(cell) else cell


def sheet_text(rows: Iterable[Sequence[Any]], separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    guarded = functools.lru_cache(4096)(_guarded)  # the names of states recur
    for row in rows:
        writer.writerow([guarded(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()


def _guarded(text: str) -> str:
    text = text.replace("\r", "\n")  # which the writer quotes
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED.fullmatch(text) else text
