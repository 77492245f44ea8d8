"""Fixed points known to twelve digits."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests.models import SPINS

VALUES = json.loads(Path(__file__).with_name("message_passing_values.json").read_text())


@pytest.fixture(params=["float32", "float64"])
def atol(request):
    with jax.enable_x64(request.param == "float64"):
        yield 1e-8 if request.param == "float64" else 5e-5


def test_ising_model_across_alpha(atol):
    case = VALUES["ising_4"]
    pair = amp.Table(case["edges"], np.multiply.outer(case["J"], np.outer(SPINS, SPINS)))
    graph = amp.FactorGraph(unary=np.outer(case["h"], SPINS), factors={"pair": pair})
    for row in case["by_alpha"]:
        beliefs = amp.infer(graph, {"pair": np.broadcast_to(row["alpha"], 5).astype(float)})
        np.testing.assert_allclose(beliefs.log_z, row["logZ"], atol=atol)
        np.testing.assert_allclose(beliefs.marginals[:, 1], row["prob_plus"], atol=atol)
        edge = beliefs.factor_marginals["pair"][0]
        np.testing.assert_allclose(edge, row["belief_edge0"], atol=atol)


def test_hypergraph_with_an_alpha_a_factor(atol):
    case = VALUES["mixed_alpha_hypergraph"]
    factors = {str(k): amp.Table([f["scope"]], f["theta"]) for k, f in enumerate(case["factors"])}
    graph = amp.FactorGraph(unary=case["unary"], factors=factors)

    def solve(alphas):
        beliefs = amp.infer(graph, dict(zip(factors, alphas, strict=True)))
        return beliefs.log_z, beliefs.marginals

    (log_z, marginals), slopes = jax.value_and_grad(solve, has_aux=True)(jnp.array(case["alpha"]))
    np.testing.assert_allclose(log_z, case["logZ"], atol=atol)
    np.testing.assert_allclose(marginals, case["marginals"], atol=atol)
    np.testing.assert_allclose(slopes, case["dlogZ_dalpha"], atol=atol)


@pytest.mark.parametrize(
    "row", VALUES["two_variable_example"]["by_alpha"], ids=lambda r: r["alpha"]
)
def test_two_equal_variables_go_from_one_mode_to_both(row, atol):
    equal = amp.Table([[0, 1]], [[0, -np.inf], [-np.inf, 0]])
    graph = amp.FactorGraph(unary=np.log([[0.25, 0.75], [1, 1]]), factors={"equal": equal})
    beliefs = amp.infer(graph, row["alpha"])
    np.testing.assert_allclose(beliefs.marginals[:, 0], row["q_x0"], atol=atol)
    np.testing.assert_allclose(jnp.exp(beliefs.log_z), row["mass"], atol=atol)
