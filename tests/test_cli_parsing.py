"""What every command shares: help, suggestions, progress and exit codes."""

import io
import os
import re
import shlex
import sys
import threading

import numpy as np
import pytest

from alphamp.cli import description, process, progress, values
from alphamp.cli.commands import build_parser
from alphamp.cli.main import main
from tests.test_uai import MODEL

COMMANDS = "infer sweep describe convert rate-distortion bottleneck cluster demo"


def refusal(line, capsys):
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(line))
    return stop.value.code, *capsys.readouterr()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.uai").write_text(MODEL)
    return tmp_path


@pytest.mark.parametrize("name", COMMANDS.split())
def test_the_examples_in_the_help_parse(name, capsys):
    code, out, _ = refusal(f"help {name}", capsys)
    examples = re.findall(r"^  alphamp (.*)", out, re.MULTILINE)
    assert code == 0 and examples
    assert {build_parser().parse_args(line.split()).command for line in examples} == {name}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "exit codes"),
        ("swep a.uai", "did you mean 'sweep'"),
        ("rate 1,2", "did you mean 'rate-distortion'"),
        ("--verison", "did you mean '--version'"),
        ("cluster a.csv --clustres 3", "did you mean '--clusters'"),
        ("infer a.uai --max_steps=3", "did you mean '--max-steps'"),
        ("infer a.uai \N{EM DASH}plot a.png", "did you mean '--plot'"),
        ("infer a.uai --method exat", "did you mean 'exact'"),
        ("infer a.uai --format xml", "choose from table, json"),
        ("sweep a.uai --alphas 0 1", "join a list with commas"),
        ("sweep a.uai --alphas 0:2:0.5", "whole COUNT"),
        ("bottleneck a.csv --beta 0:5:3", "above 0"),
        ("bottleneck a.csv --beta -1", "at least 0"),
        ("cluster a.csv -k0", "whole number from 1"),
    ],
)
def test_a_slip_in_the_arguments(line, message, capsys):
    code, out, err = refusal(line, capsys)
    assert (code, out) == (2, "") and message in err


def test_ranges_meet_round_numbers():
    assert build_parser().parse_args(["sweep", "a", "--alphas", "-1,2"]).alphas == [-1, 2]
    assert values.alphas("-0.1:0.2:4") == [-0.1, 0, 0.1, 0.2]
    assert values.betas("0.1:100:4") == [0.1, 1, 10, 100]
    np.testing.assert_allclose(values.alphas("3:-2:50"), np.linspace(3, -2, 50))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("modle.uai", "did you mean 'model.uai'"),
        ("model.uai -o ./model.uai --format uai", "would be overwritten"),
        ("model.uai -o out.xlsx", "give --format"),
        ("model.uai -o out.PR", "needs --task pr"),
        ("model.uai -o no/out.csv", "no folder"),
        ("model.uai --plot out.doc", ".png"),
    ],
)
def test_files_are_checked_first(folder, line, message, capsys):
    assert main(["infer", *line.split()]) == 2 and message in capsys.readouterr().err
    assert [path.read_text() for path in folder.iterdir()] == [MODEL]


def test_a_missing_extra_says_what_to_install(folder, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["describe", "model.uai", "--plot", "a.png"]) == 3
    out, err = capsys.readouterr()
    assert not out and "[plot]" in err


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt, 130), (MemoryError, 3), (ZeroDivisionError, 70)]
)
def test_only_a_bug_gets_a_traceback(folder, monkeypatch, capsys, error, code):
    def fail(*_):
        raise error

    monkeypatch.setattr(description, "run", fail)
    assert main(["describe", "model.uai"]) == code
    assert ("Traceback" in capsys.readouterr().err) == (code == 70)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    written = threading.Event()

    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def flush(self):
            written.set()

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(progress, "_DELAY", 0)
    with progress.Progress("solving"):
        written.wait(30 if is_terminal else 0.3)
    assert re.fullmatch(r"(\rsolving\.\.\. \d+ s *\r)+\r +\r" * is_terminal, screen.getvalue())


def test_the_cache_loses_its_oldest_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(process, "_MOST_CACHED_BYTES", 25)
    folder = process._cache_folder()
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "other"]):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (100 - age, 100 - age))
    kept = {path.name for path in process._cache_folder().iterdir()}
    assert kept == {"new-cache", "middle-cache", "other"}
