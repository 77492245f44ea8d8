"""`alphamp rate-distortion`."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from scipy.special import entr

from alphamp import info
from alphamp.cli.failures import failure_of, status_words
from alphamp.cli.progress import Progress
from alphamp.cli.reports import Report, counted, rows_of, shortened, texts
from alphamp.cli.sources import read_distortion, read_source
from alphamp.cli.tables import UNITS, read_table
from alphamp.cli.values import geometric
from alphamp.io.tables import read_points
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status

# For many reproductions, the last digits cost a hundred times as much as the first four.
_FEW, _FINE_GAP, _COARSE_GAP = 64, 1e-7, 1e-4
_CLUSTERS, _SAMPLE_TOLERANCE = 32, 1e-5
_MOST_SHOWN = 16  # reproductions, in the table of an encoder


def run(arguments: Namespace, progress: Progress) -> Report:
    if arguments.samples:
        return _of_samples(arguments, progress)
    if arguments.clusters:
        raise ValueError("--clusters is only for --samples")
    p_x, symbols = read_source(arguments)
    costs, reproductions = read_distortion(arguments, symbols)
    for row in np.flatnonzero((p_x > 0) & np.isinf(costs.min(1))):
        raise ValueError(f"{arguments.distortion} forbids every reproduction of {symbols[row]!r}")
    progress.stage("compiling and solving")
    found, scale = _solve(p_x, costs, arguments), UNITS[arguments.unit]

    columns = _columns(found, found.beta, scale, gap=np.ravel(found.gap) / scale)
    entropy = entr(p_x).sum() / scale
    fields = {"unit": arguments.unit, "entropy": entropy, **columns}
    facts = [
        ["source", f"{counted(len(symbols), 'symbol')}: {shortened(symbols)}"],
        ["entropy", f"{entropy:z.6f} {arguments.unit}"],
        ["distortion", arguments.distortion or "hamming"],
    ]
    tables = [facts, rows_of(columns)]
    if np.size(found.status) == 1:
        encoder = np.asarray(found.encoder).reshape(costs.shape)
        fields |= {"symbols": symbols, "reproductions": reproductions, "encoder": encoder}
        if len(reproductions) <= _MOST_SHOWN:
            rows = ([str(x), *row] for x, row in zip(symbols, encoder.tolist(), strict=True))
            tables.append([["encoder", *map(str, reproductions)], *rows])
    return _report(found, texts(fields, rows_of(columns), *tables), arguments)


def _solve(p_x: np.ndarray, costs: np.ndarray, arguments: Namespace) -> info.RateDistortion:
    scale, unit = UNITS[arguments.unit], arguments.unit
    gap = _default_gap(costs) if arguments.gap is None else arguments.gap * scale
    options: Any = {"solver": Converge(gap, arguments.max_steps), "throw": False}
    if arguments.target_rate is not None:
        options["target_rate"] = arguments.target_rate * scale
    elif arguments.target_distortion is not None:
        options["target_distortion"] = arguments.target_distortion
    else:
        betas = arguments.beta and np.array(arguments.beta)
        return info.rate_distortion_curve(p_x, costs, betas, points=arguments.points, **options)
    point = info.rate_distortion(p_x, costs, **options)
    if point.status == Status.NO_SUPPORT:
        raise ValueError(
            f"the target is unreachable: the curve ends at distortion {point.distortion:g} and "
            f"rate {float(point.rate) / scale:g} {unit}"
        )
    return point


def _default_gap(costs: np.ndarray) -> float:
    return _FINE_GAP if costs.shape[1] <= _FEW else _COARSE_GAP


def _of_samples(arguments: Namespace, progress: Progress) -> Report:
    if (arguments.distortion or "squared").lower() != "squared":
        raise ValueError("with --samples, the distortion is squared")
    for name in ("target_rate", "target_distortion", "gap", "counts"):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--samples takes no --{name.replace('_', '-')}")
    points, most = read_table(read_points, arguments).values, arguments.clusters or _CLUSTERS
    most, variance = min(most, len(points)), points.var(axis=0).sum()
    # The rate leaves 0 near the first critical temperature, twice the largest variance.
    widest = float(np.linalg.norm(points - points.mean(axis=0), 2)) ** 2 / len(points) or 1
    betas = np.array(arguments.beta or geometric(0.5 / widest, 16 / widest, arguments.points))
    progress.stage("compiling and annealing")
    solver = Converge(_SAMPLE_TOLERANCE, arguments.max_steps)
    found = info.continuous_rate_distortion(
        points, betas, clusters=most, solver=solver, throw=False
    )
    used = (np.asarray(found.masses) > 0).sum(axis=1)
    if most < len(points) and used.max() == most and not arguments.clusters:
        warnings.warn(f"where all {most} clusters are used, more may lower R(D)", stacklevel=1)
    columns = _columns(found, betas, UNITS[arguments.unit], clusters=used)
    facts = [
        ["source", f"{counted(len(points), 'sample')} of {counted(points.shape[1], 'feature')}"],
        ["distortion", f"squared; the variance is {variance:.6g}"],
        ["unit", arguments.unit],
    ]
    fields = {"unit": arguments.unit, "variance": variance, **columns}
    return _report(found, texts(fields, rows_of(columns), facts, rows_of(columns)), arguments)


def _columns(found: Any, betas: Any, scale: float, **more: Any) -> dict[str, Any]:
    return {
        "beta": np.ravel(betas),
        "distortion": np.ravel(found.distortion),
        "rate": np.ravel(found.rate) / scale,
        **more,
        "status": status_words(found.status),
    }


def _report(found: Any, text: Any, arguments: Namespace) -> Report:
    return Report(
        text,
        lambda plot: plot.rate_distortion(found, unit=arguments.unit),
        failure_of(found.status),
    )
