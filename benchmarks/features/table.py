"""Filling the table, and keeping it in a JSON file."""

import importlib.metadata
import json
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import jax

import alphamp
from benchmarks.features import page
from benchmarks.features.feature import SIZES
from benchmarks.features.measuring import measure
from benchmarks.features.rows import FEATURES
from benchmarks.processes import in_new_process

_PACKAGES = (
    "alphamp jax numpy scipy scikit-learn pgmax quimb pyagrum dynamax ldpc PyMaxflow "
    "trueskillthroughtime pandas torch"
)


def environment() -> dict:
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    installed["alphamp"] = alphamp.__version__  # of the checkout, whatever is installed
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "versions": {p: installed[p.lower()] for p in _PACKAGES.split() if p.lower() in installed},
    }


def chosen(only: Sequence[str]) -> list[str]:
    """The features that are named, by themselves or by their section."""
    known = {*FEATURES, *(feature.section for feature in FEATURES.values())}
    if unknown := set(only) - known:
        raise SystemExit(f"unknown features {sorted(unknown)}; choose from {sorted(known)}")
    return [n for n, f in FEATURES.items() if not only or n in only or f.section in only]


def _row(name: str, size: str, seed: int, full: bool) -> dict:
    feature, began = FEATURES[name], time.perf_counter()
    row = {"feature": name, "section": feature.section, "size": size, "seed": seed, "input": size}
    row["cells"] = dict.fromkeys(feature.interfaces)
    for interface in feature.measured(size, full):
        try:
            row["input"], cell = in_new_process(measure, name, size, interface, seed)
        except Exception as error:  # one broken cell must not cost the others
            cell = {"error": f"{type(error).__name__}: {error}"}
        row["cells"][interface] = cell
    return row | {"seconds": time.perf_counter() - began}


def report(only: Sequence[str], store: Path | None, markdown: Path | None, seed: int, full: bool):
    """With `only`, the other rows of an existing `store` are kept."""
    kept = json.loads(store.read_text()) if only and store and store.exists() else {}
    rows = {(row["feature"], row["size"]): row for row in kept.get("rows", [])}
    table, errors = kept | environment(), []
    print(page.HEADER)
    for name in chosen(only):
        for size in SIZES:
            row = rows[name, size] = _row(name, size, seed, full)
            print(page.line(row), flush=True)
            failed = [(i, cell) for i, cell in row["cells"].items() if cell and "error" in cell]
            errors += [f"{name}, {size}, {i}: {cell['error']}" for i, cell in failed]
            table["rows"] = [rows[n, s] for n in FEATURES for s in SIZES if (n, s) in rows]
            if store:
                store.write_text(json.dumps(table, indent=1) + "\n")
    if markdown:
        markdown.write_text(page.page(table), encoding="utf-8")
    if errors:
        raise SystemExit("\n".join(errors))
