"""Tilted moments in float32, from narrow cavities to wide ones and far tails."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from alphamp.gaussian import (
    Clutter,
    Gaussian,
    Interval,
    Logistic,
    LogProb,
    Poisson,
    Probit,
    StudentT,
)
from alphamp.numerics.truncation import between
from tests.gaussian_oracles import tilted


def noisy_window(u):
    near, far = (special.log_ndtr((end - abs(u - 0.5)) / 0.5) for end in (1.5, -1.5))
    return near + np.log1p(-np.exp(far - near))


def clutter(u):
    return np.logaddexp(stats.norm.logpdf(5, u), stats.norm.logpdf(5, 0, 10**0.5)) - np.log(2)


CASES = {
    "gaussian": (Gaussian(1, 0.3), lambda u: stats.norm.logpdf(1, u, 0.3**0.5), 1),
    "probit": (Probit(-1), lambda u: special.log_ndtr(-u), 0),
    "logistic": (Logistic(1), special.log_expit, 0),
    "poisson": (
        Poisson(5000, 2),
        lambda u: stats.poisson.logpmf(5000, 2 * np.exp(u.clip(-99, 40))),
        7.8,
    ),
    "student": (StudentT(1, 3, 0.5), lambda u: stats.t.logpdf(1, 3, u, 0.5), 1),
    "clutter": (Clutter(5), clutter, 5),
    "noisy interval": (Interval(-1, 2, 0.25), noisy_window, 2),
    "hard interval": (Interval(1), lambda u: np.where(u > 1, 0, -np.inf), 1),
    "kink": (LogProb(lambda u, y: -3 * abs(u - y), 1), lambda u: -3 * abs(u - 1), 1),
    "step": (LogProb(lambda u: jnp.log(u > 1)), lambda u: np.where(u > 1, 0, -np.inf), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_tilted_moments_match_a_fine_grid(name):
    likelihood, log_prob, landmark = CASES[name]
    cavities = [(-12, 2), (0.8, 0.05), (3, 1), (9, 900)]
    cases = np.array([(*cavity, alpha) for cavity, alpha in itertools.product(cavities, (0.3, 1))])
    mean, variance, alpha = cases.T.astype(np.float32)
    expected = np.array([tilted(log_prob, *case, landmark) for case in cases]).T

    @jax.jit
    def tilt(mean, variance, alpha):
        return likelihood.tilt(mean, variance, alpha, likelihood.located(mean, variance + 4))

    found = [(tilt(mean, variance, alpha), alpha > 0)]
    if name in ("gaussian", "probit", "clutter", "noisy interval"):  # closed forms
        found.append((tilt(mean, variance, None), alpha == 1))
    for moments, rows in found:
        shift = (mean + alpha * variance * moments.slope - expected[1]) / expected[2] ** 0.5
        np.testing.assert_allclose(moments.log_mean[rows], expected[0, rows], 1e-4, 1e-4)
        np.testing.assert_allclose(shift[rows], 0, atol=3e-3)
        np.testing.assert_allclose((variance * moments.shrink)[rows], expected[2, rows], 3e-3)
        loss = alpha * variance * moments.curvature
        np.testing.assert_allclose(loss[rows], 1 - (expected[2] / variance)[rows], 1e-3, 1e-3)


def test_many_sites_take_the_cheaper_rule_only_where_it_is_accurate():
    mean, variance = np.linspace(-3, 3, 2100, dtype=np.float32), np.full(2100, 0.2, np.float32)
    variance[-1] = 400
    likelihood = Logistic(np.ones(2100))
    found = likelihood.tilt(mean, variance, None, likelihood.located(mean, variance))
    for k in (0, 1000, 2098, 2099):
        log_mean, _, spread = tilted(special.log_expit, mean[k], variance[k], 1)
        moments = [found.log_mean[k], variance[k] * found.shrink[k]]
        np.testing.assert_allclose(moments, [log_mean, spread], 2e-5)


def test_truncated_moments_keep_their_digits_in_far_tails_and_narrow_windows():
    lower, width = np.array(list(itertools.product([-60, -1, 0.5, 2.6, 300], [2**-10, 1, 50]))).T
    found = between(*map(np.float32, (lower, lower + width, width)))
    for k, (start, stop) in enumerate(zip(lower, lower + width, strict=True)):
        peak = np.clip(0, start, stop)
        reach = 30 / max(abs(peak), 3)
        edges = np.linspace(max(start, peak - reach), min(stop, peak + reach), 20_001)
        z = (edges[1:] + edges[:-1]) / 2
        logs = stats.norm.logpdf(z) + np.log(np.diff(edges))
        p = special.softmax(logs)
        expected = special.logsumexp(logs), p @ z, p @ (z - p @ z) ** 2
        np.testing.assert_allclose([x[k] for x in found[:3]], expected, 3e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Probit([1, 0]), r"2 \* y - 1.*entry 1"),
        (lambda: Logistic(np.ones((3, 1))), "Flatten a column"),
        (lambda: Poisson([-1]), "at least 0"),
        (lambda: Gaussian([np.nan]), "y must be finite"),
        (lambda: StudentT([0, 1], scale=[1, 1, 1]), "one value a site"),
        (lambda: Clutter(0, weight=2), "from 0 to 1"),
        (lambda: Interval(1, 1), "lower must be below upper"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
