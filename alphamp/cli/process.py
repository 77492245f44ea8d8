"""Settings for a process that runs one command and ends."""

import contextlib
import gc
import io
import os
import sys
from pathlib import Path

_MOST_CACHED_BYTES = 2**28


def prepare() -> None:
    """To be called before JAX is imported."""
    # Imports and tracing make many objects that last, and searching them for cycles is slow.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as in every file that alphamp reads
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or a read-only one
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_cache_folder())
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def finish(code: int, *, at_once: bool) -> None:
    if at_once:  # or Python would wait for the computation that was interrupted
        os._exit(code)
    gc.freeze()  # spares a last search for cycles


def _cache_folder() -> Path:
    """Where compiled programs are kept between runs. Over the limit, the oldest go."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alphamp"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(folder)
    entries, total = {path: path.stat() for path in folder.glob("*-cache")}, 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        total += entries[path].st_size
        if total > _MOST_CACHED_BYTES:
            path.unlink(missing_ok=True)
    return folder
