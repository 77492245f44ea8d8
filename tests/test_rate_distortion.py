import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import rel_entr

import alphamp as amp
from alphamp import info
from alphamp.solvers import simplex
from tests.information_oracles import binary_entropy, central_difference, directional, information

# Most sources are 2 x 3, so that they share compilations.
HAMMING = np.array([[0, 1, np.inf], [1, 0, np.inf]])
ERASURE = np.array([[0, np.inf, 1], [np.inf, 0, 1]])
LN2 = np.log(2)


def test_bernoulli_source(float64):
    point = info.rate_distortion([7, 3], HAMMING, np.log(9))
    assert_allclose([point.rate, point.distortion], [0.2857813286634453, 0.1], atol=1e-9)
    assert point.converged and point.gap <= 1e-9
    assert_allclose(point.rate, information([[0.7], [0.3]] * np.asarray(point.encoder)), atol=1e-12)


def test_no_early_stop_near_a_transition():
    point = info.rate_distortion([0.8, 0.2], HAMMING, 2.02 * LN2)
    assert_allclose(point.rate / LN2, 0.00443976, atol=2e-6)


@pytest.mark.parametrize("beta", [0, 1e-9, 1e9, 1e38, np.inf])
def test_the_ends_of_the_curve(beta):
    point = info.rate_distortion([0.8, 0.2], HAMMING + 3, beta)
    expected = [binary_entropy(0.2), 3] if beta > 1 else [0, 3.2]
    assert_allclose([point.rate, point.distortion], expected, atol=1e-6)
    unseen = info.rate_distortion([1, 0], [[0, 1, 2], [np.inf] * 3], beta)
    assert_allclose([unseen.rate, *unseen.encoder.sum(1)], [0, 1, 1], atol=1e-6)


def test_targets(float64):
    point = info.rate_distortion([1, 1], ERASURE, target_distortion=0.3)
    assert_allclose([point.rate, point.distortion, point.beta], [0.7 * LN2, 0.3, LN2], atol=1e-8)
    assert_allclose(point.encoder, [[0.7, 0, 0.3], [0, 0.7, 0.3]], atol=1e-8)
    assert info.rate_distortion([1, 1], ERASURE, target_distortion=5).rate < 1e-12
    assert_allclose(info.rate_distortion([1, 1], ERASURE, target_distortion=0).rate, LN2)
    with pytest.raises(amp.InferenceError, match="unreachable: the curve ends at distortion 1 "):
        info.rate_distortion([1, 1], ERASURE + 1, target_distortion=0.5)


def test_whole_curve():
    curve = info.rate_distortion_curve([0.7, 0.3], HAMMING, points=7)
    assert_allclose(curve.distortion, np.linspace(0.3, 0, 7), atol=1e-5)
    rates = [binary_entropy(0.3) - binary_entropy(d) for d in np.linspace(0.3, 0, 7)]
    assert_allclose(curve.rate, rates, atol=2e-5)


def test_gaussian_on_a_fine_grid_closes_the_gap(float64):
    grid, betas = np.linspace(-6, 6, 80), np.array([2.0, 1.0, 4.0])
    curve = info.rate_distortion_curve(np.exp(-(grid**2) / 2), (grid[:, None] - grid) ** 2, betas)
    assert_allclose(curve.rate, np.log(2 * betas) / 2, atol=1e-6)
    assert_allclose(curve.distortion, 0.5 / betas, atol=1e-6)
    assert curve.gap.max() <= 1e-9


def test_random_sources_are_certified_and_failures_stay_apart():
    rng = np.random.default_rng(0)
    p, d = rng.random((40, 5)) ** 6, np.round(4 * rng.random((40, 5, 6)))
    d[:, :, 1:][rng.random((40, 5, 5)) < 0.2], p[0, 0] = np.inf, np.nan
    betas = 10 ** rng.uniform(-1, 1.2, 40)

    def solve(beta, p, d):
        point = info.rate_distortion(p, d, beta, throw=False)
        return point.rate, point

    slopes, found = jax.jit(jax.vmap(jax.grad(solve, has_aux=True)))(betas, p, d)
    found = jax.tree.map(np.asarray, found)
    assert found.status.tolist() == [amp.Status.INVALID_INPUT] + [0] * 39
    assert slopes[0] == 0 and np.isnan(found.rate[0]) and np.min(slopes) > -1e-5
    for k in range(1, 40):
        source, kernel = p[k] / p[k].sum(), np.exp(-betas[k] * d[k])
        totals = kernel @ found.output[k]
        bound = -source @ np.log(totals) - np.log((source / totals @ kernel).max())
        assert found.rate[k] + betas[k] * found.distortion[k] <= bound + 2e-5
        assert_allclose(found.rate[k], information(source[:, None] * found.encoder[k]), atol=1e-5)


@pytest.mark.parametrize("dial", ["beta", "target_rate"])
def test_gradients_with_a_dying_symbol(float64, dial):
    rng = np.random.default_rng(1)
    arguments = np.array([0.6, 0.4]), np.array([[0.1, 1.2, 0.9], [1.0, 0.2, 0.8]])
    arguments += (np.array(3.0 if dial == "beta" else 0.2),)

    def outputs(p, d, value):
        point = info.rate_distortion(p, d, **{dial: value}, solver=amp.Converge(1e-12), throw=False)
        values = jnp.array([point.rate, point.distortion, point.beta, point.encoder[0, 1]])
        return values, values

    both = jax.jit(jax.jacrev(outputs, (0, 1, 2), has_aux=True))
    directions = [rng.normal(size=x.shape) for x in arguments]
    expected = central_difference(lambda *xs: both(*xs)[1], arguments, directions)
    assert_allclose(directional(both(*arguments)[0], directions), expected, atol=1e-5)


def test_beta_is_learned_to_meet_a_rate_budget():
    def loss(log_beta):
        return (info.rate_distortion([1, 1], HAMMING, jnp.exp(log_beta)).rate - 0.3) ** 2

    optimiser, log_beta, slope = optax.sgd(2.0), np.float32(1), jax.jit(jax.grad(loss))
    for _ in range(40):
        log_beta = log_beta + optimiser.update(slope(log_beta), optimiser.init(log_beta))[0]
    assert_allclose(LN2 - binary_entropy(1 / (1 + np.exp(np.exp(log_beta)))), 0.3, atol=1e-4)


def test_unrolled_steps_are_blahuts():
    point = info.rate_distortion([0.7, 0.3], HAMMING, 2.0, solver=amp.Unroll(2, 0.0))
    kernel, weights = np.exp(-2 * HAMMING), np.ones(3) / 3
    for _ in range(3):
        weights = weights * ([0.7, 0.3] / (kernel @ weights) @ kernel)
    assert_allclose(point.output, weights, atol=1e-6)


@pytest.mark.parametrize(
    ("channel", "capacity", "first"),
    [
        ([[9, 1, 0], [1, 9, 0]], 0.3680642071684971, 0.5),
        ([[0.7, 0.3, 0], [0, 0.3, 0.7]], 0.48520302639196167, 0.5),
        ([[1, 0, 0], [0.5, 0.5, 0]], 0.22314355131420976, 0.6),
        ([[1, 0, 0], [0.2, 0.8, 0]], 0.4285253282453773, 0.5643363622202833),
        ([[1, 2, 3], [0, 0, 0]], 0, 1),
    ],
)
def test_capacities(float64, channel, capacity, first):
    found = info.channel_capacity(channel)
    assert_allclose([found.capacity, found.input[0]], [capacity, first], atol=1e-9)


def test_capacity_is_certified_and_differentiable(float64):
    rng = np.random.default_rng(0)
    channel, direction = rng.dirichlet(np.ones(4), 7), rng.normal(size=(7, 4))

    def outputs(channel):
        found = info.channel_capacity(channel, throw=False)
        values = jnp.append(found.capacity, found.input)
        return values, values

    both = jax.jit(jax.jacfwd(outputs, has_aux=True))
    slopes, (capacity, *best) = jax.tree.map(np.asarray, both(channel))
    assert_allclose(rel_entr(channel, best @ channel).sum(1).max(), capacity, atol=1e-9)
    expected = central_difference(lambda x: both(x)[1], [channel], [direction], 1e-6)
    assert_allclose(directional([slopes], [direction]), expected, atol=1e-5)


def test_the_solve_for_many_weights_is_exact(float64):
    rng = np.random.default_rng(0)
    factor, diagonal, target = rng.random((600, 3)), rng.random(600), rng.normal(size=600)
    diagonal[[5, 50]] = 0
    expected = np.linalg.solve(factor @ factor.T + np.diag(diagonal), target)
    assert_allclose(jax.jit(simplex._solve)(factor, diagonal, target), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], HAMMING, 1), r"p_x\[1\] is negative"),
        (([1, 1], HAMMING * np.nan, 1), r"distortion\[0, 0\] is NaN"),
        (([1, 1], HAMMING, -1), "beta is negative"),
        (([0, 0], HAMMING, 1), "p_x is empty"),
        (([], HAMMING, 1), "p_x is empty"),
        (([1, 1, 1], HAMMING, 1), "a row for each of the 3"),
        (([1, 1], HAMMING + np.inf, 1), "row 0 is infinite"),
        (([1, 1], HAMMING, [1, 2]), "rate_distortion_curve"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        info.rate_distortion(*arguments)


def test_a_failed_solve_raises():
    with pytest.raises(amp.InferenceError, match="did not converge"):
        info.rate_distortion([0.7, 0.3], HAMMING, 2.0, solver=amp.Converge(max_steps=1))


def test_repeated_eager_calls_do_not_recompile(compilations):
    info.rate_distortion([0.7, 0.3], HAMMING, 2.0)
    compilations.clear()
    info.rate_distortion(np.array([1, 2]), ERASURE, 3, solver=amp.Converge())
    assert not compilations


def test_a_whole_curve_of_many_symbols_has_all_its_digits(float64):
    costs = np.hstack([1 - np.eye(70), np.full((70, 1), 0.6)])
    curve = info.rate_distortion_curve(np.ones(70), costs, points=5)
    assert_allclose(curve.distortion, np.linspace(0.6, 0, 5), atol=1e-9)
    assert curve.gap.max() <= 1e-9
    # Erasing straightens the curve at first, and then it is that of Hamming distortion.
    assert_allclose(curve.beta[1], curve.beta[2], rtol=1e-7)
    assert_allclose(curve.rate[1] * 2, curve.rate[2], rtol=1e-7)
    assert_allclose(curve.rate[4], np.log(70), atol=1e-9)
