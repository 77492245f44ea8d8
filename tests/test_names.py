import pickle

import jax
import numpy as np
import pytest

import alphamp as amp

NAMES = ("rain", "die", "alarm")
STATE_NAMES = (("yes", "no"), ("1", "2", "3"), ("TRUE", "FALSE"))
TABLE = np.arange(6.0).reshape(2, 3)


def named(**changes):
    arguments = {"names": NAMES, "state_names": STATE_NAMES}
    return amp.FactorGraph(factors={"pair": amp.Table([[0, 1]], TABLE)}, **arguments | changes)


def test_names_and_indices():
    graph = named()
    assert (graph.names, graph.state_names) == (NAMES, STATE_NAMES)
    assert graph.states.tolist() == [2, 3, 2]
    assert [graph.index(key) for key in ("alarm", 2, (2,), np.int64(2))] == [2] * 4
    assert graph.labels("die") == graph.labels(1) == ("1", "2", "3")


def test_a_grid_takes_names_in_flat_order_and_one_list_of_states():
    names = np.array([["a", "b"], ["c", "d"]])
    graph = amp.FactorGraph(np.zeros((2, 2, 3)), names=names, state_names=["x", "y", "z"])
    assert graph.index("c") == graph.index((1, 0)) == 2
    assert graph.evidence_array([{"c": "z"}]).tolist() == [[[-1, -1], [2, -1]]]


def test_a_graph_without_names_answers_with_numbers():
    graph = amp.FactorGraph(states=[2, 3], factors={"pair": amp.Table([[0, 1]], TABLE)})
    assert graph.names is None and graph.state_names is None and graph.structure.names is None
    assert graph.labels(1) == (0, 1, 2) and graph.state_index(1, True) == 1
    assert graph.locate([0, 1]) == ("pair", 0) and graph.scope([0, 1]) == (0, 1)
    with pytest.raises(ValueError, match="has no state names"):
        graph.state_index(1, "1")


@pytest.mark.parametrize(
    ("variable", "state", "position"),
    [
        ("rain", "no", 1),
        ("rain", 1, 1),
        ("rain", True, 0),
        ("alarm", np.True_, 0),
        ("alarm", False, 1),
        ("die", "1", 0),
        (1, 1, 1),
    ],
)
def test_a_state_is_found_by_name_position_or_truth(variable, state, position):
    assert named().state_index(variable, state) == position


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"Rian": 0}, "no variable 'Rian'; did you mean 'rain'"),
        ({"xyz": 0}, "the variables are 'rain', 'die', 'alarm'"),
        ({"rain": "maybe"}, "no state 'maybe'; its states are 'yes', 'no'"),
        ({"rain": 2}, "'rain' has states 0 to 1"),
        ({"die": 1}, "1 is ambiguous"),
        ({"die": 3}, "3 is ambiguous"),
        ({"die": False}, "no one state that means False"),
        ({"rain": 1.0}, "a name or an integer"),
        ({"rain": "yes", 0: "no"}, "two different states"),
    ],
)
def test_bad_named_evidence_is_refused(evidence, message):
    with pytest.raises((TypeError, ValueError), match=f"evidence: .*{message}"):
        named().observe(evidence)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": ["a", "b"]}, "2 entries for 3 variables"),
        ({"names": ["a", "b", "a"]}, "'a' is repeated"),
        ({"names": "abc"}, "list of names"),
        ({"names": {"a", "b", "c"}}, "list of names"),
        ({"names": [0, 1, 2]}, "must be a string"),
        ({"states": [2, 3, 3]}, "'alarm' has 3 states, but 2 names"),
        ({"unary": np.zeros((2, 3))}, "3 entries for 2 variables"),
        ({"state_names": [[0, 1], [1, "1", 2], [0]]}, r"state_names\[1\]: .*'1' is repeated"),
    ],
)
def test_bad_names_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        named(**changes)


def test_dicts_as_evidence_rows_and_assignments():
    graph = named()
    rows = graph.evidence_array([{"rain": "no", 1: 2}, {}, {"alarm": True, "die": None}])
    assert rows.tolist() == [[1, 2, -1], [-1, -1, -1], [-1, -1, 0]]
    assert graph.evidence_array([]).shape == (0, 3)
    np.testing.assert_array_equal(
        jax.vmap(graph.observe)(rows).unary[0], graph.observe({"rain": "no", "die": "3"}).unary
    )
    assert graph.log_potential({"rain": "no", "die": "2", 2: 0}) == TABLE[1, 1]
    with pytest.raises(ValueError, match="missing: 'die', 'alarm'"):
        graph.log_potential({"rain": "no"})
    with pytest.raises(ValueError, match="evidence row 1: there is no variable 'x'"):
        graph.evidence_array([{}, {"x": 0}])
    with pytest.raises(TypeError, match="list of dicts"):
        graph.evidence_array({"rain": "no"})


def test_names_are_static_and_compared_by_content():
    graph = named()
    for other in (
        named(names=list(NAMES)),
        graph.observe({"rain": "no"}),
        graph.replace(factors={"pair": -TABLE}),
        jax.jit(lambda g: g)(graph),
        jax.grad(lambda g: g.tables[0].sum())(graph),
        pickle.loads(pickle.dumps(graph)),
    ):
        assert other.structure == graph.structure and hash(other.structure) == hash(graph.structure)
    assert named(names=NAMES[::-1]).names == NAMES[::-1]
    assert named(state_names=[own[::-1] for own in STATE_NAMES]).labels(0) == ("no", "yes")
