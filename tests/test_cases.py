"""Small inputs on which inference libraries are known to go wrong."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import enumerate_exactly


@np.errstate(divide="ignore")
def log(x):
    return np.log(np.asarray(x, float))


def chain(unary, table):
    edges = amp.grid_edges((len(unary),))
    return amp.FactorGraph(unary=unary, factors={"pair": amp.Table(edges, table)})


def test_hard_zero_in_a_unary():
    graph = chain(log([[0, 1], [0.5, 0.5], [0.6, 0.4]]), log([[0.9, 0.1], [0.2, 0.8]]))
    np.testing.assert_allclose(amp.infer(graph).marginals[:, 1], [1, 0.752137, 0.564103], atol=2e-6)
    assert amp.infer(graph).marginals[0, 0] == 0
    gradient = jax.grad(lambda g: amp.infer(g).marginals[2, 1] + amp.infer(g).log_z)(graph)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_saturated_beliefs_do_not_stop_the_solver_early():
    graph = chain(np.outer([100, 100, -100, -110], [0, 1]), 300 * np.eye(2))
    np.testing.assert_allclose(amp.infer(graph).marginals[:, 1], 4.54e-5, rtol=1e-3)


@pytest.mark.parametrize("solver", [amp.Unroll(500), amp.Unroll(500, 0.0), amp.Converge()])
def test_messages_around_a_parity_code_do_not_run_away(solver):
    rng = np.random.default_rng(0)
    checks = np.concatenate([rng.permutation(48).reshape(8, 6) for _ in range(3)])
    even = log(1 - np.indices([2] * 6).sum(0) % 2)
    received = np.zeros(48, int)
    received[[3, 20]] = 1
    unary = log(np.where(np.arange(2) == received[:, None], 0.95, 0.05))
    graph = amp.FactorGraph(unary=unary, factors={"check": amp.Table(checks, even)})

    def flipped(unary):
        beliefs = amp.infer(graph.replace(unary=unary), solver=solver)
        return beliefs.marginals[3, 0], beliefs

    slope, beliefs = jax.grad(flipped, has_aux=True)(graph.unary)
    np.testing.assert_allclose(beliefs.marginals[:, 0], 1, atol=1e-6)
    np.testing.assert_allclose(beliefs.log_z, unary[:, 0].sum(), atol=1e-3)
    np.testing.assert_allclose(slope, 0, atol=1e-5)


def either_of_two():
    table = np.zeros((2, 2, 2))
    for a, b in itertools.product(range(2), repeat=2):
        table[a, b, a | b] = 1
    unary = log([[0.9, 0.1], [0.8, 0.2], [1, 1]])
    return amp.FactorGraph(unary=unary, factors={"either": amp.Table([[0, 1, 2]], log(table))})


def test_impossible_evidence_is_named():
    clash = amp.FactorGraph(log([[1, 0]]), factors={"other": amp.Table([[0]], log([0, 1]))})
    for graph in (either_of_two().observe({0: 0, 1: 0, 2: 1}), clash):
        with pytest.raises(amp.InferenceError, match="impossible evidence"):
            amp.infer(graph)
        beliefs = amp.infer(graph, throw=False)
        assert beliefs.log_z == -np.inf and beliefs.status == amp.Status.IMPOSSIBLE_EVIDENCE
        assert not beliefs.is_exact and np.isfinite(beliefs.marginals).all()


def test_impossible_evidence_leaves_other_members_untouched():
    graph = either_of_two()
    rows = jnp.array([[0, 0, 1], [-1, -1, 1]])
    beliefs = jax.vmap(lambda row: amp.infer(graph.observe(row), throw=False))(rows)
    assert beliefs.status.tolist() == [amp.Status.IMPOSSIBLE_EVIDENCE, amp.Status.OK]
    np.testing.assert_allclose(beliefs.log_z, [-np.inf, np.log(1 - 0.9 * 0.8)], atol=1e-6)


def test_disconnected_graph():
    pair = amp.Table([[0, 1], [2, 3]], np.zeros((2, 2)))
    beliefs = amp.infer(amp.FactorGraph(states=[2] * 5, factors={"pair": pair}))
    np.testing.assert_allclose(jnp.exp(beliefs.log_z), 32, rtol=1e-6)
    np.testing.assert_allclose(beliefs.marginals, 0.5, atol=1e-6)


def test_a_single_clique_converges_near_its_exact_value():
    pair = amp.Table([[0, 1], [1, 2], [0, 2]], log([[2, 1], [1, 3]]))
    graph = amp.FactorGraph(states=[2] * 3, factors={"pair": pair})
    everything = np.indices(graph.states).reshape(3, -1).T
    np.testing.assert_allclose(jnp.exp(graph.log_potential(everything)).sum(), 50, rtol=1e-6)
    # On one loop, the Bethe estimate is the largest eigenvalue of the transfer matrix.
    np.testing.assert_allclose(jnp.exp(amp.infer(graph).log_z), (2.5 + 1.25**0.5) ** 3, rtol=1e-5)


def test_long_chain_is_exact():
    model = models.grid((20,), 5, scale=1)
    forward = np.exp(model.unary[0])
    for table, unary in zip(model.groups["pair"][1], model.unary[1:], strict=True):
        forward = forward @ np.exp(table) * np.exp(unary)
    beliefs = amp.infer(model.graph())
    assert beliefs.is_exact
    np.testing.assert_allclose(beliefs.log_z, np.log(forward.sum()), rtol=1e-6)
    np.testing.assert_allclose(beliefs.marginals[-1], forward / forward.sum(), atol=1e-5)


def test_an_approximation_is_not_called_exact():
    total = log(np.indices((2, 2)).sum(0)[..., None] == np.arange(3))
    copy = amp.Table([[0, 1], [0, 2]], log(np.eye(2)))
    factors = {"copy": copy, "sum": amp.Table([[1, 2, 3]], total)}
    beliefs = amp.infer(amp.FactorGraph(states=[2, 2, 2, 3], factors=factors))
    np.testing.assert_allclose(beliefs.marginals[3], [0.25, 0.5, 0.25], atol=1e-5)
    assert not beliefs.is_exact


def test_a_tree_is_exact_only_at_alpha_one():
    graph = models.grid((4,)).graph()
    flags = jax.vmap(lambda alpha: amp.infer(graph, alpha).is_exact)(jnp.array([0.5, 1.0]))
    assert flags.tolist() == [False, True]
    assert not amp.infer(graph, solver=amp.Unroll(1)).is_exact


def test_marginals_are_the_gradient_of_log_z():
    pair = amp.Table([[0, 1]], log([[2, 1], [1, 3]]))
    graph = amp.FactorGraph(states=[2, 2], factors={"pair": pair})
    gradient = jax.grad(lambda u: amp.infer(graph.replace(unary=u)).log_z)(jnp.zeros((2, 2)))
    for found in (amp.infer(graph).marginals, gradient):
        np.testing.assert_allclose(found, [[3 / 7, 4 / 7]] * 2, atol=1e-6)


def test_ten_thousand_evidence_rows_take_one_compilation(compilations):
    model = models.grid((6,), 3)
    graph, rng = model.graph(), np.random.default_rng(0)
    solve = jax.jit(jax.vmap(lambda row: amp.infer(graph.observe(row))))
    rows = rng.integers(-1, 3, (2, 10_000, 6), np.int32)
    compilations.clear()
    solve(rows[0])
    beliefs = solve(rows[1])
    assert len(compilations) == 1
    unary = model.unary
    for k in (0, 4567, 9999):
        row = rows[1, k, :, None]
        model.unary = np.where((row < 0) | (row == np.arange(3)), unary, -np.inf)
        truth = enumerate_exactly(model)
        np.testing.assert_allclose(beliefs.marginals[k], truth.marginals, atol=1e-5)
        np.testing.assert_allclose(beliefs.log_z[k], truth.log_z, atol=1e-5)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_warm_start_from_converged_beliefs_stops_at_the_first_test(share):
    graph = models.with_zeros(models.grid(states=3), share).graph()
    cold = amp.infer(graph)
    warm = amp.infer(graph, init=cold)
    assert cold.steps > 0 and warm.steps == 0
    np.testing.assert_allclose(warm.marginals, cold.marginals, atol=1e-6)
