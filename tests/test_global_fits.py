"""Global fits against quadrature, enumeration and closed forms.

Each target is a function of arrays, so that its cases share one compiled fit.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import alphamp as amp
from alphamp import divergences as dv
from alphamp.divergences import Factorised, Gaussian, GaussianMixture
from tests.test_divergences import KEY, VALUES, close, column

ROWS = VALUES["gaussian_fit_to_mixture"]["by_alpha"]


def two_modes(x):
    return jnp.logaddexp(np.log(0.6) + norm.logpdf(x, -2, 0.6), np.log(1.4) + norm.logpdf(x, 2))


def line(centre=0.0, scale=1.0, freedom=0.0, lowest=-np.inf):
    """The two modes, or with `freedom` Student's t; cut off below `lowest`."""
    numbers = np.array([centre, scale, freedom, lowest])

    def log_density(x):
        centre, scale, freedom, lowest = jnp.asarray(numbers)
        z = (x - centre) / scale
        student = -(freedom + 1) / 2 * jnp.log1p(z * z / jnp.maximum(freedom, 1))
        return jnp.where(z < lowest, -jnp.inf, jnp.where(freedom > 0, student, two_modes(z)))

    return log_density


def start_of(row):
    return Gaussian(2, 1 if row["alpha"] <= 0 else 4)


def summary(fit):
    return np.array([fit.q.mean, np.square(fit.q.scale), np.exp(fit.log_mass)])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["alpha"])
def test_a_gaussian_goes_from_one_mode_to_both(row):
    expected = [row["mean"], row["var"], row["mass"]]
    close(summary(dv.fit(line(), start_of(row), row["alpha"])), expected, atol=5e-5)
    sampled = dv.stochastic_fit(line(), start_of(row), row["alpha"], key=KEY)
    close(summary(sampled), expected, rtol=0.04)
    assert abs(sampled.log_mass - np.log(row["mass"])) < 4 * sampled.standard_error < 0.06


def test_float64_values_and_derivatives(float64):
    def fitted(alpha, shift, start):
        found = dv.fit(lambda x: two_modes(x - shift), start, alpha, throw=False)
        return jnp.stack([found.q.mean, found.q.variance, found.mass])

    @jax.jit
    def with_slopes(alpha, start):
        values, pull_back = jax.vjp(lambda *numbers: fitted(*numbers, start), alpha, 0.0)
        return values, pull_back(jnp.array([1.0, 2, 3]))

    for row in ROWS:
        alpha, start = float(row["alpha"]), start_of(row)
        values, (by_alpha, by_shift) = with_slopes(alpha, start)
        close(values, [row["mean"], row["var"], row["mass"]], atol=1e-8)
        above, below = (np.asarray(with_slopes(alpha + h, start)[0]) for h in (1e-3, -1e-3))
        close(by_alpha, (above - below) @ [1, 2, 3] / 2e-3, rtol=1e-3)
        close(by_shift, 1, rtol=1e-6)


@pytest.mark.parametrize(("centre", "scale"), [(3e3, 1), (0, 1e-6), (-1e6, 1e5), (40, 0.01)])
def test_far_and_badly_scaled_targets(centre, scale):
    fit = dv.fit(line(centre, scale), Gaussian(0, 1))
    moments = (fit.q.mean - centre) / scale, fit.q.variance / scale**2, fit.mass / scale
    close(moments, [0.8, 4.168, 2], rtol=2e-3)


def test_heavy_tails_and_hard_edges():
    close(summary(dv.fit(line(50, freedom=4), Gaussian(0, 1))), [50, 2, 8 / 3], rtol=1e-4)
    close(dv.fit(line(freedom=4, lowest=0), Gaussian(-9, 1)).q.mean, 1, rtol=5e-3)


@pytest.mark.parametrize(
    ("target", "alpha", "status"),
    [
        (line(freedom=1), 1, amp.Status.NOT_CONVERGED),
        (line(freedom=4), 2, amp.Status.NOT_CONVERGED),
        (line(lowest=0), 0, amp.Status.NO_SUPPORT),
        (line(lowest=np.inf), 1, amp.Status.IMPOSSIBLE_EVIDENCE),
        (line(centre=np.nan), 1, amp.Status.INVALID_INPUT),
    ],
)
def test_a_fit_without_an_answer_fails(target, alpha, status):
    with pytest.raises(amp.InferenceError) as failure:
        dv.fit(target, Gaussian(0, 1), alpha)
    assert failure.value.status == status
    assert dv.stochastic_fit(target, Gaussian(0, 1), alpha, key=KEY, throw=False).status == status


def test_new_closures_over_new_data_compile_nothing(compilations):
    dv.fit(line(), Gaussian(0, 1))
    compilations.clear()
    close(dv.fit(line(5.0), Gaussian(1, 2), 1).q.mean, 5.8, rtol=1e-5)
    assert not compilations


def test_a_mixture_recovers_a_mixture_at_every_alpha():
    start = GaussianMixture([Gaussian(-1, 1), Gaussian(1, 1)])
    for alpha in column(ROWS, "alpha"):
        fit = dv.fit(two_modes, start, alpha, points=256)
        found = np.exp(fit.q.logits), fit.q.components.mean, fit.q.components.scale
        close(found, [[0.3, 0.7], [-2, 2], [0.6, 1]], atol=2e-4)
        close(fit.log_mass, np.log(2), rtol=1e-5)


def correlated():
    rng = np.random.default_rng(0)
    basis, units = np.linalg.qr(rng.normal(size=(8, 8)))[0], 10 ** rng.uniform(-2, 2, 8)
    cov = (basis * np.geomspace(1, 100, 8)) @ basis.T * np.outer(units, units)
    return 50 * rng.normal(size=8) * units, cov


def test_a_diagonal_fit_has_the_conditional_variances_at_0_and_the_marginal_ones_at_1():
    mean, cov = correlated()
    for alpha, variances in (0, 1 / np.diag(np.linalg.inv(cov))), (1, np.diag(cov)):
        fit = dv.fit(Gaussian(mean, cov), Gaussian(np.zeros(8), 1), alpha)
        close((fit.q.mean - mean) / variances**0.5, 0, atol=0.01)
        close(fit.q.variance, variances, rtol=0.01)
        gap = (1 - alpha) * (np.linalg.slogdet(cov)[1] - np.log(variances).sum()) / 2
        assert abs(fit.log_mass + gap) < 4 * fit.standard_error + 1e-4


def test_a_stochastic_full_fit_is_exact_for_a_gaussian():
    mean, cov = correlated()
    for alpha in (-1, 0, 0.5, 2):
        fit = dv.stochastic_fit(
            Gaussian(mean, cov), Gaussian(np.zeros(8), np.eye(8)), alpha, key=KEY
        )
        close(dv.kl_divergence(fit.q, Gaussian(mean, cov)), 0, atol=1e-5)
        close(fit.log_mass, 0, atol=1e-4)


UNIFORM = Factorised(np.zeros((3, 3)))


def lookup(table):
    return lambda x: jnp.asarray(table)[x[0], x[1], x[2]]


@pytest.mark.parametrize("seed", range(4))
def test_a_discrete_fit_is_its_own_projection_and_its_mass_rises_through_z(seed):
    table = np.random.default_rng(seed).normal(size=(3, 3, 3))
    masses = []
    for alpha in (-1, 0, 0.5, 1, 2):
        fit = dv.fit(lookup(table), UNIFORM, alpha)
        marginals = np.exp(np.asarray(fit.q.logits))
        q = np.einsum("i,j,k", *marginals)
        tilted = np.exp(alpha * table) * q ** (1 - alpha)
        close([np.einsum(f"ijk->{v}", tilted / tilted.sum()) for v in "ijk"], marginals, atol=5e-5)
        mass = np.log(tilted.sum()) / alpha if alpha else (q * (table - np.log(q))).sum()
        close(fit.log_mass, mass, atol=1e-4)
        sampled = dv.stochastic_fit(lookup(table), UNIFORM, alpha, key=KEY)
        if alpha > 0:  # below, there may be other local optima
            assert abs(sampled.log_mass - mass) < 4 * sampled.standard_error + 0.01
        masses.append(mass)
    assert masses == sorted(masses)
    close(masses[3], np.log(np.exp(table).sum()), atol=1e-5)


@pytest.mark.parametrize("alpha", [-1, 0, 0.3, 0.6, 1, 2, 10])
def test_two_equal_variables(alpha):
    table = np.full((3, 3, 3), -np.inf)
    table[[0, 1], [0, 1], 0] = np.log([0.25, 0.75])
    power = alpha / (2 * alpha - 1)
    first, mass = 0, 0.75
    if alpha > 0.5:
        first, mass = 1 / (1 + 3**power), (0.25**power + 0.75**power) ** (1 / power)
    fit = dv.fit(lookup(table), UNIFORM, alpha)
    close(np.exp(fit.q.logits)[:2], [[first, 1 - first, 0]] * 2, atol=2e-5)
    close(np.exp(fit.log_mass), mass, rtol=1e-5)


def test_discrete_gradients_under_vmap_skip_a_failed_member():
    table = np.random.default_rng(0).normal(size=(3, 3, 3))

    def log_masses(tables):
        fits = jax.vmap(lambda t: dv.fit(lookup(t), UNIFORM, throw=False))(tables)
        return fits.log_mass.sum(), fits.status

    slopes, status = jax.jit(jax.grad(log_masses, has_aux=True))(np.stack([table, np.nan * table]))
    p = np.exp(table) / np.exp(table).sum()
    close(slopes, [p, 0 * p], atol=1e-5)
    assert status.tolist() == [amp.Status.OK, amp.Status.INVALID_INPUT]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dv.fit(two_modes, Gaussian([0, 0], 1)), "is a sum missing"),
        (lambda: dv.fit(two_modes, 0.0), "start must be"),
        (lambda: dv.fit(np.ones(3), Gaussian(0, 1)), "log_density must"),
        (lambda: dv.fit(two_modes, Gaussian(0, 1), [0, 1]), "vmap"),
        (lambda: dv.fit(jnp.sum, Factorised(np.zeros((40, 2)))), "use stochastic_fit"),
        (lambda: dv.fit(two_modes, GaussianMixture([Gaussian(0, 1)] * 2)), "are equal"),
        (lambda: GaussianMixture([Gaussian(0, 1)], [-1]), "above 0"),
        (lambda: Factorised([[-np.inf, -np.inf]]), "needs a finite one"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
