"""`alphamp cluster`."""

import functools
from argparse import Namespace

import numpy as np

from alphamp import info
from alphamp.cli.failures import failure_of, status_words
from alphamp.cli.progress import Progress
from alphamp.cli.reports import TOLERANCE, Report, rows_of, shortened, texts
from alphamp.cli.scatter import Scatter, draw_clusters
from alphamp.cli.tables import key_of, names_or_numbers, read_table
from alphamp.io.tables import read_points
from alphamp.solvers.converge import Converge

_MOST_SHOWN = 12  # features, in the table of centres
_HINT = [["For each point's cluster, give --format csv, or -o FILE.csv."]]


def run(arguments: Namespace, progress: Progress) -> Report:
    points, rows, features = read_table(read_points, arguments)
    spread = points.std(axis=0) if arguments.standardise else np.ones(points.shape[1])
    spread = np.where(np.ptp(points, axis=0) > 0, spread, 1)
    progress.stage("compiling and annealing")
    found = info.anneal(
        points / spread,
        min(arguments.clusters, len(points)),
        key=key_of(arguments.seed),
        temperature=arguments.temperature,
        solver=Converge(TOLERANCE, arguments.max_steps),
        throw=False,
    )
    is_used = np.asarray(found.masses) > 0
    masses, members = np.asarray(found.masses)[is_used], np.asarray(found.memberships)[:, is_used]
    centres = (np.asarray(found.origin) + np.asarray(found.offsets))[is_used] * spread
    labels, (status,) = members.argmax(1), status_words(found.status)
    sizes, splits = (
        np.bincount(labels, minlength=len(masses)),
        np.array(found.critical_temperatures),
    )

    names = list(features or (f"x{k}" for k in range(points.shape[1])))
    scaled = ", standardised" * arguments.standardise
    facts = [
        ["points", str(len(points))],
        ["features", f"{len(names)}{scaled}: {shortened(names)}"],
        ["clusters", _clusters_in_words(len(masses), arguments)],
        ["distortion", f"{float(found.distortion):.6g} (the mean squared distance)"],
        ["status", status],
    ]
    shown = len(names) if len(names) <= _MOST_SHOWN else 0
    table: list[list] = [["cluster", "points", *names[:shown]]]
    table += ([k, int(sizes[k]), *row[:shown]] for k, row in enumerate(centres.tolist()))
    sheet = {"row": names_or_numbers(rows, len(points)), "cluster": labels}
    fields = {"status": status, "distortion": found.distortion, "rate": found.rate}
    fields |= {"features": features, "centres": centres, "masses": masses, "sizes": sizes}
    fields |= {"critical_temperatures": splits[splits > 0], "rows": rows, "labels": labels}
    if arguments.temperature:
        sheet["probability"], fields["memberships"] = members.max(1), members
    draw = functools.partial(draw_clusters, Scatter(points, centres, labels, spread, names), found)
    return Report(
        texts(fields, rows_of(sheet), facts, table, _HINT), draw, failure_of(found.status)
    )


def _clusters_in_words(used: int, arguments: Namespace) -> str:
    if used == arguments.clusters:
        return str(used)
    cause = "at this temperature" if arguments.temperature else "in these points"
    return f"{used}, as there are no more {cause}"
