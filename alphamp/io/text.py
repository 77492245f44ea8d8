"""The name and the contents of a plain or gzipped file."""

import gzip
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from alphamp.io.limits import MAX_UNPACKED_BYTES

AnyPath = str | os.PathLike[str]


class FormatError(ValueError):
    """A file does not hold what its format prescribes, or a format cannot hold what is given."""


def line_error(path: Path, line: int, problem: str) -> FormatError:
    return FormatError(f"{path}, line {line}: {problem}")


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def extension(path: Path) -> str:
    """In lower case, and without a last .gz."""
    return (Path(path.stem) if is_packed(path) else path).suffix.lower()


def known_extension(path: Path, known: Collection[str]) -> str:
    if extension(path) not in known:
        raise FormatError(
            f"{path}: unknown format; the extension must be one of {', '.join(known)}, "
            "with or without .gz"
        )
    return extension(path)


def read_text(path: Path) -> str:
    # A stray byte matters only outside comments, and there the reader refuses it.
    with opened(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def opened(path: Path, mode: str, **options: Any) -> Any:
    if not is_packed(path):
        return open(path, mode, **options)
    _check_archive(path)
    return gzip.open(path, mode, **options)


def _check_archive(path: Path) -> None:
    try:
        with gzip.open(path) as file:
            size = file.seek(MAX_UNPACKED_BYTES + 1)  # unpacks, but keeps nothing
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{path}: cannot be unpacked as gzip: {error}") from None
    if size > MAX_UNPACKED_BYTES:
        raise FormatError(
            f"{path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES} bytes; "
            "to read it anyway, unpack it first"
        )
