"""jit, vmap, dtypes and compilation counts."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import assert_agrees, fixed_point, pass_messages


def member(tree, *index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


@pytest.mark.parametrize("states", [2, 5])
def test_nested_maps_over_alpha_and_unaries(states):
    model = models.grid(states=states)
    graph, alphas = model.graph(), [0.0, 0.6, 2.0]
    unaries = np.random.default_rng(1).normal(size=(2, 9, states))

    def solve(unary, alpha):
        return amp.infer(graph.replace(unary=unary), alpha)

    beliefs = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(unaries, jnp.array(alphas))
    chex.assert_shape(beliefs.factor_marginals["pair"], (2, 3, 12, states, states))
    for i, j in np.ndindex(2, 3):
        model.unary = unaries[i]
        assert_agrees(member(beliefs, i, j), fixed_point(model, alphas[j]))
    assert len(set(beliefs.steps.ravel().tolist())) > 1  # each member stops by itself


def test_one_cold_member_leaves_the_others_right():
    model = models.grid(states=3)
    graph, temperatures, dampings = model.graph(), [0.005, 1.0, 3.0], [0.5, 0.0, 0.8]
    solve = jax.vmap(lambda t, d: amp.infer(graph, 0.7, temperature=t, solver=amp.Unroll(5, d)))
    beliefs = solve(jnp.array(temperatures), jnp.array(dampings))
    for k in range(3):
        assert_agrees(
            member(beliefs, k), pass_messages(model, 0.7, 5, dampings[k], temperatures[k])
        )


def test_a_graph_can_be_built_inside_jit():
    model = models.grid(shared=True)
    edges, table = model.groups["pair"]

    @jax.jit
    def solve(unary, table):
        graph = amp.FactorGraph(unary.reshape(3, 3, 2), factors={"pair": amp.Table(edges, table)})
        beliefs = amp.infer(graph)
        return beliefs.marginals, beliefs.factor_marginals

    marginals, by_group = solve(model.unary, table)
    answer = fixed_point(model)
    np.testing.assert_allclose(marginals, answer.marginals.reshape(3, 3, 2), atol=2e-5)
    np.testing.assert_allclose(by_group["pair"][5], answer.factor_marginals["pair", 5], atol=2e-5)


def test_new_values_and_new_wiring_of_one_shape_compile_nothing(compilations):
    ring = np.stack([np.arange(11), np.roll(np.arange(11), 1)], axis=1)
    amp.infer(models.pairwise(ring).graph(), 0.5, temperature=2.0, solver=amp.Converge(1e-4, 100))
    compilations.clear()
    shuffled = np.random.default_rng(0).permutation(11)[ring]
    graph = models.pairwise(shuffled, seed=1).graph().observe({3: 1})
    amp.infer(graph, 0.0, temperature=0.7, solver=amp.Converge(1e-5, 200))
    assert not compilations


def test_half_precision_is_solved_in_float32():
    model = models.grid()
    graph = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), model.graph())
    beliefs = amp.infer(graph)
    assert beliefs.marginals.dtype == beliefs.log_z.dtype == jnp.float32
    np.testing.assert_allclose(beliefs.marginals, fixed_point(model).marginals, atol=1e-2)


def test_float64_keeps_its_digits(float64):
    model = models.mixed()
    assert_agrees(amp.infer(model.graph(), 0.03), fixed_point(model, 0.03), atol=1e-9)


def test_importing_the_package_does_not_import_jax():
    code = "import sys, alphamp, alphamp.cli.main; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_beliefs_can_be_the_carry_of_an_annealing_loop(log_form):
    model = models.grid()
    bare = amp.FactorGraph(states=model.states, factors=model.graph().factors)

    def cool(beliefs, t):
        return amp.infer(bare.replace(unary=model.unary), t, temperature=t, init=beliefs), None

    beliefs, _ = jax.lax.scan(cool, amp.infer(bare), jnp.array([2.0, 0.8]))
    assert_agrees(beliefs, fixed_point(model, 0.8, temperature=0.8))


def test_a_graph_that_left_vmap_gets_advice():
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf] * 2), models.grid().graph())
    with pytest.raises(ValueError, match="batch axis"):
        amp.infer(batch)
