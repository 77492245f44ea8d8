"""The command line, as whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LINES = (
    "--help",
    "infer alarm.bif.gz --observe HR=LOW --method exact",
    "infer alarm.bif.gz --observe HR=LOW --plot marginals.png",
    "demo",
    "sweep alarm.bif.gz",
    "rate-distortion 0.7,0.3",
    "rate-distortion gaussian512.csv --distortion squared",
    "bottleneck counts10x5.csv",
    "bottleneck news1000x20.csv",
    "cluster points1000x2.csv -k 5",
    "cluster points100000x5.csv -k 12",
)


def write_inputs(data: Path, folder: Path) -> None:
    import scipy.io

    rng, values = np.random.default_rng(0), np.linspace(-5, 5, 512)
    masses = np.exp(-(values**2) / 2)
    news = scipy.io.loadmat(data / "bottleneck" / "20news_w1000.mat")
    tables = {
        "gaussian512": np.c_[values, masses / masses.sum()],
        "counts10x5": rng.integers(1, 50, (10, 5)),
        "news1000x20": (news["trainW"].T @ news["trainC"]).toarray(),
    }
    for count, features, groups in ((1000, 2, 5), (100_000, 5, 12)):
        centres = 4 * rng.normal(size=(groups, features))
        points = rng.choice(centres, count) + rng.normal(size=(count, features))
        tables[f"points{count}x{features}"] = points
    for name, table in tables.items():
        np.savetxt(folder / f"{name}.csv", table, "%.6g", ",")
    (folder / "alarm.bif.gz").write_bytes((data / "bif" / "alarm.bif.gz").read_bytes())


def seconds(line: str, folder: Path, cache: str) -> float:
    environment = os.environ | {
        "XDG_CACHE_HOME": cache,
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command, start = [sys.executable, "-m", "alphamp", *line.split()], time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def report(data: Path, lines: tuple[str, ...] = LINES) -> None:
    print("| `alphamp` | first run, s | again, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(data, folder := Path(name))
        for line in lines:
            cache = tempfile.mkdtemp(dir=folder)
            first, again = (seconds(line, folder, cache) for _ in range(2))
            print(f"| `{line}` | {first:.2f} | {again:.2f} |", flush=True)
