"""A discrete source and its distortion, from the arguments of `alphamp rate-distortion`."""

import contextlib
import re
import warnings
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from alphamp.cli.parsing import near_miss
from alphamp.cli.tables import names_or_numbers, naming_options, place_of, read_table
from alphamp.cli.values import listed
from alphamp.info.inputs import check_size
from alphamp.io.tables import Labelled, read_points
from alphamp.io.text import FormatError

_MEASURES = {"hamming": None, "squared": np.square, "absolute": np.abs}
_COUNTS = re.compile(r"counts?|n|p|p\(\w+\)|p_x|prob\w*|freq\w*", re.IGNORECASE)
_FORBIDDING = 1e30  # a spreadsheet has no infinity


def read_source(arguments: Namespace) -> tuple[np.ndarray, list[Any]]:
    """The probabilities, and the symbols: names, values or positions."""
    masses, symbols = _masses(arguments)
    for place in np.flatnonzero(~(np.isfinite(masses) & (masses >= 0))):
        raise ValueError(
            f"{arguments.table}: {masses[place]:g} is not a count or a probability. For samples "
            "of a continuous source, give --samples"
        )
    if not masses.any():
        raise ValueError(f"{arguments.table}: every count is 0")
    for symbol in (symbol for symbol, count in Counter(symbols).items() if count > 1):
        raise ValueError(f"{arguments.table}: the symbol {symbol!r} is listed more than once")
    masses = masses / masses.max()
    return masses / masses.sum(), names_or_numbers(symbols, len(masses))


def _masses(arguments: Namespace) -> tuple[np.ndarray, Any]:
    if numbers := listed(arguments.table):
        return np.array(numbers), None
    table = values, rows, columns = read_table(read_points, arguments)
    if len(values) == 1 and not arguments.counts:
        return values[0], columns
    place = _counts_column(table, arguments)
    if values.shape[1] != 2:
        return values[:, place], rows
    symbols = [int(x) if x.is_integer() else x for x in values[:, 1 - place].tolist()]
    return values[:, place], symbols


def _counts_column(table: Labelled, arguments: Namespace) -> int:
    """Samples look much like counts, so among several columns there must be a sign."""
    values, columns = table.values, table.columns or ()
    if arguments.counts:
        return place_of(arguments.counts, columns, arguments.table, "column")
    named = [k for k, name in enumerate(columns) if _COUNTS.fullmatch(name)]
    summing = np.flatnonzero(np.isclose(values.sum(0), 1, atol=0.01) & (values.min(0) >= 0))
    # In a 2x2 table without a header, the symbols may just as well be in the first row.
    for found in (named, summing.tolist() if columns or len(values) > 2 else []):
        if len(found) == 1:
            return found[0]
    if values.shape[1] > 1:
        raise ValueError(
            f"{arguments.table}: which column holds the counts? Name it in a header and give "
            "--counts COLUMN, or give --samples if each row is a sample of a continuous source"
        )
    if (values % 1).any() and values.min() >= 0:
        warnings.warn("the numbers were read as weights; for samples, give --samples", stacklevel=1)
    return 0


def read_distortion(arguments: Namespace, symbols: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """The (symbols, reproductions) costs, and the reproductions' names."""
    name = arguments.distortion or "hamming"
    if name.lower() in _MEASURES:
        return _measured(name.lower(), symbols), symbols
    if not Path(name).suffix:
        hint = near_miss(name, _MEASURES) or f"; give a file, or one of {', '.join(_MEASURES)}"
        raise ValueError(f"unknown --distortion {name!r}{hint}")
    costs, rows, columns = _matrix(arguments)
    if len(costs) != len(symbols):
        raise ValueError(f"{name} has {len(costs)} rows, but the source has {len(symbols)} symbols")
    for row, column in np.argwhere(costs < 0):
        raise ValueError(f"{name}: a distortion cannot be negative, as {costs[row, column]:g} is")
    if rows and symbols != list(range(len(symbols))):
        costs = costs[[place_of(str(symbol), rows, name, "row") for symbol in symbols]]
    return np.where(costs < _FORBIDDING, costs, np.inf), names_or_numbers(columns, costs.shape[1])


def _matrix(arguments: Namespace) -> Labelled:
    """--header and --labels are the source's, unless this file cannot be read without them."""
    path, decimal = arguments.distortion, arguments.decimal
    with contextlib.suppress(FormatError):
        return read_points(path, decimal=decimal)
    with naming_options({"found 'inf": f"write {_FORBIDDING:g} to forbid a reproduction"}):
        return read_points(path, header=arguments.header, labels=arguments.labels, decimal=decimal)


def _measured(name: str, symbols: list[Any]) -> np.ndarray:
    check_size("the distortion", "for samples, give --samples", len(symbols), len(symbols))
    if (measure := _MEASURES[name]) is None:
        return np.not_equal.outer(symbols, symbols).astype(float)
    try:
        values = np.array(symbols, float)
    except ValueError:
        raise ValueError(
            f"--distortion {name} needs symbols that are numbers; use hamming, or a file"
        ) from None
    return measure(values[:, None] - values)
