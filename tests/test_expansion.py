"""Structured kinds in the methods that work on tables, and in the search for assignments."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

import alphamp as amp
from alphamp.discrete.decoding.wavefronts import search_image
from alphamp.graph import expansion
from tests import kinds, oracles


@pytest.fixture(params=["tables", "auxiliary variables"])
def either_way(request, monkeypatch):
    if request.param != "tables":
        monkeypatch.setattr(expansion, "_SMALL_TABLE", 1)


@pytest.mark.parametrize("build", [kinds.constraints, kinds.labellings])
def test_exact_methods_equal_enumeration(build, either_way):
    graph, model = build()
    scores, answer = oracles.joint_scores(model), oracles.enumerate_exactly(model)
    beliefs, p = amp.exact(graph), softmax(scores)
    np.testing.assert_allclose(beliefs.marginals, answer.marginals, atol=1e-6)
    np.testing.assert_allclose([beliefs.log_z, beliefs.local_log_z.sum()], answer.log_z, atol=1e-5)
    np.testing.assert_allclose(beliefs.entropy, entropy(p.ravel()), atol=1e-5)
    np.testing.assert_allclose(beliefs.joint(0, 3), np.einsum(p, range(p.ndim), [0, 3]), atol=1e-6)
    np.testing.assert_allclose(amp.auto(graph).marginals, answer.marginals, atol=1e-6)
    lower, upper = amp.log_z_bounds(graph)
    assert lower <= answer.log_z <= upper

    best = amp.most_probable(graph)
    assert tuple(best.assignment) == np.unravel_index(scores.argmax(), scores.shape)
    np.testing.assert_allclose(graph.log_potential(best.assignment), scores.max(), atol=1e-5)
    np.testing.assert_allclose(amp.max_marginals(graph).max(-1), scores.max(), atol=1e-5)
    drawn = np.asarray(amp.sample(graph, jax.random.key(0), 2000))
    assert np.isfinite(scores[tuple(drawn.T)]).all()
    np.testing.assert_allclose((drawn == 0).mean(0), answer.marginals[:, 0], atol=0.05)

    if "list" in graph.factors:
        rows = tuple(graph.factors["list"].allowed.array.T)
        name, expected = "list", answer.factor_marginals["list 0", 0][rows]
    else:
        distance = np.minimum(abs(np.arange(7)[:, None] - np.arange(5)), 1.7)
        name, expected = "linear", (answer.factor_marginals["linear 0", 0] * distance).sum()
    np.testing.assert_allclose(beliefs.factor_marginals[name][0], expected, atol=1e-5)


def test_written_kinds_read_back_as_the_same_distribution(tmp_path, either_way):
    graph, model = kinds.constraints()
    amp.write(graph, tmp_path / "model.uai")
    beliefs, answer = amp.exact(amp.read(tmp_path / "model.uai")), oracles.enumerate_exactly(model)
    np.testing.assert_allclose(beliefs.marginals[:12, :3], answer.marginals, atol=1e-6)
    np.testing.assert_allclose(beliefs.log_z, answer.log_z, atol=1e-5)


def test_an_rbm_equals_enumeration():
    rng = np.random.default_rng(0)
    weight, a, b = rng.normal(size=(3, 2)), rng.normal(size=3), rng.normal(size=2)
    v, h = np.split(np.array(list(itertools.product((0, 1), repeat=5))), [3], axis=1)
    p = softmax(((v @ weight) * h).sum(1) + v @ a + h @ b)
    beliefs = amp.exact(amp.rbm(weight, a, b))
    np.testing.assert_allclose(beliefs.marginals[:, 1], p @ np.hstack([v, h]), atol=1e-6)
    np.testing.assert_allclose(beliefs.factor_marginals["weight"], (p * v.T) @ h, atol=1e-6)
    np.testing.assert_allclose(beliefs.factor_marginal([2, 3]), p @ (v[:, 2] * h[:, 0]), atol=1e-6)


def test_a_users_kind_needs_only_its_formula():
    unary, edges = np.random.default_rng(0).normal(size=(4, 3)), amp.grid_edges((2, 2))
    pair = kinds.Quadratic(edges, 0.3), lambda _, x: -0.3 * (x[0] - x[1]) ** 2
    graph, model = kinds.paired(unary, np.full(4, 3), {"pair": pair})
    answer = oracles.enumerate_exactly(model)
    beliefs = amp.infer(graph, family=amp.JoinGraph(8))
    np.testing.assert_allclose(beliefs.marginals, answer.marginals, atol=1e-5)
    with pytest.raises(ValueError, match="defines no messages"):
        amp.FactorGraph(states=[2] * 20, factors={"wide": kinds.Quadratic([range(20)], 1.0)})


def test_tables_past_the_limit_are_refused_before_they_are_made():
    edges = amp.grid_edges((30, 30))
    graph = amp.grid(np.zeros((30, 30, 1000)), amp.Potts, np.ones(len(edges)))
    with pytest.raises(ValueError, match="entries exceed the limit"):
        amp.exact(graph)


@pytest.fixture(scope="module")
def strip():
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 0.6, size=len(amp.grid_edges((9, 3))))
    return amp.grid(rng.normal(size=(9, 3, 10)), amp.TruncatedLinear, weights, 2.5)


def test_the_search_contracts_labellings(strip):
    best, found = amp.most_probable(strip), amp.most_probable(strip, max_bytes=0)
    assert best.is_exact and not found.is_exact
    np.testing.assert_allclose(found.log_potential, best.log_potential, rtol=1e-6)
    assert best.log_potential <= found.upper_bound < best.log_potential + 0.1


def test_wavefronts_bound_and_find_the_optimum(strip):
    rng = np.random.default_rng(1)
    for repulsion in (0.0, 0.0, 0.3):
        weights = np.asarray(strip.factors["pair"].weight) - repulsion
        graph = strip.replace(unary=rng.normal(size=(9, 3, 10)), factors={"pair": weights})
        best = amp.most_probable(graph).log_potential
        found = [search_image(graph, steps) for steps in (0, 2, 200)]
        assert all(each.upper_bound >= best for each in found)
        assert found[2].upper_bound < best + 0.1
        np.testing.assert_allclose(graph.log_potential(found[2].assignment), best, atol=0.1)


def test_a_large_image_is_decoded_with_a_tight_bound():
    truth = np.add.outer(np.arange(80) // 20, 4 * (np.arange(80) // 20))
    noisy = truth + np.random.default_rng(0).normal(size=truth.shape)
    graph = amp.grid(-0.5 * (noisy[..., None] - np.arange(16)) ** 2, amp.Potts, 1.0)
    found = amp.most_probable(graph)
    assert (found.assignment == truth).mean() > 0.97
    assert 0 <= found.upper_bound - found.log_potential < 2
