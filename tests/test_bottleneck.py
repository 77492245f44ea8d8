import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import cut_tree, is_monotonic, is_valid_linkage

import alphamp as amp
from alphamp import info
from alphamp.info import tables
from tests import information_oracles as oracle

SYMMETRIC = np.array([[9, 1, 0], [1, 9, 0]])
EARLY = np.array([[1 / 3, 1 / 6, 0], [0, 1 / 4, 1 / 4]])
RANDOM = np.random.default_rng(0).gamma(0.7, size=(6, 4))


@pytest.mark.parametrize(
    ("table", "beta", "complexity", "relevance"),
    [
        (SYMMETRIC, 1.5, 0, 0),
        (SYMMETRIC, 1.6, 0.08922365989818126, 0.05645410158030073),
        (SYMMETRIC, 2, 0.48273038258187007, 0.28227298361545117),
        (SYMMETRIC, 5, 0.6916481042874519, 0.3677949557419543),
        (EARLY, 1.64, 0.262571739641525, 0.1631739551018958),
    ],
)
def test_reference_values(float64, table, beta, complexity, relevance):
    found = info.bottleneck(table, beta)
    assert_allclose([found.complexity, found.relevance], [complexity, relevance], atol=1e-9)


def test_the_onset_comes_before_the_critical_beta(float64):
    assert_allclose([info.critical_beta(EARLY), info.critical_beta(SYMMETRIC)], [5 / 3, 1.5625])
    assert info.critical_beta(np.ones((2, 3))) == np.inf
    assert info.bottleneck(EARLY, 1.583).clusters == 1
    assert info.bottleneck(EARLY, 1.585).objective < -4e-6


def test_counts_with_zero_rows_and_columns():
    counts = np.array([[4, 1, 0], [0, 0, 0], [1, 4, 0]])
    before = counts.copy()
    pairs = info.count_pairs(list("aaaaabbbbbcc"), [0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 2, 2])
    assert pairs.counts.toarray().tolist() == [[4, 1, 0], [1, 4, 0], [0, 0, 2]]
    assert info.bottleneck(pairs, 50).clusters == 3
    for table in (counts, counts * 1e-200, scipy.sparse.csr_matrix(counts)):
        found = info.bottleneck(table, 5)
        bits = np.array([found.complexity, found.relevance]) / np.log(2)
        assert_allclose(bits, [0.864925, 0.255992], atol=3e-6)
        assert_allclose(np.sum(found.encoder, 1), 1, atol=1e-6)
    assert (counts == before).all()


@pytest.mark.parametrize("beta", [1e4, 1e30, np.inf])
def test_huge_beta_keeps_everything_but_merges_equal_rows(beta):
    table = np.array([[1, 2, 0], [2, 4, 0], [3, 1, 1]])
    found = info.bottleneck(table, beta)
    expected = [oracle.entropy([9 / 14, 5 / 14]), oracle.information(table)]
    assert_allclose([found.complexity, found.relevance], expected, atol=1e-5)


def assert_unbeaten(curve, betas):
    objectives = np.asarray(curve.complexity) - betas[:, None] * np.asarray(curve.relevance)
    assert (np.diag(objectives) <= objectives.min(1) + 1e-5 * betas).all()
    order = np.argsort(betas)
    assert np.diff(np.asarray(curve.relevance)[order]).min() > -1e-6


def test_curves_are_unbeaten_and_no_worse_than_restarts():
    rng = np.random.default_rng(0)
    for _ in range(4):
        table, betas = rng.gamma(0.5, size=(6, 4)), rng.permutation(np.geomspace(1, 40, 6))
        curve = jax.tree.map(np.asarray, info.bottleneck_curve(table, betas, clusters=3))
        assert_unbeaten(curve, betas)
        for k, beta in enumerate(betas):
            point = curve.complexity[k], curve.relevance[k]
            assert_allclose(point, oracle.plane(table, curve.encoder[k]), atol=1e-5)
            for start in rng.dirichlet(np.ones(3), (2, 6)):
                x, y = oracle.plane(table, oracle.plain_bottleneck(table, beta, start, 60))
                assert curve.objective[k] <= x - beta * y + 1e-4


def test_colour_naming_curve_is_concave_and_rising(data):
    source, betas = np.load(data / "bottleneck" / "color_naming.npz"), np.geomspace(1.02, 4, 6)
    curve = info.bottleneck_curve(source["pM"][:, None] * source["pU_M"], betas, clusters=16)
    assert_unbeaten(curve, betas)
    slopes = np.diff(curve.relevance) / np.diff(curve.complexity)
    assert slopes.min() > 0 and np.diff(slopes).max() < 0


def test_a_sparse_table_gives_what_the_dense_one_does(monkeypatch):
    monkeypatch.setattr(tables, "_ALWAYS_DENSE", 0)
    monkeypatch.setattr(tables, "_DENSE_SHARE", 2)
    table = np.where(RANDOM > 0.2, RANDOM, 0)
    sparse = scipy.sparse.coo_array(table)
    found = info.bottleneck(sparse, 6.0)
    encoder = oracle.plain_bottleneck(table, 6.0, np.eye(6), 3000)
    assert_allclose([found.complexity, found.relevance], oracle.plane(table, encoder), atol=1e-5)
    scaled = table / np.sqrt(np.outer(table.sum(1), table.sum(0)))
    assert_allclose(info.critical_beta(sparse), np.linalg.svd(scaled)[1][1] ** -2, rtol=1e-5)


def test_gradients_with_more_clusters_than_are_used(float64):
    def outputs(table, beta):
        found = info.bottleneck(table, beta, throw=False)
        values = jnp.array([found.complexity, found.relevance, found.encoder[0, 0]])
        return values, (values, found.clusters)

    both, rng = jax.jit(jax.jacrev(outputs, (0, 1), has_aux=True)), np.random.default_rng(0)
    arguments, directions = (RANDOM, np.array(4.0)), (RANDOM * rng.normal(size=(6, 4)), 1.0)
    slopes, (_, used) = both(*arguments)
    assert 1 < used < 6
    expected = oracle.central_difference(lambda *xs: both(*xs)[1][0], arguments, directions)
    assert_allclose(oracle.directional(slopes, directions), expected, atol=1e-6)
    assert not np.any(both(RANDOM * np.nan, arguments[1])[0][1])


def test_unrolled_steps_from_an_encoder():
    start = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    found = info.bottleneck(RANDOM, 4.0, init=start, solver=amp.Unroll(3, 0.0))
    assert_allclose(found.encoder, oracle.plain_bottleneck(RANDOM, 4.0, start, 4), atol=1e-5)


def test_deterministic_bottleneck_against_enumeration():
    labellings = itertools.product(*map(range, range(1, 7)))
    planes = np.array([oracle.plane(RANDOM, np.eye(6)[list(labels)]) for labels in labellings])
    for beta in (0.5, 3, 5, 10, 30, 1e4):
        found = info.deterministic_bottleneck(RANDOM, beta)
        assert set(np.unique(found.encoder)) == {0, 1}
        assert_allclose(found.objective, (planes @ [1, -beta]).min(), rtol=1e-5, atol=1e-5)


def test_agglomerative_reference():
    found = info.agglomerative_bottleneck([[0.2, 0.05], [0.15, 0.1], [0.05, 0.15], [0.02, 0.28]])
    assert_allclose(found.linkage[0], [0, 1, 0.012078628390585655, 2])
    assert_allclose(found.relevance[[0, -1]], [0, 0.20099244059314003])


@pytest.mark.parametrize("seed", range(3))
def test_every_merge_is_the_greedy_one(seed):
    table = np.random.default_rng(seed).poisson(2, (10, 4)) * (np.arange(10) != 3)[:, None]
    found = info.agglomerative_bottleneck(scipy.sparse.csc_array(table))
    assert is_valid_linkage(found.linkage) and is_monotonic(found.linkage)
    for size in range(2, 11):
        labels = found.labels(size)
        assert (labels == cut_tree(found.linkage, size).ravel()).all()
        point = found.complexity[size - 1], found.relevance[size - 1]
        assert_allclose(point, oracle.plane(table, np.eye(size)[labels]), atol=1e-12)
        merges = (np.where(labels == a, b, labels) for a in range(size) for b in range(a))
        best = max(oracle.plane(table, np.eye(size)[merged])[1] for merged in merges)
        assert_allclose(found.relevance[size - 2], best, atol=1e-12)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (-SYMMETRIC, r"p_xy\[0, 0\] is negative"),
        (scipy.sparse.csr_array(SYMMETRIC * np.nan), "NaN"),
        (np.zeros((0, 3)), "empty"),
        (scipy.sparse.csr_array((2, 2)), "empty"),
        ([1, 2], r"shape \(X, Y\)"),
        (np.ones((30_000, 2)), "the limit is"),
    ],
)
def test_bad_tables(table, message):
    for method in (lambda table: info.bottleneck(table, 2), info.agglomerative_bottleneck):
        with pytest.raises(ValueError, match=message):
            method(table)
