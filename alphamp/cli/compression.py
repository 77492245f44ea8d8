"""`alphamp bottleneck`."""

import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np
from scipy.special import entr

from alphamp import info
from alphamp.cli.failures import failure_of, status_words
from alphamp.cli.pairs import read_pairs
from alphamp.cli.progress import Progress
from alphamp.cli.reports import Report, Rows, counted, rows_of, shortened, texts
from alphamp.cli.tables import UNITS, key_of, names_or_numbers, read_table
from alphamp.cli.values import geometric
from alphamp.io.tables import Labelled, read_joint
from alphamp.solvers.converge import Converge

_CLUSTERS, _POINTS, _TOLERANCE = 64, 16, 1e-5
_REACH = 50  # the last default beta, over the critical one
_HINTS = {"ignore the column by name": "--ignore COLUMN; for a list of records, --pairs X Y"}


def run(arguments: Namespace, progress: Progress) -> Report:
    is_hierarchy = arguments.method == "agglomerative"
    if is_hierarchy and arguments.beta:
        raise ValueError("--method agglomerative has no --beta; cut it with --clusters")
    if arguments.counts and not arguments.pairs:
        raise ValueError("--counts is only for --pairs")
    table = read_pairs(arguments) if arguments.pairs else read_table(read_joint, arguments, _HINTS)
    joint = table.values / table.values.max()
    joint /= joint.sum()
    limit = max(0, entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())
    progress.stage("merging" if is_hierarchy else "compiling and solving")
    found, columns, encoder = (_merged if is_hierarchy else _annealed)(joint, arguments)

    unit, scale = arguments.unit, UNITS[arguments.unit]
    columns |= {name: columns[name] / scale for name in ("complexity", "relevance")}
    rows, names = map(names_or_numbers, (table.rows, table.columns), joint.shape)
    facts = [
        ["X", f"{counted(len(rows), 'row')}: {shortened(rows)}"],
        ["Y", f"{counted(len(names), 'column')}: {shortened(names)}"],
        ["I(X;Y)", f"{limit / scale:.6f} {unit}"],
    ]
    fields = {"method": arguments.method, "unit": unit, "information": limit / scale, **columns}
    tables: list[Rows] = [facts, rows_of(columns)]
    if encoder is not None:
        fields |= {"rows": rows, "labels": encoder.argmax(1), "encoder": encoder}
        tables.append(_assignments(table, encoder))
    sheet = tables[-1]
    if encoder is None:
        tables.append([[f"For each row's cluster, give {'-k' if is_hierarchy else 'one --beta'}."]])
    return Report(
        texts(fields, sheet, *tables),
        lambda plot: plot.information_plane(found, limit=limit, unit=unit),
        failure_of(getattr(found, "status", 0)),
    )


def _annealed(joint: np.ndarray, arguments: Namespace) -> tuple[Any, dict, np.ndarray | None]:
    """The result, its curve in nats, and the encoder if it is one point."""
    betas, most = arguments.beta or _default_betas(joint), arguments.clusters or _CLUSTERS
    options: Any = {"clusters": min(most, len(joint)), "key": key_of(arguments.seed)}
    if arguments.method == "deterministic":
        points = [info.deterministic_bottleneck(joint, b, throw=False, **options) for b in betas]
        found = jax.tree.map(lambda *fields: np.stack(fields), *points)
    else:
        solver = Converge(_TOLERANCE, arguments.max_steps)
        found = info.bottleneck_curve(joint, np.array(betas), solver=solver, throw=False, **options)
    is_used = np.asarray(found.masses) > 0
    if is_used.sum(1).max() == most < len(joint) and not arguments.clusters:
        warnings.warn(f"where all {most} clusters are used, more may do better", stacklevel=1)
    columns = {
        "beta": betas,
        "complexity": np.asarray(found.complexity),
        "relevance": np.asarray(found.relevance),
        "clusters": is_used.sum(1),
        "status": status_words(found.status),
    }
    return found, columns, np.asarray(found.encoder)[0][:, is_used[0]] if len(betas) == 1 else None


def _default_betas(joint: np.ndarray) -> list[float]:
    critical = float(info.critical_beta(joint))
    critical = critical if np.isfinite(critical) else 1  # independent rows and columns
    betas = geometric(critical, _REACH * critical, _POINTS)
    return sorted({1.0, *(float(f"{beta:.3g}") for beta in betas)})


def _merged(joint: np.ndarray, arguments: Namespace) -> tuple[Any, dict, np.ndarray | None]:
    found, sizes, encoder = info.agglomerative_bottleneck(joint), np.arange(len(joint)) + 1, None
    if arguments.clusters:
        cut = min(arguments.clusters, len(joint))
        sizes, encoder = np.array([cut]), np.eye(cut)[found.labels(cut)]
    curve = {"complexity": found.complexity[sizes - 1], "relevance": found.relevance[sizes - 1]}
    return found, {"clusters": sizes, **curve}, encoder


def _assignments(table: Labelled, encoder: np.ndarray) -> Rows:
    rows = names_or_numbers(table.rows, len(encoder))
    return rows_of({"row": rows, "cluster": encoder.argmax(1), "probability": encoder.max(1)})
