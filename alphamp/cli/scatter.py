"""The picture of `alphamp cluster`: the points by cluster, beside the tree of splits."""

from typing import Any, NamedTuple

import numpy as np

from alphamp.extras import require
from alphamp.info import Clustering

_MOST_NUMBERED = 40
_MOST_VECTORS = 10_000  # more dots than this make a heavy PDF or SVG


class Scatter(NamedTuple):
    points: np.ndarray
    centres: np.ndarray
    labels: np.ndarray
    spread: np.ndarray  # what each feature was divided by
    names: list[str]

    def in_a_plane(self) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The points, the centres, and the names of the two axes."""
        points, centres, labels, spread, names = self
        if len(names) == 1:
            return np.c_[points, labels], np.c_[centres, range(len(centres))], [*names, "cluster"]
        if len(names) == 2:
            return points, centres, names
        mean = points.mean(axis=0)
        points, centres = (points - mean) / spread, (centres - mean) / spread
        directions = np.linalg.svd(points, full_matrices=len(points) < 2)[2][:2].T
        names = ["first principal component", "second principal component"]
        return points @ directions, centres @ directions, names


def draw_clusters(scatter: Scatter, found: Clustering, plot: Any) -> Any:
    points, centres, names = scatter.in_a_plane()
    _, (ax, tree) = require("matplotlib.pyplot").subplots(
        1, 2, figsize=(10, 4.2), width_ratios=[1.3, 1], layout="constrained"
    )
    colours = [f"C{label % 10}" for label in scatter.labels.tolist()]
    style = {"s": np.clip(6000 / len(points), 2, 30), "rasterized": len(points) > _MOST_VECTORS}
    ax.scatter(*points.T, c=colours, linewidths=0, alpha=0.8, **style)
    for k, centre in enumerate(centres if len(centres) <= _MOST_NUMBERED else ()):
        box = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": f"C{k % 10}", "alpha": 0.9}
        ax.text(*centre, k, ha="center", va="center", fontsize="small", bbox=box)
    ax.set_xlabel(plot.canvas.short(names[0], 48), **plot.canvas.PLAIN)
    ax.set_ylabel(plot.canvas.short(names[1], 48), **plot.canvas.PLAIN)
    if len(scatter.names) == 1:
        plot.canvas.whole_ticks(ax.yaxis)
    plot.annealing_tree(found, ax=tree)
    for side in (ax, tree):
        side.spines[["top", "right"]].set_visible(False)
    return ax
