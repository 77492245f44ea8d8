"""The UAI competition models with default settings: accuracy, and time from file to answer."""

import csv
import json
import subprocess
import sys
from pathlib import Path

# Each model gets a new process, so that nothing is compiled or cached yet.
_FIRST_ANSWER = """
import json, sys, time
import jax
from alphamp import infer, read
jax.devices()
start = time.perf_counter()
beliefs = infer(read(sys.argv[1], sys.argv[1] + ".evid"), throw=False)
answer = [float(beliefs.log_z), bool(beliefs.converged), int(beliefs.steps)]
print(json.dumps([*answer, time.perf_counter() - start]))
"""


def report(data: Path) -> None:
    print("| model | log Z | reference | steps | file to answer, s |\n|---|--:|--:|--:|--:|")
    times, solved = [], 0
    with (data / "uai" / "reference.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            command = [sys.executable, "-c", _FIRST_ANSWER, data / "uai" / f"{row['name']}.uai"]
            log_z, converged, steps, seconds = json.loads(subprocess.check_output(command))
            times.append(seconds)
            solved += converged
            found = f"{log_z:.4f}" if converged else "not converged"
            print(
                f"| {row['name']} | {found} | {row['bethe_log_z']} | {steps} | {seconds:.1f} |",
                flush=True,
            )
    quick = sum(seconds <= 3 for seconds in times)
    print(f"\nOf {len(times)} models, {solved} converged and {quick} took 3 s or less.")
