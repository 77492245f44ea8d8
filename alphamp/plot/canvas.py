"""What the pictures share: axes, colours, legends, and text that stays text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from alphamp.extras import require
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any  # matplotlib need not be installed

INK, GREY, PALE, WARNING = "#222222", "#777777", "#e4e4e4", "#c62828"
# For every name that a user gave, so that `$` and `_` mean nothing.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
ALPHA, BETA = "\N{GREEK SMALL LETTER ALPHA}", "\N{GREEK SMALL LETTER BETA}"
LETTER_WIDTH = 0.62  # of the font's size, on average


def axes(ax: Axes | None, size: tuple[float, float] = (5.6, 3.6)) -> Axes:
    if ax is None:
        _, new = require("matplotlib.pyplot").subplots(figsize=size, layout="constrained")
        new.spines[["top", "right"]].set_visible(False)
        return new
    if not isinstance(ax, require("matplotlib.axes").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def check_result(picture: str, result: Any, kinds: Any, wanted: str) -> None:
    if not isinstance(result, kinds):
        raise TypeError(f"{picture} needs {wanted}, not {type(result).__name__}")
    if is_traced(result):
        raise TypeError(f"{picture} needs values: call it outside jit, vmap and grad")


def member_index(result: Any, member: Any) -> tuple[int, ...]:
    """Where the one member to draw lies in a result that may be a batch."""
    shape = np.shape(result.status)
    index = () if member is None else member if isinstance(member, tuple) else (member,)
    if not index and shape:
        raise ValueError(f"this result is a batch of shape {shape}; choose one with member=")
    if len(index) != len(shape) or any(not -n <= k < n for k, n in zip(index, shape, strict=True)):
        raise ValueError(f"there is no member {member} in a batch of shape {shape}")
    return index


def size_in_points(ax: Axes) -> np.ndarray:
    return np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi


def short(name: Any, most: int = 24) -> str:
    """On one line, and without its middle if it is long: names often differ only at the end."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def legend(ax: Axes, own: Sequence[Any] = (), **options: Any) -> None:
    """List the labelled artists. Those of these pictures, earlier ones too, are plain text."""
    for artist in own:
        artist.set_gid("alphamp")
    listed = ax.get_legend_handles_labels()[0]
    handles = [a for a in ax.get_children() if a.get_gid() == "alphamp" or a in listed]
    # What looks alike is listed once, such as the bounds behind two curves.
    looks = {(a.get_label(), str(getattr(a, "get_color", str)())): a for a in handles}
    if not looks:
        return
    labels = [str(label) for label, _ in looks]
    box = ax.legend(looks.values(), labels, frameon=False, fontsize="small", **options)
    for text, artist in zip(box.get_texts(), looks.values(), strict=True):
        if artist.get_gid() == "alphamp":
            text.set(text=short(artist.get_label(), 48), **PLAIN)


def curve(ax: Axes, x: np.ndarray, y: np.ndarray, status: np.ndarray, label: str | None) -> Any:
    """A line through the solves that ended well. Those that did not converge are crosses."""
    is_good, is_stalled = status == Status.OK, status == Status.NOT_CONVERGED
    dots: Any = {"marker": "o", "markersize": 3.5} if len(x) <= 60 else {}
    (line,) = ax.plot(x, np.where(is_good, y, np.nan), zorder=3, **dots)
    listed = [] if label is None else [line]
    if label is not None:
        line.set_label(str(label))
    if is_stalled.any():
        place = x[is_stalled], y[is_stalled]
        listed += ax.plot(*place, "x", color=WARNING, label="not converged", zorder=3)
    if (is_lost := ~(is_good | is_stalled)).any():
        causes = ", ".join(status_words(code) for code in np.unique(status[is_lost]))
        listed += ax.plot([], [], " ", color=GREY, label=f"{is_lost.sum()} missing: {causes}")
    legend(ax, listed)
    return line


def status_words(status: Any) -> str:
    return Status(int(status)).name.lower().replace("_", " ")


def note_failure(ax: Axes, status: Any) -> None:
    if status != Status.OK:
        ax.set_title(status_words(status), loc="right", color=WARNING, fontsize="medium")


def whole_ticks(*sides: Any) -> None:
    ticker = require("matplotlib.ticker")
    for side in sides:
        side.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
