"""Eager exact queries share one plan, and stay right where probabilities would underflow."""

import numpy as np
import pytest
from scipy.special import logsumexp

import alphamp as amp
from alphamp.discrete.junction import plan


def ring(scale, variables=90, states=3):
    rng = np.random.default_rng(0)
    edges = np.c_[np.arange(variables), np.roll(np.arange(variables), -1)]
    tables = scale * rng.normal(size=(variables, states, states)).astype(np.float32)
    tables[::7, 0, 1] = -np.inf
    graph = amp.FactorGraph(states=[states] * variables, factors={"p": amp.Table(edges, tables)})
    return graph, tables.astype(float)


def around(tables, total):
    """The total for each state of the first variable, by transfer matrices."""
    product = tables[0]
    for table in tables[1:]:
        product = total(product[:, :, None] + table, axis=1)
    return product.diagonal()


@pytest.mark.parametrize("states", [3, 14])
@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_a_ring_agrees_with_transfer_matrices(scale, states):
    graph, tables = ring(scale, states=states)
    assert plan.standing_plan(graph.structure, 2**32) is not None
    logs, beliefs = around(tables, logsumexp), amp.exact(graph)
    np.testing.assert_allclose(beliefs.log_z, logsumexp(logs), rtol=1e-6)
    np.testing.assert_allclose(beliefs.log_marginals[0], logs - logsumexp(logs), 1e-5, 1e-5)
    best = amp.most_probable(graph)
    np.testing.assert_allclose(best.log_potential, around(tables, np.max).max(), rtol=1e-6)
    chosen = np.asarray(best.assignment)
    value = tables[np.arange(len(chosen)), chosen, np.roll(chosen, -1)].sum()
    np.testing.assert_allclose(value, best.log_potential, rtol=1e-6)


def test_new_evidence_needs_no_new_plan():
    graph, _ = ring(1)
    amp.exact(graph)
    before = plan._cached_plan.cache_info().misses, plan.standing_plan.cache_info().misses
    assert amp.exact(graph.observe({5: 1})).marginals[5, 1] == 1
    impossible = amp.exact(graph.observe({0: 0, 1: 1}), throw=False)
    assert impossible.status == amp.Status.IMPOSSIBLE_EVIDENCE
    assert before == (plan._cached_plan.cache_info().misses, plan.standing_plan.cache_info().misses)
