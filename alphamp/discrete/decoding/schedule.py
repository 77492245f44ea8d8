"""The order of a sweep, planned on the host.

Every chunk is padded to one shape, so a sweep is a loop and compiles once however many chunks there
are. A variable's *place* is its position among the padded chunks, and messages lie in that order.
"""

import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np

from alphamp.discrete.decoding.chunks import Load, choose_chunks, seat
from alphamp.discrete.decoding.labellings import Labellings, is_labelling
from alphamp.discrete.decoding.listed import Listed
from alphamp.discrete.decoding.parts import Frame, Part, Tables, table_runs
from alphamp.graph.layout import Indices
from alphamp.graph.planning import choose_rows
from alphamp.graph.structure import Group, Structure
from alphamp.numerics.rows import Rows

# A state of a message costs about as much as this many table entries, and a listed entry likewise.
_STATE_COST = 8
_LISTED_COST = 4
_VISIT_COST = 4_000
# A group that needs more reads than this in a sweep is worth compiling a kernel for.
_MOST_LISTED_READS = 200_000


class Schedule(eqx.Module):
    rows: Rows = eqx.field(static=True)
    arity: int = eqx.field(static=True)  # the highest
    parts: tuple[Part, ...]
    states: Indices
    places: Indices  # of each variable
    work: Indices  # of a sweep, in table entries
    # Each is (chunks, variables). The last variable of a chunk is always padding.
    members: Indices  # -1 on padding
    degrees: Indices
    # (chunks, edges), with the edges of the parts in turn.
    owners: Indices  # each edge's variable within the chunk
    shares: Indices  # the part of its variable's belief that it gets: forward, and then backward
    # Of each edge, unpadded. Factors are numbered part after part.
    edge_variables: Indices
    edge_factors: Indices


@functools.lru_cache(maxsize=64)
def schedule(structure: Structure) -> Schedule:
    dense, listed = _sort_groups(structure)
    groups = [structure.groups[number] for number in dense + listed]
    loads = _loads(structure, dense, listed)
    chunk = choose_chunks(structure, loads)
    chunks = int(chunk.max()) + 1
    variables = seat(chunk, chunks, spare=1)

    # Edges are numbered by group, slot and factor, and each load is a run of them.
    seatings = [seat(chunk[load.variables], chunks) for load in loads]
    starts = np.cumsum([0, *(len(load.variables) for load in loads)])
    shifted = (np.where(s.items < 0, -1, s.items + starts[k]) for k, s in enumerate(seatings))
    edges = np.concatenate([np.zeros((chunks, 0), int), *shifted], axis=1)
    row_of_edge = np.argsort(edges, axis=None)[(edges < 0).sum() :]
    by_group = np.split(row_of_edge, np.cumsum([group.scopes.size for group in groups]))
    rows = choose_rows(structure.width, max((structure.groups[n].arity for n in dense), default=2))
    rows = Rows(state_axis=0) if any(map(is_labelling, groups)) else rows
    frame = Frame(
        rows,
        (edges.size + 1, structure.width),
        chunk,
        {
            n: own.reshape(g.arity, g.size)
            for n, g, own in zip(dense + listed, groups, by_group, strict=False)
        },
    )
    parts: list[Part] = []
    for number in dense:
        if is_labelling(group := structure.groups[number]):
            parts.append(Labellings(group, number, seatings.pop(0), frame))
            continue
        count = len(table_runs(structure, number))
        parts.append(Tables(structure, number, seatings[:count], frame))
        seatings = seatings[count:]
    if seatings:
        parts.append(Listed(structure, listed, seatings[0], frame))

    def by_chunk(values: np.ndarray, fill: int) -> np.ndarray:
        padding = np.full((*values.shape[:-1], 1), fill, values.dtype)
        return np.concatenate([values, padding], axis=-1)[..., edges]

    firsts = np.cumsum([0, *(group.size for group in groups)])
    edge_variables = _joined([group.scopes.T for group in groups])
    edge_factors = _joined(
        [np.tile(firsts[k] + np.arange(g.size), g.arity) for k, g in enumerate(groups)]
    )
    length = variables.items.shape[1]
    planned = Schedule(
        rows=rows,
        arity=max((group.arity for group in groups), default=0),
        parts=tuple(parts),
        states=structure.states,
        places=chunk * length + variables.seats,
        work=np.float32(sum(load.costs.sum() for load in loads) + _VISIT_COST * chunks),
        members=variables.items,
        degrees=np.bincount(edge_variables, minlength=len(chunk))[variables.items],
        owners=by_chunk(variables.seats[edge_variables], length - 1),
        shares=by_chunk(_shares(groups, edge_variables, chunk), 0),
        edge_variables=edge_variables,
        edge_factors=edge_factors,
    )
    narrowed = jax.tree.map(lambda x: x.astype(np.int32) if x.dtype.kind == "i" else x, planned)
    with jax.ensure_compile_time_eval():
        return jax.device_put(narrowed)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *arrays], axis=None)


def _entries(structure: Structure, group: Group) -> np.ndarray:
    """The size of each factor's table without its padding."""
    return structure.states[group.scopes].prod(axis=1, dtype=float)


def _sort_groups(structure: Structure) -> tuple[list[int], list[int]]:
    """The groups with kernels of their own, and the listed ones. Constants are in neither."""
    linked = {n: g for n, g in enumerate(structure.groups) if g.size and g.arity}
    wide = [n for n, group in linked.items() if group.arity > 1]
    dense = [
        n
        for n in wide
        if len(wide) == 1
        or is_labelling(linked[n])
        or _entries(structure, linked[n]).sum() * linked[n].arity ** 2 > _MOST_LISTED_READS
    ]
    return dense, [n for n in linked if n not in dense]


def _loads(structure: Structure, dense: Sequence[int], listed: Sequence[int]) -> list[Load]:
    message_cost, loads = _STATE_COST * structure.width, []
    for number in dense:
        group = structure.groups[number]
        if is_labelling(group):
            loads.append(Load(group.scopes.T.ravel(), np.full(2 * group.size, 2.0 * message_cost)))
            continue
        for run in table_runs(structure, number):
            cost = np.full(len(run) * group.size, float(message_cost + math.prod(group.widths)))
            loads.append(Load(group.scopes.T[list(run)].ravel(), cost))
    if groups := [structure.groups[number] for number in listed]:
        entries = _joined([np.tile(_entries(structure, g), g.arity) for g in groups])
        variables = _joined([group.scopes.T for group in groups])
        loads.append(Load(variables, message_cost + _LISTED_COST * entries))
    return loads


def _shares(groups: Sequence[Group], variables: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """`Schedule.shares`, by edge.

    A variable passes its belief on to the factors that the sweep has yet to finish, and keeps some
    if more lie behind it than ahead: the weights of sequential tree-reweighted message passing.
    """
    times = [chunk[group.scopes.T] for group in groups]
    last = _joined([when == when.max(axis=0) for when in times])
    first = _joined([when == when.min(axis=0) for when in times])
    closes = np.stack([last, first]).astype(bool)

    def count(edges: np.ndarray) -> np.ndarray:
        return np.bincount(variables, edges, len(chunk))[variables]

    # A factor on one variable opens and closes with it, and lies neither ahead nor behind.
    links = ~closes.all(axis=0)
    parts = [np.maximum(count(~closing), count(closing & links)) for closing in closes]
    return ~closes / np.maximum(parts, 1)
