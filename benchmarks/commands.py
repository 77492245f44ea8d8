"""The command line on a real network, as whole processes."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from benchmarks.features.measuring import on_command_line

LINES = (
    "--help",
    "infer alarm.bif.gz --observe HR=LOW --method exact",
    "infer alarm.bif.gz --observe HR=LOW --plot marginals.png",
    "demo",
    "sweep alarm.bif.gz",
)


def report(data: Path) -> None:
    print("| `alphamp` | first run, s | again, s |\n|---|--:|--:|")
    network = data.resolve() / "bif" / "alarm.bif.gz"
    for line in LINES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            shutil.copy(network, folder)
            cell = on_command_line(line.split())
        print(f"| `{line}` | {cell['first']:.2f} | {cell['steady']:.2f} |", flush=True)
