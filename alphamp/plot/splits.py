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
    """The splits of `info.anneal` at their critical temperatures; thicker branches hold more mass.

    `member` chooses one of a batch.
    """
    canvas.check_result("annealing_tree", clustering, Clustering, "the result of info.anneal")
    index = canvas.member_index(clustering, member)
    fields = clustering.parents, clustering.critical_temperatures, clustering.masses
    parents, temperatures, masses = (np.asarray(field)[index] for field in fields)
    splits = [(k + 1, int(parents[k]), temperatures[k]) for k in np.flatnonzero(parents >= 0)]
    leaves = [0]
    for child, parent, _ in splits:
        leaves.insert(leaves.index(parent) + 1, child)

    heights = [height for *_, height in splits if 0 < height < np.inf]
    stop = float(np.asarray(clustering.price)[index])
    stops = [stop] if 0 < stop < np.inf else []
    least, most = min(heights + stops, default=1), max(heights + stops, default=1)
    margin = max(1.5, (most / least) ** 0.1)
    bottom = stop if stops and stop == least else least / margin
    lines, shares = _branches(splits, leaves, masses, bottom, most * margin)

    ax = canvas.axes(ax, (np.clip(2 + 0.3 * len(leaves), 4.5, 10), 3.8))
    room = canvas.size_in_points(ax)[0] / len(leaves)
    widths = min(0.8, room / 3) + 3.5 * np.sqrt(shares)
    style: Any = {"colors": "C0", "linewidths": widths, "capstyle": "butt", "joinstyle": "round"}
    ax.add_collection(require("matplotlib.collections").LineCollection(lines, **style))
    ax.set(yscale="log", ylim=(bottom, most * margin), xlim=(-0.7, len(leaves) - 0.3))
    ax.set(ylabel="temperature", xlabel=f"{len(leaves)} clusters", xticks=[])
    _plain_numbers(ax, most * margin / bottom)
    if len(leaves) <= _MOST_LABELS:
        names = [f"{leaf}\n{masses[leaf]:.0%}" if room > 20 else str(leaf) for leaf in leaves]
        ax.set_xticks(range(len(leaves)), names, fontsize=min(8.5, 0.65 * room))
        ax.set_xlabel("cluster, and its share" if room > 20 else "cluster")
    if not splits:
        ax.set_title("no cluster split", loc="left", color=GREY, fontsize="medium")
        ax.tick_params(axis="y", which="both", left=bool(stops), labelleft=bool(stops))
    canvas.note_failure(ax, np.asarray(clustering.status)[index])
    return ax


def _branches(
    splits: list[tuple], leaves: list[int], masses: np.ndarray, bottom: float, top: float
) -> tuple[list, np.ndarray]:
    """The lines and their masses, found by undoing the splits."""
    tips = {leaf: (float(x), bottom, np.nan_to_num(masses[leaf])) for x, leaf in enumerate(leaves)}
    lines, shares = [], []
    for child, parent, temperature in reversed(splits):
        halves = tips[parent], tips.pop(child)
        middle = (halves[0][0] + halves[1][0]) / 2
        height = np.clip(temperature, max(half[1] for half in halves), top)
        for x, start, mass in halves:
            lines.append([(x, start), (x, height), (middle, height)])
            shares.append(mass)
        tips[parent] = middle, height, halves[0][2] + halves[1][2]
    x, start, mass = tips[0]
    return [*lines, [(x, start), (x, top)]], np.array([*shares, mass])


def _plain_numbers(ax: Axes, span: float) -> None:
    ticker = require("matplotlib.ticker")
    ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 1000 else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(ticker.NullFormatter())
