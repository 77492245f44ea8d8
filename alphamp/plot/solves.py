"""The picture of how a solve converges."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_model_and_solver
from alphamp.api.inference import DEFAULT_SOLVER, infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.solving import Solver
from alphamp.extras import require
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.plot import canvas
from alphamp.plot.canvas import ALPHA, Axes
from alphamp.solvers.converge import DEFAULT_MAX_STEPS, Converge
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll

_STOPS, _REPLAYED_STEPS = 40, 8000


def convergence(
    graph: FactorGraph,
    alpha: Any = 1.0,
    *,
    temperature: ArrayLike = 1.0,
    solver: Solver = DEFAULT_SOLVER,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Run `infer`, and draw its residual against the steps. Call it again on `ax` to compare.

    A solve keeps no history, so `Converge` runs again up to each of at most 40 stops.
    """
    canvas.check_result("convergence", graph, FactorGraph, "the FactorGraph to solve")
    check_model_and_solver("convergence", graph, solver)
    require("matplotlib")  # before the work
    settings = {"alpha": alpha, "temperature": temperature}
    if isinstance(solver, Unroll):
        history, last = _unrolled(graph, solver, settings)
    else:
        history, last = _replayed(graph, solver, settings)
    steps, residuals = np.array(sorted(history.items()), float).T
    floor = np.finfo(last.residual.dtype).eps / 10  # a log scale has no 0
    residuals = np.maximum(residuals, floor)

    label = canvas.short(_settings_in_words(alpha, solver) if label is None else label, 32)
    ending = "" if last.converged else " (not converged)"
    ending = " (exact)" if last.is_exact and len(steps) == 1 else ending
    ax = canvas.axes(ax)
    marker: Any = {"marker": "o" if last.converged else "X", "markevery": [-1]}
    canvas.legend(ax, ax.semilogy(steps, residuals, label=f"{label}{ending}", **marker))
    ax.set(xlabel="steps", ylabel="residual")
    ax.update_datalim([(0, 1)])
    if ax.dataLim.x1 > 1000:  # or a quick solve would vanish beside a slow one
        ax.set_xscale("symlog", linthresh=10, linscale=0.5)
    else:
        canvas.whole_ticks(ax.xaxis)
    ax.set_xlim(0, 1.05 * ax.dataLim.x1 + 0.5)
    ax.autoscale(axis="y")
    return ax


def _settings_in_words(alpha: Any, solver: Solver) -> str:
    words = f"{ALPHA} by group" if isinstance(alpha, Mapping) else f"{ALPHA} = {alpha:g}"
    return words if solver.damping is None else f"{words}, damping {solver.damping:g}"


def _attempt(graph: FactorGraph, solver: Solver, settings: dict, init: Any = None) -> Beliefs:
    """Not converging is what the picture is for. Any other failure raises."""
    beliefs = infer(graph, solver=solver, init=init, throw=False, **settings)
    if beliefs.status > Status.NOT_CONVERGED:
        infer(graph, solver=solver, init=init, **settings)
    return beliefs


def _unrolled(graph: FactorGraph, solver: Unroll, settings: dict) -> tuple[dict, Beliefs]:
    last = _attempt(graph, Unroll(0, solver.damping), settings)
    history, step = {0: float(last.residual)}, Unroll(1, solver.damping)
    for steps in range(1, solver.steps + 1):
        last = _attempt(graph, step, settings, last)
        history[steps] = float(last.residual)
    return history, last


def _replayed(graph: FactorGraph, solver: Converge, settings: dict) -> tuple[dict, Beliefs]:
    # A limit is an argument of the compiled solve, so with one from the start it compiles once.
    limit = DEFAULT_MAX_STEPS if solver.max_steps is None else solver.max_steps
    last = _attempt(graph, with_fields(solver, max_steps=limit), settings)
    total = int(last.steps)
    spacing = np.linspace if total * _STOPS / 2 <= _REPLAYED_STEPS else np.geomspace
    stops = {0, *spacing(1, max(total, 1), _STOPS - 1).astype(int).tolist()} - {total}
    runs = (_attempt(graph, with_fields(solver, max_steps=stop), settings) for stop in stops)
    return {int(run.steps): float(run.residual) for run in runs} | {total: last.residual}, last
