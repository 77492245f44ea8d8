"""Files of evidence, and of the answers to it."""

import csv

import jax
import numpy as np
import pytest

import alphamp as amp
from alphamp import io
from tests.saving import saved
from tests.test_sheets import npy

STATES = {"rain": ["true", "NA"], "=die": ["1", "2", "3"], "spin": ["+1", "-1", "@a", "'=b", "é"]}
SHEET = "spin,rain,'=die\n-1,NA,3\n,,\n+1,,1\n"
ROWS = [[1, 2, 1], [-1, -1, -1], [-1, 0, 0]]


@pytest.fixture(scope="module")
def graph():
    return amp.markov_network(STATES, [(["rain", "=die"], [[1, 2, 3], [4, 5, 0]])])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", SHEET + ",,\n,,\n"),
        ("rows.csv", "\ufeff" + SHEET.replace(",", ";").replace("\n", "\r\n\r\n")),
        ("rows.csv", ",Spin,RAIN ,=die\n0,-1.0,na,3.0\n1,?,-1,NaN\n2,1,,1.0\n"),
        ("rows.tsv", "2\t0\t1\n-1\t1\t3\n\t\t\n+1\t\t1\n"),
        ("rows.evid", "3\n3 0 1 1 2 2 1\n0\n2 2 0 1 0\n"),
        ("rows.txt", "3 3 0 1 1 2 2 1 0 2 2 0 1 0"),
        ("rows.npy", npy(np.where(np.array(ROWS) < 0, np.nan, ROWS))),
    ],
    ids=range(7),
)
def test_rows_read_the_same_however_they_are_saved(tmp_path, graph, name, content):
    assert io.read_evidence(saved(tmp_path, name, content), graph).tolist() == ROWS


def test_a_single_column_keeps_its_blank_rows(tmp_path, graph):
    rows = io.read_evidence(saved(tmp_path, "rows.csv", "spin\ne\u0301\n\n@A\n\n"), graph)
    assert rows[:, 2].tolist() == [4, -1, 2]


@pytest.mark.parametrize("name", ["rows.evid", "rows.csv", "rows.tsv.gz", "rows.npy.gz"])
def test_random_rows_survive(tmp_path, graph, name):
    rng = np.random.default_rng(0)
    for model in (graph, amp.FactorGraph(np.zeros((2, 2, 2))), amp.FactorGraph(states=[2])):
        for count in (1, 1, 2, 2, 2, 3, 3, 20):
            rows = rng.integers(-1, model.states, (count, *model.shape))
            io.write_evidence(rows, tmp_path / name, model)
            assert io.read_evidence(tmp_path / name, model).tolist() == rows.tolist()


def test_names_stay_text_in_a_spreadsheet(tmp_path, graph):
    rows = [{"spin": state} for state in STATES["spin"]]
    io.write_evidence(rows, tmp_path / "rows.csv", graph)
    lines = (tmp_path / "rows.csv").read_text("utf-8").splitlines()
    assert lines == ["rain,'=die,spin", ",,+1", ",,-1", ",,'@a", ",,''=b", ",,é"]
    io.write_evidence({"rain": "NA"}, tmp_path / "one.evid", graph)
    assert (tmp_path / "one.evid").read_text() == "1 0 1\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "rian\ntrue", "line 1, column 1: .*did you mean 'rain'"),
        ("rows.csv", "rain,Rain\ntrue,", "line 1, column 2: .*second column"),
        ("rows.csv", "rain,=die\ntrue,1\ntrue,0", "line 3, column 2: .*no state '0'"),
        ("rows.csv", "rain\n2", "line 2, column 1: .*state 2 is out of range"),
        ("rows.evid", "3\n1 0 0\n1 0 1", "line 1: the file declares 3 samples, but holds 2"),
        ("rows.evid", "2\n1 0 0\n3 0 1", "line 3: 3 observations need 6 numbers"),
        ("rows.evid", "2\n1 0 0\n1 0 2", "line 3: variable 0 has states 0 to 1"),
        ("rows.npy", npy([[0, 0.5, 0]]), r"entry \[0, 1\]: 0.5 is not a state"),
        ("rows.npy", npy([[0, 0]]), r"the array has shape \(1, 2\)"),
    ],
    ids=range(9),
)
def test_bad_rows_get_the_file_the_place_and_the_cause(tmp_path, graph, name, content, message):
    with pytest.raises(ValueError, match=rf"{name}[,:] {message}"):
        io.read_evidence(saved(tmp_path, name, content), graph)


def test_a_small_file_cannot_ask_for_huge_rows(tmp_path):
    wide = amp.FactorGraph(states=np.full(100_000, 2))
    for name, text in (("rows.evid", "2000" + "\n0" * 2000), ("rows.csv", "0" + "\n0" * 2000)):
        with pytest.raises(ValueError, match="of 100000 variables exceed the limit"):
            io.read_evidence(saved(tmp_path, name, text), wide)


def batch_of(results):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


@pytest.mark.parametrize("is_batch", [False, True])
def test_results_survive(tmp_path, graph, is_batch):
    graphs = [graph.observe({"rain": state}) for state in (0, 1)]
    beliefs, best = (
        batch_of(map(verb, graphs)) if is_batch else verb(graph)
        for verb in (amp.exact, amp.most_probable)
    )
    for result, name in ((beliefs, "a.uai.MAR"), (beliefs, "a.PR"), (best, "a.MAP.gz")):
        io.write_result(result, tmp_path / name)
    found = io.read_marginals(tmp_path / "a.uai.MAR")
    np.testing.assert_allclose(found, np.asarray(beliefs.marginals, float), 1e-7, strict=True)
    masses = np.array([30, 45]) if is_batch else 75
    np.testing.assert_allclose(io.read_log_z(tmp_path / "a.PR"), np.log(masses), 1e-6)
    assert float((tmp_path / "a.PR").read_text().split()[-1]) == pytest.approx(
        np.log10(np.max(masses))
    )
    assert io.read_assignment(tmp_path / "a.MAP.gz").tolist() == best.assignment.tolist()
    io.write_result(best, tmp_path / "best.csv")
    rows = list(csv.reader((tmp_path / "best.csv").read_text("utf-8").splitlines()))
    assert rows[0][0] == ("sample" if is_batch else "variable") and rows[-2][-2:] == ["'=die", "2"]


def test_a_failed_or_wrong_result_is_not_saved(tmp_path, graph):
    failed = amp.exact(graph.observe({"rain": 1, "=die": "3"}), throw=False)
    with pytest.raises(ValueError, match="result 0 has the status IMPOSSIBLE_EVIDENCE"):
        io.write_result(failed, tmp_path / "a.MAR")
    with pytest.raises(ValueError, match="the result of most_probable"):
        io.write_result(failed, tmp_path / "a.MAP")
    io.write_result(failed, tmp_path / "a.PR")
    assert io.read_log_z(tmp_path / "a.PR") == -np.inf


@pytest.mark.parametrize("start", ["MAR\n", "mar 1\n", "MAR\n1 2 1 0\n-BEGIN-\n1\n"])
def test_marginals_with_a_sample_count_or_revisions(tmp_path, start):
    path = saved(tmp_path, "a.MAR", start + "2 2 0.25 0.75 1 1")
    assert io.read_marginals(path).tolist() == [[0.25, 0.75], [1, 0]]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (io.read_marginals, "PR\n1.5", "1: expected the header MAR"),
        (io.read_marginals, "MAR\n2 2 0.5 0.5\n2 0.5", "3: the file ends early"),
        (io.read_marginals, "MAR\n1\n2 0.5 0.2", "3: .*variable 0 sums to 0.7"),
        (io.read_marginals, "MAR\n1 2 nan 1", "2: .*'nan', which is no probability"),
        (io.read_log_z, "PR\nx", "2: expected a number"),
        (io.read_assignment, "MAP\n99999999999 0", "2: the file ends early"),
        (io.read_assignment, "MPE\n2\n2 0 1\n1 0", "4: sample 1 has other variables"),
    ],
)
def test_a_malformed_answer_gets_the_file_the_line_and_the_cause(tmp_path, read, text, message):
    with pytest.raises(ValueError, match=rf"answer, line {message}"):
        read(saved(tmp_path, "answer", text))


def test_a_public_answer(data):
    path = data / "uai" / "Promedus_11.uai"
    marginals = amp.exact(amp.read(path, f"{path}.evid")).marginals
    np.testing.assert_allclose(io.read_marginals(f"{path}.MAR"), marginals, atol=1e-5)
