"""Measures of tables and densities, and global fits."""

import jax
import numpy as np
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

from alphamp import divergences as dv
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import masses, normal, times

TABLES = (3, 17), (1009, 1511)


def _of_tables(rng, shape, measure, *rivals) -> Case:
    """The measure and SciPy's versions take two tables."""
    p, q = masses(rng, 2, *shape)
    other, variants = jax.device_put(q), [lambda p, f=f: f(p, q) for f in rivals]
    peers = {"SciPy": lambda: variants} if rivals else {}
    return Case(times(shape), lambda p: measure(p, other), p, peers)


@feature(*TABLES, TRACED, TRACED)
def entropy(rng, shape):
    rivals = lambda p, _: stats.entropy(p, axis=-1), lambda p, _: special.entr(p).sum(-1)
    return _of_tables(rng, shape, lambda p, _: dv.entropy(p), *rivals)


@feature(*TABLES, TRACED, TRACED)
def kl_divergence(rng, shape):
    rivals = lambda p, q: stats.entropy(p, q, axis=-1), lambda p, q: special.rel_entr(p, q).sum(-1)
    return _of_tables(rng, shape, dv.kl_divergence, *rivals)


@feature(*TABLES, TRACED)
def jensen_shannon(rng, shape):
    def rival(p, q):
        return jensenshannon(p, q, axis=-1) ** 2

    return _of_tables(rng, shape, dv.jensen_shannon_divergence, rival)


@feature(*TABLES, TRACED, "grad:large")
def alpha_divergence(rng, shape):
    return _of_tables(rng, shape, lambda p, q: dv.alpha_divergence(p, q, 0.3))


@feature(*TABLES, TRACED)
def four_other_divergences(rng, shape):
    named = dv.reverse_kl_divergence, dv.chi_square_divergence, dv.hellinger_distance
    return _of_tables(
        rng, shape, lambda p, q: [dv.renyi_divergence(p, q, 0.7), *(f(p, q) for f in named)]
    )


@feature(*TABLES, TRACED)
def three_joint_measures(rng, shape):
    measures = dv.mutual_information, dv.joint_entropy, dv.conditional_entropy
    return _of_tables(rng, shape, lambda p, _: [measure(p) for measure in measures])


def _covariance(rng, size: int) -> np.ndarray:
    return np.cov(normal(rng, size, 5 * size)).astype(np.float32)


@feature(3, 503, TRACED)
def between_gaussians(rng, size):
    p, cov = dv.Gaussian(normal(rng, size), _covariance(rng, size)), _covariance(rng, size)
    return Case(
        f"{size} dimensions",
        lambda mean: dv.alpha_divergence(p, dv.Gaussian(mean, cov), 0.3),
        normal(rng, size),
    )


@feature(1009, 300_007, TRACED)
def f_divergence(rng, samples):
    modes = [dv.Gaussian(normal(rng, 5), _covariance(rng, 5)) for _ in range(3)]
    p, key = dv.GaussianMixture(modes), jax.random.key(1)
    return Case(
        f"{samples:,} samples",
        lambda mean: dv.f_divergence(p, dv.Gaussian(mean, 2.0), 0.5, key, samples).value,
        normal(rng, 5),
    )


def _fit(rng, shape, fit) -> Case:
    """Of a Gaussian to the posterior of a logistic regression."""
    signed, start = jax.device_put(normal(rng, *shape)), dv.Gaussian(np.zeros(shape[1]), 1)

    def log_density(w):
        return jax.nn.log_sigmoid(signed @ w).sum() - w @ w / 2

    return Case(f"logistic, {times(shape)}", lambda _: fit(log_density, start).q.mean)


@feature((19, 1), (503, 3))
def global_fit(rng, shape):
    return _fit(rng, shape, lambda *problem: dv.fit(*problem, 0.5))


@feature((53, 3), (1009, 37))
def stochastic_fit(rng, shape):
    return _fit(rng, shape, lambda *problem: dv.stochastic_fit(*problem, 0, key=jax.random.key(1)))
