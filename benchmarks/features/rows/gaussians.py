"""Expectation propagation and Gaussian graphs."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg, spsolve
from scipy.spatial.distance import cdist

import alphamp as amp
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import normal, times


@feature(53, 701, TRACED, "jit:small grad:large")
def gp_probit(rng, count):
    x = normal(rng, count, 3)
    y = np.sign(np.sin(2 * x[:, 0]) + x[:, 1] + 0.4 * normal(rng, count))
    return Case(
        f"{count} points",
        lambda cov: amp.infer(amp.LatentGaussian(0, cov, amp.Probit(y))).log_z,
        3 * np.exp(-cdist(x, x, "sqeuclidean") / 3).astype(np.float32),
    )


@feature((97, 5), (20_011, 41), TRACED, "vmap:small")
def logistic_regression(rng, shape):
    design = normal(rng, *shape) / np.float32(shape[1] ** 0.5)
    likelihood = amp.Logistic(np.sign(design @ normal(rng, shape[1]) + rng.logistic(size=shape[0])))
    return Case(
        times(shape),
        lambda design: amp.infer(amp.LatentGaussian(0, 1, likelihood, design)).mean,
        design,
    )


@feature((211, 23), (150_001, 7001))
def true_skill(rng, size):
    count, players = size
    skills, first = normal(rng, players), rng.integers(players, size=count)
    pairs = np.c_[first, (first + rng.integers(1, players, size=count)) % players]
    wins = skills[pairs] @ [1, -1] + normal(rng, count) > 0
    games = np.where(wins[:, None], pairs, pairs[:, ::-1])

    def rate(_):
        model = amp.TrueSkill(games)
        return model.ratings(amp.infer(model))

    return Case(f"{count:,} games", rate)


@feature((13, 11), (311, 293), TRACED)
def gaussian_field(rng, shape):
    edges, size = amp.grid_edges(shape), shape[0] * shape[1]
    upper = sparse.coo_array((rng.uniform(-1, 1, len(edges)), edges.T), (size, size))
    precision = (upper + upper.T + 4 * sparse.eye_array(size)).tocsr()
    solvers = [lambda b: cg(precision, b, rtol=1e-5)[0]]
    solvers += [lambda b: spsolve(precision, b)] * (size < 1000)
    return Case(
        f"{times(shape)} grid",
        lambda shift: amp.infer(amp.gaussian_field(precision, shift)).mean,
        normal(rng, size),
        peers={"SciPy, means only": lambda: solvers},
    )


@feature(53, 30_011, TRACED)
def gaussian_graph(rng, size):
    order = rng.permutation(size)
    pairs, triples = (np.lib.stride_tricks.sliding_window_view(order, k)[::2] for k in (2, 3))
    factors = {
        "sum": amp.Linear(triples, [1, 1, -1], variance=0.5),
        "order": amp.GreaterThan(pairs, variance=1.0),
    }
    return Case(
        f"{size:,} variables",
        lambda mean: amp.infer(amp.GaussianGraph(mean, np.ones(size), factors)).mean,
        normal(rng, size),
    )
