import csv
import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from alphamp.cli.main import main
from tests.saving import saved
from tests.test_uai import JOINT, MODEL


@pytest.fixture
def run(tmp_path, capsys):
    (tmp_path / "model.uai").write_text(MODEL)

    def infer(*options, model="model.uai", command="infer"):
        code = main([command, str(tmp_path / model), *options])
        return code, *capsys.readouterr()

    return infer


def test_json_has_unpadded_marginals_in_file_order(run):
    code, out, _ = run("--format", "json", "--observe", "2=1")
    report, mass = json.loads(out), JOINT[..., 1]
    assert code == 0 and report["method"] == "exact" and report["is_exact"] and report["converged"]
    assert report["log_z"] == pytest.approx(np.log(mass.sum()))
    expected = [mass.sum(1) / mass.sum(), mass.sum(0) / mass.sum(), [0, 1]]
    for found, row in zip(report["marginals"], expected, strict=True):
        np.testing.assert_allclose(found, row, atol=1e-9)
    assert not jax.config.jax_enable_x64


def test_uai_output_and_the_table(run):
    kind, value = run("--format", "uai", "--task", "pr")[1].split()
    assert kind == "PR" and float(value) == pytest.approx(np.log10(JOINT.sum()))
    kind, *numbers = run("--format", "uai")[1].split()
    first = JOINT.sum((1, 2)) / JOINT.sum()
    assert kind == "MAR" and len(numbers) == 11
    np.testing.assert_allclose(np.array(numbers[:5], float), [3, 2, *first, 3], atol=1e-7)
    table = run()[1]
    assert f"{np.log(JOINT.sum()):.6f} (exact)" in table and f"{first[1]:.6f}" in table


def test_mean_field_and_alpha_give_lower_estimates(run):
    for options, method in ((["--method", "mf"], "mf"), (["--alpha", "0.5"], "bp")):
        report = json.loads(run("--format", "json", "--observe", "0=0", *options)[1])
        assert report["method"] == method and not report["is_exact"]
        assert report["log_z"] < np.log(JOINT[0].sum())


def test_tree_reweighting_is_exact_on_a_tree(run):
    report = json.loads(run("--format", "json", "--method", "trw")[1])
    assert report["method"] == "trw" and report["alpha"] is None
    assert report["log_z"] == pytest.approx(np.log(JOINT.sum()))


NETWORK = """
variable rain { type discrete [2] { no, yes }; }
variable die { type discrete [3] { 1, 2, >=3 }; }
probability (rain) { table 0.8, 0.2; }
probability (die | rain) { (no) 0.7, 0.2, 0.1; (yes) 0, 0.1, 0.9; }
"""


def test_exact_answers_by_name(run, tmp_path):
    (tmp_path / "net.bif").write_text(NETWORK)
    options = ("--method", "exact", "--observe", "die=>=3")
    report = json.loads(run(*options, "--format", "json", model="net.bif")[1])
    assert report["method"] == "exact" and report["is_exact"] and report["names"] == ["rain", "die"]
    np.testing.assert_allclose(report["marginals"][0], [4 / 13, 9 / 13])
    rows = [line.split() for line in run("--observe", "die=2", model="net.bif")[1].splitlines()]
    assert ["rain", "no", "0.888889"] in rows and ["2", "1.000000"] in rows
    rows = [line.split() for line in run(*options, "--task", "map", model="net.bif")[1].split("\n")]
    assert ["rain", "yes"] in rows and ["die", ">=3"] in rows


@pytest.mark.parametrize("method", ["exact", "bp"])
def test_the_most_probable_assignment(run, method):
    options = ("--task", "map", "--method", method, "--format")
    report = json.loads(run(*options, "json")[1])
    assert report["method"] == method and JOINT[tuple(report["assignment"])] == JOINT.max()
    assert report["upper_bound"] >= report["log_potential"] == pytest.approx(np.log(JOINT.max()))
    assert run(*options, "uai")[1].split() == ["MAP", "3", *map(str, report["assignment"])]


def test_an_unconverged_answer_is_marked_and_fails(run):
    code, out, err = run("--max-steps", "0", "--alpha", "0.5", "--format", "json")
    assert code == 1 and not json.loads(out)["converged"] and "not converged" in err


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--observe", "1=2", "--observe", "0=1"], 1, "impossible evidence"),
        (["--observe", "7=0"], 2, "no variable 7"),
        (["--observe", "rain=yes"], 2, "no .*names"),
        (["--method", "exact", "--max-memory", "0"], 2, "width 1.*--max-memory"),
        (["--method", "exact", "--max-memory", "0", "--task", "map"], 2, "--max-memory"),
        (["--task", "map", "--observe", "1=2", "--observe", "0=1"], 1, "impossible evidence"),
        (["--task", "map", "--alpha", "2"], 2, "takes no --alpha"),
        (["--observe", "0=0", "--observe", "0=1"], 2, "two different states"),
        (["--evidence", "missing.evid"], 2, "missing.evid: No such file"),
        (["--method", "mf", "--alpha", "2"], 2, "contradicts"),
        (["--alpha", "nan"], 2, "alpha must be finite"),
    ],
)
def test_a_mistake_gets_one_line_and_an_exit_code(run, options, code, message):
    found, out, err = run(*options)
    assert (found, out) == (code, "") and re.search(message, err) and err.count("\n") == 1


@pytest.mark.parametrize("form", ["uai", "fg.gz", "bif", "xmlbif"])
def test_a_converted_model_gives_the_same_answers(run, tmp_path, form):
    saved(tmp_path, "net.bif", NETWORK)
    assert run(str(tmp_path / f"copy.{form}"), model="net.bif", command="convert") == (0, "", "")
    options = ("--observe", "die=>=3", "--format", "json")
    report = json.loads(run(*options, model=f"copy.{form}")[1])
    assert report["log_z"] == pytest.approx(np.log(0.26), abs=1e-13)
    assert report["state_names"] == [["no", "yes"], ["1", "2", ">=3"]]


def test_convert_keeps_evidence_and_says_what_it_cannot_do(run, tmp_path):
    assert run(str(tmp_path / "copy.fg"), "--observe", "2=1", command="convert")[0] == 0
    report = json.loads(run("--format", "json", model="copy.fg")[1])
    assert report["log_z"] == pytest.approx(np.log(JOINT[..., 1].sum()))
    code, _, err = run(str(tmp_path / "copy.bif"), command="convert")
    assert code == 2 and "only a Bayesian network" in err and not (tmp_path / "copy.bif").exists()


def test_a_warning_takes_one_line(run, tmp_path):
    saved(tmp_path, "huge.uai", "MARKOV 1 2 1 1 0 2 1e400 1")
    code, _, err = run(str(tmp_path / "copy.fg"), model="huge.uai", command="convert")
    assert code == 0 and err.startswith("alphamp: warning: a table peaks") and err.count("\n") == 1


def test_describe(run, tmp_path):
    saved(
        tmp_path, "loop.uai", "MARKOV 3 2 2 3 3 2 0 1 2 1 2 2 0 2 4 1 2 3 4" + " 6 1 2 3 4 5 6" * 2
    )
    found = json.loads(run("--format", "json", model="loop.uai", command="describe")[1])
    sizes = [found[key] for key in ("variables", "max_states", "factors", "max_arity", "width")]
    assert sizes == [3, 3, 3, 2, 2] and found["exact_fits"] and not found["is_forest"]
    table = run("--max-memory", "0", command="describe")[1]
    assert "3, with 2 to 3 states" in table and "BP is exact" in table and "over the limit" in table


def test_each_sample_of_the_evidence_is_solved(run, tmp_path):
    options = ("--evidence", str(saved(tmp_path, "two.evid", "2\n1 0 0\n1 0 1")), "--format")
    masses = JOINT.sum((1, 2))
    reports = json.loads(run(*options, "json")[1])
    np.testing.assert_allclose([report["log_z"] for report in reports], np.log(masses))
    kind, count, *values = run(*options, "uai", "--task", "pr")[1].split()
    assert (kind, count) == ("PR", "2")
    np.testing.assert_allclose(np.array(values, float), np.log10(masses))
    assert "sample 1\nmethod" in run(*options, "table")[1]
    code, out, err = run(*options, "json", "--observe", "1=2")
    assert (code, out) == (1, "") and "sample 1: impossible evidence" in err


def test_csv_in_and_out(run, tmp_path):
    saved(tmp_path, "net.bif", NETWORK.replace("rain", "=rain"))
    rows = saved(tmp_path, "rows.csv", "case;die\nfirst;>=3\n")
    out = run("--evidence", str(rows), "--ignore", "case", "--format", "csv", model="net.bif")[1]
    header, first, *_ = csv.reader(out.splitlines())
    assert header == ["variable", "state", "probability"] and first[:2] == ["'=rain", "no"]
    assert float(first[2]) == pytest.approx(4 / 13)


def test_help_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", "-m", "alphamp", "convert", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "OUTPUT" in done.stdout and "argparse" in done.stderr and "jax" not in done.stderr


def test_the_demo_brackets_the_exact_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    out = subprocess.check_output([sys.executable, "-m", "alphamp", "demo"], text=True)
    log_z = {line.split()[0]: float(line.split()[1]) for line in out.splitlines()[3:]}
    assert log_z["-1.00"] < log_z["0.00"] < log_z["exact"] < log_z["4.00"]
    assert any(tmp_path.glob("alphamp/*-cache"))
