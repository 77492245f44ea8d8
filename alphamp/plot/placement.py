"""Where the nodes of a graph go, with neighbours about 1 apart."""

import math
from typing import Any

import numpy as np

_PIVOTS = 40
_MOST_RELAXED = 700  # nodes; relaxing is quadratic
_ROUNDS = 150


def by_distance(links: np.ndarray, count: int) -> np.ndarray:
    """(count, 2) places whose distances follow the path lengths along (L, 2) links."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    adjacency = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count)).tocsr()
    _, part = csgraph.connected_components(adjacency, directed=False)
    order = np.argsort(part, kind="stable")
    adjacency = (adjacency + adjacency.T)[order][:, order]
    ends = np.cumsum(np.bincount(part))
    drawn: dict[bytes, np.ndarray] = {}  # many small parts are often alike
    pieces = []
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        rows = adjacency.indptr[start : end + 1]
        key = (rows - rows[0]).tobytes() + (adjacency.indices[rows[0] : rows[-1]] - start).tobytes()
        if key not in drawn:
            drawn[key] = _connected(adjacency[start:end, start:end])
        pieces.append(drawn[key])
    places = np.empty((count, 2))
    places[order] = np.concatenate(_shelved(pieces))
    return places


def _connected(adjacency: Any) -> np.ndarray:
    from scipy.sparse.csgraph import shortest_path

    count = adjacency.shape[0]
    if count <= 2:
        return np.array([[0.0, 0.0], [0.0, 1.0]])[:count]
    degrees = np.diff(adjacency.indptr)
    if degrees.max() == 2 and degrees.min() == 1:
        return _winding(shortest_path(adjacency, unweighted=True, indices=degrees.argmin()))
    distances, nearest = [], np.full(count, np.inf)
    for _ in range(min(count, _PIVOTS)):  # each as far as possible from the others
        distances.append(shortest_path(adjacency, unweighted=True, indices=nearest.argmax()))
        nearest = np.minimum(nearest, distances[-1])
    # Classical scaling, from the distances to the pivots alone.
    squares = np.square(distances).T
    squares = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    vectors, values, _ = np.linalg.svd(squares, full_matrices=False)
    places = vectors[:, :2] * np.sqrt(values[:2])
    places *= np.max(distances) / np.ptp(places[:, 0])
    # Nodes with equal distances to the pivots must come apart.
    places += np.random.default_rng(0).normal(0, 0.15, places.shape)
    places = _relaxed(places, adjacency, np.array(distances))
    places -= places.mean(0)
    places = places @ np.linalg.svd(places, full_matrices=False)[2].T  # the long side across
    places *= np.where(places[0] * [1, -1] > 0, -1, 1)  # the first node at the top left
    # In a dense graph every path is short, so there would be no room for the nodes.
    places *= max(1, math.sqrt(1.5 * count / np.prod(np.ptp(places, axis=0) + 1)))
    return places - places.min(0)


def _winding(steps: np.ndarray) -> np.ndarray:
    """Along a path that turns back at the end of each row."""
    length = 2 * max(10, round(0.9 * math.sqrt(len(steps))))
    row, along = np.divmod(steps, length + 2)
    x, y = np.minimum(along, length), 2 * row + (along > length)
    return np.stack([np.where(row % 2, length - x, x), y.max() - y], axis=1)


def _relaxed(places: np.ndarray, adjacency: Any, to_pivots: np.ndarray) -> np.ndarray:
    """Lower the stress: the squared relative errors of the distances."""
    from scipy.sparse.csgraph import shortest_path
    from scipy.spatial.distance import cdist

    if len(places) > _MOST_RELAXED:
        return _roughly_relaxed(places, adjacency, to_pivots)
    wanted = shortest_path(adjacency, unweighted=True)
    np.fill_diagonal(wanted, np.inf)
    weights = wanted**-2
    solver = np.linalg.inv(np.diag(weights.sum(1)) - weights + 1 / len(places))
    for _ in range(_ROUNDS):
        pushes = 1 / (wanted * (cdist(places, places) + 1e-9))
        places = solver @ (pushes.sum(1, keepdims=True) * places - pushes @ places)
    return places


def _roughly_relaxed(places: np.ndarray, adjacency: Any, to_pivots: np.ndarray) -> np.ndarray:
    """The same for neighbours and pivots only. A pivot speaks for the nodes around it."""
    z = places[:, 0] + 1j * places[:, 1]
    pivots, (near, far) = to_pivots.argmin(1), adjacency.nonzero()
    shares = np.bincount(to_pivots.argmin(0), minlength=len(pivots))[:, None]
    weights = np.minimum(shares, to_pivots) / np.maximum(to_pivots, 1) ** 2
    totals = weights.sum(0) + np.bincount(near)
    for _ in range(min(_ROUNDS, 1_000_000 // len(z))):
        away = z - z[pivots, None]
        wishes = (weights * (z[pivots, None] + to_pivots * away / (abs(away) + 1e-9))).sum(0)
        away = z[near] - z[far]
        np.add.at(wishes, near, z[far] + away / (abs(away) + 1e-9))
        z = wishes / totals
    return np.stack([z.real, z.imag], axis=1)


def _shelved(pieces: list[np.ndarray], gap: float = 1.5) -> list[np.ndarray]:
    """Moved side by side into rows, the tallest first."""
    sizes = np.array([piece.max(0) + gap for piece in pieces])
    width = max(sizes[:, 0].max(), math.sqrt(1.5 * sizes.prod(1).sum()))
    placed, (x, top, depth) = list(pieces), (0.0, 0.0, 0.0)
    for k in np.argsort(-sizes[:, 1].round(3), kind="stable"):
        if x + sizes[k, 0] > width:
            x, top, depth = 0.0, top - depth, 0.0
        placed[k] = pieces[k] + [x, top - sizes[k, 1]]
        x, depth = x + sizes[k, 0], max(depth, sizes[k, 1])
    return placed


def apart(places: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Moved until boxes of these half-widths and half-heights no longer overlap."""
    if len(places) > _MOST_RELAXED:
        return places
    places = places + 1e-9 * np.arange(len(places))[:, None]  # equals would push neither way
    needed = halves[:, None] + halves + 0.12
    for turn in range(_ROUNDS):
        away = places[:, None] - places
        overlaps = needed - abs(away)
        touches = (overlaps > 0.05).all(-1) & ~np.eye(len(places), dtype=bool)
        if not touches.any():
            break
        is_shorter = overlaps == overlaps.min(-1, keepdims=True)
        pushes = np.where(touches[..., None] & is_shorter, np.sign(away) * overlaps, 0)
        places = (places + 0.4 * pushes.sum(1)) * (1.02 if turn % 10 == 9 else 1)
    return places


def on_grid(rows: int, columns: int) -> np.ndarray:
    row, column = np.divmod(np.arange(rows * columns), columns)
    return 2.0 * np.stack([column, -row], axis=1)


def in_two_rows(is_upper: np.ndarray) -> np.ndarray:
    width = 2.0 * max(is_upper.sum(), (~is_upper).sum())
    places = np.zeros((len(is_upper), 2))
    for row, height in ((is_upper, max(width / 3, 4)), (~is_upper, 0)):
        places[row, 0], places[row, 1] = width * (np.arange(row.sum()) + 0.5) / row.sum(), height
    return places


def among(variables: np.ndarray, links: np.ndarray, factors: int) -> np.ndarray:
    """Each factor at the centre of its variables, or beside that if the place is taken."""
    variable, factor = links[:, 0], links[:, 1] - len(variables)
    arities, centres = np.bincount(factor, minlength=factors), np.zeros((factors, 2))
    np.add.at(centres, factor, variables[variable])
    centres /= np.maximum(arities, 1)[:, None]
    centres[arities == 0] = variables.min(0) - 1
    spots = np.concatenate([variables, centres]).round(3) @ np.array([1, 1j])
    order = np.argsort(spots, kind="stable")
    rank = np.empty(len(spots), int)
    rank[order] = np.arange(len(spots)) - np.searchsorted(spots[order], spots[order])
    rank = rank[len(variables) :]
    angles = np.pi * (rank - 0.25) + (rank - 1) // 2 * 1.3 - np.pi / 2  # the diagonals first
    shifts = np.where(arities < 2, 0.95, 0.4) * (rank > 0) * np.exp(1j * angles)
    return centres + np.stack([np.real(shifts), np.imag(shifts)], axis=1)
