import gzip
import itertools
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opt_einsum import contract

import alphamp as amp
from alphamp.io import text as text_files
from tests.saving import saver
from tests.test_uai import JOINT as UAI_JOINT
from tests.test_uai import MODEL as UAI_MODEL
from tests.test_uai import joint

VARIABLES = """network garden {
}
variable grass {
  type discrete [ 2 ] { dry, wet };
}
variable rain {
  type discrete [ 2 ] { no, yes };
}
variable hose {
  type discrete [ 3 ] { <5, a/b, >=7.5 };
}
"""
ROOTS = """probability ( rain ) {
  table 0.8, 0.2;
}
probability ( hose ) {
  table 0.5, 0.3, 0.2;
}
"""
ROWS = """  (no, <5) 1.0, 0.0;
  (yes, <5) 0.4, 0.6;
  (no, a/b) 0.7, 0.3;
  (yes, a/b) 0.1, 0.9;
  (no, >=7.5) 0.25, 0.75;
  (yes, >=7.5) 0.1, 0.9;
"""
GRASS = "probability ( grass | rain, hose ) {\n" + ROWS + "}\n"
MODEL = VARIABLES + ROOTS + GRASS
WET = np.array([[0, 0.3, 0.75], [0.6, 0.9, 0.9]])
JOINT = np.array([1 - WET, WET]) * np.outer([0.8, 0.2], [0.5, 0.3, 0.2])
TABLE = "table 1 .7 .25 .4 .1 .1 // dry; then\n 0 3e-1 /* wet; } */ 7.5E-1 .6 .9 .9;"
PROPERTIES = """{
  property "a; b } // c";
  property url = http://example.org/a;
  property size = 5" wide;
  property note = "two
    lines";
  property unfinished = 1
"""


save = saver("model.bif")


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        MODEL.replace("\n", "").replace(", ", ",").replace(" | ", "|").replace(" [ ", "["),
        MODEL.replace(",", "\t").replace("|", ""),
        MODEL.replace("\n", " // it's \"a; }\n").replace(", ", ", /* (b) */"),
        b"// caf\xe9\n" + MODEL.encode().replace(b"{\n", b"{ property by = Andr\xe9;\n"),
        MODEL.replace("{\n", PROPERTIES),
        re.sub(r"(garden|grass|rain|hose|dry|wet|no|yes|<5|a/b|>=7\.5)", r'"\1"', MODEL),
        MODEL.replace("variable", "VARIABLE").replace("}\n", "};\n"),
        GRASS + ROOTS + VARIABLES,
        MODEL.replace(ROWS, "".join(np.random.default_rng(0).permutation(ROWS.splitlines(True)))),
        MODEL.replace("(yes, a/b)", "default").replace("(yes, >=7.5) 0.1, 0.9;", ""),
        MODEL.replace("table", "default"),
        MODEL.replace("table", "()"),
        MODEL.replace(ROWS, TABLE),
        MODEL.replace("0.8, 0.2", "0.796, 0.199"),
    ],
    ids=itertools.count(),
)
def test_a_network_reads_the_same_however_it_is_written(save, text):
    graph = amp.read(save(text))
    assert graph.names == ("grass", "rain", "hose")
    assert graph.state_names == (("dry", "wet"), ("no", "yes"), ("<5", "a/b", ">=7.5"))
    assert graph.scope("grass") == ("rain", "hose", "grass")
    np.testing.assert_allclose(joint(graph), JOINT, rtol=1e-5)


@pytest.mark.parametrize("written", ['"a, (b); //{c}"', "very dry", "property", "naïve", "[0-5]"])
def test_odd_names(save, written):
    text = MODEL.replace("yes", written).replace("hose", "table").replace("rain", '"the rain"')
    graph = amp.read(save(text))
    assert graph.labels("the rain") == ("no", written.strip('"'))
    np.testing.assert_allclose(joint(graph), JOINT, rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("network", "<BIF>", "1: expected 'network'"),
        (MODEL, "", "1: the network has no variables"),
        ("variable hose", "variable rain", "9: variable 'rain' is declared twice"),
        ("variable hose", "variable my hose", "9: a variable needs one name"),
        ("discrete [ 3 ]", "continuous", "10: the type of 'hose' must be"),
        ("[ 3 ]", "[ 99999999999 ]", "10: .*declares 99999999999 states, but lists 3"),
        ("[ 2 ] { no, yes }", "[ 0 ] { }", "6: variable 'rain' has no states"),
        ("{ no, yes }", "{ no, no }", "6: .*'no' is repeated"),
        ("{ no, yes }", "{ no, s\ufffd }", "7: .*not UTF-8"),
        ("  type discrete [ 2 ] { no, yes };", "", "6: variable 'rain' has no type"),
        ("( hose )", "( rain )", "15: variable 'rain' has a second probability block"),
        ("| rain,", "| rian,", "18: .*no variable 'rian'; did you mean 'rain'"),
        ("| rain,", "| grass,", "18: .*'grass' is repeated"),
        ("grass | rain,", "grass, rain |", "18: .*exactly one variable"),
        ("( rain ) {\n  table", "( rain | grass ) {\n  default", "18: .*cycle: .*rain -> grass"),
        (GRASS, "", "3: variable 'grass' has no probability block"),
        ("  (no, a/b) 0.7, 0.3;\n", "", "18: .*the row for rain=no, hose=a/b is missing"),
        ("(no, a/b)", "(no, <5)", "21: .*the row for rain=no, hose=<5 is given twice"),
        ("(no, a/b)", "(a/b, no)", "21: .*'rain' has no state 'a/b'"),
        ("(no, a/b)", "(no)", "21: .*names 1 states for 2 parents"),
        ("0.7, 0.3", "0.7, 0.3, 0", "21: .*has 3 values, not 2"),
        ("0.7, 0.3", "0,7 0,3", "21: .*has 4 values, not 2"),
        ("0.7, 0.3", "0.7, 0.2", "21: .*sums to 0.9"),
        ("0.7, 0.3", "1.3, -0.3", "21: .*'-0.3' is not a probability"),
        ("0.7, 0.3", "0.7, nan", "21: .*'nan' is not a probability"),
        ("0.7, 0.3;", "0.7, 0.3", "22: expected ';'"),
        ("0.7, 0.3;", "0.7, 0.3; /*", "21: a comment is never closed"),
        ("0.7, 0.3;", "0.7, 0.3; default 1 0; default 0 1;", "21: .*second 'default'"),
        (ROWS, ROWS + TABLE, "19: .*both labelled rows and a 'table'"),
        (ROWS, "table" + " 0.1 0.9" * 6 + ";", "19: .*changes slowest"),
        ("0.5, 0.3, 0.2", "0.5, 0.5", "16: .*'table' entry has 2 values, not 3"),
        ("  table 0.8, 0.2;\n", "", "12: .*the row is missing"),
    ],
    ids=itertools.count(),
)
def test_a_malformed_network_gets_the_file_the_line_and_the_cause(save, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.bif, line {message}"):
        amp.read(save(MODEL.replace(old, new)))


def test_a_file_cut_anywhere_is_refused(save):
    for size in range(len(MODEL.rstrip())):
        with pytest.raises(ValueError, match=r"model\.bif, line \d+: "):
            amp.read(save(MODEL[:size]))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    place=st.integers(0, len(MODEL.split()) - 1),
    junk=st.sampled_from(["", "0", "1e999", "x", "²", "default", "property", '""', *'(){};|"/']),
)
def test_a_damaged_network_is_read_or_refused_with_its_name(tmp_path_factory, place, junk):
    words = MODEL.split()
    words[place] = junk
    path = tmp_path_factory.getbasetemp() / "damaged.bif"
    path.write_text("\n".join(words), encoding="utf-8")
    try:
        np.testing.assert_allclose(joint(amp.read(path)).sum(), 1, rtol=1e-5)
    except ValueError as error:
        assert "damaged.bif, line" in str(error)


@pytest.mark.parametrize(("parents", "states"), [(50, "[2] {a, b}"), (70, "[1] {a}")])
def test_a_default_row_cannot_ask_for_a_huge_table(save, parents, states):
    names = [f"p{k}" for k in range(parents)]
    text = "".join(f"variable {name} {{ type discrete {states}; }}" for name in ("x", *names))
    text += f"probability (x | {', '.join(names)}) {{ default 0.5 0.5; }}"
    with pytest.raises(ValueError, match=r"line 1: the table of 'x' .*the limit is"):
        amp.read(save(text))


def test_rows_left_out_of_a_noisy_max(save):
    rows = [row for row in ROWS.splitlines() if "(no" in row or "<5" in row]
    text = MODEL.replace(ROWS, "property function max;" + "".join(rows))
    with pytest.warns(UserWarning, match="noisy max: 'grass'"):
        graph = amp.read(save(text))
    dry = np.array([[1, 0.7, 0.25], [0.4, 0.4 * 0.7, 0.4 * 0.25]])
    np.testing.assert_allclose(joint(graph)[0], dry * JOINT.sum(0), rtol=1e-5)
    with pytest.raises(ValueError, match="rain=no, hose=a/b is missing"):
        amp.read(save(text.replace(rows[2], "")))


def test_gzip(save, monkeypatch):
    packed = gzip.compress(MODEL.encode())
    np.testing.assert_allclose(joint(amp.read(save(packed, "a.b.BIF.GZ"))), JOINT, rtol=1e-5)
    uai = save(gzip.compress(UAI_MODEL.encode()), "model.uai.gz")
    np.testing.assert_allclose(joint(amp.read(uai)), UAI_JOINT, rtol=1e-5)
    for damaged in (packed[:-20], MODEL.encode(), packed[:20] + bytes(20) + packed[40:]):
        with pytest.raises(ValueError, match=r"model\.bif\.gz: cannot be unpacked"):
            amp.read(save(damaged, "model.bif.gz"))
    monkeypatch.setattr(text_files, "MAX_UNPACKED_BYTES", len(MODEL) - 1)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        amp.read(save(packed, "model.bif.gz"))


def test_an_evidence_file_counts_states_by_position(save):
    text = MODEL.replace("no", "1").replace("yes", "0")
    graph = amp.read(save(text, "model.bif"), save("1 1 1", "model.evid"))
    np.testing.assert_allclose(joint(graph), JOINT * [[0], [1]], rtol=1e-5)


def conditional(graph, name):
    group, row = graph.locate(name)
    return np.exp(np.asarray(graph.factors[group].log_table)[row])


def prior(graph, name):
    """A contraction of the tables of the variable's ancestors."""
    ancestors = [name]
    for child in ancestors:
        ancestors += [parent for parent in graph.scope(child) if parent not in ancestors]
    terms = [x for v in ancestors for x in (conditional(graph, v), graph.scope(v))]
    return contract(*terms, [name], optimize="greedy")


def test_public_networks_give_the_reference_priors(data, float64):
    paths = sorted(data.glob("bif/*.bif.gz"))
    assert len(paths) >= 10
    for path in paths:
        graph = amp.read(path)
        reference = path.with_name(path.name.replace(".bif.gz", ".prior.json"))
        priors = json.loads(reference.read_text()) if reference.exists() else {}
        for name in priors:
            expected = [priors[name][label] for label in graph.labels(name)]
            np.testing.assert_allclose(prior(graph, name), expected, atol=1e-6, err_msg=path.name)


def test_public_dialects(data):
    folder = data / "bif-dialects"
    np.testing.assert_allclose(prior(amp.read(folder / "ASIA.BIF"), "Dyspnea")[0], 0.43597, 1e-4)
    assert amp.read(folder / "BIFReader_file2.bif").names == ("n2", "n1")
    assert len(amp.read(folder / "car-starts.bif").names) == 18
    with pytest.warns(UserWarning, match="noisy max|uniform: 'N117'"):
        graph = amp.read(folder / "carpo.bif")
    np.testing.assert_allclose(conditional(graph, "N5")[..., 0], [[0.25, 0.5], [0.5, 0.25]], 1e-6)
    with pytest.raises(ValueError, match=r"line 58: .*10 values, not 12"):
        amp.read(folder / "BIFReader_file3.bif")
