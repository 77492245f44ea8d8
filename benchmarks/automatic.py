"""`auto` with its default budget on the competition models, beside libDAI's belief propagation."""

import re
import time
from pathlib import Path

import numpy as np

import alphamp as amp
from benchmarks.exact import references, true_marginals
from benchmarks.processes import in_new_process

UNCHECKED = "relational_4"  # nobody has confirmed its published marginals


def hellinger_error(graph, marginals, truth: np.ndarray) -> float:
    """The mean over the variables whose unary allows several states."""
    gaps = np.sqrt(np.asarray(marginals, np.float64)) - np.sqrt(truth)
    return float(np.sqrt((gaps**2).sum(axis=1) / 2)[free_variables(graph)].mean())


def free_variables(graph) -> np.ndarray:
    real = np.arange(graph.width) < graph.states[:, None]
    return (np.isfinite(graph.full_unary) & real).sum(axis=1) > 1


def _peak_bytes() -> int:
    """From Linux. `getrusage` would count the peak of the parent process too."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _measure(path: Path) -> dict:
    began = time.perf_counter()
    graph = amp.read(path, f"{path}.evid")
    beliefs = amp.auto(graph)
    marginals = np.asarray(beliefs.marginals)
    return {
        "method": beliefs.method,
        "converged": bool(beliefs.converged),
        "seconds": time.perf_counter() - began,
        "peak_bytes": _peak_bytes(),
        "hellinger": hellinger_error(graph, marginals, true_marginals(path, graph)),
        "log_z": float(beliefs.log_z),
    }


def measure(path: Path) -> dict:
    """From file to answer, in a new process; the peak memory is that whole process's."""
    return in_new_process(_measure, path)


def report(data: Path) -> None:
    print("| model | method | seconds | peak GiB | Hellinger | libDAI's | log Z | reference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    errors = []
    for row in references(data):
        found, theirs = measure(data / "uai" / f"{row['name']}.uai"), float(row["libdai_hellinger"])
        errors += [] if row["name"] == UNCHECKED else [(found["hellinger"], theirs)]
        print(
            f"| {row['name']} | {found['method']}{'' if found['converged'] else ', not converged'} "
            f"| {found['seconds']:.1f} | {found['peak_bytes'] / 2**30:.2f} "
            f"| {found['hellinger']:.1e} | {theirs:.1e} | {found['log_z']:.4f} | {row['log_z']} |",
            flush=True,
        )
    ours, theirs = np.mean(errors, axis=0)
    print(f"\nMean error without {UNCHECKED}: {ours:.1e}, {theirs / ours:.0f}x below libDAI's.")
