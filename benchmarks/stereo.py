"""Stereo matching on Tsukuba, beside PyMaxflow's alpha-expansion."""

from pathlib import Path

import numpy as np

import alphamp as amp
from benchmarks.timing import best_seconds, seconds

CAP = 1.7


def tsukuba(data: Path, labels: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns, labels) data costs, and the true disparities, with 0 for unknown."""
    from skimage.io import imread

    left, right, truth = (
        np.atleast_3d(imread(data / "stereo" / f"tsukuba_{name}.png"))
        for name in ("imL", "imR", "truedispL")
    )
    left, right = (image[..., :3] @ [0.299, 0.587, 0.114] for image in (left, right))
    columns = np.maximum(np.arange(left.shape[1])[:, None] - np.arange(labels), 0)
    return 0.07 * np.minimum(np.abs(left[..., None] - right[:, columns]), 15), truth[..., 0] / 16


def model(costs: np.ndarray) -> amp.FactorGraph:
    return amp.grid(-costs, amp.TruncatedLinear, 1.0, CAP)


def energy(costs: np.ndarray, labels: np.ndarray) -> float:
    jumps = sum(np.minimum(np.abs(np.diff(labels, axis=axis)), CAP).sum() for axis in (0, 1))
    return np.take_along_axis(costs, labels[..., None], 2).sum() + jumps


def bad_share(labels: np.ndarray, truth: np.ndarray) -> float:
    return (np.abs(labels - truth) > 1)[truth > 0].mean()


def report(data: Path) -> None:
    from maxflow.fastmin import aexpansion_grid

    costs, truth = tsukuba(data)
    jumps = np.minimum(np.abs(np.arange(16)[:, None] - np.arange(16)), CAP)
    runs = {
        "PyMaxflow": lambda: aexpansion_grid(costs, jumps),
        "`most_probable`": lambda: amp.most_probable(model(costs)).assignment,
    }
    print("| method | first call | again | energy | off by more than 1 |\n|---|---|---|---|---|")
    for name, run in runs.items():
        found = []
        first, again = (seconds(lambda: found.append(np.asarray(run()))) for _ in range(2))  # noqa: B023
        quality = f"{energy(costs, found[0]):,.0f} | {bad_share(found[0], truth):.1%}"
        print(f"| {name} | {first:.2f} s | {again:.2f} s | {quality} |")

    print(
        "\n| labels | 12 sweeps of `most_probable` | 5 steps of `infer`, a quarter of the image |"
    )
    print("|---|---|---|")
    for labels in (16, 160):
        costs = tsukuba(data, labels)[0]
        whole, part = model(costs), model(costs[::2, ::2])
        search = best_seconds(lambda g=whole: amp.most_probable(g, max_steps=12).assignment)
        passing = best_seconds(lambda g=part: amp.infer(g, solver=amp.Unroll(5)).marginals)
        print(f"| {labels} | {search:.2f} s | {passing:.3f} s |")
