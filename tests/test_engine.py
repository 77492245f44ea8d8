"""The engine against enumeration and a plain implementation of the update."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphamp as amp
from tests import models
from tests.oracles import assert_agrees, enumerate_exactly, fixed_point, pass_messages

rng = np.random.default_rng


def hub():
    spokes = np.stack([np.zeros(150, int), np.arange(1, 151)], axis=1)
    return models.pairwise(np.concatenate([spokes, [[1, 2], [3, 4]]]), 3, scale=0.1)


def two_widths():
    states = [2] * 14 + [60, 55]
    scopes = [(i, (i + 1) % 16) for i in range(16)] + [(i, i + 2, i + 5) for i in range(9)]
    return models.from_scopes(scopes, states, rng(0))


FINITE = {
    "binary": models.grid,
    "5 states": lambda: models.grid(states=5),
    "shared 16": lambda: models.grid((2, 3), 16, shared=True),
    "40 states": lambda: models.grid((2, 2), 40),
    "mixed": models.mixed,
    "binary arity 7": lambda: models.from_scopes([range(7), (6, 2, 0), (1, 3)], [2] * 7, rng(1)),
    "hub": hub,
    "two widths": two_widths,
}


@pytest.mark.parametrize("name", FINITE)
def test_unrolled_steps_equal_the_plain_update(name):
    model = FINITE[name]()
    graph = model.graph()
    for alpha in [1.0, -0.7, 0.0, 1e-4, 0.05, 0.5, 2.5]:
        beliefs = amp.infer(graph, alpha, solver=amp.Unroll(4, 0.3))
        assert_agrees(beliefs, pass_messages(model, alpha, 4, 0.3))
        assert beliefs.steps == 4


@pytest.mark.parametrize("name", ["binary", "shared 16", "mixed"])
def test_low_temperatures_equal_the_plain_update(name):
    model = FINITE[name]()
    for alpha in [-0.5, 0.0, 1e-5, 0.01, 0.2, 1.0001, 2.0]:
        beliefs = amp.infer(model.graph(), alpha, temperature=0.01, solver=amp.Unroll(3))
        assert_agrees(beliefs, pass_messages(model, alpha, 3, temperature=0.01), atol=2e-4)


@pytest.mark.parametrize("name", ["binary", "5 states", "40 states", "mixed"])
def test_hard_zeros_equal_the_plain_update(name):
    model = models.with_zeros(FINITE[name]())
    for alpha, damping in [(1.0, 0.0), (1.0, 0.5), (0.1, 0.5), (0.6, 0.0), (3.0, 0.5)]:
        beliefs = amp.infer(model.graph(), alpha, solver=amp.Unroll(4, damping))
        assert_agrees(beliefs, pass_messages(model, alpha, 4, damping), atol=5e-5)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("name", ["binary arity 7", "mixed"])
def test_alpha_by_group_and_by_factor(name, zeros):
    model = models.with_zeros(FINITE[name](), 0.1) if zeros else FINITE[name]()
    choices = [0.02, 0.5, 1.0, 2.0] if zeros else [-0.5, 0.0, 0.02, 1.0, 2.0]
    alpha = {n: rng(3).choice(choices, len(scopes)) for n, (scopes, _) in model.groups.items()}
    alpha["of3"] = 0.7
    beliefs = amp.infer(model.graph(), alpha, temperature=1.3, solver=amp.Unroll(5))
    assert_agrees(beliefs, pass_messages(model, alpha, 5, temperature=1.3))


def test_a_shared_table_takes_an_alpha_a_factor():
    model = models.grid(states=16, shared=True)
    alpha = {"pair": np.linspace(-1, 2, 12)}
    assert_agrees(amp.infer(model.graph(), alpha), fixed_point(model, alpha))


def test_zeros_that_the_unaries_hide_need_no_positive_alpha():
    model = models.grid(states=4)
    model.unary[:, 0] = model.groups["pair"][1][:, 0] = model.groups["pair"][1][:, :, 0] = -np.inf
    reduced = replace(model, unary=model.unary[:, 1:], states=model.states - 1)
    reduced = reduced.with_table("pair", model.groups["pair"][1][:, 1:, 1:])
    beliefs, answer = amp.infer(model.graph(), 0.0), fixed_point(reduced, 0.0)
    np.testing.assert_allclose(beliefs.marginals[:, 1:], answer.marginals, atol=2e-5)
    np.testing.assert_allclose(beliefs.log_z, answer.log_z, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_forests_of_any_shape_equal_enumeration(seed):
    model = models.with_zeros(models.forest(seed), 0.2 * (seed % 2), seed)
    beliefs = amp.infer(model.graph())
    assert beliefs.is_exact
    assert_agrees(beliefs, enumerate_exactly(model))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**31),
    scale=st.sampled_from([0.01, 1, 10, 30, 300]),
    share=st.sampled_from([0, 0.2, 0.6]),
    temperature=st.sampled_from([0.5, 1.5, 20.0]),
)
def test_a_tree_equals_enumeration_at_any_scale(seed, scale, share, temperature):
    scopes = [(1, 0), (1, 2), (3, 2, 4), (4, 5), (6, 1)]
    model = models.from_scopes(scopes, [2, 3, 3, 2, 3, 2, 3], rng(seed), scale)
    model = models.with_zeros(replace(model, unary=model.unary * scale), share, seed)
    beliefs = amp.infer(model.graph(), temperature=temperature)
    assert beliefs.is_exact
    assert_agrees(beliefs, enumerate_exactly(model, temperature), atol=2e-5 + 1e-6 * scale)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), scale=st.sampled_from([0.3, 3, 100]))
def test_the_estimate_bounds_log_z_from_both_sides_after_any_steps(seed, scale):
    model = models.grid(scale=scale, seed=seed)
    truth, graph = enumerate_exactly(model).log_z, model.graph()
    slack = 1e-5 * (1 + abs(truth))
    for alpha in (-1.0, 0.0):
        assert amp.infer(graph, alpha, solver=amp.Unroll(4, 0.3)).log_z <= truth + slack
    assert amp.infer(graph, 4.0, solver=amp.Unroll(4, 0.3)).log_z >= truth - slack


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0, 2.0])
def test_converge_reaches_the_plain_fixed_point(alpha):
    model = models.mixed()
    beliefs = amp.infer(model.graph(), alpha)
    assert beliefs.converged and beliefs.status == amp.Status.OK and not beliefs.is_exact
    assert beliefs.residual < 2e-5
    assert_agrees(beliefs, fixed_point(model, alpha))


@pytest.mark.parametrize("penalty", [-1e4, -1e9, -1e20, np.finfo(np.float32).min])
def test_a_huge_penalty_acts_as_a_hard_zero(penalty):
    hard = models.with_zeros(models.grid(states=3), 0.25)
    soft = hard.with_table("pair", np.maximum(hard.groups["pair"][1], penalty))
    for alpha in (1.0, 0.8, 2.0):
        assert_agrees(amp.infer(soft.graph(), alpha), fixed_point(hard, alpha, 300), atol=5e-5)


def test_large_constants_cost_the_marginals_no_digits():
    model = models.grid(states=3)
    table = np.round(model.groups["pair"][1] * 16) / 16
    model = replace(model.with_table("pair", table), unary=np.round(model.unary * 16) / 16)
    lifted = replace(model.with_table("pair", table + 2**18), unary=model.unary - 2**19)
    beliefs, answer = amp.infer(lifted.graph()), fixed_point(model)
    np.testing.assert_allclose(beliefs.marginals, answer.marginals, atol=2e-5)
    np.testing.assert_allclose(beliefs.log_z, answer.log_z + 12 * 2**18 - 9 * 2**19, rtol=1e-6)


def test_a_hub_of_ten_thousand_converges():
    spokes = np.stack([np.zeros(10_000, int), np.arange(1, 10_001)], axis=1)
    model = models.pairwise(spokes, 4, scale=0.02)
    tables = model.groups["pair"][1] + model.unary[1:, None]
    belief = model.unary[0] + np.log(np.exp(tables).sum(-1)).sum(0)
    expected = np.exp(belief - np.logaddexp.reduce(belief))
    np.testing.assert_allclose(amp.infer(model.graph()).marginals[0], expected, atol=2e-4)


def test_a_long_stiff_chain_is_exact():
    unary = np.zeros((6000, 2))
    unary[0, 1] = 1.0
    equal = amp.Table(amp.grid_edges((6000,)), 30 * np.eye(2))
    beliefs = amp.infer(amp.FactorGraph(unary=unary, factors={"equal": equal}))
    assert beliefs.is_exact
    np.testing.assert_allclose(beliefs.marginals[:, 1], 1 / (1 + np.exp(-1)), atol=1e-3)


def test_a_graph_without_factors_is_exact():
    unary = rng(0).normal(size=(2, 3, 4))
    empty = amp.Table(np.zeros((0, 2), int), np.zeros((0, 4, 4)))
    beliefs = amp.infer(amp.FactorGraph(unary=unary, factors={"none": empty}), 0.5)
    np.testing.assert_allclose(beliefs.marginals, jax.nn.softmax(unary), atol=1e-6)
    np.testing.assert_allclose(beliefs.log_z, jax.nn.logsumexp(unary, -1).sum(), rtol=1e-6)
    assert beliefs.is_exact and beliefs.factor_marginals["none"].shape == (0, 4, 4)


@pytest.mark.parametrize("scale", [0.5, 100])
def test_unrolling_in_two_parts_equals_one_run(scale):
    graph = models.grid(states=3, scale=scale).graph()
    half = amp.infer(graph, 0.8, solver=amp.Unroll(3))
    continued = amp.infer(graph, 0.8, solver=amp.Unroll(3), init=half)
    whole = amp.infer(graph, 0.8, solver=amp.Unroll(6))
    np.testing.assert_allclose(continued.marginals, whole.marginals, atol=2e-5)


def test_a_warm_start_forgets_other_evidence():
    model = models.with_zeros(models.grid((5,), 3), 0.4, seed=2)
    graph, truth = model.graph(), enumerate_exactly(model)
    state = int(truth.marginals[0].argmax())
    assert_agrees(amp.infer(graph, init=amp.infer(graph.observe({0: state}))), truth)


def test_the_residual_is_the_change_of_one_more_undamped_step():
    graph = models.grid().graph()
    before = amp.infer(graph, solver=amp.Unroll(2))
    after = amp.infer(graph, solver=amp.Unroll(1, 0.0), init=before)
    change = jnp.diff(after.messages[0] - before.messages[0], axis=0)
    np.testing.assert_allclose(before.residual, jnp.abs(change).max(), rtol=1e-4)
    assert not before.converged and before.status == amp.Status.OK


def test_old_evidence_does_not_survive_on_a_cycle_of_hard_constraints():
    equal = amp.Table([[0, 1], [1, 2], [2, 0]], np.where(np.eye(2), 0, -np.inf))
    graph = amp.FactorGraph(np.array([[0, 3.0]] * 3), factors={"equal": equal})
    for other in (graph.observe({0: 0}), graph.replace(unary=-graph.unary)):
        warm = amp.infer(graph, init=amp.infer(other))
        np.testing.assert_allclose(warm.marginals[:, 1], 1, atol=1e-3)


def test_one_large_penalty_does_not_loosen_the_tolerance():
    model = models.grid(states=3)
    model.unary[0, 1] = -1000
    assert_agrees(amp.infer(model.graph()), fixed_point(model))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), scale=st.sampled_from([30, 300, 1500]))
def test_rounding_in_large_potentials_does_not_prevent_convergence(seed, scale):
    # The unaries cancel most of the tables, which leaves soft beliefs and large rounding errors.
    model = models.grid(states=3, seed=seed)
    edges, table = model.groups["pair"]
    offsets = scale * rng(seed).random((len(edges), 3))
    hard = replace(model.with_table("pair", table + offsets[:, :, None]), unary=model.unary.copy())
    np.subtract.at(hard.unary, edges[:, 0], offsets)
    found = amp.infer(hard.graph()).marginals
    np.testing.assert_allclose(found, fixed_point(model).marginals, atol=3e-5 + 1e-6 * scale)


def test_a_wide_shared_table_with_hard_zeros():
    model = models.grid((6, 6), 43, shared=True, scale=1)
    near = np.abs(np.subtract.outer(np.arange(43), np.arange(43))) < 20
    model = model.with_table("pair", np.where(near, model.groups["pair"][1], -np.inf))
    for alpha in (1.0, 0.1):
        beliefs = amp.infer(model.graph(), alpha, solver=amp.Unroll(2))
        assert_agrees(beliefs, pass_messages(model, alpha, 2), atol=5e-5)
    gradient = jax.grad(lambda g: amp.infer(g).log_z)(model.graph())
    beliefs = amp.infer(model.graph())
    np.testing.assert_allclose(gradient.unary, beliefs.marginals, atol=2e-5)
    expected = beliefs.factor_marginals["pair"].sum(0)
    np.testing.assert_allclose(gradient.factors["pair"].log_table, expected, atol=2e-5)
