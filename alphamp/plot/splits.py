"""The picture of how clusters split as annealing cools."""

from typing import Any

import numpy as np

from alphamp.extras import require
from alphamp.info import Clustering
from alphamp.plot import canvas
from alphamp.plot.canvas import GREY, Axes

_MOST_LABELS = 40


def annealing_tree(
    clustering: Clustering, *, member: int | tuple[int, ...] | None = None, ax: Axes | None = None
) -> Axes:
    """The splits of `info.anneal` at their critical temperatures. `member` chooses one of a batch.

    An arrow shows a centre that `anneal` afterwards moved, and points at the cluster that it split.
    """
    canvas.check_result("annealing_tree", clustering, Clustering, "the result of info.anneal")
    index = canvas.member_index(clustering, member)
    fields = clustering.parents, clustering.critical_temperatures
    parents, temperatures = (np.asarray(field)[index] for field in fields)
    splits = [(k + 1, int(own), temperatures[k]) for k, own in enumerate(parents) if own >= 0]
    leaves = [0]
    for child, parent, _ in splits:
        leaves.insert(leaves.index(parent) + 1, child)

    heights = [height for *_, height in splits if 0 < height < np.inf]
    stop = float(np.asarray(clustering.price)[index])
    stops = [stop] if 0 < stop < np.inf else []
    least, most = min(heights + stops, default=1), max(heights + stops, default=1)
    margin = max(1.5, (most / least) ** 0.1)
    bottom = stop if stops and stop == least else least / margin
    lines = _branches(splits, leaves, bottom, most * margin)

    ax = canvas.axes(ax, (np.clip(2 + 0.3 * len(leaves), 4.5, 10), 3.8))
    room = canvas.size_in_points(ax)[0] / len(leaves)
    style: Any = {"colors": "C0", "linewidths": np.clip(room / 5, 0.4, 1.8), "joinstyle": "round"}
    ax.add_collection(require("matplotlib.collections").LineCollection(lines, **style))
    ax.set(yscale="log", ylim=(bottom, most * margin), xlim=(-0.7, len(leaves) - 0.3))
    ax.set(ylabel="temperature", xlabel=f"{len(leaves)} clusters", xticks=[])
    _plain_numbers(ax, most * margin / bottom)
    if len(leaves) <= _MOST_LABELS:
        ax.set_xticks(range(len(leaves)), list(map(str, leaves)), fontsize=min(9, 0.65 * room))
        ax.set_xlabel("cluster, in order of birth")
    _draw_moves(ax, np.asarray(clustering.relocations)[index].tolist(), leaves, bottom)
    if not splits:
        ax.set_title("no cluster split", loc="left", color=GREY, fontsize="medium")
        ax.tick_params(axis="y", which="both", left=bool(stops), labelleft=bool(stops))
    canvas.note_failure(ax, np.asarray(clustering.status)[index])
    return ax


def _branches(splits: list[tuple], leaves: list[int], bottom: float, top: float) -> list:
    """The lines, found by undoing the splits."""
    tips, lines = {leaf: (float(x), bottom) for x, leaf in enumerate(leaves)}, []
    for child, parent, temperature in reversed(splits):
        (left, left_start), (right, right_start) = tips[parent], tips.pop(child)
        height = np.clip(temperature, max(left_start, right_start), top)
        lines.append([(left, left_start), (left, height), (right, height), (right, right_start)])
        tips[parent] = (left + right) / 2, height
    return [*lines, [tips[0], (tips[0][0], top)]]


def _draw_moves(ax: Axes, moves: list[list[int]], leaves: list[int], height: float) -> None:
    for moved, split in moves:
        if moved in leaves:
            start = leaves.index(moved), height
            ax.plot(*start, "x", color="C3", clip_on=False)
            if split in leaves:
                end = leaves.index(split), height
                bend = f"arc3,rad={0.3 if end < start else -0.3}"
                style = {"arrowstyle": "->", "color": "C3", "connectionstyle": bend}
                ax.annotate("", end, start, arrowprops=style, annotation_clip=False)


def _plain_numbers(ax: Axes, span: float) -> None:
    ticker = require("matplotlib.ticker")
    ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 1000 else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(ticker.NullFormatter())
