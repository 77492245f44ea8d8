import jax
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import assert_agrees, fixed_point

ALPHAS = np.linspace(-1, 2, 7)


def assert_sweep(beliefs, model, alphas):
    for k, alpha in enumerate(alphas):
        assert_agrees(jax.tree.map(lambda x, k=k: x[k], beliefs), fixed_point(model, alpha))


def test_chunks_give_the_same_answers_with_a_bar_and_no_copies(capsys):
    model = models.grid()
    beliefs = amp.sweep(model.graph(), ALPHAS, max_bytes=10_000, progress=True)
    assert_sweep(beliefs, model, ALPHAS)
    assert "7/7" in capsys.readouterr().err
    assert beliefs.graph.unary.strides[0] == 0
    assert beliefs.factor_marginals["pair"].shape == (7, 12, 2, 2)


def test_a_sweep_by_factor_inside_jit(capsys, log_form):
    model = models.grid((2, 2))
    alphas = np.random.default_rng(0).uniform(0, 2, (5, 4))
    beliefs = jax.jit(lambda g, a: amp.sweep(g, {"pair": a}, max_bytes=3000))(model.graph(), alphas)
    assert_sweep(beliefs, model, [{"pair": row} for row in alphas])
    assert not capsys.readouterr().err


def test_a_sweep_over_a_stack():
    members = [models.grid((2, 2)), models.grid((2, 3))]
    beliefs = amp.sweep(amp.stack([model.graph() for model in members]), [0.5, 2.0, 1.0])
    expected = [[fixed_point(model, alpha).log_z for model in members] for alpha in (0.5, 2, 1)]
    np.testing.assert_allclose(beliefs.log_z, expected, atol=1e-4)
    assert beliefs.factor_marginals["pair"].shape == (3, 2, 16, 2, 2)


def test_a_failure_names_its_alpha():
    graph = models.grid((2, 2)).with_table("pair", np.where(np.eye(2), -np.inf, 0)).graph()
    with pytest.raises(amp.InferenceError, match="member 1: no state is left"):
        amp.sweep(graph, [1.0, 0.0])
    assert amp.sweep(graph, [1.0, 0.0], throw=False).converged.tolist() == [True, False]


@pytest.mark.parametrize("alphas", [1.0, [], {"pair": 1.0}])
def test_alphas_need_a_leading_axis(alphas):
    with pytest.raises(ValueError, match="leading axis"):
        amp.sweep(models.grid().graph(), alphas)
