import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphamp as amp
from tests.saving import saver

MODEL = """MARKOV
3
2 3 2
4
1 1
2 1 0
0
2 1 2

3
0.5 2 1e-1
6
1 2 3 4 5 0
1
7
6
1 1 2 2 3 4
"""
JOINT = 7 * np.einsum(
    "b,ba,bc->abc", [0.5, 2, 0.1], [[1, 2], [3, 4], [5, 0]], [[1, 1], [2, 2], [3, 4]]
)


save = saver("model.uai")


def joint(graph):
    return np.exp(graph.log_potential(np.moveaxis(np.indices(graph.states), 0, -1)))


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        MODEL.replace("\n", "\r\n"),
        MODEL.replace("\n", "\r"),
        MODEL.replace(" ", "\t"),
        " ".join(MODEL.split()),
        "\ufeff" + MODEL.replace("MARKOV", "bayes"),
        b"# caf\xe9\n\n" + MODEL.replace("2 1 0\n", "2 1 0 # note 5\n").encode(),
        MODEL + "0\n3 0 1 2\n",
    ],
)
def test_a_model_reads_the_same_however_it_is_saved(save, text):
    graph = amp.read(save(text, "Model.UAI"))
    assert list(graph.factors) == ["3x2", "constant"]
    assert graph.factors["3x2"].scopes.tolist() == [[1, 0], [1, 2]]
    np.testing.assert_allclose(joint(graph), JOINT, rtol=1e-5)


def test_entries_beyond_float64_keep_their_logs(save):
    graph = amp.read(save("MARKOV 1 3 1 1 0 3 1e-400 1e400 0.0e0"))
    np.testing.assert_allclose(graph.unary[0], np.log(10) * np.array([-400, 400, -np.inf]), 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "GRID", "line 1: .*MARKOV or BAYES"),
        ("2 3 2", "2 0 2", "line 3: variable 1 has no states"),
        ("2 3 2", "2 3.5 2", "line 3: expected a whole number"),
        ("2 3 2", "2 300000000000 2", "line 3: .*exceed the limit"),
        ("3\n2 3 2", "99999999999\n2 3 2", "ends early, at the state counts"),
        ("2 1 0", "2 1 3", "line 6: factor 1 names variable 3, out of range"),
        ("2 1 0", "2 1 1", "line 6: factor 1 has a repeated variable"),
        ("6\n1 2", "5\n1 2", "line 12: table 1 declares 5 entries"),
        ("4 5 0", "4 nan 0", "line 13: table 1 holds 'nan'"),
        ("4 5 0", "4 inf 0", "line 13: table 1 holds 'inf'"),
        ("4 5 0", "4 -5 0", "line 13: table 1 holds '-5'"),
        ("4 5 0", "4 - 0", "line 13: table 1 holds '-'"),
        ("0.5", "0,5", "line 11: table 0 holds '0,5'"),
        ("2 2 3 4\n", "2 2 3", "line 17: the file ends early, at table 3"),
        ("2 2 3 4\n", "2 2 3 4 0.5", "line 17: '0.5' is left over"),
        (MODEL, "", "ends early, at the header"),
    ],
)
def test_a_malformed_model_gets_the_file_the_line_and_the_cause(save, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.uai, .*{message}"):
        amp.read(save(MODEL.replace(old, new)))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    place=st.integers(0, len(MODEL.split()) - 1),
    junk=st.sampled_from(["", "0", "1", "2", "9", "-1", "x", "1e999999999999", "²", "1 1", "#"]),
)
def test_a_damaged_model_is_read_or_refused_with_its_name(tmp_path_factory, place, junk):
    words = MODEL.split()
    words[place] = junk
    path = tmp_path_factory.getbasetemp() / "damaged.uai"
    path.write_text("\n".join(words), encoding="utf-8")
    try:
        assert amp.read(path).states.size
    except ValueError as error:
        assert "damaged.uai, line" in str(error)


@pytest.mark.parametrize(
    ("text", "observed"),
    [
        ("", {}),
        ("0\n", {}),
        ("1\n0\n", {}),
        ("1 1 2", {1: 2}),
        ("1\n1 1 2", {1: 2}),
        ("2 0 1 2 0", {0: 1, 2: 0}),
        ("1\r\n2 0 1 2 0\r\n", {0: 1, 2: 0}),
    ],
)
def test_evidence_with_and_without_a_sample_count(save, text, observed):
    graph = amp.read(save(MODEL), evidence=save(text, "model.evid"))
    expected = JOINT.copy()
    for variable, state in observed.items():
        expected *= np.indices(JOINT.shape)[variable] == state
    np.testing.assert_allclose(joint(graph), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 3 0", "variable 3 is out of range"),
        ("1 0 2", "variable 0 has states 0 to 1"),
        ("2 0 0 0 1", "both as 0 and as 1"),
        ("3 0 0 1 1", "3 observations need 6 numbers"),
        ("2\n1 0 0\n1 0 1", "2 evidence samples"),
        ("2\n1 0 1\n0", "2 evidence samples"),
        ("1 0 yes", "whole number"),
    ],
)
def test_bad_evidence_is_refused(save, text, message):
    with pytest.raises(ValueError, match=rf"model\.evid, line \d: .*{message}"):
        amp.read(save(MODEL), evidence=save(text, "model.evid"))


def test_an_unknown_extension_is_refused(save):
    with pytest.raises(ValueError, match=r"model\.txt: unknown format"):
        amp.read(save(MODEL, "model.txt"))


def test_every_public_file_reads(data):
    paths = [*data.glob("uai*/*.uai"), *data.glob("protein/*.uai")]
    assert len(paths) > 40
    for path in paths:
        evidence = [*path.parent.glob(f"{path.name}.evid"), *path.parent.glob(f"{path.stem}.evid")]
        assert amp.read(path, *evidence).states.size == int(path.read_text().split()[1])


def test_a_model_with_an_empty_clause_is_impossible(data):
    with pytest.raises(amp.InferenceError, match="impossible"):
        amp.infer(amp.read(data / "uai-quirks" / "sat-grid-pbl-0010.cnf.uai"))


def test_competition_models_give_the_reference_bethe_estimate(data):
    with (data / "uai" / "reference.tsv").open() as table:
        rows = {row["name"]: row for row in csv.DictReader(table, delimiter="\t")}
    # Each is a compilation; the benchmark runs them all.
    for row in map(rows.get, ["Alchemy_11", "DBN_14", "ObjectDetection_12", "Pedigree_11"]):
        path = data / "uai" / f"{row['name']}.uai"
        log_z = amp.infer(amp.read(path, f"{path}.evid")).log_z
        np.testing.assert_allclose(log_z, float(row["bethe_log_z"]), 1e-5, 2e-3, err_msg=path.name)
