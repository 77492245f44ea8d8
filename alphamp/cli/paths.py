"""A command's files. They are checked first, so that a slip costs no wait and no work is lost."""

import errno
import os
from argparse import Namespace
from pathlib import Path

from alphamp.cli.values import listed

_FORMATS = {".json": "json", ".csv": "csv", ".tsv": "tsv", ".txt": "table"}
_TASKS = {".mar": "mar", ".pr": "pr", ".map": "map", ".mpe": "map"}
_INPUTS = ("model", "evidence", "table", "distortion")


def check_files(arguments: Namespace) -> None:
    _check_inputs(arguments)
    taken = [Path(name) for key in _INPUTS if (name := getattr(arguments, key, None))]
    for path in filter(None, (arguments.output, arguments.plot)):
        if not path.parent.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"there is no folder {path.parent}", path)
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file", path)
        if any(_is_same(path, other) for other in taken):
            raise ValueError(f"{path} would be overwritten, but this command uses it already")
        taken.append(path)
    output_format(arguments)


def _check_inputs(arguments: Namespace) -> None:
    for key in ("model", "evidence", "table"):
        name = getattr(arguments, key, None)
        if name and not (arguments.command == "rate-distortion" and listed(name)):
            os.stat(name)


def output_format(arguments: Namespace) -> str:
    if arguments.format or not arguments.output:
        return arguments.format or "table"
    suffix = Path(arguments.output.name.lower().removesuffix(".gz")).suffix
    if arguments.command == "infer" and suffix in _TASKS:
        if arguments.task != _TASKS[suffix]:
            raise ValueError(f"{arguments.output}: such a file needs --task {_TASKS[suffix]}")
        return "uai"
    if suffix not in _FORMATS:
        raise ValueError(
            f"{arguments.output}: end the name in one of {', '.join(_FORMATS)}, or give --format"
        )
    return _FORMATS[suffix]


def _is_same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path == other
