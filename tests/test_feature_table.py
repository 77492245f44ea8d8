"""The table of speeds leaves out no public feature, and reports what it measured."""

import ast
import importlib
import inspect
from pathlib import Path

import jax
import numpy as np
import pytest

import alphamp as amp
from benchmarks.features import measuring, page, rows
from benchmarks.features.feature import Case
from benchmarks.recording import printed_tables

MODULES = {"amp": amp, "dv": amp.divergences} | {
    name: importlib.import_module(f"alphamp.{name}")
    for name in ("gaussian", "info", "interop", "io", "learn", "plot")
}
# Of the classes, only the discrete factor kinds and the families run code that is all their own.
EXEMPT = {
    "a base class": "Kind",
    "needs several devices, and has the suite `devices`": "shard",
    "made by a builder that has a row": "Bipartite Parity",
    "draws one line, like information_plane": (
        "alpha_sweep annealing_tree convergence plot.rate_distortion"
    ),
}


def used_by_the_rows():
    folder = Path(rows.__file__).parent
    trees = (ast.parse(p.read_text()) for p in [*folder.glob("*.py"), folder.parent / "inputs.py"])
    return [
        getattr(MODULES[node.value.id], node.attr)
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in MODULES
    ]


def needs_a_row(value):
    if inspect.isclass(value):
        return issubclass(value, (amp.Kind, amp.Clusters, amp.JoinGraph, amp.Mixture))
    return callable(value)


def test_every_public_function_has_a_row_or_a_reason():
    used, exempt = used_by_the_rows(), " ".join(EXEMPT.values()).split()
    missing = [
        f"{prefix}.{name}"
        for prefix, module in MODULES.items()
        for name in module.__all__
        if needs_a_row(value := getattr(module, name)) and value not in used
        if name not in exempt and f"{prefix}.{name}" not in exempt
    ]
    assert not missing


def test_a_cell_counts_recompilations_and_checks_its_peers():
    def missing():
        raise ImportError

    peers = {"plain": lambda: [lambda x: 2 * x], "absent": missing}
    case = Case("", lambda x: jax.jit(lambda y: 2 * y)(x), np.ones(3, np.float32), peers)
    cell = measuring.in_python(case, "eager", 1)
    assert cell["recompilations"] > 0 and list(cell["peers"]) == ["plain"]
    row = {"feature": "a", "size": "small", "input": "b", "cells": {"eager": cell, "jit": None}}
    text = page.line(row)
    assert "recompilations | · |  |" in text and text.endswith("| plain |")

    case.peers = {"wrong": lambda: [lambda x: x]}
    with pytest.raises(AssertionError, match="another answer"):
        measuring.in_python(case, "eager", 1)


def test_printed_tables_become_data():
    tables = printed_tables(lambda: print("words\n| a | b |\n|---|--:|\n| 1 | |\n\nmore"))
    assert tables == [{"columns": ["a", "b"], "rows": [["1", ""]]}]
