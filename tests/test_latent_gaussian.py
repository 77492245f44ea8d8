import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import alphamp as amp
from alphamp.gaussian import Clutter, Gaussian, Interval, LatentGaussian, Poisson, Probit
from tests.gaussian_oracles import VALUES, central_differences, tilted

X, Y = np.array(VALUES["probit"]["X"]), np.array(VALUES["probit"]["y"])


def clutter_model():
    return LatentGaussian(0, 100, Clutter(VALUES["clutter"]["y"]), np.ones((10, 1)))


@pytest.mark.parametrize("name", ["clutter", "probit"])
def test_reference_values_at_every_alpha(name, float64):
    model = clutter_model() if name == "clutter" else LatentGaussian(0, 1, Probit(Y), X)
    rows = VALUES[name]["power_ep"]
    found = amp.sweep(model, [row["alpha"] for row in rows])
    fields = {
        "mean": "mean",
        "cov": "cov",
        "log_z": "log_evidence",
        "site_precision": "site_precisions",
    }
    for field, key in fields.items():
        assert_allclose(getattr(found, field), [row[key] for row in rows], atol=1e-8)


def test_one_probit_site_at_any_alpha(compilations):
    model = LatentGaussian(np.zeros(1), np.eye(1), Probit([1]))
    found = amp.infer(model, np.float32(1))
    assert_allclose(
        [found.log_z, *found.mean, *found.variance], [-0.693147, 0.564190, 0.681690], atol=2e-6
    )
    compilations.clear()
    half = amp.infer(LatentGaussian(np.zeros(1), np.eye(1), Probit([-1])), np.float32(0.5))
    assert not compilations
    assert_allclose([*half.mean, *half.variance], [-0.563871, 0.678731], atol=2e-6)
    # With one site, the estimate is a bound on either side of alpha = 1.
    estimates = [amp.infer(model, np.float32(alpha)).log_z for alpha in (-1, 0, 0.5, 1, 2)]
    assert (np.diff(estimates) > 0).all()


def test_a_singular_process_is_the_regression_that_it_came_from():
    model, new = LatentGaussian(0, X @ X.T, Probit(Y)), np.array([[1, 4.0], [0, 0], [1, -1]])
    found, expected = amp.infer(model), VALUES["probit"]["power_ep"][0]
    mean, cov = np.array(expected["mean"]), np.array(expected["cov"])
    assert_allclose(found.log_z, expected["log_evidence"], atol=1e-5)
    assert_allclose(found.mean, X @ mean, atol=1e-5)
    assert_allclose(found.cov, X @ cov @ X.T, atol=1e-5)
    ahead = found.predict(cross_cov=new @ X.T, prior_variance=(new**2).sum(1))
    variance = np.diag(new @ cov @ new.T)
    assert_allclose([ahead.mean, ahead.variance], [new @ mean, variance], atol=1e-4)
    chances = special.log_ndtr(new @ mean / np.sqrt(1 + variance))
    assert_allclose(ahead.log_prob(Probit(1)), chances, atol=1e-5)
    assert amp.infer(model, init=found).steps == 0


@pytest.mark.parametrize(("sites", "size"), [(40, 5), (4, 9)])
def test_gaussian_noise_is_exact_and_so_is_its_gradient(sites, size):
    rng = np.random.default_rng(sites)
    root, design, new = (rng.normal(size=shape) for shape in ((size, 3), (sites, size), (2, size)))
    mean, cov, y = rng.normal(size=size), root @ root.T, rng.normal(size=sites)

    @jax.jit
    @lambda function: jax.grad(function, has_aux=True)
    def solved(cov):
        found = amp.infer(LatentGaussian(mean, cov, Gaussian(y, 0.5), design), 0.3)
        ahead = found.predict(new)
        return found.log_z, (
            found.log_z,
            found.mean,
            found.cov,
            found.variance,
            ahead.mean,
            ahead.variance,
        )

    total = design @ cov @ design.T + 0.5 * np.eye(sites)
    weights, gap = np.linalg.solve(total, design).T, y - design @ mean
    after, spread = mean + cov @ weights @ gap, cov - cov @ weights @ design @ cov
    log_z = stats.multivariate_normal.logpdf(gap, cov=total)
    expected = log_z, after, spread, np.diag(spread), new @ after, np.diag(new @ spread @ new.T)
    gradient, found = solved(cov)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, 1e-4, 1e-4)
    slope = (np.outer(weights @ gap, weights @ gap) - weights @ design) / 2
    assert_allclose(gradient, slope, 1e-3, 1e-3)


@pytest.mark.parametrize("solver", [amp.Converge(1e-12), amp.Unroll(4)], ids=["converge", "unroll"])
def test_gradients_match_differences_through_alpha_zero(solver, float64):
    t = np.array([-1, -1, 0.2, 0.9, 2])  # a duplicate makes the kernel singular

    def loss(p):
        if isinstance(solver, amp.Converge):
            cov = p[0] * jnp.exp(-p[1] * (t[:, None] - t) ** 2)
            model = LatentGaussian(p[2], cov, Probit(Y[:5]))
        else:
            model = LatentGaussian(p[2], p[0] / 20, Poisson([0, 1, 3, 2, 0, 7]), p[1] * X)
        found = amp.infer(model, p[3], solver=solver)
        return found.log_z + (found.latent.mean**2).sum() + found.cov[0, 1]

    point, both = np.array([2.0, 0.7, 0.3, 0.0]), jax.jit(jax.value_and_grad(loss))
    assert_allclose(both(point)[1], central_differences(lambda p: both(p)[0], point), 1e-5, 1e-7)


def test_a_large_process_reaches_the_fixed_point_in_a_few_factorisations(float64):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y, cov = (
        np.sign(x.prod(1) + 0.3 * rng.normal(size=300)),
        4 * np.exp(-((x[:, None] - x) ** 2).sum(2)),
    )
    found = amp.infer(LatentGaussian(0, cov, Probit(y)))
    assert found.steps <= 5
    precision, shift = np.asarray(found.site_precision), np.asarray(found.site_shift)
    spread = np.linalg.solve(np.eye(300) + cov * precision, cov)
    mean, variance = spread @ shift, np.diag(spread)
    assert_allclose([found.mean, found.variance], [mean, variance], atol=1e-9)
    for k in range(0, 300, 30):
        wider = 1 / (1 / variance[k] - precision[k])
        centre = wider * (mean[k] / variance[k] - shift[k])
        moments = tilted(lambda u, k=k: special.log_ndtr(y[k] * u), centre, wider, 1)[1:]
        assert_allclose(moments, [mean[k], variance[k]], atol=1e-8)


def test_an_improper_cavity_is_counted_and_survived():
    model, expected = clutter_model(), VALUES["clutter"]["power_ep"][0]
    blank = amp.infer(model, solver=amp.Unroll(0))
    # With the prior's 0.01, the marginal precision is 1, and the first site's is 2.
    precisions = jnp.zeros(10).at[:2].set(jnp.array([2, -1.01]))
    start = eqx.tree_at(
        lambda x: (x.site_precision, x.site_shift), blank, (precisions, 2 * precisions)
    )
    found = amp.infer(model, init=start)
    assert found.improper >= 1 and found.lowered == 0
    assert_allclose(found.log_z, expected["log_evidence"], atol=1e-4)


def test_each_member_of_a_batch_fails_alone():
    def solved(scale, link, alpha, lower):
        cov = scale * jnp.array([[1, link], [link, 1]])
        found = amp.infer(LatentGaussian(0, cov, Interval(lower * jnp.ones(2))), alpha, throw=False)
        return found.log_z, (found.status, found.log_z, found.mean[0], found.far_tails)

    members = [
        (1, 0, 1, 0),
        (1, 0, 1, 40),
        (1, 0, 0, 0),
        (1, 2, 1, 0),
        (1, 0, 1, np.nan),
        (0, 0, 1, 1),
    ]
    slopes, (status, log_z, mean, far_tails) = jax.jit(jax.vmap(jax.grad(solved, 1, has_aux=True)))(
        *np.float32(members).T
    )
    names = ["OK", "OK", "NO_SUPPORT", "INVALID_INPUT", "INVALID_INPUT", "IMPOSSIBLE_EVIDENCE"]
    assert [amp.Status(code).name for code in status.tolist()] == names
    assert_allclose(
        log_z, [*2 * special.log_ndtr([0, -40]), -np.inf, np.nan, np.nan, -np.inf], 1e-5
    )
    assert_allclose(mean[:2], stats.truncnorm.mean([0, 40], np.inf), 1e-5)
    assert far_tails[:2].tolist() == [0, 2]
    assert_allclose(slopes[0], 2 / np.pi, 1e-4)  # of log(1/4 + arcsin(link) / (2 pi))
    assert not slopes[2:].any()


def test_rounding_that_swamps_the_answer_is_an_error():
    with pytest.raises(amp.InferenceError, match="float64"):
        amp.infer(LatentGaussian(0, 1e6 * X @ X.T, Gaussian(Y, 1e-4)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda m: LatentGaussian(0, np.eye(3), Probit(Y)),
            ValueError,
            "6 observations, but x has 3",
        ),
        (
            lambda m: LatentGaussian(np.zeros(3), 1, Probit(Y), X),
            ValueError,
            "design has 2 columns",
        ),
        (lambda m: LatentGaussian(0, np.tri(6), Probit(Y)), ValueError, "symmetric"),
        (lambda m: LatentGaussian(0, 1, Y, X), TypeError, "such as Probit"),
        (lambda m: LatentGaussian(0, 1, Probit(np.ones(20_000))), ValueError, "beyond the limit"),
        (lambda m: amp.infer(m, np.ones(6)), ValueError, "'sites'"),
        (lambda m: amp.infer(m, temperature=2), ValueError, "no temperature"),
        (lambda m: amp.infer(m, family=amp.Mixture(2)), ValueError, "one family"),
        (lambda m: amp.infer(m, init=m), TypeError, "earlier LatentPosterior"),
        (lambda m: amp.exact(m), TypeError, "exact is for discrete"),
        (lambda m: amp.mean_field(m), TypeError, "alpha = 0 is variational"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(LatentGaussian(0, 1, Probit(Y), X))


def test_the_discrete_verbs_do_not_import_the_gaussian_code():
    code = "import sys, alphamp as a; a.infer, a.sweep; sys.exit('alphamp.gaussian' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
