"""Pictures of marginals: bars, an image, or a map of states against variables."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from alphamp.discrete.beliefs import Beliefs
from alphamp.extras import require
from alphamp.graph.factor_graph import FactorGraph
from alphamp.plot import canvas
from alphamp.plot.canvas import INK, PLAIN, Axes

_MOST_BARS, _MOST_NAMED_BARS, _MOST_SEGMENTS, _MOST_STATE_NAMES = 40, 120, 12, 30
_MOST_CLASSES = 10
_FILLS = ("#a6c8e8", "#fbc98e", "#b3dba6", "#f2aeb0", "#cfbde6", "#e3d3b5")


class _Marginals(NamedTuple):
    values: np.ndarray  # (variables, K)
    states: np.ndarray
    graph: FactorGraph | None  # a stack keeps no names

    def name(self, variable: int) -> Any:
        return self.graph.names[variable] if self.graph and self.graph.names else variable

    def labels(self, variable: int) -> Any:
        return self.graph.labels(variable) if self.graph else range(self.states[variable])

    def common_labels(self, variables: list[int]) -> Any:
        """The states' names if these variables share them, and otherwise their numbers."""
        names = self.graph and self.graph.state_names
        if names and len(own := {names[variable] for variable in variables}) == 1:
            return own.pop()
        return range(self.states[variables].max())


def marginals(
    beliefs: Beliefs,
    variables: Iterable[Any] | None = None,
    *,
    state: Any = None,
    member: int | tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A bar for each variable, split by state; an image for a grid; a heat map for many.

    Args:
        beliefs: the result of any method.
        variables: the names or indices to draw, in order. The default is all.
        state: for a grid, the state whose probability to show. The default is state 1 of two, and
            of more the most probable.
        member: which of a batch.
        ax: where to draw.
    """
    canvas.check_result("marginals", beliefs, Beliefs, "Beliefs")
    index, model = canvas.member_index(beliefs, member), beliefs.graph
    graph = model if isinstance(model, FactorGraph) else None
    values = np.asarray(beliefs.marginals)[index]
    states = graph.structure.states if graph else np.asarray(model.states)[index]
    known = _Marginals(values.reshape(len(states), -1), states, graph)
    chosen = _chosen(known, variables)
    most_bars = _MOST_NAMED_BARS if variables is not None or (graph and graph.names) else _MOST_BARS
    if variables is None and graph and len(graph.shape) == 2:
        ax = _image(ax, known, graph, state)
    elif state is not None:
        raise ValueError("state= is for the image of a whole grid of two dimensions")
    elif len(chosen) <= most_bars and np.median(states[chosen]) <= _MOST_SEGMENTS:
        ax = _bars(ax, known, chosen)
    else:
        ax = _heat_map(ax, known, chosen)
    canvas.note_failure(ax, np.asarray(beliefs.status)[index])
    return ax


def _chosen(known: _Marginals, variables: Any) -> list[int]:
    everything = np.flatnonzero(known.states).tolist()
    if variables is None:
        return everything
    given: list[Any] = [variables] if isinstance(variables, str | int) else list(variables)
    if not given:
        raise ValueError("variables is empty; leave it out to draw them all")
    if known.graph:
        return list(map(known.graph.index, given))
    if unknown := [variable for variable in given if variable not in range(len(everything))]:
        raise ValueError(f"this member has variables 0 to {everything[-1]}, not {unknown[0]!r}")
    return given


def _bars(ax: Axes | None, known: _Marginals, chosen: list[int]) -> Axes:
    ax = canvas.axes(ax, (6.4, 0.8 + len(chosen) * (0.3 if len(chosen) <= 20 else 0.2)))
    width, height = canvas.size_in_points(ax)
    font = min(9.0, 0.72 * height / len(chosen))
    values = known.values[chosen]
    starts, (rows, states) = np.cumsum(values, 1) - values, np.nonzero(values > 1e-4)
    colours = [_FILLS[state % len(_FILLS)] for state in states]
    style: Any = {"color": colours, "edgecolor": "white", "linewidth": 0.6}
    ax.barh(rows, values[rows, states], 0.82, starts[rows, states], **style)
    for row, state in zip(rows.tolist(), states.tolist(), strict=True):
        value, label = values[row, state], known.labels(chosen[row])[state]
        letters = int(0.85 * value * width / (canvas.LETTER_WIDTH * font))
        label, share = canvas.short(label, max(letters - 6, 10)), _percent(value)
        # As much as fits in the segment.
        for text in [text for text in (f"{label}: {share}", label) if len(text) <= letters][:1]:
            style = {"ha": "center", "va": "center_baseline", "color": INK, "fontsize": font}
            ax.text(starts[row, state] + value / 2, row, text, **style, **PLAIN)
    _name_ticks(ax.yaxis, map(known.name, chosen), font)
    ax.set(xlim=(0, 1), ylim=(len(chosen) - 0.5, -0.5), xlabel="probability")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def _percent(value: float) -> str:
    """Only certainty is 100%."""
    return ">99%" if 0.995 <= value < 1 - 1e-6 else f"{value:.0%}"


def _name_ticks(side: Any, names: Iterable[Any], font: Any = "small") -> None:
    texts = list(map(canvas.short, names))
    side.set_ticks(range(len(texts)), texts, fontsize=font, **PLAIN)


def _colour_bar(ax: Axes, colours: Any, label: str) -> Any:
    """Inset, so that it is as tall as the image."""
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(label, **PLAIN)
    return bar


def _image(ax: Axes | None, known: _Marginals, graph: FactorGraph, state: Any) -> Axes:
    labels = known.common_labels(list(range(len(known.states))))
    values, ratio = known.values[:, : len(labels)], graph.shape[0] / graph.shape[1]
    if state is not None:
        state = graph.state_index(int(known.states.argmax()), state)
    elif len(labels) <= 2:
        state = len(labels) - 1
    ax = canvas.axes(ax, (1.5 + 4 / np.clip(ratio, 1, 2), 0.5 + 4 * np.clip(ratio, 0.4, 1)))
    aspect = "equal" if 1 / 6 <= ratio <= 6 else "auto"
    if state is not None:
        image = ax.imshow(values[:, state].reshape(graph.shape), "Blues", vmin=0, vmax=1)
        _colour_bar(ax, image, f"P(state = {canvas.short(labels[state])})")
    else:
        colours, is_few = _state_colours(len(labels)), len(labels) <= _MOST_CLASSES
        sureness = np.clip((values.max(1) * len(labels) - 1) / (len(labels) - 1), 0, 1)
        sureness = sureness if is_few else np.sign(values.max(1))  # paling would blur a scale
        pixels = 1 - sureness[:, None] * (1 - colours.to_rgba(values.argmax(1))[:, :3])
        ax.imshow(pixels.reshape(*graph.shape, 3))
        bar = _colour_bar(ax, colours, "most probable state" + " (pale: unsure)" * is_few)
        if len(labels) <= _MOST_STATE_NAMES:
            _name_ticks(bar.ax.yaxis, labels)
    ax.set_aspect(aspect)
    ax.spines[:].set_visible(True)
    canvas.whole_ticks(ax.xaxis, ax.yaxis)
    return ax


def _state_colours(count: int) -> Any:
    """Unlike colours for a few classes, and a scale for many labels, which tend to be ordered."""
    maps, colors = require("matplotlib").colormaps, require("matplotlib.colors")
    few = colors.ListedColormap(maps["tab10"].colors[:count])
    scale = few if count <= _MOST_CLASSES else maps["viridis"].resampled(count)
    return require("matplotlib.cm").ScalarMappable(colors.Normalize(-0.5, count - 0.5), scale)


def _heat_map(ax: Axes | None, known: _Marginals, chosen: list[int]) -> Axes:
    labels = known.common_labels(chosen)
    ax = canvas.axes(ax, (7, np.clip(1.3 + 0.22 * len(labels), 2, 4.5)))
    is_padding = np.arange(len(labels))[:, None] >= known.states[chosen]
    values = np.ma.masked_array(known.values[chosen, : len(labels)].T, is_padding)
    colours = require("matplotlib").colormaps["Blues"].with_extremes(bad=canvas.PALE)
    top = 1 if len(labels) <= _MOST_SEGMENTS else values.max() or 1
    style: Any = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    _colour_bar(ax, ax.imshow(values, colours, vmin=0, vmax=top, **style), "probability")
    ax.set(xlabel="variable", ylabel="state")
    canvas.whole_ticks(ax.yaxis)
    if len(labels) <= _MOST_STATE_NAMES:
        _name_ticks(ax.yaxis, labels)
    ticks = require("matplotlib.ticker").MaxNLocator(12, integer=True).tick_values(0, len(chosen))
    ticks = [int(tick) for tick in ticks if 0 <= tick < len(chosen)]
    names = [canvas.short(known.name(chosen[tick]), 14) for tick in ticks]
    slant = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 6 else {}
    ax.set_xticks(ticks, names, fontsize="small", **slant, **PLAIN)
    return ax
