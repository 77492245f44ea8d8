"""The text of a plain or gzipped file."""

import gzip
import os
import zlib
from pathlib import Path

from alphamp.io.limits import MAX_UNPACKED_BYTES

AnyPath = str | os.PathLike[str]


class FormatError(ValueError):
    """A file does not hold what its format prescribes."""


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_text(path: Path) -> str:
    if is_packed(path):
        _check_archive(path)
    opener = gzip.open if is_packed(path) else open
    # A stray byte matters only outside comments, and there the reader refuses it.
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        return file.read()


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
