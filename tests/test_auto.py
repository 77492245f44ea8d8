"""What `auto` chooses, and the orders that decide how much is exact."""

import math
import random
from typing import Any

import jax
import numpy as np
import pytest

import alphamp as amp
from alphamp.discrete.junction.annealing import ProductTree, cost_of, distinct_scopes
from benchmarks.automatic import hellinger_error
from benchmarks.exact import true_marginals
from tests import models, oracles

# Too little for the junction tree of `glass`, and ample time, so that no test rests on the clock.
TIGHT: dict[str, Any] = {"max_bytes": 12e6, "max_seconds": 1e4}


@pytest.fixture(scope="module")
def glass():
    return models.grid((16, 16), scale=1.2).graph()


def test_it_is_exact_where_that_fits():
    model = models.mixed()
    for seconds in (60, 10):  # the second leaves less time for the search for an order
        found = amp.auto(model.graph(), max_seconds=seconds)
        assert found.method == "exact" and found.is_exact
        oracles.assert_agrees(found, oracles.enumerate_exactly(model))


def test_it_takes_a_join_graph_when_memory_is_short(glass):
    found, truth = amp.auto(glass, **TIGHT), amp.exact(glass)
    assert found.method.startswith("join graph (size ") and found.converged and not found.is_exact
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=2e-3)
    np.testing.assert_allclose(found.log_z, truth.log_z, atol=2e-3)


def test_running_out_of_time_is_reported_and_is_no_error(glass):
    found = amp.auto(glass, max_seconds=1e-6)
    assert found.method == "bp" and not found.converged
    assert found.status == amp.Status.NOT_CONVERGED and found.residual > 1e-4
    assert np.abs(found.marginals - amp.exact(glass).marginals).mean() < 0.05


def test_traced_parameters_leave_the_choice_to_the_structure(glass):
    def method(graph, **budget):
        return jax.eval_shape(
            jax.vmap(lambda u: amp.auto(graph.replace(unary=u), **budget)), graph.unary[None]
        ).method

    assert method(glass) == "exact"
    assert method(glass, **TIGHT).startswith("join graph")
    assert method(glass, max_bytes=0) == "bp"
    assert (
        jax.eval_shape(lambda: amp.auto(glass, **TIGHT)).method == amp.auto(glass, **TIGHT).method
    )


def test_impossible_evidence_and_bad_budgets_are_errors(glass):
    table = np.asarray(glass.tables[0]).copy()
    table[0] = -np.inf
    impossible = glass.replace(factors={"pair": table})
    with pytest.raises(amp.InferenceError, match="impossible evidence"):
        amp.auto(impossible)
    assert amp.auto(impossible, throw=False).log_z == -np.inf
    for seconds in (0, math.nan, math.inf, "60"):
        with pytest.raises(ValueError, match="max_seconds"):
            amp.auto(glass, max_seconds=seconds)  # pyright: ignore[reportArgumentType]
    with pytest.raises(TypeError, match="not a stack"):
        amp.auto(amp.stack([glass]))  # pyright: ignore[reportArgumentType]


def test_annealing_repairs_a_bad_order():
    # Two components, a variable with one state, and one in no factor.
    edges, states = amp.grid_edges((5, 12)), np.r_[1, np.full(119, 2), 3]
    scopes = distinct_scopes([edges, edges + 60], states)
    shuffled = np.random.default_rng(0).permutation(121).tolist()
    tree = ProductTree(scopes, states, shuffled)
    tree.anneal(400, random.Random(0))
    assert sorted(tree.order()) == list(range(121))
    assert (
        cost_of(scopes, states, shuffled)[1] > 12 and cost_of(scopes, states, tree.order())[1] <= 7
    )


def test_a_wide_pedigree_is_exact(data):
    path = data / "uai" / "linkage_13.uai"
    graph = amp.read(path, f"{path}.evid")
    found = amp.auto(graph)
    assert found.is_exact
    assert hellinger_error(graph, found.marginals, true_marginals(path, graph)) < 1e-5
