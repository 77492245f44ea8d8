"""Writing a file whole or not at all."""

import contextlib
import gzip
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from alphamp.io.text import FormatError, is_packed


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """The pieces, which may be made on demand, as UTF-8."""
    with replacing(path) as file:
        for piece in pieces:
            file.write(piece.encode())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A binary file, gzipped if the name ends in .gz, that becomes `path` if all goes well."""
    try:
        with _draft_of(path) as file:
            if is_packed(path):
                # Without a name and a time, equal contents give equal files.
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                    yield packed
            else:
                yield file
    except OSError as error:  # which would name the draft
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    except (FormatError, UnicodeEncodeError) as error:
        raise FormatError(f"cannot write {path}: {error}") from None


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Any]:
    if path.exists() and not path.is_file():  # a pipe or a device must stay what it is
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))  # and so must a link
    draft = target.with_name(f".alphamp-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # a rename would not respect a read-only file
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
