"""The picture of a factor graph."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.extras import require
from alphamp.factors.pairs import Bipartite
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.grouping import group_name
from alphamp.graph.lattice import find_lattice
from alphamp.numerics.sentinels import DEAD_BELOW
from alphamp.plot import canvas, placement
from alphamp.plot.canvas import GREY, INK, PLAIN, Axes

MOST_NODES_AND_LINKS = 500_000
_MOST_COLOURED_GROUPS, _MOST_LABELS, _SMALLEST_FONT = 8, 150, 4
_MOST_VECTORS = 10_000  # more shapes than this make a heavy PDF or SVG
# As shares of the distance between neighbours: half of each shape, and the height of a letter.
_CIRCLE, _SQUARE, _FONT = 0.38, 0.13, 0.33
_OBSERVED = "#bdbdbd"


def factor_graph(
    graph: FactorGraph,
    *,
    positions: Mapping[Any, ArrayLike] | ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Variables as circles, shaded if observed, and factors as squares. Unaries are not drawn.

    `positions` gives each variable's (x, y), as an (N, 2) array or by name or index.
    """
    canvas.check_result("factor_graph", graph, FactorGraph, "one FactorGraph")
    if graph.has_batched_parameters:
        raise ValueError("this graph's parameters have a batch axis; draw the graph they came from")
    count, groups = graph.states.size, graph.structure.groups
    size = count + sum(group.size + np.count_nonzero(group.scopes >= 0) for group in groups)
    if size > MOST_NODES_AND_LINKS:
        raise ValueError(
            f"this graph has {size:,} nodes and links, and a picture takes "
            f"{MOST_NODES_AND_LINKS:,}; draw a smaller graph of the same kind"
        )
    links, group_of = _links(graph)
    names = [canvas.short(name, 16) or " " for name in _names(graph)]
    halves = _half_sizes(names, count, len(group_of))
    places = _places(graph, positions, links, halves)
    low, high = (places - halves).min(0) - 0.3, (places + halves).max(0) + 0.3
    extent = high - low
    inches = extent * min(0.55, (10 if _is_boxed(names) else 8) / extent.max())
    ax = canvas.axes(ax, (max(inches[0], 3), max(inches[1], 0.8) + 0.4))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    # The points from a node to the next, which set every size.
    unit = min((canvas.size_in_points(ax) / extent).min(), 40)
    _draw_links(ax, places[links], unit, extent.prod())
    _draw_factors(ax, graph, places[count:], group_of, 2 * _SQUARE * unit)
    _draw_variables(ax, graph, places[:count], names, unit)
    return ax


def _names(graph: FactorGraph) -> Iterable[Any]:
    return (graph.names or range(graph.states.size)) if graph.states.size <= _MOST_LABELS else ()


def _is_boxed(names: list[str]) -> bool:
    return any(len(name) > 3 for name in names)


def _half_sizes(names: list[str], variables: int, factors: int) -> np.ndarray:
    halves = np.repeat([[_CIRCLE] * 2, [_SQUARE] * 2], [variables, factors], axis=0)
    if _is_boxed(names):
        halves[:variables] = [(_FONT * (0.34 * len(name) + 0.35), 0.85 * _FONT) for name in names]
    return halves


def _links(graph: FactorGraph) -> tuple[np.ndarray, np.ndarray]:
    """(variable, factor) pairs, with factors numbered after variables; and each factor's group."""
    groups, first, links = graph.structure.groups, graph.states.size, [np.zeros((0, 2), int)]
    for group in groups:
        factor, slot = np.nonzero(group.scopes >= 0)
        links.append(np.stack([group.scopes[factor, slot], first + factor], axis=1))
        first += group.size
    return np.concatenate(links), np.repeat(np.arange(len(groups)), [g.size for g in groups])


def _places(
    graph: FactorGraph, positions: Any, links: np.ndarray, halves: np.ndarray
) -> np.ndarray:
    """Of the variables and then the factors."""
    variables = _usual_places(graph) if positions is None else _given_places(graph, positions)
    if variables is None:
        return placement.apart(placement.by_distance(links, len(halves)), halves)
    variables = variables * max(1, halves[:, 0].max() / 0.7)  # room for the names
    factors = len(halves) - len(variables)
    return np.concatenate([variables, placement.among(variables, links, factors)])


def _usual_places(graph: FactorGraph) -> np.ndarray | None:
    if len(graph.shape) == 2:
        return placement.on_grid(*graph.shape)
    if len(graph.shape) == 1 and (lattice := find_lattice(graph.structure)):
        return placement.on_grid(*lattice.right.shape)
    if len(graph.groups) == 1 and isinstance(block := graph.groups[0], Bipartite):
        is_upper = np.isin(np.arange(graph.states.size), block.scopes[:, 1])
        return placement.in_two_rows(is_upper) if is_upper.any() else None
    return None


def _given_places(graph: FactorGraph, positions: Any) -> np.ndarray:
    from scipy.spatial import KDTree  # slow to import

    count = graph.states.size
    if isinstance(positions, Mapping):
        # `from_networkx` names a variable `str(node)`, and networkx's layouts go by node.
        names, given, positions = set(graph.names or ()), positions, np.full((count, 2), np.nan)
        for variable, place in given.items():
            positions[graph.index(str(variable) if str(variable) in names else variable)] = place
    places = np.asarray(positions, float)
    if places.shape not in ((count, 2), (*graph.shape, 2)):
        raise ValueError(f"positions has shape {places.shape}, but the variables need {(count, 2)}")
    places = places.reshape(count, 2)
    for variable in np.flatnonzero(~np.isfinite(places).all(1)):
        name = graph.names[variable] if graph.names else int(variable)
        raise ValueError(f"positions gives no finite place for variable {name!r}")
    gaps = KDTree(distinct := np.unique(places, axis=0)).query(distinct, 2)[0][:, 1]
    return places * 2 / np.median(gaps)


def _draw_links(ax: Axes, ends: np.ndarray, unit: float, area: float) -> None:
    """Fainter where they are so many that they would cover the page."""
    width = np.clip(unit / 30, 0.3, 1.1)
    cover = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).sum() * width / unit / area
    style = {"linewidths": width, "alpha": np.clip(0.4 / (cover + 1e-9), 0.01, 1), "zorder": 1}
    lines = require("matplotlib.collections").LineCollection(ends, colors=GREY, **style)
    ax.add_collection(lines, autolim=False).set_rasterized(len(ends) > _MOST_VECTORS)


def _draw_factors(
    ax: Axes, graph: FactorGraph, places: np.ndarray, group_of: np.ndarray, side: float
) -> None:
    style: Any = {"marker": "s", "markersize": side, "markeredgewidth": 0, "linestyle": ""}
    style["rasterized"] = len(places) > _MOST_VECTORS
    # The builders' groups, such as "2x3", only sort tables by shape.
    is_by_shape = all(group.name == group_name(group.widths) for group in graph.structure.groups)
    if is_by_shape or not 1 < len(graph.groups) <= _MOST_COLOURED_GROUPS:
        ax.plot(*places.T, color=INK, **style)
        return
    squares = [
        ax.plot(*places[group_of == k].T, color=f"C{k}", label=canvas.short(name) or " ", **style)
        for k, name in enumerate(graph.group_names)
    ]
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": min(len(squares), 4)}
    canvas.legend(ax, [own for (own,) in squares], markerscale=7 / side, handletextpad=0, **place)


def _draw_variables(
    ax: Axes, graph: FactorGraph, places: np.ndarray, names: list[str], unit: float
) -> None:
    states, unary = graph.structure.states, np.asarray(graph.full_unary).reshape(len(places), -1)
    is_allowed = (np.arange(graph.width) < states[:, None]) & (unary > DEAD_BELOW)
    fills = np.where((is_allowed.sum(1) == 1) & (states > 1), _OBSERVED, "#ffffff")
    edge, font = np.clip(unit / 30, 0.15, 1.1), _FONT * unit
    if not _is_boxed(names):
        font *= min(1.2, 2.9 / max(map(len, names), default=1))
    names = names if font >= _SMALLEST_FONT else []
    is_boxed = _is_boxed(names)
    for fill in () if is_boxed else np.unique(fills):
        style: Any = {"ms": 2 * _CIRCLE * unit, "mew": edge, "mec": INK, "color": fill}
        ax.plot(*places[fills == fill].T, "o", rasterized=len(places) > _MOST_VECTORS, **style)
    for (x, y), name, fill in zip(places, names, fills, strict=False):
        box = {"boxstyle": "round,pad=0.35,rounding_size=0.7", "fc": fill, "ec": INK, "lw": edge}
        style = {"ha": "center", "va": "center_baseline", "bbox": box if is_boxed else None}
        ax.text(x, y, name, fontsize=min(font, 11), color=INK, **style, **PLAIN)
