import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import joint_scores

UNARY = np.zeros((3, 2))
EDGES = [[0, 1], [1, 2]]


def with_entry(array, place, value):
    array = np.array(array)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("scopes", "table", "message"),
    [
        ([[0, 3]], np.zeros((2, 2)), "factor 0 names variable 3, out of range"),
        ([[0, 1], [-1, 2]], np.zeros((2, 2)), "factor 1 names variable -1"),
        ([[0, 1], [2, 2]], np.zeros((2, 2)), "factor 1 has variable 2 repeated"),
        ([0, 1], np.zeros((2, 2)), "scopes must have shape"),
        (EDGES, np.zeros((1, 2, 2)), r"shape \(1, 2, 2\).*\(2, 2, 2\)"),
        (EDGES, np.zeros((2, 2, 1)), "log_table has shape"),
        (EDGES, np.zeros((3, 3)), "log_table has shape"),
        (EDGES, np.zeros(2), "log_table has shape"),
        (EDGES, with_entry(np.zeros((2, 2, 2)), (1, 0, 1), np.nan), r"log_table\[1, 0, 1\] is NaN"),
        (EDGES, with_entry(np.zeros((2, 2)), (0, 1), np.inf), r"log_table\[0, 1\] is \+inf"),
    ],
)
def test_a_bad_group_is_named(scopes, table, message):
    with pytest.raises(ValueError, match=f"group 'bad': .*{message}"):
        amp.FactorGraph(unary=UNARY, factors={"bad": amp.Table(scopes, table)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "unary or states"),
        ({"unary": np.zeros(3)}, "unary must have shape"),
        ({"unary": with_entry(UNARY, (2, 1), np.nan)}, r"unary\[2, 1\] is NaN"),
        ({"unary": UNARY, "states": [2, 2]}, "states has shape"),
        ({"unary": UNARY, "states": [2, 3, 2]}, "variable 1 has 3 states"),
        ({"states": [2, 0]}, "variable 1 has 0 states"),
        ({"states": [2.0, 2.0]}, "integers"),
        ({"states": []}, "at least one variable"),
        ({"unary": UNARY, "factors": [amp.Table(EDGES, np.eye(2))]}, "dict of groups"),
        ({"unary": UNARY, "factors": {"pair": np.eye(2)}}, "group 'pair' must be"),
    ],
)
def test_a_bad_graph_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.FactorGraph(**arguments)


def test_traced_scopes_get_advice():
    with pytest.raises(TypeError, match=r"alphamp\.stack"):
        jax.jit(lambda scopes: amp.Table(scopes, np.eye(2)))(jnp.array(EDGES))


def test_the_leaves_are_the_parameters_in_the_users_order():
    factors = {"z": amp.Table(EDGES, np.eye(2)), "a": amp.Table([[1]], [[0, 1]])}
    graph = amp.FactorGraph(unary=UNARY, factors=factors)
    assert [leaf.shape for leaf in jax.tree.leaves(graph)] == [(3, 2), (2, 2), (1, 2)]
    assert {leaf.dtype for leaf in jax.tree.leaves(graph)} == {np.dtype("float32")}
    assert list(jax.jit(lambda g: g)(graph).factors) == ["z", "a"]


def test_a_graph_does_not_see_later_changes_to_its_inputs():
    edges, unary = np.array(EDGES, np.int32), np.zeros((3, 2), np.float32)
    graph = amp.FactorGraph(unary=unary, factors={"pair": amp.Table(edges, np.eye(2))})
    edges[0, 0], unary[0, 0] = 2, 5
    assert graph.factors["pair"].scopes.tolist() == EDGES and not graph.unary.any()


def test_a_graph_survives_pickling():
    graph = models.mixed().graph()
    assert pickle.loads(pickle.dumps(graph)).structure == graph.structure


def test_log_potential_of_every_assignment():
    model = models.with_zeros(models.mixed())
    everything = np.moveaxis(np.indices(model.states), 0, -1).reshape(4, -1, 7)
    found = model.graph().log_potential(everything)
    np.testing.assert_allclose(found.ravel(), joint_scores(model).ravel(), atol=1e-5)
    with pytest.raises(ValueError, match="variable 0 has states 0 to 1"):
        model.graph().log_potential([2, 0, 0, 0, 0, 0, 0])


def test_evidence_by_flat_index_by_tuple_and_as_an_array():
    graph = amp.FactorGraph(unary=np.ones((2, 3, 2)))
    expected = with_entry(np.ones((2, 3, 2)), (1, 1, 0), -np.inf)
    array = with_entry(np.full((2, 3), -1), (1, 1), 1)
    for observed in (
        graph.observe({4: 1}),
        graph.observe({(1, 1): 1}),
        graph.observe(array),
        jax.jit(lambda row: graph.observe(row))(array),
    ):
        np.testing.assert_array_equal(observed.unary, expected)
        assert observed.structure is graph.structure


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({3: 0}, "no variable 3"),
        ({-1: 0}, "no variable -1"),
        ({"rain": 0}, "no variable 'rain'"),
        ({1: 2}, "variable 1 has states 0 to 1"),
        ({1: 0.5}, "integer"),
        ([0, 2, -1], "variable 1 has states 0 to 1"),
        ([0, 1], "shape"),
        ([[0, 1, 0]] * 2, "jax.vmap"),
    ],
)
def test_bad_evidence_is_refused(evidence, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.FactorGraph(unary=UNARY).observe(evidence)


def test_replace_changes_only_what_it_is_given():
    graph = models.mixed().graph()
    changed = graph.replace(factors={"of1": np.ones((2, 4)), "new": amp.Table(EDGES, np.eye(4))})
    assert list(changed.factors) == [*graph.factors, "new"]
    assert changed.unary is graph.unary and changed.factors["of2"] is graph.factors["of2"]
    np.testing.assert_array_equal(changed.factors["of1"].log_table, 1)
    with pytest.raises(ValueError, match="unary has shape"):
        graph.replace(unary=np.zeros((7, 5)))
    with pytest.raises(ValueError, match=r"group 'of1'.*NaN"):
        graph.replace(factors={"of1": np.full((2, 4), np.nan)})


def test_grid_edges_join_exactly_the_neighbours():
    cells = np.array(list(np.ndindex(2, 3, 4)))
    neighbours = np.argwhere(np.triu(np.abs(cells[:, None] - cells).sum(-1) == 1))
    assert sorted(amp.grid_edges((2, 3, 4)).tolist()) == neighbours.tolist()
    assert amp.grid_edges((1, 1)).shape == (0, 2)
