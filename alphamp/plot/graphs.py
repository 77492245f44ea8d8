"""The picture of a factor graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.extras import require
from alphamp.factors.pairs import Bipartite
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.lattice import find_lattice
from alphamp.numerics.sentinels import is_dead
from alphamp.plot import canvas, placement
from alphamp.plot.canvas import GREY, INK, PLAIN, Axes

MOST_NODES_AND_LINKS = 500_000
_MOST_COLOURED_GROUPS, _MOST_LABELS, _SMALLEST_FONT = 8, 150, 4.5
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
    places = _places(graph, positions, links, len(group_of))
    names = [canvas.short(name, 16) for name in graph.names or range(min(count, _MOST_LABELS))]
    extent = np.ptp(places, axis=0) + np.array([3.0 if graph.names else 1.6, 1.6])
    inches = extent * min(0.55, (10 if count <= _MOST_LABELS else 8) / extent.max())
    ax = canvas.axes(ax, (max(inches[0], 3), max(inches[1], 1.2) + 0.4))
    centre = (places.min(0) + places.max(0)) / 2
    limits = np.stack([centre - extent / 2, centre + extent / 2], axis=1)
    ax.set(xlim=limits[0], ylim=limits[1], aspect="equal")
    ax.set_axis_off()
    # The points from a node to the next, which set every size.
    unit = min((canvas.size_in_points(ax) / extent).min(), 45)
    crowding = min(1, np.sqrt(extent.prod() / (2 * len(places))))

    lines = require("matplotlib.collections").LineCollection(places[links], colors=GREY, zorder=1)
    lines.set(linewidth=np.clip(unit / 30, 0.2, 1.1), alpha=max(crowding**1.5, 0.02))
    ax.add_collection(lines, autolim=False).set_rasterized(len(links) > 20_000)
    _draw_factors(ax, graph, places[count:], group_of, 0.26 * unit * crowding)
    _draw_variables(ax, graph, places[:count], names, unit)
    return ax


def _links(graph: FactorGraph) -> tuple[np.ndarray, np.ndarray]:
    """(variable, factor) pairs, with factors numbered after variables; and each factor's group."""
    groups, first, links = graph.structure.groups, graph.states.size, [np.zeros((0, 2), int)]
    for group in groups:
        factor, slot = np.nonzero(group.scopes >= 0)
        links.append(np.stack([group.scopes[factor, slot], first + factor], axis=1))
        first += group.size
    return np.concatenate(links), np.repeat(np.arange(len(groups)), [g.size for g in groups])


def _places(graph: FactorGraph, positions: Any, links: np.ndarray, factors: int) -> np.ndarray:
    """Of the variables and then the factors."""
    variables = _usual_places(graph) if positions is None else _given_places(graph, positions)
    if variables is None:
        return placement.by_distance(links, graph.states.size + factors)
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


def _draw_factors(
    ax: Axes, graph: FactorGraph, places: np.ndarray, group_of: np.ndarray, side: float
) -> None:
    style: Any = {"marker": "s", "markersize": side, "markeredgewidth": 0, "linestyle": ""}
    style["rasterized"] = len(places) > 10_000
    # The builders' groups, such as "2x3", only sort tables by shape.
    is_by_shape = all(name.replace("x", "").isdigit() for name in graph.group_names)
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
    is_allowed = (np.arange(graph.width) < states[:, None]) & ~is_dead(unary)
    fills = np.where((is_allowed.sum(1) == 1) & (states > 1), _OBSERVED, "#ffffff")
    edge = np.clip(unit / 30, 0.15, 1.1)
    letters = np.percentile(list(map(len, names)), 90) + 1
    room = unit * (0.85 if letters <= 4 else 1.9)
    font = min(10, 0.42 * unit, room / (letters * canvas.LETTER_WIDTH))
    is_labelled = len(places) <= _MOST_LABELS and font >= _SMALLEST_FONT
    is_boxed = is_labelled and max(map(len, names)) > 3
    if not is_boxed:
        style: Any = {"markersize": 0.72 * unit, "markeredgewidth": edge, "markeredgecolor": INK}
        style["rasterized"] = len(places) > 10_000
        for fill in np.unique(fills):
            ax.plot(*places[fills == fill].T, "o", color=fill, **style)
    for (x, y), name, fill in zip(places, names, fills, strict=True) if is_labelled else ():
        box = {"boxstyle": "round,pad=0.35,rounding_size=0.8", "fc": fill, "ec": INK, "lw": edge}
        style = {"ha": "center", "va": "center_baseline", "bbox": box if is_boxed else None}
        ax.text(x, y, name, fontsize=font, color=INK, **style, **PLAIN)
