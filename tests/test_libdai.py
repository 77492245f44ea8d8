import re

import numpy as np
import pytest

import alphamp as amp
from alphamp.io import write
from tests.saving import log_joint, saved

MODEL = """# labels need not be consecutive
2

2
7 3
2 3
5
0 1
1 2
5 6e0
2 3
4 5

1
3
3
3
0 0.5
1 1
2 2
"""
JOINT = np.array([[1, 2], [3, 0], [5, 6]]) * np.array([[0.5], [1], [2]])


@pytest.mark.parametrize("text", [MODEL, MODEL.replace("\n", " \r\n").replace(" ", "\t")])
def test_the_first_variable_is_fastest_and_labels_are_names(tmp_path, text):
    graph = amp.read(saved(tmp_path, "model.fg", text))
    assert graph.names == ("3", "7") and graph.factors["2x3"].scopes.tolist() == [[1, 0]]
    np.testing.assert_allclose(np.exp(log_joint(graph)), JOINT, 1e-6)
    write(graph, tmp_path / "copy.fg")
    assert "\n7 3\n" in (tmp_path / "copy.fg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7 3", "7 7", "5: factor 0 has a repeated variable"),
        ("7 3", "7 -3", "5: expected a whole number"),
        ("2 3\n5", "0 3\n5", "6: variable 7 has no states"),
        ("2 3\n5", "99999 99999\n5", "6: factor 0 brings the entries to .*the limit is"),
        ("2 3\n5", "2 3\n7", "7: factor 0 declares 7 entries, but its table has 6"),
        ("4 5", "6 5", "12: factor 0 lists entry 6 but its entries are 0 to 5"),
        ("4 5", "1 5", "12: factor 0 lists entry 1 twice"),
        ("0.5", "-0.5", "18: factor 1 holds '-0.5'"),
        ("1\n3\n3", "1\n3\n4", "16: variable 3 has 4 states in factor 1, but 3"),
        ("2\n\n2", "1\n\n2", "14: '1' is left over after the 1 factors"),
        ("2\n\n2", "99999999999\n\n2", "20: the file ends early"),
        (MODEL, "0", "1: the model has no variables"),
        ("2 2\n", '2 2\n# alphamp names: {"variables": ["a"], "states": null}', "21: .*do not fit"),
    ],
)
def test_a_malformed_graph_gets_the_file_the_line_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.fg, line {message}"):
        amp.read(saved(tmp_path, "model.fg", MODEL.replace(old, new)))


def test_a_potential_beyond_float32_names_the_file(tmp_path):
    with pytest.raises(ValueError, match=r"model\.fg: .*inf"):
        amp.read(saved(tmp_path, "model.fg", MODEL.replace("0.5", "1e" + "9" * 50)))


def test_the_public_graphs_read_and_give_libdais_marginals(data):
    graphs = {path.stem: amp.read(path) for path in data.glob("fg/*.fg")}
    rows = re.findall(r"\}, \((.*), (.*)\)\)", (data / "fg" / "testfast.out").read_text())[:16]
    marginals = amp.exact(graphs["testfast"]).marginals
    np.testing.assert_allclose(marginals, np.array(rows, float), atol=1e-4)
    assert len(graphs["hoi1"].names) < 10 and abs(amp.exact(graphs["alarm"]).log_z) < 1e-2
