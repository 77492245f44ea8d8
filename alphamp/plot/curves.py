"""Pictures of trade-offs: R(D), and the information plane."""

from typing import Any

import numpy as np

from alphamp.info import Bottleneck, Clustering, Hierarchy, RateDistortion
from alphamp.plot import canvas
from alphamp.plot.canvas import BETA, GREY, Axes

_UNITS = {"nats": 1.0, "bits": np.log(2)}


def rate_distortion(
    curve: RateDistortion | Clustering,
    *,
    unit: str = "nats",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Rate against distortion, with some of the betas. Where the gap shows, it is shaded.

    It takes the result of `info.rate_distortion`, of its `_curve`, or of
    `info.continuous_rate_distortion`. `unit` is "nats" or "bits".
    """
    wanted = "the result of info.rate_distortion_curve"
    canvas.check_result("rate_distortion", curve, RateDistortion | Clustering, wanted)
    scale = _scale(unit)
    if isinstance(curve, RateDistortion):
        betas, gaps = curve.beta, curve.gap
    else:
        with np.errstate(divide="ignore"):
            betas, gaps = 1 / np.asarray(curve.price), 0
    distortion, rate, status, betas, gaps = _in_order(
        curve.distortion, curve.rate, curve.status, betas, gaps
    )
    ax, rate, gaps = canvas.axes(ax), rate / scale, gaps / scale
    line = canvas.curve(ax, distortion, rate, status, label)
    floor = np.maximum(rate - gaps, 0)
    ax.fill_between(distortion, floor, rate, color=line.get_color(), alpha=0.2, lw=0)
    ax.set(xlabel="distortion D", ylabel=f"rate R ({unit})")
    _finish(ax, line, [f"{BETA} = {_number(beta)}" for beta in betas], is_below=False)
    return ax


def information_plane(
    curve: Bottleneck | Hierarchy,
    *,
    limit: Any = None,
    unit: str = "nats",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """I(T;Y) against I(X;T), with some of the betas or the numbers of clusters.

    Args:
        curve: the result of any bottleneck method.
        limit: I(X;Y) in nats, which no encoder can pass, to draw as a line.
        unit: "nats" or "bits".
        label: the curve's, in the legend.
        ax: where to draw.
    """
    wanted = "the result of info.bottleneck_curve"
    canvas.check_result("information_plane", curve, Bottleneck | Hierarchy, wanted)
    scale = _scale(unit)
    if isinstance(curve, Hierarchy):
        status, dials, form = 0, np.arange(len(curve.relevance)) + 1, "k = {}"
    else:
        status, dials, form = curve.status, curve.beta, BETA + " = {}"
    complexity, relevance, status, dials = _in_order(
        curve.complexity, curve.relevance, status, dials
    )
    ax = canvas.axes(ax)
    line = canvas.curve(ax, complexity / scale, relevance / scale, status, label)
    if limit is not None:
        canvas.legend(ax, [ax.axhline(float(limit) / scale, color=GREY, ls="--", label="I(X;Y)")])
    ax.set(xlabel=f"complexity I(X;T) ({unit})", ylabel=f"relevance I(T;Y) ({unit})")
    _finish(ax, line, [form.format(_number(dial)) for dial in dials], is_below=True)
    return ax


def _scale(unit: str) -> float:
    if unit not in _UNITS:
        raise ValueError(f'unit must be "nats" or "bits", not {unit!r}')
    return _UNITS[unit]


def _in_order(*fields: Any) -> list[np.ndarray]:
    """As vectors, sorted by the first."""
    arrays = np.broadcast_arrays(*map(np.atleast_1d, fields))
    if arrays[0].ndim > 1:
        raise ValueError(
            f"this is a batch of curves, of shape {arrays[0].shape}; draw each on the same ax, as "
            "jax.tree.map(lambda x: x[k], result)"
        )
    order = np.argsort(arrays[0], kind="stable")
    return [array[order] for array in arrays]


def _number(value: float) -> str:
    return "∞" if value >= 1e29 else f"{value:.0f}" if 100 <= value < 1e5 else f"{value:.3g}"


def _finish(ax: Axes, line: Any, notes: list[str], is_below: bool) -> None:
    """Show the origin, and write a few notes along the first curve, on its hollow side."""
    ax.update_datalim([(0, 0)])
    ax.autoscale()
    if any(text.get_gid() == "alphamp dial" for text in ax.texts):
        return
    style: Any = {"xytext": (5, -5 if is_below else 4), "va": "top" if is_below else "bottom"}
    style |= {"textcoords": "offset points", "fontsize": "x-small", "gid": "alphamp dial"}
    points, (low, high) = line.get_xydata(), np.transpose([ax.get_xlim(), ax.get_ylim()])
    last = np.array([np.inf, np.inf])
    for point, place, note in zip(points, (points - low) / (high - low), notes, strict=True):
        has_room = place[1] > 0.1 * is_below and (abs(place - last) > 0.18).any()
        if has_room and np.isfinite(place).all():
            ax.annotate(note, point, color=line.get_color(), **style)
            last = place
