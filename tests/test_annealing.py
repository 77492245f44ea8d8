import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from alphamp import info
from tests import information_oracles as oracle

SIX = np.array([[-3.0, 0.0], [-2.0, 1.0], [-2.5, -1.0], [2.0, 0.5], [3.0, -0.5], [4.0, 2.0]])
RNG = np.random.default_rng(0)
# Hard clusterings are 256 x 32 into 8, as the estimators' small ones are, to share a compilation.
GROUPS = np.repeat(np.arange(8), [120, 60, 30, 20, 12, 6, 5, 3])
BLOBS = 4 * RNG.normal(size=(8, 32))[GROUPS] + RNG.normal(size=(256, 32))
GAUSSIAN = np.sort(RNG.normal(size=400))


def within_groups(points, labels):
    return sum(points[labels == k].var(0).sum() * np.mean(labels == k) for k in np.unique(labels))


def test_reference_values_and_gradients(float64):
    def outputs(points, temperature):
        found = info.anneal(points, 4, temperature=temperature, throw=False)
        return jnp.array([found.distortion, found.rate, (found.masses**2).sum()]), found

    both = jax.jit(jax.jacrev(outputs, (0, 1), has_aux=True))
    slopes, found = jax.tree.map(np.asarray, both(SIX, np.array(8.0)))
    order = np.argsort(found.centres[:2, 0])
    centres = [[-2.2792139932458695, 0.00463015959192891], [2.879115899423624, 0.6750200164618977]]
    assert_allclose(found.centres[order], centres, atol=1e-9)
    assert_allclose(found.masses[[*order, 2, 3]], [0.5096835514843405, 0.49031644851565953, 0, 0])
    assert_allclose(found.free_energy, 6.5400927304119945)
    assert_allclose(found.critical_temperatures, [16.39096350357828, 0, 0])
    assert found.parents.tolist() == [0, -1, -1]

    def values(*arguments):
        found = both(*arguments)[1]
        return found.distortion, found.rate, np.sum(np.square(found.masses))

    directions = np.random.default_rng(1).normal(size=SIX.shape), 1.0
    expected = oracle.central_difference(values, (SIX, np.array(8.0)), directions)
    assert_allclose(oracle.directional(slopes, directions), expected, atol=1e-6)

    def instability(temperature):
        members, _ = oracle.soft_clusters(SIX, SIX[[0, 5]], temperature)
        widths = (np.linalg.eigvalsh(np.cov(SIX.T, aweights=m, ddof=0))[-1] for m in members.T)
        return 2 * max(widths) - temperature

    second = both(SIX, np.array(1.0))[1].critical_temperatures[1]
    assert_allclose(second, brentq(instability, 1, 8), rtol=2e-3)
    assert [both(SIX, np.array(t))[1].clusters for t in (16.5, 16.3)] == [1, 2]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e9), (1e15, 0), (1e-12, 1)])
def test_unequal_blobs_wherever_they_lie(scale, shift):
    points = BLOBS * scale + shift
    found = info.anneal(points, 8)
    best = within_groups(BLOBS, GROUPS)
    assert within_groups(BLOBS, np.asarray(found.labels)) <= best * (1 + 1e-6)
    assert_allclose(found.distortion, best * scale**2, rtol=1e-4)
    assert (np.diff(found.critical_temperatures) <= 0).all()
    assert np.array_equal(found.predict(points), found.labels)


def test_the_history_shows_a_centre_that_moved_after_cooling():
    # Cooling halves the two far points, which are wide but light, before the heavy close pair.
    places, weights = np.zeros((256, 32)), np.zeros(256)
    places[:9, 0] = [0, 1, 100, 104, 200, 300, 400, 500, 600]
    weights[:9] = [1000, 1000, 1, 1, *[1000] * 5]
    found = info.anneal(places, 8, weights=weights)
    moves = [set(move) for move in found.relocations.tolist() if move != [-1, -1]]
    assert moves[-1] == set(found.labels[:2].tolist())
    assert found.labels[2] == found.labels[3]


def test_rare_groups_among_many_points_are_found():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(4), [30_000, 10_000, 3, 1])
    points = np.array([[-50.0, 0], [50, 0], [0, 1], [48, 1]])[groups]
    points += 1e-3 * rng.normal(size=points.shape)
    found = info.anneal(points, 4)
    assert sorted(np.bincount(found.labels)) == [1, 3, 10_000, 30_000]
    first = 2 * np.linalg.eigvalsh(np.cov(points.T, ddof=0))[-1]
    assert_allclose(found.critical_temperatures[0], first, rtol=1e-4)


def test_an_empty_batch_has_empty_results():
    def results(x):
        return info.anneal(x, 2).labels, info.rate_distortion(x[:, 0], x, 1.0).encoder

    labels, encoders = jax.jit(jax.vmap(results))(np.zeros((0, 200, 2)))
    assert labels.shape == (0, 200) and encoders.shape == (0, 200, 2)


def test_tight_groups_far_apart():
    points = BLOBS + 1e5 * (GROUPS % 2)[:, None]
    assert_allclose(info.anneal(points, 8).distortion, within_groups(BLOBS, GROUPS), rtol=1e-3)


@pytest.mark.parametrize("distinct", [1, 3])
def test_more_clusters_than_distinct_points(distinct):
    copies = info.anneal(BLOBS[np.arange(256) % distinct], 8)
    weighted = info.anneal(BLOBS, 8, weights=np.arange(256) < distinct)
    for found in (copies, weighted):
        assert found.clusters == distinct and found.distortion < 1e-9
        assert np.isfinite(found.centres).all()


def test_digits_as_well_as_ten_runs_of_k_means():
    pytest.importorskip("sklearn")
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_digits

    points = load_digits().data
    best = KMeans(10, n_init=10, random_state=0).fit(points).inertia_ / len(points)
    assert within_groups(points, np.asarray(info.anneal(points, 10).labels)) <= 1.005 * best


def test_entropy_constrained_quantiser_trades_clusters_for_rate():
    rates = []
    for price in (1.0, 170.0, 1e5):
        found = info.entropy_constrained_quantiser(BLOBS, 8, price)
        with np.errstate(divide="ignore"):
            costs = oracle.squared_distances(BLOBS, found.centres) - price * np.log(found.masses)
        assert np.array_equal(costs.argmin(1), found.labels)
        assert_allclose(found.free_energy, costs.min(1).mean(), rtol=1e-4)
        rates.append(float(found.rate))
    assert rates[0] > rates[1] > rates[2] == 0


def test_rate_distortion_of_a_gaussian_sample():
    curve = info.continuous_rate_distortion(GAUSSIAN, [0, 1, 3], clusters=8)
    assert_allclose(curve.rate, np.log(GAUSSIAN.var() / np.array(curve.distortion)) / 2, atol=0.03)
    # Blahut's certificate: no other reproduction would grow.
    kernel = np.exp(
        -3 * oracle.squared_distances(GAUSSIAN[:, None], np.linspace(-4, 4, 99)[:, None])
    )
    used = np.exp(-3 * oracle.squared_distances(GAUSSIAN[:, None], curve.centres[2]))
    assert (kernel.T / (used @ np.array(curve.masses[2]))).mean(1).max() < 1.01
    assert_allclose(curve.distortion, [GAUSSIAN.var(), 1 / 2, 1 / 6], rtol=0.15)


def test_noisy_channel_quantiser_beats_every_labelling_of_the_noiseless_one():
    flip = np.array([[0.95, 0.05], [0.05, 0.95]])
    channel = np.kron(flip, flip)
    found = info.noisy_channel_quantiser(GAUSSIAN, channel)
    costs = oracle.squared_distances(GAUSSIAN[:, None], found.centres) @ channel.T
    assert np.array_equal(costs.argmin(1), found.labels)
    assert_allclose(found.distortion, costs.min(1).mean(), rtol=1e-5)
    clean = np.sort(info.noisy_channel_quantiser(GAUSSIAN, np.eye(4)).centres, 0)
    distances = oracle.squared_distances(GAUSSIAN[:, None], clean)
    for order in ([0, 1, 2, 3], [0, 1, 3, 2], [0, 3, 1, 2]):
        sent = distances[:, order].argmin(1)
        assert found.distortion < (distances[:, order] * channel[sent]).sum(1).mean()


def test_tree_quantiser_mends_a_greedy_first_cut():
    # 2-means puts the far group alone, which leaves three groups to share two leaves.
    groups = np.repeat(np.arange(4), 25)
    points = np.array([0.0, 3, 6, 14])[groups] + 0.8 * np.random.default_rng(0).normal(size=100)
    tree = info.tree_quantiser(points, 2)
    assert tree.distortion <= 1.01 * within_groups(points[:, None], groups)
    assert_allclose(tree.distortion, within_groups(points[:, None], np.asarray(tree.labels)), 1e-5)
    assert np.array_equal(tree.predict(points), tree.labels)


def test_prototypes_beat_the_class_means():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    points = rng.normal(size=(200, 2)) @ [[3, 3], [-0.3, 0.3]] + labels[:, None] * [2.5, 0]
    means = [points[labels == k].mean(0) for k in (0, 1)]
    assert (oracle.squared_distances(points, means).argmin(1) != labels).mean() > 0.2
    found = info.prototype_classifier(points, labels)
    assert_allclose(found.error, np.mean(found.predict(points) != labels), atol=1e-6)
    assert found.error < 0.04


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info.anneal(SIX * np.nan, 2), r"points\[0, 0\] is NaN"),
        (lambda: info.anneal(SIX[:0], 2), "empty"),
        (lambda: info.anneal(SIX, 0), "at least 1"),
        (lambda: info.anneal(SIX, 10**6), "the limit is"),
        (lambda: info.anneal(SIX, 2, weights=[1, 2]), "6 points but 2 weights"),
        (lambda: info.anneal(SIX, 2, temperature=-1), "temperature is negative"),
        (lambda: info.noisy_channel_quantiser(SIX, np.ones((2, 3))), "square"),
        (lambda: info.tree_quantiser(SIX, 64), "at most 12"),
        (lambda: info.prototype_classifier(SIX, list("aaabbb")), "integers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.filterwarnings("ignore:Skipping check")
@pytest.mark.parametrize("name", ["AnnealedKMeans", "EntropyConstrainedKMeans"])
def test_estimator_checks(name):
    pytest.importorskip("sklearn")
    from sklearn.utils.estimator_checks import check_estimator

    check_estimator(getattr(info, name)())
    fitted = getattr(info, name)(8).fit(BLOBS)
    assert_allclose(fitted.inertia_, 256 * within_groups(BLOBS, GROUPS), rtol=1e-5)


def test_scikit_learn_is_optional():
    code = "import sys; sys.modules['sklearn'] = None; import alphamp.info as i; i.AnnealedKMeans"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.strip().endswith('pip install ".[sklearn]"')
