"""`sweep`, `rate-distortion`, `bottleneck` and `cluster`. Each keeps to one or two shapes."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import entropy

from alphamp.cli.main import main
from tests.test_uai import JOINT, MODEL

COUNTS = np.array([[40, 8, 2], [80, 16, 4], [5, 30, 15], [2, 10, 38]])
SWEEP = "sweep model.uai --alphas 0.5,1 --max-steps 500"
FILES = {
    "model.uai": MODEL,
    "coin.csv": "side;count\r\nheads;70\r\ntails;30\r\n",
    "costs.csv": ",heads,tails\nTails,1,0\nHeads,0,1e30\n",
    "values.csv": "probability,volts\n0.7,1\n0.3,3\n",
    "counts.csv": "word,a,b,c\ngoal,40,8,2\n=win,80,16,4\nvote,5,30,15\natom,2,10,38\n",
    "records.csv": "x,y,n\nK\xf6ln,red,2\nKo\u0308ln,red,1\nUlm,blue,3\nulm,blue,0\n",
    "points.csv": "\ufeffname;x;y\na;0,5;10\nb;1,5;10\nc;9;20\nd;9;22\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.fixture
def found(run):
    def fields(line):
        code, out, err = run(f"{line} --format json")
        assert (code, err) == (0, "")
        return json.loads(out, parse_constant=pytest.fail)

    return fields


def information(table):
    return entropy(table.sum(0)) + entropy(table.sum(1)) - entropy(table.ravel())


def test_a_sweep_stands_beside_the_exact_answer(run, found):
    swept, log_z = found(SWEEP), np.log(JOINT.sum())
    truth = JOINT.sum((0, 2)) / JOINT.sum()
    assert swept["log_z"][0] < swept["log_z"][1] == pytest.approx(log_z)
    assert swept["exact_log_z"] == pytest.approx(log_z) and swept["status"] == ["ok", "ok"]
    assert swept["marginal_error"][0] > 1e-3 > swept["marginal_error"][1]
    np.testing.assert_allclose(swept["marginals"][1][1], truth, atol=1e-6)

    code, out, err = run("sweep model.uai --alphas 0.5,1 --max-steps 0 --max-memory 0 --no-bounds")
    assert code == 1 and "does not fit" in out and "not converged" in out and "1 of 2" in err
    code, out, err = run("sweep model.uai --observe 1=2 --observe 0=1")
    assert (code, out) == (1, "") and "impossible evidence" in err


def test_a_coin_has_its_closed_form(run, found):
    curve = found("rate-distortion coin.csv --unit bits --points 4")
    expected = [
        entropy([0.7, 0.3], base=2) - entropy([d, 1 - d], base=2) for d in (0.3, 0.2, 0.1, 0)
    ]
    np.testing.assert_allclose(curve["rate"], expected, atol=1e-5)
    assert curve["beta"][-1] is None and curve["entropy"] == pytest.approx(expected[-1])
    squared = found("rate-distortion values.csv --distortion squared --points 4")
    np.testing.assert_allclose(squared["distortion"], [1.2, 0.8, 0.4, 0], atol=1e-5)

    point = found(f"rate-distortion 7,3 --unit bits --target-rate {expected[2]}")
    np.testing.assert_allclose([point["distortion"], point["beta"]], [[0.1], [np.log(9)]], 1e-4)
    point = found("rate-distortion coin.csv --distortion costs.csv --target-rate 0.2")
    assert point["symbols"] == ["heads", "tails"] and point["encoder"][0] == pytest.approx([1, 0])
    code, _, err = run("rate-distortion 7,3 --unit bits --target-rate 1")
    assert code == 2 and "0.881291 bits" in err


def test_samples_lose_their_variance_at_rate_zero(found):
    curve = found("rate-distortion points.csv --samples -k 2 --beta 0.001,10")
    assert curve["distortion"] == pytest.approx([curve["variance"], 0.625])
    assert curve["rate"] == pytest.approx([0, np.log(2)], abs=1e-6)


def test_the_bottleneck_merges_rows_that_say_the_same(run, found):
    point = found("bottleneck counts.csv --beta 500 --unit bits")
    assert point["labels"] == [0, 0, 1, 2] and point["clusters"] == [3]
    assert point["relevance"] == pytest.approx([information(COUNTS) / np.log(2)])
    assert run("bottleneck counts.csv --beta 500 -o out.tsv") == (0, "", "")
    assert "'=win\t0\t1.0\n" in Path("out.tsv").read_text()
    hard = found("bottleneck counts.csv --method deterministic --beta 0.1,500")
    assert hard["complexity"] == pytest.approx([0, entropy([150, 50, 50])], abs=1e-9)
    merges = found("bottleneck counts.csv --method agglomerative")
    assert merges["relevance"][2:] == pytest.approx([information(COUNTS)] * 2)


def test_records_are_counted(run):
    line = "bottleneck records.csv --pairs X y --counts n --method agglomerative -k 2 --unit bits"
    code, out, err = run(line)
    assert code == 0 and "3 rows" in out and "1.000000 bits" in out and "'Ulm' and 'ulm'" in err


def test_clusters_keep_the_file_s_units_and_names(run, found):
    for option in ("", "--standardise"):
        clusters = found(f"cluster points.csv -k 2 {option}")
        centres = np.array(clusters["centres"])[clusters["labels"]]
        np.testing.assert_allclose(centres, [[1, 10], [1, 10], [9, 21], [9, 21]])
    header, *rows = csv.reader(run("cluster points.csv -k 2 --format csv")[1].splitlines())
    assert header == ["row", "cluster"] and [row[0] for row in rows] == list("abcd")
    assert rows[0][1] == rows[1][1] != rows[2][1] == rows[3][1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rate-distortion points.csv", "--counts COLUMN, or give --samples"),
        ("rate-distortion points.csv --counts x", "the symbol 10 is listed more than once"),
        ("rate-distortion 1,-1", "-1 is not a count"),
        ("rate-distortion coin.csv --distortion haming", "did you mean 'hamming'"),
        ("rate-distortion coin.csv --distortion squared", "needs symbols that are numbers"),
        ("rate-distortion coin.csv --distortion counts.csv", "has 4 rows"),
        ("rate-distortion values.csv --distortion costs.csv", "has no row '1'"),
        ("bottleneck records.csv", "--pairs X Y"),
        ("bottleneck counts.csv --pairs wrd a", "did you mean 'word'"),
        ("bottleneck counts.csv --method agglomerative --beta 2", "no --beta"),
        ("cluster records.csv -k 2", "line 2, column 2"),
        ("cluster model.uai -k 2", "CSV UTF-8"),
    ],
)
def test_a_mistake_gets_one_line(run, line, message):
    code, out, err = run(line)
    assert (code, out) == (2, "") and message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("infer model.uai", "probability"),
        (SWEEP, "log Z"),
        ("rate-distortion 7,3 --points 4 --unit bits", "rate R (bits)"),
        ("bottleneck counts.csv --method agglomerative", "relevance I(T;Y)"),
        ("cluster points.csv -k 2", "temperature"),
    ],
)
def test_pictures(run, line, label):
    pytest.importorskip("matplotlib")
    code, out, err = run(f"{line} --plot picture.SVG")
    assert (code, err) == (0, "") and out and label in Path("picture.SVG").read_text("utf-8")
