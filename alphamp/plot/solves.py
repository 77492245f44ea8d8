"""Pictures of how a solve converges, and of log Z across alpha."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_model_and_solver
from alphamp.api.bounding import log_z_bounds
from alphamp.api.inference import DEFAULT_SOLVER, infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.engine import Solver
from alphamp.extras import require
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.modules import with_fields
from alphamp.plot import canvas
from alphamp.plot.canvas import ALPHA, GREY, INK, Axes
from alphamp.solvers.converge import Converge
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
    trace = _unrolled if isinstance(solver, Unroll) else _replayed
    history, last = trace(graph, solver, settings)  # pyright: ignore[reportArgumentType]
    steps, residuals = np.array(sorted(history.items()), float).T
    floor = np.finfo(last.residual.dtype).eps / 10  # a log scale has no 0
    residuals = np.maximum(residuals, floor)

    if label is None:
        label = f"{ALPHA} by group" if isinstance(alpha, dict) else f"{ALPHA} = {float(alpha):g}"
        label += f", damping {float(solver.damping):g}" if isinstance(solver, Unroll) else ""  # pyright: ignore[reportArgumentType]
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
    limit = 10_000 if solver.max_steps is None else solver.max_steps
    last = _attempt(graph, with_fields(solver, max_steps=limit), settings)
    total = int(last.steps)
    spacing = np.linspace if total * _STOPS / 2 <= _REPLAYED_STEPS else np.geomspace
    stops = {0, *spacing(1, max(total, 1), _STOPS - 1).astype(int).tolist()} - {total}
    runs = (_attempt(graph, with_fields(solver, max_steps=stop), settings) for stop in stops)
    return {int(run.steps): float(run.residual) for run in runs} | {total: last.residual}, last


def alpha_sweep(
    swept: Beliefs,
    *,
    bounds: tuple[ArrayLike, ArrayLike] | bool = True,
    exact: ArrayLike | None = None,
    label: str | None = "estimate",
    ax: Axes | None = None,
) -> Axes:
    """The estimates of log Z from `sweep`, beside the guaranteed bounds.

    Args:
        swept: the result of `sweep` over scalar alphas.
        bounds: (lower, upper), or whether to compute `log_z_bounds`. Bounds that meet are drawn
            as the exact value.
        exact: the true log Z, to draw between bounds that do not meet.
        label: the curve's, in the legend.
        ax: where to draw.
    """
    canvas.check_result("alpha_sweep", swept, Beliefs, "the result of sweep(graph, alphas)")
    if np.ndim(swept.status) != 1 or isinstance(swept.alphas, tuple):
        raise ValueError("alpha_sweep needs sweep(graph, alphas) of one graph, at scalar alphas")
    alphas, log_z, status = map(np.asarray, (swept.alphas, swept.log_z, swept.status))
    if len(alphas) > 1 and not np.ptp(alphas):
        raise ValueError(f"every member of this batch has alpha = {alphas[0]:g}; use sweep")
    require("matplotlib")  # before the work
    bounds = _bounds_of(swept) if bounds is True else bounds
    lower, upper = (-np.inf, np.inf) if bounds is False else np.asarray(bounds, float)
    if np.isfinite(upper - lower) and upper - lower <= 3e-5 * (1 + abs(upper)):
        exact, lower, upper = (lower + upper) / 2, -np.inf, np.inf

    ax, order = canvas.axes(ax), np.argsort(alphas)
    canvas.curve(ax, alphas[order], log_z[order], status[order], label)
    drawn = []
    if np.isfinite(upper - lower):
        drawn.append(ax.axhspan(lower, upper, color=GREY, alpha=0.16, lw=0, label="bounds on log Z"))
    for name, value in (("lower", lower), ("upper", upper)):
        if np.isfinite(value) and not drawn:
            drawn.append(ax.axhline(value, color=GREY, ls=":", label=f"{name} bound"))
    if exact is not None:
        drawn.append(ax.axhline(np.asarray(exact).item(), color=INK, ls="--", lw=1, label="exact"))
    canvas.legend(ax, drawn)
    _name_methods(ax, alphas.min(), alphas.max())
    ax.set(xlabel=ALPHA, ylabel="log Z")
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def _bounds_of(swept: Beliefs) -> Any:
    if (np.asarray(swept.temperature) != 1).any():
        raise ValueError(
            "log_z_bounds holds at a temperature of 1, and this sweep has another; pass "
            "bounds=False, or the bounds of a graph with its log-potentials divided"
        )
    if not isinstance(swept.graph, FactorGraph):
        raise ValueError("a member of a stack has no log_z_bounds; pass bounds=False or a pair")
    return log_z_bounds(jax.tree.map(lambda leaf: leaf[0], swept.graph), throw=False)


def _name_methods(ax: Axes, least: float, most: float) -> None:
    if most - least > 6:  # the names would touch
        return
    for alpha, name in ((0, "mean field"), (1, "BP")):
        if least <= alpha <= most:
            ax.axvline(alpha, color=canvas.PALE, lw=0.8, zorder=0)
            style: Any = {"ha": "center", "va": "bottom", "color": GREY, "fontsize": "small"}
            ax.text(alpha, 1, name, transform=ax.get_xaxis_transform(), **style)
