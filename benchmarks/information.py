"""Rate-distortion, the bottleneck and annealing, beside NumPy, embo, dit and k-means++."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.io

import alphamp as amp
from alphamp import info
from benchmarks import information_peers as peers
from benchmarks.timing import best_seconds, seconds

BOTTLENECK_BETAS, GAUSSIAN_BETAS = np.geomspace(1.5, 100, 32), np.geomspace(0.6, 50, 32)
GAP = 1e-4
BLOB_SIZES = (1000, 500, 200, 100, 50, 30, 20, 10)


def newsgroups(data: Path) -> np.ndarray:
    """How many training documents of each group hold each word."""
    arrays = scipy.io.loadmat(data / "bottleneck" / "20news_w1000.mat")
    return (arrays["trainW"].T @ arrays["trainC"]).toarray()


def timed(call: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    """A peer's objectives and its time; a quick one gets more tries."""
    found = []
    taken = seconds(lambda: found.append(call()))
    return found[0], taken if taken > 1 else min(taken, best_seconds(call))


def compared(tasks: dict[str, Callable], rivals: dict[str, Callable]) -> Iterator[str]:
    """Each callable returns objectives, of which lower is better."""
    theirs = {name: timed(call) for name, call in rivals.items()}
    for task, call in tasks.items():
        first, ours = seconds(call), best_seconds(call)
        for name, (objectives, taken) in theirs.items():
            excess = call() - objectives
            yield (
                f"| {task} | {ours:.3f} | {first:.1f} | {name} | {taken:.2f} | {taken / ours:.1f}x "
                f"| {excess.mean():+.1e} | {excess.max():+.1e} |"
            )


def bottleneck_rows(table: np.ndarray) -> Iterator[str]:
    def ours(table: np.ndarray, clusters: int | None, **options) -> Callable:
        curve = info.bottleneck_curve
        return lambda: np.asarray(
            curve(table, BOTTLENECK_BETAS, clusters=clusters, **options).objective
        )

    def plain(dtype) -> Callable:
        return lambda: peers.plain_bottleneck(table, BOTTLENECK_BETAS, 64, dtype)

    yield from compared(
        {
            "bottleneck curve, 1000x20": ours(table, 64),
            "the same, `tol=1e-3`": ours(table, 64, solver=amp.Converge(1e-3)),
        },
        {"NumPy, float64": plain(np.float64), "NumPy, float32": plain(np.float32)},
    )
    common = table[np.argsort(-table.sum(1))[:100]] + 0.5  # embo's divergences need no zeros
    yield from compared(
        {"bottleneck curve, 100x20": ours(common, None)},
        {"embo": lambda: peers.embo_bottleneck(common, BOTTLENECK_BETAS)},
    )
    yield from compared(
        {"agglomerative, 1000x20": lambda: info.agglomerative_bottleneck(table).linkage[:, 2]},
        {"NumPy, float64": lambda: peers.plain_agglomeration(table).cumsum()},
    )


def gaussian_rows(size: int, rivals: dict[str, Callable]) -> Iterator[str]:
    grid = np.linspace(-5, 5, size)
    p_x, distortion = np.exp(-(grid**2) / 2), (grid[:, None] - grid) ** 2
    arguments = p_x / p_x.sum(), distortion, GAUSSIAN_BETAS

    def ours() -> np.ndarray:
        curve = info.rate_distortion_curve(*arguments, solver=amp.Converge(GAP))
        return np.asarray(curve.rate) + GAUSSIAN_BETAS * np.asarray(curve.distortion)

    bound = {name: lambda call=call: call(*arguments) for name, call in rivals.items()}
    return compared({f"R(D), {size}-point Gaussian": ours}, bound)


def rate_distortion_rows() -> Iterator[str]:
    def plain(dtype) -> Callable:
        return lambda *arguments: peers.plain_rate_distortion(*arguments, GAP, dtype)

    rivals = {"NumPy, float64": plain(np.float64), "NumPy, float32": plain(np.float32)}
    yield from gaussian_rows(512, rivals)
    yield from gaussian_rows(128, {"dit": peers.dit_rate_distortion})


def clustering_row(name: str, points: np.ndarray, clusters: int) -> str:
    from sklearn.cluster import KMeans

    kmeans = KMeans(clusters, n_init=10, random_state=0)
    first = seconds(lambda: info.anneal(points, clusters))
    ours = best_seconds(lambda: info.anneal(points, clusters))
    theirs = best_seconds(lambda: kmeans.fit(points).inertia_)
    ratio = info.anneal(points, clusters).distortion * len(points) / kmeans.inertia_
    return f"| {name} | {clusters} | {ratio:.4f} | {ours:.3f} | {first:.1f} | {theirs:.3f} |"


def clustering_rows() -> Iterator[str]:
    from sklearn.datasets import load_digits, make_blobs

    for clusters in (10, 30):
        yield clustering_row("digits", load_digits().data, clusters)
    for seed in range(3):
        widths = np.random.default_rng(seed).uniform(0.2, 2.5, len(BLOB_SIZES))
        points = make_blobs(BLOB_SIZES, cluster_std=widths, random_state=seed)[0]
        yield clustering_row(f"unequal blobs, seed {seed}", points, len(BLOB_SIZES))


def colour_line(data: Path) -> str:
    source = np.load(data / "bottleneck" / "color_naming.npz")
    table, betas = source["pM"][:, None] * source["pU_M"], 1 + np.geomspace(0.01, 20, 32)
    curve = info.bottleneck_curve(table, betas, clusters=64)
    complexity, relevance = np.asarray(curve.complexity), np.asarray(curve.relevance)
    slopes = np.diff(relevance) / np.diff(complexity)
    is_concave = (np.diff(complexity) > 0).all() and (np.diff(slopes) < 0).all() and slopes[-1] > 0
    taken = best_seconds(lambda: info.bottleneck_curve(table, betas, clusters=64))
    return f"Colour naming, 330x330, 32 betas: {taken:.2f} s; concave and rising: {is_concave}."


def report(data: Path) -> None:
    print(
        "| task | alphamp, s | first call, s | peer | its time, s | speed-up "
        "| objective minus the peer's: mean | worst |\n|---|--:|--:|---|--:|--:|--:|--:|"
    )
    for rows in (bottleneck_rows(newsgroups(data)), rate_distortion_rows()):
        for row in rows:
            print(row, flush=True)
    print(f"\n{colour_line(data)}")


def report_annealing() -> None:
    print(
        "| points | clusters | distortion over k-means++'s | anneal, s | first call, s "
        "| ten k-means++, s |\n|---|--:|--:|--:|--:|--:|"
    )
    for row in clustering_rows():
        print(row, flush=True)
