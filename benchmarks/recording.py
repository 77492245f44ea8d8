"""The Markdown tables that a suite prints, as data."""

import contextlib
import io
import itertools
import sys
from collections.abc import Callable


class _Echo(io.StringIO):
    def __init__(self) -> None:
        super().__init__()
        self.terminal = sys.stdout

    def write(self, text: str) -> int:
        print(text, end="", file=self.terminal, flush=True)
        return super().write(text)


def printed_tables(report: Callable[[], None]) -> list[dict]:
    with contextlib.redirect_stdout(_Echo()) as output:
        report()
    tables = []
    for is_table, lines in itertools.groupby(
        output.getvalue().splitlines(), lambda x: x[:1] == "|"
    ):
        if is_table:
            columns, _, *rows = ([cell.strip() for cell in x.split("|")[1:-1]] for x in lines)
            tables.append({"columns": columns, "rows": rows})
    return tables
