"""The option `--plot`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from alphamp.extras import require

_FORMATS = (".png", ".svg", ".pdf")


def check(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"--plot {path}: the extension must be one of {', '.join(_FORMATS)}")
    require("matplotlib").use("agg")  # no window, and no search for one


def save(draw: Callable[[Any], Any], path: Path) -> None:
    """`draw` takes the module `alphamp.plot`, which loads only now, and returns its axes."""
    from alphamp import plot
    from alphamp.io.atomic import replacing

    figure = draw(plot).figure
    try:
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    finally:
        require("matplotlib.pyplot").close(figure)
