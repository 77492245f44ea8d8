"""A discrete source and its distortion, from the arguments of `alphamp rate-distortion`."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from alphamp.cli.parsing import near_miss
from alphamp.cli.tables import names_or_numbers, naming_options, read_table
from alphamp.graph.names import suggestion
from alphamp.info.inputs import check_size
from alphamp.io.spellings import Spellings
from alphamp.io.tables import Labelled, read_points
from alphamp.io.text import FormatError

_MEASURES = {"hamming": None, "squared": np.square, "absolute": np.abs}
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
    masses = masses / masses.max()
    return masses / masses.sum(), names_or_numbers(symbols, len(masses))


def _masses(arguments: Namespace) -> tuple[np.ndarray, Any]:
    with contextlib.suppress(ValueError):
        return np.array([float(word) for word in arguments.table.split(",")]), None
    values, rows, columns = read_table(read_points, arguments)
    if values.shape[1] == 1:
        return values[:, 0], rows
    if len(values) == 1:
        return values[0], columns
    if values.shape[1] > 2:
        raise ValueError(
            f"{arguments.table}: expected one row or column of counts, but found {len(values)} "
            f"rows of {values.shape[1]} numbers. Try --ignore, --header or, if each row is a "
            "sample of a continuous source, --samples"
        )
    if values.shape == (2, 2) and not columns and arguments.header is None:
        raise ValueError(
            f"{arguments.table}: the symbols may be in the first row or the first column; give "
            "--header or --no-header"
        )
    symbols = [int(x) if x.is_integer() else x for x in values[:, 0].tolist()]
    return values[:, 1], symbols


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
        raise ValueError(
            f"{name}: the distortion in row {row + 1}, column {column + 1} is negative"
        )
    if rows and symbols != list(range(len(symbols))):
        costs = costs[_order(name, rows, symbols)]
    return np.where(costs < _FORBIDDING, costs, np.inf), names_or_numbers(columns, costs.shape[1])


def _matrix(arguments: Namespace) -> Labelled:
    """--header and --labels are the source's, unless this file cannot be read without them."""
    path, decimal = arguments.distortion, arguments.decimal
    with contextlib.suppress(FormatError):
        return read_points(path, decimal=decimal)
    with naming_options({"found 'inf": f"write {_FORBIDDING:g} to forbid a reproduction"}):
        return read_points(path, header=arguments.header, labels=arguments.labels, decimal=decimal)


def _order(path: str, rows: Any, symbols: list[Any]) -> list[int]:
    spellings, places = Spellings(rows), {name: place for place, name in enumerate(rows)}
    for symbol in map(str, symbols):
        if spellings.meaning(symbol) not in places:
            raise ValueError(f"{path} has no row {symbol!r}; {suggestion(symbol, rows, 'rows')}")
    return [places[spellings.meaning(str(symbol))] for symbol in symbols]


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
