"""The UAI competition models with default settings: `infer`, the bounds and `auto`."""

import time
from pathlib import Path

import numpy as np

import alphamp as amp
from benchmarks import automatic
from benchmarks.exact import references
from benchmarks.processes import in_new_process

COLUMNS = (
    *("model", "infer: log Z", "Bethe", "steps", "steps at damping 0.5", "file to answer, s"),
    *("lower", "log Z", "upper", "auto: method", "s", "GiB", "Hellinger", "libDAI's"),
)


def _message_passing(path: Path) -> dict:
    began = time.perf_counter()
    graph = amp.read(path, f"{path}.evid")
    beliefs = amp.infer(graph, throw=False)
    found = {"log_z": float(beliefs.log_z), "seconds": time.perf_counter() - began}
    damped = amp.Converge(max_steps=2000, schedule="parallel", damping=0.5, accelerate=False)
    for name, own in (("steps", beliefs), ("damped", amp.infer(graph, solver=damped, throw=False))):
        found[name] = int(own.steps) if own.converged else np.inf
    found["lower"], found["upper"] = map(float, amp.log_z_bounds(graph, max_bytes=0))
    return found


def report(data: Path) -> None:
    print(f"| {' | '.join(COLUMNS)} |\n|---{'|--:' * (len(COLUMNS) - 1)}|")
    results, errors, broken = [], [], []
    for row in references(data):
        name, path = row["name"], data / "uai" / f"{row['name']}.uai"
        plain, best = in_new_process(_message_passing, path), automatic.measure(path)
        results.append(plain)
        if name != automatic.UNCHECKED:
            errors.append((best["hellinger"], float(row["libdai_hellinger"])))
        # The reference has nine digits.
        if (
            row["log_z"] != "NA"
            and not plain["lower"] - 1e-5 <= float(row["log_z"]) <= plain["upper"] + 1e-5
        ):
            broken.append(name)
        cells = (
            *(name, f"{plain['log_z']:.4f}", row["bethe_log_z"], plain["steps"], plain["damped"]),
            *(f"{plain['seconds']:.1f}", f"{plain['lower']:.2f}", row["log_z"]),
            *(
                f"{plain['upper']:.2f}",
                best["method"] + ", not converged" * (not best["converged"]),
            ),
            *(f"{best['seconds']:.1f}", f"{best['peak_bytes'] / 2**30:.2f}"),
            *(f"{best['hellinger']:.1e}", f"{float(row['libdai_hellinger']):.1e}"),
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    steps, damped, seconds = (
        np.array([found[key] for found in results]) for key in ("steps", "damped", "seconds")
    )
    shares, (ours, theirs) = steps[damped <= 200] / damped[damped <= 200], np.mean(errors, axis=0)
    print(
        f"\nOf {len(steps)} models, `infer` converged on {np.isfinite(steps).sum()} (damping 0.5: "
        f"{np.isfinite(damped).sum()}), and {(seconds <= 3).sum()} took 3 s or less.\n"
        f"Where damping needs 200 steps or fewer ({len(shares)} models), it took a share of "
        f"{np.exp(np.log(shares).mean()):.2f} (geometric mean; at most {shares.max():.2f}).\n"
        f"Bounds that miss log Z: {broken or 'none'}.\n"
        f"`auto`'s mean error without {automatic.UNCHECKED} is {ours:.1e}, "
        f"{theirs / ours:.0f}x below libDAI's."
    )
