"""Rate-distortion, the bottleneck and annealing."""

import numpy as np

import alphamp as amp
from alphamp import info
from benchmarks import information_peers as plain
from benchmarks.features import peers
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import blobs, masses, sheet, times

GAP = 1e-4
BETAS = np.geomspace(2, 40, 9)
JOINTS = (13, 5), (701, 23)
CLOUDS = (211, 2, 5), (20_011, 7, 11)  # points, features, clusters


def _source(rng, size: int, betas: np.ndarray, solve) -> Case:
    p_x, values = masses(rng, size, concentration=5), np.sort(rng.uniform(-3, 3, size))
    distortion = np.subtract.outer(values, values).astype(np.float32) ** 2

    def objective(distortion):
        found = solve(p_x, distortion, solver=amp.Converge(GAP))
        return found.rate, found.distortion

    def numpy(distortion):
        return plain.plain_rate_distortion(p_x, distortion, betas, GAP, np.float32)

    line = f"--distortion squared --betas {','.join(map(str, betas))}"
    return Case(
        f"{size} letters",
        objective,
        distortion,
        peers={"NumPy": lambda: [numpy]},
        agree=lambda ours, theirs: np.allclose(ours[0] + betas * ours[1], theirs, atol=10 * GAP),
        command=lambda: f"rate-distortion {sheet(np.c_[values, p_x])} {line}",
    )


@feature(11, 601, TRACED, "jit:small vmap:small grad:large")
def rate_distortion(rng, size):
    return _source(rng, size, np.array([5]), lambda *a, **k: info.rate_distortion(*a, 5.0, **k))


@feature(11, 307, f"{TRACED} command", "command:small")
def rate_distortion_curve(rng, size):
    return _source(rng, size, BETAS, lambda *a, **k: info.rate_distortion_curve(*a, BETAS, **k))


@feature((7, 5), (601, 503), TRACED)
def channel_capacity(rng, shape):
    channel = masses(rng, *shape, concentration=0.3)
    return Case(times(shape), lambda channel: info.channel_capacity(channel).capacity, channel)


def _joint(rng, shape, call) -> Case:
    table = masses(rng, *shape, concentration=0.5) * rng.uniform(50, 500, (shape[0], 1))
    table = np.ceil(table, dtype=np.float32)
    return Case(times(shape), call, table, command=lambda: f"bottleneck {sheet(table)}")


@feature(*JOINTS, TRACED, "grad:small")
def bottleneck(rng, shape):
    return _joint(rng, shape, lambda table: info.bottleneck(table, 7.0, clusters=11).relevance)


@feature(*JOINTS, f"{TRACED} command", "command:small")
def bottleneck_curve(rng, shape):
    return _joint(rng, shape, lambda p: info.bottleneck_curve(p, BETAS, clusters=11).relevance)


@feature(*JOINTS, "jit vmap")
def deterministic_bottleneck(rng, shape):
    return _joint(
        rng, shape, lambda p: info.deterministic_bottleneck(p, 7.0, clusters=11).relevance
    )


@feature(*JOINTS)
def agglomerative_bottleneck(rng, shape):
    case = _joint(rng, shape, lambda table: info.agglomerative_bottleneck(table).linkage[:, 2])
    case.peers = {"NumPy": lambda: [lambda p: plain.plain_agglomeration(np.float64(p)).cumsum()]}
    return case


@feature(*JOINTS, TRACED)
def critical_beta(rng, shape):
    return _joint(rng, shape, info.critical_beta)


@feature(1009, 1_000_003)
def count_pairs(rng, count):
    x, y = rng.integers(301, size=(2, count))
    return Case(f"{count:,} pairs", lambda _: info.count_pairs(x, y).counts)


def _cloud(rng, size, call) -> Case:
    """`call` takes the points, the number of clusters and the true labels."""
    points, labels = blobs(rng, *size)
    return Case(
        f"{times(size[:2])}, {size[2]} clusters",
        lambda points: call(points, size[2], labels),
        points,
        command=lambda: f"cluster {sheet(points)} -k {size[2]}",
    )


@feature(*CLOUDS, f"{TRACED} command", "command:small")
def anneal(rng, size):
    case = _cloud(rng, size, lambda points, k, _: info.anneal(points, k).distortion)
    case.peers = {"scikit-learn": lambda: peers.k_means(size[2])}
    case.agree = lambda ours, theirs: ours < 1.01 * theirs
    return case


@feature(*CLOUDS, "jit vmap")
def entropy_constrained_quantiser(rng, size):
    return _cloud(rng, size, lambda x, k, _: info.entropy_constrained_quantiser(x, k, 2.0).rate)


@feature(*CLOUDS, "jit vmap")
def noisy_channel_quantiser(rng, size):
    channel = 0.9 * np.eye(size[2]) + 0.1 * masses(rng, size[2], size[2])
    return _cloud(rng, size, lambda x, *_: info.noisy_channel_quantiser(x, channel).distortion)


@feature(CLOUDS[0], (3001, 3, 11), "jit vmap")
def continuous_rate_distortion(rng, size):
    def rates(points, clusters, _):
        return info.continuous_rate_distortion(points, BETAS / 40, clusters=clusters).rate

    return _cloud(rng, size, rates)


@feature(*CLOUDS, "jit vmap")
def tree_quantiser(rng, size):
    return _cloud(rng, size, lambda points, *_: info.tree_quantiser(points, 3).distortion)


@feature(*CLOUDS, "jit vmap")
def prototype_classifier(rng, size):
    return _cloud(rng, size, lambda x, k, y: info.prototype_classifier(x, y, classes=k).error)
