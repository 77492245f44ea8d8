"""The junction tree against enumeration, in NumPy and in JAX."""

import itertools
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, softmax

import alphamp as amp
from benchmarks.exact import references, true_marginals
from tests import models
from tests.oracles import (
    Model,
    assert_agrees,
    central_difference,
    enumerate_exactly,
    joint_scores,
)

SEEDED = settings(max_examples=60, deadline=None, derandomize=True)


def random_model(seed):
    """Loops, any arity, one to four states, hard zeros and huge potentials."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 10)
    arities = rng.integers(0, min(count, 4) + 1, rng.integers(0, 14))
    scopes = [rng.choice(count, arity, replace=False) for arity in arities]
    scale = rng.choice([1, 1, 30, 400])
    model = models.from_scopes(scopes, rng.integers(1, 5, count), rng, scale)
    model = models.with_zeros(model, rng.choice([0, 0.2, 0.6]), seed)
    groups = {name: (s, np.float32(t).astype(float)) for name, (s, t) in model.groups.items()}
    return Model(model.unary, model.states, groups)


def observed(model, row):
    allowed = (row[:, None] < 0) | (row[:, None] == np.arange(model.unary.shape[1]))
    return Model(np.where(allowed, model.unary, -np.inf), model.states, model.groups)


def best_by_state(model):
    scores = joint_scores(model)
    rows = [np.moveaxis(scores, i, 0).reshape(k, -1).max(1) for i, k in enumerate(model.states)]
    width = model.unary.shape[1]
    return np.array([np.pad(row, (0, width - len(row)), constant_values=-np.inf) for row in rows])


def pair_graph(edges, count, table):
    return amp.FactorGraph(states=[len(table)] * count, factors={"pair": amp.Table(edges, table)})


@SEEDED
@given(st.integers(0, 10**6))
def test_every_query_equals_enumeration(seed):
    model = random_model(seed)
    graph, scores = model.graph(), joint_scores(model)
    beliefs = amp.exact(graph)
    assert beliefs.is_exact and beliefs.converged
    assert_agrees(beliefs, enumerate_exactly(model), atol=1e-6)
    np.testing.assert_allclose(beliefs.entropy, entr(softmax(scores)).sum(), atol=1e-5)
    asked = np.random.default_rng(seed).permutation(scores.ndim)[:3].tolist()
    joint = np.einsum(softmax(scores), range(scores.ndim), asked)
    np.testing.assert_allclose(beliefs.joint(*asked), joint, atol=1e-6)
    best = amp.most_probable(graph)
    assert best.is_exact and scores[tuple(np.asarray(best.assignment))] == scores.max()
    found = [best.log_potential, best.upper_bound]
    np.testing.assert_allclose(found, scores.max(), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(amp.max_marginals(graph), best_by_state(model), 1e-6, 1e-6)


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize(("count", "states"), [(19, 2), (5, 13)])
def test_cliques_larger_than_a_block(count, states, scale):
    model = models.pairwise(list(itertools.combinations(range(count), 2)), states, scale=scale)
    graph, truth = model.graph(), enumerate_exactly(model)
    for beliefs in (amp.exact(graph), jax.jit(amp.exact)(graph)):
        np.testing.assert_allclose(beliefs.marginals, truth.marginals, atol=2e-5)
        np.testing.assert_allclose(beliefs.log_z, truth.log_z, rtol=2e-6)
    np.testing.assert_allclose(amp.max_marginals(graph), best_by_state(model), rtol=1e-6)


@jax.jit
def everything(graph):
    beliefs = amp.exact(graph, throw=False)
    extras = (beliefs.entropy, beliefs.joint(4, 0), dict(beliefs.factor_marginals))
    maxima = (amp.most_probable(graph, throw=False), amp.max_marginals(graph, throw=False))
    return beliefs, *extras, *maxima


@pytest.mark.parametrize(("scale", "zeros"), [(1, 0), (1, 0.4), (200, 0.2)])
def test_under_jit(scale, zeros):
    model = models.with_zeros(models.mixed(1, scale), zeros)
    beliefs, entropy, joint, groups, best, maxima = everything(model.graph())
    scores, atol = joint_scores(model), 1e-5 if scale == 1 else 2e-4
    assert_agrees(beliefs, enumerate_exactly(model), atol)
    np.testing.assert_allclose(groups["of3"], beliefs.factor_marginals["of3"], atol=atol)
    np.testing.assert_allclose(entropy, entr(softmax(scores)).sum(), atol=5 * atol)
    np.testing.assert_allclose(joint, np.einsum(softmax(scores), range(7), [4, 0]), atol=atol)
    assert scores[tuple(np.asarray(best.assignment))] == scores.max()
    np.testing.assert_allclose(maxima, best_by_state(model), rtol=1e-6, atol=1e-5)


def test_failures_under_jit_are_statuses():
    graph = models.mixed(1).graph()
    poisoned = jax.tree.map(lambda x: x.at[(0,) * x.ndim].set(jnp.nan) if x.ndim == 4 else x, graph)
    empty = graph.replace(factors={"of2": jnp.full_like(graph.factors["of2"].log_table, -jnp.inf)})
    for bad, status, total in [
        (poisoned, amp.Status.INVALID_INPUT, np.nan),
        (empty, amp.Status.IMPOSSIBLE_EVIDENCE, -np.inf),
    ]:
        for run in (everything, everything.__wrapped__):
            beliefs, entropy, joint, groups, best, maxima = run(bad)
            assert beliefs.status == best.status == status and not beliefs.is_exact
            for found in (beliefs.log_z, best.log_potential, best.upper_bound, maxima):
                np.testing.assert_array_equal(found, total)
            for found in (beliefs.marginals, entropy, joint, groups["of2"], best.assignment + 1):
                np.testing.assert_array_equal(found, 0)


def test_a_contradiction_around_a_loop_raises():
    odd_cycle = pair_graph([[0, 1], [1, 2], [0, 2]], 3, np.where(np.eye(2), -np.inf, 0))
    key = jax.random.key(0)
    for verb in (amp.exact, amp.most_probable, amp.max_marginals, lambda g: amp.sample(g, key, 2)):
        with pytest.raises(amp.InferenceError, match="impossible evidence"):
            verb(odd_cycle)
    for verb in (lambda g: amp.most_probable(g).assignment, jax.grad(lambda g: amp.exact(g).log_z)):
        with pytest.raises(Exception, match="impossible evidence"):
            jax.block_until_ready(jax.jit(verb)(odd_cycle))
    assert (amp.sample(odd_cycle, key, 2, throw=False) == -1).all()


def test_evidence_rows_run_in_chunks_in_one_compilation(compilations):
    model = models.with_zeros(models.grid((3, 3), 3, scale=1), 0.3)
    graph, rows = model.graph(), np.random.default_rng(0).integers(-4, 3, (2, 5000, 9)).clip(-1)

    def solve(row):
        seen = graph.observe(row)
        return amp.exact(seen, throw=False), amp.most_probable(seen, throw=False).log_potential

    compilations.clear()
    beliefs, best = jax.jit(jax.vmap(jax.vmap(solve)))(rows.astype(np.int32))
    assert len(compilations) == 1
    assert set(np.unique(beliefs.status)) == {amp.Status.OK, amp.Status.IMPOSSIBLE_EVIDENCE}
    beliefs, best = jax.device_get((beliefs, best))
    for place in itertools.product((0, 1), (0, 1, 2, 255, 256, 2500, 4998, 4999)):
        seen = observed(model, rows[place])
        np.testing.assert_allclose(best[place], joint_scores(seen).max(), atol=1e-5)
        if best[place] > -np.inf:
            truth = enumerate_exactly(seen)
            np.testing.assert_allclose(beliefs.marginals[place], truth.marginals, atol=1e-5)
            np.testing.assert_allclose(beliefs.log_z[place], truth.log_z, atol=1e-5)


def test_gradients_equal_finite_differences_in_and_around_vmap():
    model, rng = models.with_zeros(models.mixed(2), 0.2), np.random.default_rng(0)
    graph, table = model.graph(), model.groups["of2"][1]
    weights, rows = rng.normal(size=model.unary.shape), np.full((3, 7), -1)
    rows[1, 2], rows[2, 6] = amp.most_probable(graph).assignment[2], 1

    def loss(table, row):
        beliefs = amp.exact(graph.replace(factors={"of2": table}).observe(row))
        return beliefs.log_z + (weights * beliefs.marginals).sum()

    def truth(table, row):
        answer = enumerate_exactly(observed(model.with_table("of2", table), row))
        return answer.log_z + (weights * answer.marginals).sum()

    each = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(table, rows)
    summed = jax.jit(jax.grad(lambda t: jax.vmap(loss, (None, 0))(t, rows).sum()))(table)
    np.testing.assert_allclose(summed, each.sum(0), atol=1e-5)
    assert (np.asarray(each)[:, ~np.isfinite(table)] == 0).all()
    direction = rng.normal(size=table.shape)
    for slope, row in zip(each, rows, strict=True):
        expected = central_difference(lambda t, row=row: truth(t, row), table, direction)
        np.testing.assert_allclose((slope * direction).sum(), expected, atol=2e-5)


def test_the_hessian_of_log_z_is_the_covariance(float64):
    model = models.grid((2, 3), 2, scale=1)
    graph, p = model.graph(), softmax(joint_scores(model)).ravel()
    features = np.eye(2)[np.indices(model.states).reshape(6, -1).T].reshape(-1, 12)
    hessian = jax.jit(jax.hessian(lambda u: amp.exact(graph.replace(unary=u)).log_z))(graph.unary)
    assert hessian.dtype == np.float64
    covariance = np.cov(features.T, aweights=p, ddof=0)
    np.testing.assert_allclose(hessian.reshape(12, 12), covariance, atol=1e-12)


def test_a_long_strip_keeps_its_digits_in_float32():
    graph = models.grid((3, 700), 2, scale=4).graph()
    wide, narrow = amp.exact(graph), jax.jit(amp.exact)(graph)
    np.testing.assert_allclose(narrow.marginals, wide.marginals, atol=2e-5)
    np.testing.assert_allclose(narrow.log_z, wide.log_z, rtol=1e-6)


def test_log_marginals_outlast_probabilities():
    graph = models.grid((2, 2)).graph()
    graph = graph.replace(unary=np.array([[0, -2000.0], [0, 0], [0, 0], [0, 0]]))
    for beliefs in (amp.exact(graph), jax.jit(amp.exact)(graph)):
        assert beliefs.marginals[0, 1] == 0 and -2005 < beliefs.log_marginals[0, 1] < -1995


def test_samples_follow_the_joint_distribution_and_ignore_jit():
    model = models.with_zeros(models.mixed(3, 1), 0.3)
    graph, key, count = model.graph(), jax.random.key(1), 50_000
    drawn = amp.sample(graph, key, count)
    p, found = softmax(joint_scores(model)), np.zeros(model.states)
    np.add.at(found, tuple(np.asarray(drawn).T), 1)
    assert (found[p == 0] == 0).all()
    assert (np.abs(found - count * p) <= 5 * np.sqrt(count * p) + 2).all()
    keys = jnp.stack([jax.random.key(0), key])
    batch = jax.jit(jax.vmap(lambda key: amp.sample(graph, key, count)))(keys)
    assert (batch[1] == drawn).all(axis=1).mean() > 0.999 > (batch[0] == drawn).mean()
    assert amp.sample(graph, key, 0).shape == (0, 7)


def test_the_best_log_potential_has_the_assignment_as_its_gradient():
    graph = models.grid((2, 2)).graph()
    slope = jax.grad(lambda g: amp.most_probable(g).log_potential)(graph)
    np.testing.assert_array_equal(slope.unary, np.eye(2)[amp.most_probable(graph).assignment])


def test_a_gradient_takes_a_few_times_the_memory_of_a_solve():
    graph = models.pairwise([[0, 1], [1, 2], [0, 2]], 128, shared=True).graph()
    compiled = jax.jit(jax.grad(lambda g: amp.exact(g).log_z)).lower(graph).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 6 * amp.exact_cost(graph).bytes
    np.testing.assert_allclose(compiled(graph).unary, amp.exact(graph).marginals, atol=1e-6)


def test_the_small_cases():
    triangle = pair_graph([[0, 1], [1, 2], [0, 2]], 3, np.log([[2, 1], [1, 3]]))
    assert np.exp(amp.exact(triangle).log_z) == pytest.approx(50)
    apart = amp.exact(pair_graph([[0, 1], [2, 3]], 5, np.zeros((2, 2))))
    assert np.exp(apart.log_z) == pytest.approx(32) and (apart.marginals == 0.5).all()
    cost = amp.exact_cost(models.grid((20,), 5).graph())
    assert cost.width == 1 and cost.operations <= 20 * 25
    differ = pair_graph([[0, 1]], 2, np.where(np.eye(2), -np.inf, 0))
    for run in (amp.most_probable, jax.jit(amp.most_probable)):
        assert sorted(run(differ).assignment.tolist()) == [0, 1]
    total = np.where(np.indices((2, 2)).sum(0)[..., None] == np.arange(3), 0, -np.inf)
    copy = amp.Table([[0, 1], [0, 2]], np.where(np.eye(2), 0, -np.inf))
    factors = {"copy": copy, "sum": amp.Table([[1, 2, 3]], total)}
    beliefs = amp.exact(amp.FactorGraph(states=[2, 2, 2, 3], factors=factors))
    assert beliefs.marginals[3].tolist() == [0.5, 0, 0.5]


def test_graphs_without_factors_or_choices_under_jit():
    nothing = amp.Table(np.zeros((0, 2), int), np.zeros((1, 1)))
    graph = amp.FactorGraph(np.array([[1.0], [2.0]]), factors={"none": nothing})

    def verbs(graph):
        drawn = amp.sample(graph, jax.random.key(0), 3)
        return amp.exact(graph).log_z, amp.most_probable(graph).log_potential, drawn.sum() + 3

    assert jax.jit(verbs)(graph) == verbs(graph) == (3, 3, 3)


def test_a_wide_graph_is_refused_with_its_cost():
    graph = pair_graph(amp.grid_edges((40, 40)), 1600, np.eye(2))
    key = jax.random.key(0)
    for verb in (amp.exact, jax.jit(amp.exact), amp.max_marginals, lambda g: amp.sample(g, key, 1)):
        with pytest.raises(amp.TooWideError, match=r"width 40 and needs .* PiB.* of 4 GiB") as info:
            verb(graph)
    assert pickle.loads(pickle.dumps(info.value)).cost == amp.exact_cost(graph)
    with pytest.raises(amp.TooWideError, match=r"width \d+ or more"):
        amp.exact(pair_graph(amp.grid_edges((200, 200)), 40_000, np.eye(2)))
    small = models.grid((6, 6)).graph()
    needed = amp.exact_cost(small).bytes
    with pytest.raises(amp.TooWideError, match="memory limit"):
        amp.exact(small, max_bytes=needed - 1)
    with pytest.raises(amp.TooWideError):
        amp.exact(small, max_bytes=needed).joint(*range(36))


def test_evidence_and_its_consequences_shrink_the_tree():
    edges = amp.grid_edges((40, 40))
    walls = {v: 0 for v in range(1600) if v % 4 == 0}
    assert amp.exact_cost(pair_graph(edges, 1600, np.eye(2)).observe(walls)).width <= 4
    copies = pair_graph(edges, 1600, np.where(np.eye(2), 0, -np.inf)).observe({820: 1})
    assert (amp.exact(copies).marginals[:, 1] == 1).all()


def test_a_large_forest_takes_two_passes_and_answers_the_same_queries():
    model = models.pairwise([(0, 1), (1, 2), (1, 3)], 2, shared=True, scale=1)
    edges, table = model.groups["pair"]
    copies = (edges + 4 * np.arange(800)[:, None, None]).reshape(-1, 2)
    graph = amp.FactorGraph(np.tile(model.unary, (800, 1)), factors={"p": amp.Table(copies, table)})
    beliefs, p = amp.exact(graph, max_bytes=10**7), softmax(joint_scores(model))
    np.testing.assert_allclose(beliefs.entropy, 800 * entr(p).sum(), rtol=1e-5)
    np.testing.assert_allclose(beliefs.joint(4, 7), p.sum((1, 2)), atol=1e-6)


def test_results_by_name():
    states = {"rain": ["no", "yes"], "grass": ["dry", "damp", "wet"]}
    tables = {"rain": [0.8, 0.2], "grass": (["rain"], [[0.7, 0.2, 0.1], [0, 0.1, 0.9]])}
    graph = amp.bayesian_network(states, tables)
    seen = graph.observe({"grass": "wet"})
    for beliefs in (amp.exact(seen), amp.infer(seen)):
        np.testing.assert_allclose(beliefs["rain"], [4 / 13, 9 / 13], atol=1e-6)
        assert beliefs.probability("rain", "yes") == pytest.approx(9 / 13)
        assert beliefs.to_dict()["grass"] == {"dry": 0, "damp": 0, "wet": 1}
        np.testing.assert_allclose(beliefs.factor_marginal("grass")[:, 2], beliefs["rain"], 1e-5)
    assert amp.exact(graph).joint("grass", "rain")[2, 1] == pytest.approx(0.18)
    assert amp.most_probable(seen).to_dict() == {"rain": "yes", "grass": "wet"}
    rows = graph.evidence_array([{"grass": "wet"}, {}])
    assert jax.vmap(lambda row: amp.most_probable(graph.observe(row)))(rows)["rain"] == [
        "yes",
        "no",
    ]
    batch = jax.vmap(lambda row: amp.exact(graph.observe(row)))(rows)
    np.testing.assert_allclose(batch["rain"][:, 1], [9 / 13, 0.2], atol=1e-6)
    with pytest.raises(ValueError, match="rain"):
        amp.exact(graph)["rian"]


def test_mistakes_are_named():
    graph = models.grid((2, 2)).graph()
    for call, error, message in [
        (lambda: amp.exact(amp.stack([graph])), TypeError, "not a stack"),
        (lambda: amp.most_probable("model.uai"), TypeError, "needs a FactorGraph"),
        (lambda: amp.exact(graph, max_bytes="1G"), ValueError, "max_bytes"),
        (lambda: amp.sample(graph, jax.random.key(0), -1), ValueError, "n must be"),
        (lambda: amp.exact(graph).joint(0, 0), ValueError, "distinct"),
        (lambda: amp.exact(graph)[0], TypeError, "name"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_competition_models_give_the_reference_answers(data):
    affordable = [row for row in references(data) if float(row["log10_exact_ops"]) <= 7.7]
    assert len(affordable) > 15
    for row in affordable:
        path = data / "uai" / f"{row['name']}.uai"
        graph = amp.read(path, f"{path}.evid")
        beliefs, best = amp.exact(graph), amp.most_probable(graph)
        np.testing.assert_allclose(beliefs.marginals, true_marginals(path, graph), atol=2e-4)
        expected = [float(row["log_z"]), float(row["map_log_potential"])]
        np.testing.assert_allclose([beliefs.log_z, best.log_potential], expected, 1e-6, 1e-5)


def test_public_networks_give_the_reference_priors(data):
    paths = sorted((data / "bif").glob("*.prior.json"))
    assert paths
    for path in paths:
        beliefs = amp.exact(amp.read(path.with_name(path.name.replace("prior.json", "bif.gz"))))
        found = beliefs.to_dict()
        for name, prior in json.loads(path.read_text()).items():
            assert found[name] == pytest.approx(prior, abs=2e-6)
