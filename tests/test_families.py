"""Clusters, mixtures and join graphs. One compiled batch serves many checks."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pytest
from scipy.special import entr, softmax

import alphamp as amp
from alphamp.discrete.families import join_graph
from alphamp.discrete.families.extrapolation import Stop
from alphamp.discrete.families.partition import chosen_labels
from alphamp.discrete.families.splitting import split
from alphamp.discrete.junction.annealing import cliques, distinct_scopes
from alphamp.discrete.junction.plan import plan_for
from tests import models, oracles
from tests.models import SPINS

CLUSTERS = [[0, 1, 2], [3, 4], [5]]
# Factors within a cluster, across two and three, and with two variables in one.
SCOPES = [(0, 1), (1, 2), (3, 4), (2, 3), (5, 0), (0, 4, 2), (1, 3, 5)]


def tangled(seed, scale=0.7):
    return models.from_scopes(SCOPES, [2, 3, 2, 2, 3, 2], np.random.default_rng(seed), scale)


def batch_of(cases):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(case.graph() for case in cases))


def member(batch, *index):
    return jax.tree.map(lambda x: np.asarray(x)[index], batch)


def on_host(model, size, temperature=None):
    graph = model.graph()
    parts = split(plan_for(graph, 2**32, repeated=False), size)
    found = join_graph.on_host(parts, graph, temperature, Stop(1e-9, 500), None)
    return join_graph.reported_as(size, graph, temperature, found)


@pytest.mark.parametrize("zeros", [0, 0.2])
def test_join_graphs_run_from_belief_propagation_to_the_junction_tree(zeros):
    model = models.with_zeros(models.grid((3, 4), 3, scale=0.8), zeros)
    truth = oracles.enumerate_exactly(model, temperature=1.5)
    small, middle, large = (on_host(model, size, 1.5) for size in (4, 5, 20))
    oracles.assert_agrees(small, oracles.fixed_point(model, temperature=1.5))
    oracles.assert_agrees(large, truth)
    assert large.is_exact and middle.converged and not middle.is_exact
    errors = [np.abs(b.marginals - truth.marginals).mean() for b in (small, middle)]
    assert errors[1] < 0.7 * errors[0]


def test_a_compiled_join_graph_agrees_with_numpy_and_has_its_derivatives():
    hard = [models.with_zeros(tangled(seed), 0.15, seed) for seed in (1, 2)]
    impossible = tangled(0).with_table("of2", (np.full((5, 3, 3), -np.inf)))
    cases, family = [tangled(0), *hard, impossible], amp.JoinGraph(4)

    def solve(graph):
        def of(unary):
            return amp.infer(graph.replace(unary=unary), family=family, throw=False)

        def probability(unary):
            return (beliefs := of(unary)).marginals[0, 0], beliefs

        return jax.grad(probability, has_aux=True)(graph.unary)

    slopes, found = jax.jit(jax.vmap(solve))(batch_of(cases))
    assert found.method == "join graph (size 4)" and not found.is_exact.any()
    assert found.status.tolist() == [0, 0, 0, amp.Status.IMPOSSIBLE_EVIDENCE]
    assert not slopes[3].any() and np.isfinite(slopes).all()
    for number, case in enumerate(cases[:3]):
        ours, groups = member(found, number), member(dict(found.factor_marginals), number)
        np.testing.assert_allclose(groups["of3"][0].sum((0, 2)), ours.marginals[4], atol=1e-4)
        assert abs(ours.log_z - oracles.enumerate_exactly(case).log_z) < 0.2

    def probability(unary):
        return float(on_host(replace(cases[0], unary=unary), 4).marginals[0, 0])

    direction = np.random.default_rng(0).normal(size=cases[0].unary.shape)
    assert found.marginals[0, 0, 0] == pytest.approx(probability(cases[0].unary), abs=2e-5)
    expected = oracles.central_difference(probability, cases[0].unary, direction, 1e-2)
    assert (slopes[0] * direction).sum() == pytest.approx(expected, abs=3e-4)


def test_the_smallest_join_graph_is_the_factorised_family():
    graph, solver = models.grid().graph(), amp.Unroll(1)
    found = amp.infer(graph, family=amp.JoinGraph(1), solver=solver)
    np.testing.assert_array_equal(found.marginals, amp.infer(graph, solver=solver).marginals)


def test_a_join_graph_resumes_from_its_own_messages():
    graph, family = models.grid((16, 16)).graph(), amp.JoinGraph(15)
    first = amp.infer(graph, family=family)
    assert first.converged and first.steps > 0
    assert amp.infer(graph, family=family, init=first).steps == 0
    assert np.abs(first.marginals - amp.exact(graph).marginals).mean() < 2e-4
    with pytest.raises(amp.InferenceError, match="did not converge"):
        amp.infer(graph, family=family, solver=amp.Converge(max_steps=0))


@pytest.mark.parametrize("size", [3, 5, 8])
def test_splitting_keeps_to_its_size(size):
    rng = np.random.default_rng(size)
    scopes = [rng.choice(40, rng.integers(1, 3), replace=False) for _ in range(200)]
    graph = models.from_scopes(scopes, rng.integers(1, 3, 40), rng).graph()
    parts = split(plan_for(graph, 2**32, repeated=False), size)
    plan, order = parts.plan, parts.plan.order.variables
    groups = [group.scopes for group in plan.structure.groups]
    for new, old in zip(groups, graph.groups, strict=True):
        np.testing.assert_array_equal(parts.originals[new], old.scopes)
    found = cliques(distinct_scopes(groups, plan.counts), order)
    assert max(plan.counts[order][list(clique)].prod() for clique in found) <= 2**size


def structured_mean_field(model, marginals, sweeps=200):
    """Coordinate ascent on the joint table, from a product of marginals."""
    scores, axes = oracles.joint_scores(model), list(range(len(model.states)))
    rows = [np.asarray(p[:k], float) for p, k in zip(marginals, model.states, strict=True)]
    q = [functools.reduce(np.multiply.outer, [rows[v] for v in own]) for own in CLUSTERS]

    def product(parts):
        return functools.reduce(np.multiply.outer, parts)

    for _ in range(sweeps):
        for number, own in enumerate(CLUSTERS):
            weights = product([np.ones_like(p) if k == number else p for k, p in enumerate(q)])
            others = tuple(axis for axis in axes if axis not in own)
            q[number] = softmax((np.where(weights > 0, scores, 0) * weights).sum(others))
    joint = product(q)
    return oracles.Answer(
        (np.where(joint > 0, scores, 0) * joint).sum() + entr(joint).sum(),
        model.padded([np.einsum(joint, axes, [axis]) for axis in axes]),
        {(name, f): np.einsum(joint, axes, scope) for name, f, scope, _ in model.factors()},
    )


def test_structured_mean_field_is_a_rising_bound_above_plain_mean_field():
    cases = [tangled(seed, scale) for seed, scale in enumerate([0.4, 0.4, 2, 2, 200, 200])]
    cases += [models.with_zeros(tangled(seed, 1), 0.25, seed) for seed in range(6)]

    family, gains = amp.Clusters(CLUSTERS), []
    for number, case in enumerate(cases):
        graph, truth = case.graph(), oracles.enumerate_exactly(case).log_z
        plain = amp.mean_field(graph, throw=False)
        found: list[Any] = [
            amp.infer(graph, 0, family=family, solver=solver, init=plain, throw=False)
            for solver in (amp.Converge(max_steps=steps) for steps in (0, 1, 2, 1000))
        ]
        values = [plain.log_z, *(beliefs.log_z for beliefs in found), truth]
        assert (np.diff(values) > -1e-5 * (1 + abs(truth))).all()
        assert found[-1].converged and found[-1].clusters == CLUSTERS
        gains.append(found[-1].log_z - plain.log_z)
        if number < 2:
            oracles.assert_agrees(found[-1], structured_mean_field(case, plain.marginals), 5e-5)
    assert max(gains[6:]) > 0.1


def test_structured_mean_field_has_derivatives_around_hard_zeros(log_form):
    model = models.grid((2, 2), 3)
    model.groups["pair"][1][:, 2, :] = -np.inf
    graph, family = model.graph(), amp.Clusters([[0, 1], [2, 3]])

    @jax.jit
    @jax.value_and_grad
    def probability(unary):
        return amp.mean_field(graph.replace(unary=unary), family=family).marginals[1, 0]

    unary = np.asarray(graph.unary)
    direction = np.random.default_rng(0).normal(size=unary.shape).astype(np.float32)
    expected = oracles.central_difference(
        lambda u: float(probability(u)[0]), unary, direction, 0.01
    )
    assert abs(expected) > 0.01
    assert float((probability(unary)[1] * direction).sum()) == pytest.approx(expected, abs=1e-3)


def test_clusters_of_one_variable_are_the_factorised_family_at_any_positive_alpha():
    model, family = models.with_zeros(tangled(3), 0.1), amp.Clusters([])
    graph, solver = model.graph(), amp.Unroll(60, damping=0.2)
    for alpha in (0.5, 1.5):
        found = amp.infer(graph, alpha, family=family, temperature=2.0, solver=solver)
        oracles.assert_agrees(found, oracles.fixed_point(model, alpha, temperature=2.0))
        assert found.steps == 60


def test_chosen_clusters_hold_the_strongest_couplings():
    edges = amp.grid_edges((4, 4))
    strengths = np.where(np.diff(edges)[:, 0] == 4, 1.0, 0.1)
    table = amp.Table(edges, strengths[:, None, None] * np.outer(SPINS, SPINS))
    graph = amp.FactorGraph(states=np.full(16, 2), factors={"pair": table})
    assert chosen_labels(graph, 4).tolist() == [0, 1, 2, 3] * 4
    assert chosen_labels(graph, 1).tolist() == list(range(16))
    assert not chosen_labels(graph, 16).any()


def test_a_mixture_finds_both_modes_counts_each_once_and_bounds_log_z():
    edges, rng = amp.grid_edges((3, 3)), np.random.default_rng(0)

    def magnet(coupling, field: Any = 0.0):
        unary = field * np.tile(SPINS, (9, 1))
        return oracles.Model(
            unary, np.full(9, 2), {"pair": (edges, coupling * np.outer(SPINS, SPINS))}
        )

    cases = [magnet(1.5), magnet(-1.5), magnet(1.5, 0.05), magnet(0.1), magnet(300)]
    cases += [magnet(0.6, rng.normal(size=(9, 1))) for _ in range(5)]
    family = amp.Mixture(4, key=jax.random.key(1))
    found: list[Any] = [amp.mean_field(case.graph(), family=family) for case in cases]
    truths = [oracles.enumerate_exactly(case) for case in cases]
    for own, truth in zip(found, truths, strict=True):
        assert own.components.log_z.max() - 1e-5 <= own.log_z <= truth.log_z * (1 + 1e-6)
        assert own.weights.sum() == pytest.approx(1)
    for number in (0, 1, 2, 4):
        oracles.assert_agrees(found[number], truths[number], atol=3e-3)
    np.testing.assert_allclose(found[0].weights, [0.5, 0.5, 0, 0], atol=1e-4)
    np.testing.assert_array_equal(found[3].weights, [1, 0, 0, 0])
    assert found[3].log_z == found[3].components.log_z[0]


def test_bad_arguments_are_refused_with_their_cause():
    graph = models.grid().graph()
    rich = amp.infer(graph, family=amp.JoinGraph(9))
    for error, words, call in [
        (ValueError, "unknown family", lambda: amp.infer(graph, family="clusters")),  # pyright: ignore[reportArgumentType]
        (ValueError, "alpha of 1", lambda: amp.infer(graph, 0, family=amp.JoinGraph(3))),
        (TypeError, "not a stack", lambda: amp.infer(amp.stack([graph]), family=amp.Mixture(2))),
        (ValueError, "disjoint", lambda: amp.infer(graph, family=amp.Clusters([[0, 1], [1]]))),
        (ValueError, "cannot start", lambda: amp.infer(graph, init=rich)),
        (ValueError, "cannot start", lambda: amp.infer(graph, family=amp.Clusters(), init=rich)),
        (TypeError, "pass size=", lambda: amp.Clusters(4)),  # pyright: ignore[reportArgumentType]
        (ValueError, "not both", lambda: amp.Clusters([[0]], size=2)),
        (ValueError, "at least 1", lambda: amp.JoinGraph(0)),
        (ValueError, "at most 100", lambda: amp.Mixture(10**6)),
        (TypeError, "integer", lambda: amp.Mixture(2.5)),  # pyright: ignore[reportArgumentType]
    ]:
        with pytest.raises(error, match=words):
            call()
    wide = models.grid((40, 40), shared=True).graph()
    with pytest.raises(ValueError, match="too wide"):
        amp.infer(wide, family=amp.Clusters([range(1600)]))
    with pytest.raises(ValueError, match="smaller size"):
        amp.infer(wide, family=amp.JoinGraph(35))
