"""What the tests of files share."""

import numpy as np
import pytest


def saved(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def saver(usual_name):
    """A fixture that saves a text in the test's own folder."""

    @pytest.fixture
    def save(tmp_path):
        return lambda text, name=usual_name: saved(tmp_path, name, text)

    return save


def log_joint(graph):
    """By enumeration in NumPy, over the flat variables."""
    states = graph.states.ravel()
    x, unary = np.indices(states), np.asarray(graph.full_unary, float).reshape(len(states), -1)
    total = sum(row[own] for row, own in zip(unary, x, strict=True))
    for group in graph.groups:
        tables = np.asarray(group.log_table, float)
        for k, scope in enumerate(group.scopes):
            total = total + (tables if tables.ndim == len(scope) else tables[k])[(*x[scope],)]
    return total
