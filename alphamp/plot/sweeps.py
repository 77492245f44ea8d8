"""The picture of log Z across alpha."""

import contextlib
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from alphamp.api import exactness
from alphamp.api.bounding import log_z_bounds
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.junction.cost import TooWideError
from alphamp.graph.expansion import TooLargeError
from alphamp.graph.factor_graph import FactorGraph
from alphamp.plot import canvas
from alphamp.plot.canvas import ALPHA, GREY, INK, PALE, Axes

_EXACT_BYTES = 2**28


def alpha_sweep(
    swept: Beliefs,
    *,
    bounds: tuple[ArrayLike, ArrayLike] | bool = True,
    exact: ArrayLike | bool = True,
    label: str | None = "estimate",
    ax: Axes | None = None,
) -> Axes:
    """The estimates of log Z from `sweep`, beside the guaranteed bounds and the exact value.

    Those two are computed only for a `FactorGraph` at a temperature of 1.

    Args:
        swept: the result of `sweep` over scalar alphas.
        bounds: (lower, upper), or whether to compute mean field's and tree-reweighted BP's.
        exact: the true log Z, or whether to compute it if that takes under 256 MiB.
        label: the curve's, in the legend.
        ax: where to draw.
    """
    canvas.check_result("alpha_sweep", swept, Beliefs, "the result of sweep(graph, alphas)")
    if np.ndim(swept.status) != 1 or isinstance(swept.alphas, tuple):
        raise ValueError("alpha_sweep needs sweep(graph, alphas) of one graph, at scalar alphas")
    alphas, log_z, status = map(np.asarray, (swept.alphas, swept.log_z, swept.status))
    if len(alphas) > 1 and not np.ptp(alphas):
        raise ValueError(f"every member of this batch has alpha = {alphas[0]:g}; use sweep")
    ax, order = canvas.axes(ax), np.argsort(alphas)
    canvas.curve(ax, alphas[order], log_z[order], status[order], label)

    graph = _swept_graph(swept)
    if graph and bounds is True:
        with contextlib.suppress(TooLargeError):
            bounds = log_z_bounds(graph, max_bytes=0, throw=False)
    if graph and exact is True:
        with contextlib.suppress(TooWideError, TooLargeError):
            exact = exactness.exact(graph, max_bytes=_EXACT_BYTES, throw=False).log_z
    drawn = [] if isinstance(bounds, bool) else _draw_bounds(ax, *np.asarray(bounds, float))
    if not isinstance(exact, bool) and np.isfinite(value := np.asarray(exact).item()):
        drawn.append(ax.axhline(value, color=INK, ls="--", lw=1, label="exact"))
    canvas.legend(ax, drawn)
    _name_methods(ax, alphas.min(), alphas.max())
    ax.set(xlabel=ALPHA, ylabel="log Z")
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def _swept_graph(swept: Beliefs) -> FactorGraph | None:
    if not isinstance(swept.graph, FactorGraph) or (np.asarray(swept.temperature) != 1).any():
        return None
    return jax.tree.map(lambda leaf: leaf[0], swept.graph)


def _draw_bounds(ax: Axes, lower: float, upper: float) -> list[Any]:
    if np.isfinite([lower, upper]).all():
        style: Any = {"facecolor": (GREY, 0.14), "edgecolor": (GREY, 0.6), "linewidth": 0.6}
        return [ax.axhspan(lower, upper, label="guaranteed bounds", **style)]
    known = [(name, x) for name, x in (("lower", lower), ("upper", upper)) if np.isfinite(x)]
    return [ax.axhline(x, color=GREY, ls=":", label=f"{name} bound") for name, x in known]


def _name_methods(ax: Axes, least: float, most: float) -> None:
    if most - least > 6:  # the names would touch
        return
    for alpha, name in ((0, "mean field"), (1, "BP")):
        if least <= alpha <= most:
            ax.axvline(alpha, color=PALE, lw=0.8, zorder=0)
            style: Any = {"ha": "center", "va": "bottom", "color": GREY, "fontsize": "small"}
            ax.text(alpha, 1, name, transform=ax.get_xaxis_transform(), **style)
