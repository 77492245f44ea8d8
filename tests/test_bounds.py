"""The named methods, their weights, and the bounds on log Z."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphamp as amp
from alphamp.graph.spanning import heavy_forest
from tests import models
from tests.oracles import enumerate_exactly, fixed_point

SEEDED = settings(max_examples=40, deadline=None, derandomize=True)


def varied(seed):
    """One structure, so one compilation, under weak to huge potentials and hard zeros."""
    rng = np.random.default_rng(seed)
    model = models.mixed(seed, rng.choice([0.5, 3, 100]))
    return models.with_zeros(model, rng.choice([0, 0.2, 0.5]), seed)


@SEEDED
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 4, 5000]))
def test_bounds_hold_wherever_the_solver_stops(seed, steps):
    model = varied(seed)
    graph, solver = model.graph(), amp.Converge(max_steps=steps)
    log_z = enumerate_exactly(model).log_z
    lower, upper = amp.log_z_bounds(graph, solver=solver, max_bytes=0)
    assert -np.inf < lower <= log_z + 1e-4 and log_z - 1e-4 <= upper < np.inf
    below = amp.mean_field(graph, solver=solver, throw=False)
    above = amp.tree_reweighted(graph, solver=solver, throw=False)
    assert lower >= below.log_z - 1e-3
    assert above.residual > 1e-3 or upper <= above.log_z + 1e-2
    tight = amp.log_z_bounds(graph)
    assert tight.lower <= log_z <= tight.upper <= tight.lower + 1e-5 * (1 + abs(log_z))


def test_bounds_under_jit_with_traced_zeros(log_form):
    bounds = jax.jit(lambda g: amp.log_z_bounds(g, max_bytes=0, throw=False))
    for seed in range(12):
        model = models.with_zeros(models.grid(scale=4 ** (seed % 4), seed=seed), seed % 3 / 4, seed)
        lower, upper = bounds(model.graph())
        assert -np.inf < lower <= enumerate_exactly(model).log_z <= upper < np.inf
    graph = model.graph()
    empty = graph.replace(factors={"pair": np.full((12, 2, 2), -np.inf)})
    assert bounds(empty) == (-np.inf, -np.inf)
    for max_bytes in (0, 2**20):
        with pytest.raises(amp.InferenceError, match="impossible evidence"):
            amp.log_z_bounds(empty, max_bytes=max_bytes)


def test_the_gradients_of_the_bounds_are_marginals():
    graph = models.grid().graph()
    _, pull_back = jax.vjp(lambda g: tuple(amp.log_z_bounds(g, max_bytes=0)), graph)
    lower, upper = (pull_back(tuple(row))[0].unary for row in np.eye(2, dtype=np.float32))
    np.testing.assert_allclose(lower, amp.mean_field(graph).marginals, atol=1e-5)
    np.testing.assert_allclose(upper, amp.tree_reweighted(graph).marginals, atol=1e-5)


@SEEDED
@given(st.integers(0, 10**6))
def test_no_sweep_of_mean_field_lowers_its_bound(seed):
    model = varied(seed)
    graph, solvers = model.graph(), [amp.Converge(max_steps=n) for n in range(7)]
    values = np.array([amp.mean_field(graph, solver=s, throw=False).log_z for s in solvers])
    assert np.isfinite(values).all() and (np.diff(values) >= -1e-3).all()
    assert values[-1] - 1e-3 <= amp.mean_field(graph).log_z <= enumerate_exactly(model).log_z + 1e-3


def test_named_methods_are_settings_of_infer():
    model = models.mixed()
    graph, weights = model.graph(), amp.tree_weights(model.graph())
    for beliefs, alpha in [
        (amp.mean_field(graph), 0.0),
        (amp.belief_propagation(graph), 1.0),
        (amp.tree_reweighted(graph), {name: 1 / rho for name, rho in weights.items()}),
    ]:
        np.testing.assert_allclose(
            beliefs.marginals, fixed_point(model, alpha).marginals, atol=3e-5
        )
    with pytest.raises(ValueError, match="at most 1"):
        amp.tree_reweighted(graph, weights=dict.fromkeys(weights, 2.0))


@SEEDED
@given(st.integers(0, 10**6))
def test_weights_lie_in_the_forest_polytope(seed):
    rng = np.random.default_rng(seed)
    scopes = [rng.choice(7, n, replace=False) for n in rng.integers(0, 5, rng.integers(0, 15))]
    model = models.from_scopes(scopes, np.full(7, 2), rng)
    graph, scopes = model.graph(), [set(scope) for _, _, scope, _ in model.factors()]
    even = np.concatenate([[], *amp.tree_weights(graph).values()])
    forest = heavy_forest(graph.structure, rng.random(len(scopes)))
    assert ((even > 0) & (even <= 1)).all()
    subsets = [set(s) for n in range(2, 8) for s in itertools.combinations(range(7), n)]
    links = np.array([[max(0, len(s & scope) - 1) for scope in scopes] for s in subsets])
    room = np.array([len(s) - 1 for s in subsets])
    assert (links @ even <= room + 1e-9).all() and (links @ forest <= room).all()
    # No further factor fits into the greedy forest.
    assert all((links @ forest + links[:, f] > room).any() for f in np.flatnonzero(~forest))


def test_weights_waste_nothing():
    for seed in range(5):
        assert all(
            (rho == 1).all() for rho in amp.tree_weights(models.forest(seed).graph()).values()
        )
    complete = models.pairwise(list(itertools.combinations(range(12), 2)))
    for model in (models.grid((30, 30)), complete):
        assert amp.tree_weights(model.graph())["pair"].sum() == pytest.approx(len(model.states) - 1)


def test_tightening_lowers_the_bound(log_form):
    model = models.grid(scale=2)
    graph = model.graph()
    loose = amp.tree_reweighted(graph).log_z
    tight = amp.tree_reweighted(graph, weights=amp.tree_weights(graph, tighten=10)).log_z
    log_z = enumerate_exactly(model).log_z
    assert 0 <= tight - log_z < 0.7 * (loose - log_z)


def test_the_two_variable_example_across_alpha():
    """p(x) = [1/4, 3/4] and y = x: the best factorised q has a closed form."""
    same = amp.Table([[0, 1]], np.where(np.eye(2), np.log([0.25, 0.75]), -np.inf))
    graph, alphas = amp.FactorGraph(states=[2, 2], factors={"same": same}), [0.6, 1, 2, 10, 100]
    found = amp.sweep(graph, np.array([0.1, 0.3, 0.45, *alphas]))
    powers = np.array([[alpha / (2 * alpha - 1)] for alpha in alphas])
    tilted = np.array([0.25, 0.75]) ** powers
    expected = np.vstack([[[0, 1]] * 3, tilted / tilted.sum(1, keepdims=True)])
    masses = [*[0.75] * 3, *tilted.sum(1) ** (1 / powers[:, 0])]
    np.testing.assert_allclose(found.marginals, np.stack([expected] * 2, 1), atol=3e-4)
    np.testing.assert_allclose(np.exp(found.log_z), masses, rtol=3e-4)
    seeking = amp.mean_field(graph)
    assert seeking.marginals[:, 1].tolist() == [1, 1] and np.exp(seeking.log_z) == pytest.approx(
        0.75
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_huge_penalty_serves_as_a_hard_zero(seed):
    hard = models.with_zeros(models.grid(scale=1, seed=seed), 0.3, seed)
    soft = hard.with_table("pair", np.maximum(hard.groups["pair"][1], -1e9)).graph()
    for method in (amp.mean_field, amp.tree_reweighted):
        found, expected = method(soft), method(hard.graph())
        np.testing.assert_allclose(found.marginals, expected.marginals, atol=2e-3)
        np.testing.assert_allclose(found.log_z, expected.log_z, atol=5e-3)
    bounds = [amp.log_z_bounds(graph, max_bytes=0) for graph in (soft, hard.graph())]
    np.testing.assert_allclose(*bounds, atol=5e-3)


def test_only_a_proof_that_z_is_zero_counts_as_impossible_evidence():
    def odd_cycle(penalty):
        differ = amp.Table([[0, 1], [1, 2], [0, 2]], np.where(np.eye(2), penalty, 0))
        return amp.FactorGraph(states=[2] * 3, factors={"differ": differ})

    with pytest.raises(amp.InferenceError, match="impossible evidence"):
        amp.mean_field(odd_cycle(-np.inf))
    assert amp.log_z_bounds(odd_cycle(-np.inf), max_bytes=0, throw=False) == (-np.inf, -np.inf)
    lower, upper = amp.log_z_bounds(odd_cycle(-1e7), max_bytes=0)
    assert -np.inf < lower <= np.log(6) - 1e7 <= upper
