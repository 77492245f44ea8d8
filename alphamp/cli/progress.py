"""A line on a terminal that says what a command is doing, and for how long it has run."""

import shutil
import sys
import threading
import time
from typing import Self

_DELAY, _TICK = 1.0, 0.2  # seconds
_LOCK = threading.Lock()


class Progress:
    """A thread redraws the line, because compiling and solving give no chance to."""

    def __init__(self, stage: str) -> None:
        self._stage, self._start, self._done = stage, time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        _show("")

    def stage(self, text: str) -> None:
        self._stage = text

    def print(self, text: str) -> None:
        """To standard output, which may be the same terminal."""
        with _LOCK:
            _show("")
            sys.stdout.write(text)
            sys.stdout.flush()

    def _tick(self) -> None:
        while not self._done.wait(_TICK):
            if (seconds := time.monotonic() - self._start) >= _DELAY:
                with _LOCK:
                    _show(f"{self._stage}... {seconds:.0f} s")


def tell(message: str) -> None:
    with _LOCK:
        _show("")
        print(f"alphamp: {message}", file=sys.stderr, flush=True)


def _show(line: str) -> None:
    """In place of the last line, with the cursor left at its start."""
    if sys.stderr.isatty():
        width = min(shutil.get_terminal_size().columns - 1, 60)
        print(f"\r{line[:width]:{width}}\r", end="", file=sys.stderr, flush=True)
