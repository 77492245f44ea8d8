"""`Converge` on models where plain iteration fails."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import Model, central_difference, fixed_point

EDGES = amp.grid_edges((10, 10))
PLAIN = {"schedule": "parallel", "damping": 0.5, "accelerate": False}


def glass(strength, seed=0, edges=EDGES):
    rng, spins = np.random.default_rng(seed), models.SPINS
    couplings = rng.uniform(-strength, strength, (len(edges), 1, 1)) * np.outer(spins, spins)
    fields = rng.uniform(-0.3, 0.3, (edges.max() + 1, 1)) * spins
    return Model(fields, np.full(len(fields), 2), {"pair": (edges, couplings)})


def assert_is_stationary(beliefs, atol=2e-4):
    """At a fixed point, and only there, factor beliefs agree with their variables'."""
    pairs, scopes = beliefs.factor_marginals["pair"], beliefs.graph.factors["pair"].scopes
    for slot in (0, 1):
        np.testing.assert_allclose(pairs.sum(2 - slot), beliefs.marginals[scopes[:, slot]], 0, atol)


@pytest.mark.parametrize(("strength", "seed"), list(itertools.product((4, 9), range(3))))
def test_frustrated_grids_converge_where_damping_fails(strength, seed):
    graph = glass(strength, seed).graph()
    assert not amp.infer(graph, solver=amp.Converge(max_steps=500, **PLAIN), throw=False).converged
    assert_is_stationary(amp.infer(graph))


@pytest.mark.parametrize("seed", range(3))
def test_a_dense_frustrated_graph_converges(seed):
    edges = np.array(list(itertools.combinations(range(20), 2)))
    assert_is_stationary(amp.infer(glass(2, seed, edges).graph()))


@pytest.mark.parametrize("strength", [0.2, 0.5, 0.8])
def test_easy_models_take_half_the_steps_of_damping(strength):
    graph = glass(strength).graph()
    picked, plain = amp.infer(graph), amp.infer(graph, solver=amp.Converge(**PLAIN))
    assert 2 * picked.steps <= plain.steps
    np.testing.assert_allclose(picked.marginals, plain.marginals, atol=5e-5)


@pytest.mark.parametrize("schedule", ["parallel", "sequential", "double_loop"])
def test_every_schedule_finds_the_same_point(schedule):
    model, alphas = models.mixed(), jnp.array([0.0, 0.4, 1.0, 2.5])
    found = amp.sweep(model.graph(), alphas, solver=amp.Converge(schedule=schedule))
    for alpha, marginals in zip(alphas.tolist(), found.marginals, strict=True):
        np.testing.assert_allclose(marginals, fixed_point(model, alpha).marginals, atol=3e-5)


def test_fixed_choices_are_the_steps_of_unroll():
    graph = glass(4).graph()
    fixed = amp.infer(graph, solver=amp.Converge(max_steps=7, **PLAIN), throw=False)
    assert fixed.steps == 7 and fixed.status == amp.Status.NOT_CONVERGED
    unrolled = amp.infer(graph, solver=amp.Unroll(7))
    np.testing.assert_allclose(fixed.marginals, unrolled.marginals, atol=1e-5)
    for options in ({"schedule": "random"}, {"damping": 1.0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            amp.Converge(**options)


def test_members_of_a_batch_climb_on_their_own():
    graphs = [glass(strength).graph() for strength in (0.3, 4, 0.8)]
    batch = jax.vmap(amp.infer)(jax.tree.map(lambda *x: jnp.stack(x), *graphs))
    assert batch.converged.all() and batch.steps[1] > 5 * batch.steps[2]
    for member in (0, 2):
        alone = amp.infer(graphs[member])
        assert batch.steps[member] == alone.steps
        np.testing.assert_allclose(batch.marginals[member], alone.marginals, atol=1e-6)


def test_gradients_at_a_point_that_only_the_double_loop_reaches(float64):
    graph, rng = glass(4).graph(), np.random.default_rng(0)
    weights, direction = rng.normal(size=(2, 100, 2))
    found = amp.infer(graph)

    def loss(unary, init=found):
        return (weights * amp.infer(graph.replace(unary=unary), init=init).marginals).sum()

    expected = central_difference(loss, graph.unary, direction, 1e-4)
    # From its own fixed point the solve ends at once, and the linear solve must climb alone.
    slope = jax.grad(loss)(graph.unary)
    np.testing.assert_allclose((slope * direction).sum(), expected, rtol=2e-3)


def test_a_cycle_as_long_as_a_round_is_not_taken_for_convergence():
    differ = amp.Table([[0, 1], [1, 2], [2, 0]], np.where(np.eye(2), -np.inf, 0))
    graph = amp.FactorGraph(np.array([[0, 0.0], [0, 0], [0, 30]]), factors={"pair": differ})
    undamped = amp.Converge(max_steps=300, schedule="parallel", damping=0.0, accelerate=False)
    assert not amp.infer(graph, solver=undamped, throw=False).converged


@pytest.mark.parametrize("name", ["Grids_11", "Grids_15", "Promedus_13"])
def test_competition_models_that_defeat_plain_iteration_converge(data, name):
    path = data / "uai" / f"{name}.uai"
    assert amp.infer(amp.read(path, f"{path}.evid")).steps < 3000
