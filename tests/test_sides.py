"""A large bipartite graph is swept side by side, in a layout of its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from alphamp.graph import sided
from tests.oracles import Model, central_difference, fixed_point

EDGES = amp.grid_edges((3, 4))


@pytest.fixture(autouse=True)
def _every_size(monkeypatch):
    monkeypatch.setattr(sided, "FEWEST_NUMBERS", 0)
    sided.sided_layout.cache_clear()
    yield
    sided.sided_layout.cache_clear()


def grid(states, groups="own", seed=0):
    """With a variable that no factor touches, and tables that are not symmetric."""
    rng = np.random.default_rng(seed)
    own, shared = rng.normal(size=(len(EDGES), states, states)), rng.normal(size=(states, states))
    factors = {
        "own": {"pair": (EDGES, own / 2)},
        "shared": {"pair": (EDGES, shared / 2)},
        "mixed": {
            "pair": (EDGES[:9], own[:9] / 2),
            "rest": (EDGES[9:, ::-1], shared / 2),
            "single": (np.array([[3], [5]]), own[0, :2]),
        },
    }[groups]
    model = Model(rng.normal(size=(13, states)), np.full(13, states), factors)
    assert sided.sided_layout(model.graph().structure) is not None
    return model


@pytest.mark.parametrize(("states", "groups"), [(2, "own"), (12, "shared"), (3, "mixed")])
def test_both_layouts_share_a_fixed_point_and_its_messages(states, groups):
    model = grid(states, groups)
    graph = model.graph()
    for alpha in (0.0, 0.5, 1.7):
        found, expected = amp.infer(graph, alpha), fixed_point(model, alpha)
        np.testing.assert_allclose(found.marginals, expected.marginals, atol=3e-5)
        np.testing.assert_allclose(found.log_z, expected.log_z, rtol=1e-5)
        pairs, scopes = found.factor_marginals["pair"], graph.factors["pair"].scopes
        np.testing.assert_allclose(pairs.sum(1), found.marginals[scopes[:, 1]], atol=5e-5)
        assert amp.infer(graph, alpha, solver=amp.Unroll(0), init=found).residual < 3e-5


def test_hard_zeros_and_an_alpha_a_factor():
    model = grid(2)
    model.groups["pair"][1][::3, 0, 1] = -np.inf
    alpha = {"pair": np.linspace(0.6, 1.4, len(EDGES))}
    found = amp.infer(model.graph(), alpha)
    np.testing.assert_allclose(found.marginals, fixed_point(model, alpha).marginals, atol=3e-5)
    assert amp.infer(model.graph(), alpha, init=found).steps == 0


def test_gradients_pass_through_both_sides(float64):
    graph, rng = grid(2).graph(), np.random.default_rng(1)
    table, weights = graph.factors["pair"].log_table, rng.normal(size=(len(EDGES), 2, 2))
    direction = rng.normal(size=table.shape)

    def loss(table):
        found = amp.infer(graph.replace(factors={"pair": table}), 0.8)
        return (weights * found.factor_marginals["pair"]).sum() + found.marginals[5, 0]

    expected = central_difference(loss, table, direction, 1e-4)
    np.testing.assert_allclose((jax.grad(loss)(table) * direction).sum(), expected, rtol=1e-5)


def test_a_frustrated_grid_converges_in_a_batch_longer_than_a_squad(monkeypatch):
    monkeypatch.setattr("alphamp.numerics.squads._ENTRIES_A_CORE", 1)
    rng, edges = np.random.default_rng(0), amp.grid_edges((10, 10))
    couplings = rng.uniform(-1, 1, (len(edges), 1, 1)) * np.array([[1, -1], [-1, 1]])
    graph = amp.FactorGraph(
        rng.normal(0, 0.3, (100, 2)), factors={"pair": amp.Table(edges, couplings)}
    )
    found = jax.vmap(lambda t: amp.infer(graph, temperature=t))(1 / jnp.linspace(0.2, 5, 11))
    pairs = found.factor_marginals["pair"]
    for slot in (0, 1):
        np.testing.assert_allclose(pairs.sum(3 - slot), found.marginals[:, edges[:, slot]], 0, 2e-4)
    assert found.steps[-1] > 10 * found.steps[0]


def test_an_empty_batch_has_empty_results():
    graph = grid(3).graph()
    solve = jax.vmap(lambda unary: amp.infer(graph.replace(unary=unary)).marginals)
    assert solve(jnp.zeros((0, 13, 3))).shape == (0, 13, 3)
