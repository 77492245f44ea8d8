"""Divergences and entropies against their definitions, in float64 NumPy."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from alphamp import divergences as dv
from alphamp.divergences import Gaussian

VALUES = json.loads(Path(__file__).with_name("divergence_values.json").read_text())
ALPHAS = np.array([-1, 0, 0.25, 0.5, 1, 2])
KEY = jax.random.key(0)
close = np.testing.assert_allclose


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def tables(seed, zeros=0.0):
    """Six pairs of four masses, over many orders of magnitude."""
    rng = np.random.default_rng(seed)
    masses = np.exp(4 * rng.normal(size=(2, 6, 4))) * (rng.random((2, 6, 4)) >= zeros)
    masses[..., 0] += 0.1
    return masses.astype(np.float32).astype(float)


def defined(p, q, alpha):
    if alpha in (0, 1):
        return special.kl_div(*((p, q) if alpha else (q, p))).sum(-1)
    with np.errstate(all="ignore"):
        tilted = np.where((p == 0) & (q == 0), 0, p**alpha * q ** (1 - alpha))
    return (alpha * p + (1 - alpha) * q - tilted).sum(-1) / (alpha * (1 - alpha))


@jax.jit
def with_slopes(p, q, alphas):
    return jax.vmap(jax.value_and_grad(dv.alpha_divergence, (0, 1, 2)))(p, q, alphas)


@pytest.mark.parametrize("wide", [False, True])
def test_reference_tables_and_their_slopes_in_alpha(wide):
    case = VALUES["discrete_unnormalised"]
    with jax.enable_x64(wide):
        value, slopes = with_slopes(np.tile(case["p"], (6, 1)), np.tile(case["q"], (6, 1)), ALPHAS)
    close(value, column(case["by_alpha"], "D"), atol=1e-12 if wide else 1e-6)
    close(slopes[2], column(case["by_alpha"], "dD_dalpha"), atol=1e-9 if wide else 3e-6)


@pytest.mark.parametrize("seed", range(8))
def test_tables_with_zeros_match_the_definition_and_have_finite_slopes(seed):
    p, q = tables(seed, zeros=0.25)
    value, slopes = with_slopes(p, q, ALPHAS)
    close(value, list(map(defined, p, q, ALPHAS)), rtol=2e-5)
    assert all(np.isfinite(slope).all() for slope in slopes)
    inside = (p > 0).all(-1) & (q > 0).all(-1) & (ALPHAS != 1)
    p, q, alpha = p[inside], q[inside], ALPHAS[inside, None]
    close(slopes[0][inside], (1 - (p / q) ** (alpha - 1)) / (1 - alpha), rtol=1e-4, atol=1e-5)


def test_close_tables_keep_their_digits():
    p = tables(0)[0]
    q = (p * (1 + 1e-4 * np.arange(4))).astype(np.float32).astype(float)
    close(with_slopes(p, q, ALPHAS)[0], ((p - q) ** 2 / (p + q)).sum(-1), rtol=1e-3)


@jax.jit
def named(p, q):
    return {
        "kl": dv.kl_divergence(p, q),
        "reverse": dv.reverse_kl_divergence(p, q),
        "hellinger": dv.hellinger_distance(p, q),
        "chi": dv.chi_square_divergence(p, q),
        "js": dv.jensen_shannon_divergence(p, q),
        "renyi": dv.renyi_divergence(p, q, 0.3),
    }


@pytest.mark.parametrize("seed", range(4))
def test_named_divergences_of_tables(seed):
    p, q = tables(seed, zeros=0.2)
    a, b, m = p / p.sum(-1, keepdims=True), q / q.sum(-1, keepdims=True), (p + q) / 2
    expected = {
        "kl": defined(p, q, 1),
        "reverse": defined(q, p, 1),
        "hellinger": np.linalg.norm(p**0.5 - q**0.5, axis=-1) / 2**0.5,
        "chi": 2 * defined(p, q, 2),
        "js": (defined(p, m, 1) + defined(q, m, 1)) / 2,
        "renyi": np.log((a**0.3 * b**0.7).sum(-1)) / -0.7,
    }
    for name, value in named(p, q).items():
        close(value, expected[name], rtol=3e-5, err_msg=name)
    assert not np.any(list(named(p, p).values()))


def test_renyi_near_its_limits():
    orders = np.array([1 + 1e-13, 2, 0, 1000, np.inf])
    expected = [0.736966 * np.log(2), np.log(25 / 9), 0, np.log(5) - np.log(2) / 999, np.log(5)]
    close(dv.renyi_divergence([0.5, 0.5], [0.9, 0.1], orders), expected, atol=1e-6)
    close(dv.renyi_divergence([7.0, 0], [1.0, 3], orders), np.log(4), rtol=1e-6)
    close(dv.renyi_divergence([1.0, 3], [7.0, 0], orders), [np.inf, np.inf, 0, np.inf, np.inf])
    slope = jax.jit(jax.grad(dv.renyi_divergence, 2))(np.ones(2), np.array([0.9, 0.1]), 1.0)
    close(slope, np.log(9) ** 2 / 8, rtol=1e-5)  # half the variance of the log ratio


def test_masses_too_small_for_float32_are_kept():
    expected = 0.5 * np.log(0.25e200)
    close(dv.kl_divergence([0.5, 0.5], [1e-200, 1]), expected, rtol=1e-6)
    close(dv.kl_divergence(np.log([0.5, 0.5]), np.log([1e-200, 1]), log=True), expected, rtol=1e-6)


def test_entropies_of_counts():
    counts = np.array([[4, 1, 0], [0, 0, 0], [2, 7, 3]])
    both, rows, columns = map(stats.entropy, (counts.ravel(), counts.sum(1), counts.sum(0)))

    def measures(table):
        conditional = dv.conditional_entropy(table), dv.conditional_entropy(table, 1)
        whole = dv.entropy(table.ravel()), dv.joint_entropy(table)
        return jnp.stack([*whole, *conditional, dv.mutual_information(table)])

    values, slopes = jax.jit(lambda t: (measures(t), jax.jacrev(measures)(t)))(1.0 * counts)
    close(values, [both, both, both - rows, both - columns, rows + columns - both], rtol=1e-5)
    assert np.isfinite(slopes).all()
    close(slopes[0, 0, 0], (-np.log(4 / 17) - both) / 17, rtol=1e-4)


def test_entropies_of_a_gaussian():
    root = np.random.default_rng(0).normal(size=(4, 6))
    cov = root @ root.T

    def of(*axes):
        return stats.multivariate_normal(cov=cov[np.ix_(axes, axes)]).entropy()

    joint = Gaussian(np.zeros(4), cov)
    close(dv.entropy(joint), of(0, 1, 2, 3), rtol=1e-5)
    close(dv.conditional_entropy(joint, [1, 3]), of(0, 1, 2, 3) - of(1, 3), rtol=1e-5)
    close(dv.mutual_information(joint, [1, 3]), of(0, 2) + of(1, 3) - of(0, 1, 2, 3), rtol=1e-5)


@pytest.mark.parametrize("wide", [False, True])
def test_reference_gaussians(wide):
    case, rows = VALUES["gaussian_2d"], VALUES["gaussian_1d"]
    with jax.enable_x64(wide):
        p, q = Gaussian(case["mean_p"], case["cov_p"]), Gaussian(case["mean_q"], case["cov_q"])
        full = dv.alpha_divergence(p, q, column(case["by_alpha"], "alpha"))
        alphas = column(rows[:6], "alpha")
        scalar = [
            dv.alpha_divergence(Gaussian(0, 1), Gaussian(*q), alphas) for q in [(0, 4), (1, 1)]
        ]
    close(full, column(case["by_alpha"], "D"), rtol=1e-11 if wide else 1e-5)
    close(np.ravel(scalar), column(rows, "D"), rtol=1e-11 if wide else 1e-5)


def test_gaussian_slopes_in_alpha_and_curvature_where_eigenvalues_repeat():
    p, q = Gaussian([0.0, 1], [[2, 1], [1, 2]]), Gaussian([1.0, 0], [3, 1])
    slopes = jax.jit(jax.vmap(jax.grad(dv.alpha_divergence, 2), (None, None, 0)))
    change = np.linalg.inv(p.cov) - np.diag(1 / q.cov)
    pull = np.linalg.solve(p.cov, p.mean) - q.mean / q.cov
    expected = []
    for g, cov, sign, kl in ((q, np.diag(q.cov), 1, (q, p)), (p, p.cov, -1, (p, q))):
        offset, kl = pull - change @ g.mean, float(dv.kl_divergence(*kl))
        variance = np.trace(change @ cov @ change @ cov) / 2 + offset @ cov @ offset
        expected.append(sign * (kl - (variance + kl**2) / 2))
    close(slopes(p, q, np.array([0.0, 1])), expected, rtol=1e-4)

    def apart(r):
        moved = Gaussian(jnp.array([r, 0]), jnp.array([[1, r], [r, 1]]))
        return dv.jensen_shannon_divergence(Gaussian(np.zeros(2), np.eye(2)), moved)

    close(jax.jit(jax.jacfwd(jax.jacfwd(apart)))(0.0), 2 / 4, rtol=1e-5)  # Fisher information / 4


@pytest.mark.parametrize(("mean", "sd"), [(0.01, 1), (1, 2), (0, 100), (30, 0.5)])
def test_jensen_shannon_of_gaussians(mean, sd):
    x = np.sinh(np.linspace(-8, 8, 200_001))
    p, q = stats.norm.pdf(x), stats.norm.pdf(x, mean, sd)
    p, q = (np.where(density < 1e-200, 0, density) for density in (p, q))
    terms = special.kl_div(p, (p + q) / 2) + special.kl_div(q, (p + q) / 2)
    found = dv.jensen_shannon_divergence(Gaussian(0, 1), Gaussian(mean, sd**2))
    close(found, integrate.simpson(terms, x) / 2, rtol=1e-4)


def test_a_gaussian_draws_from_its_density():
    mean, cov = np.array([1.0, -2]), np.array([[2, 1], [1, 3]])
    x = np.asarray(Gaussian(mean, cov).sample(KEY, 20_000))
    close(np.cov(x.T), cov, atol=0.1)
    close(Gaussian(mean, cov).log_prob(x), stats.multivariate_normal(mean, cov).logpdf(x), 1e-5)


def test_monte_carlo_agrees_with_the_closed_forms_and_knows_its_error():
    p, q, orders = Gaussian(0, 1), Gaussian(0, 4), np.array([-0.25, 0, 0.3, 0.5, 1, 2])
    keys = jax.random.split(KEY, 200)
    found = jax.jit(jax.vmap(lambda key: dv.f_divergence(p, q, orders, key, 1000)))(keys)
    scores = np.asarray((found.value - dv.alpha_divergence(p, q, orders)) / found.standard_error)
    assert np.abs(scores.mean(0)[1:]).max() < 0.3
    close(scores.std(0)[1:], 1, atol=0.2)


def test_monte_carlo_gradients_are_reparameterised_or_scored():
    dist = pytest.importorskip("numpyro.distributions")

    def estimate(numbers):
        normals = dist.Normal(numbers[0], 1), dist.Normal(0, 2)
        coins = dist.Bernoulli(numbers[1]), dist.Bernoulli(0.6)
        sampled = (dv.f_divergence(*pair, "kl", KEY, 40_000).value for pair in (normals, coins))
        return sum(sampled), dv.kl_divergence(*normals)

    slopes, closed = jax.jit(jax.grad(estimate, has_aux=True))(np.array([1.0, 0.3]))
    close(slopes, [1 / 4, special.logit(0.3) - special.logit(0.6)], atol=0.02)
    close(closed, np.log(2) - 1 / 4, rtol=1e-6)
    narrow, wide = dist.Uniform(0, 1), dist.Uniform(0, 2)
    found = dv.f_divergence(narrow, wide, np.array([0.0, 1]), KEY)
    close(found.value, [np.inf, np.log(2)], atol=0.02)
    with pytest.raises(TypeError, match="Cauchy"):
        dv.kl_divergence(dist.Cauchy(0, 1), Gaussian(0, 1))


def test_monte_carlo_takes_any_object_and_any_f():
    class Shifted:
        mean = 0.0

        def log_prob(self, x):
            return stats.norm.logpdf(x, self.mean)

        def sample(self, seed, sample_shape):
            return np.random.default_rng(0).normal(self.mean, size=sample_shape)

    q = Shifted()
    for q.mean in (0.5, 1.0):
        found = dv.f_divergence(lambda x: -x * x / 2 - 0.9189385, q, lambda t: t * jnp.log(t), KEY)
        assert abs(found.value - q.mean**2 / 2) < 4 * found.standard_error < 0.2


def test_a_repeated_call_compiles_nothing(compilations):
    for shift in (0.0, 1.0):
        compilations.clear()
        dv.kl_divergence([1 + shift, 2], [3, 4])
        dv.alpha_divergence(Gaussian(shift, 1), Gaussian(0, 2 + shift), ALPHAS + shift)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dv.kl_divergence([1, -1], [1, 1]), r"p\[1\] is -1"),
        (lambda: dv.kl_divergence([1, 1], [np.nan, 1]), r"q\[0\] is nan"),
        (lambda: dv.kl_divergence([1, 1], [1, 1, 1]), "p has 2 masses"),
        (lambda: dv.kl_divergence([1, 1], Gaussian(0, 1)), "one of each"),
        (lambda: dv.kl_divergence(["a"], [1]), "real numbers"),
        (lambda: dv.alpha_divergence([1], [1], np.nan), "alpha must be finite"),
        (lambda: dv.alpha_divergence(np.ones((2, 3)), np.ones(3), ALPHAS), "broadcast"),
        (lambda: dv.entropy([0, 0]), "no mass"),
        (lambda: dv.mutual_information([1, 2]), "last two axes"),
        (lambda: dv.mutual_information(Gaussian([0, 0], 1), 2), "variables 0 to 1"),
        (lambda: Gaussian([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: Gaussian([0, 0], [[1, 0], [1, 2]]), "symmetric"),
        (lambda: Gaussian(0, -1), "above 0"),
        (lambda: Gaussian(np.zeros((2, 2)), 1), "vmap"),
        (lambda: dv.f_divergence(Gaussian(0, 1), Gaussian(0, 1), "k", KEY), "one of"),
        (lambda: dv.f_divergence(Gaussian(0, 1), Gaussian(0, 1), "kl", 0), "JAX key"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
