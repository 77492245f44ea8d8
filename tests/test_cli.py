import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from alphamp.cli.main import main
from tests.test_uai import JOINT, MODEL


@pytest.fixture
def run(tmp_path, capsys):
    (tmp_path / "model.uai").write_text(MODEL)

    def infer(*options, model="model.uai"):
        code = main(["infer", str(tmp_path / model), *options])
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


def test_the_demo_brackets_the_exact_answer():
    out = subprocess.check_output([sys.executable, "-m", "alphamp", "demo"], text=True)
    log_z = {line.split()[0]: float(line.split()[1]) for line in out.splitlines()[3:]}
    assert log_z["-1.00"] < log_z["0.00"] < log_z["exact"] < log_z["4.00"]
