"""A program cut into tiles of one size, so that one small loop runs any junction tree.

All tensors lie in one buffer. A tile gathers two operands for each of its terms, and totals runs
of terms into consecutive results. Small steps that are ready together share a tile. A large step
takes many tiles, which differ only in where they start and so share one pattern of addresses.
"""

import functools
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from alphamp.discrete.junction.addresses import Axis, StepShape, offsets, shape_of
from alphamp.discrete.junction.operations import Operations, restate
from alphamp.discrete.junction.program import ONE, Program, Step

# Padding reads here. Addresses are clipped to the buffer, which ends in a hard zero.
_NOWHERE = 2**30
# Going from one tile to the next takes as long as this many terms.
_CPU_TILE_OVERHEAD, _TILE_OVERHEAD = 1000, 8000
# A pattern is a constant of the program, and a term of it takes as long to compile as a hundred
# take to run. That cost is spread over a few dozen runs.
_PATTERN_COST = 4
_TERMS_IN_CACHE = 2**16
_MOST_EXACT_LENGTHS = 4

_Placed = tuple[int, np.ndarray, np.ndarray]  # the pattern, origins and targets of some tiles


class Tiles(NamedTuple):
    kind: np.ndarray  # an index into `lengths`
    pattern: np.ndarray
    origins: np.ndarray  # (tiles, 2), added to the pattern
    sign: np.ndarray  # of the right operand
    target: np.ndarray  # a tile writes a full tile's length, and the next overwrites the excess
    results: np.ndarray  # how many it writes that are not excess


class Tiling(NamedTuple):
    lengths: tuple[int, ...]  # the terms in a total, for each kind of tile
    patterns: np.ndarray  # (patterns, 2, terms)
    passes: tuple[Tiles, Tiles]
    size: int  # of the buffer, which starts with the constant one and the leaves
    starts: dict[int, int]  # of the program's tensors, each up to a constant
    roots: np.ndarray
    beliefs: np.ndarray


@functools.lru_cache(maxsize=16)
def tile(program: Program, leaves: int, lanes: int) -> Tiling:
    return _Tiler(restate(program, leaves), leaves, lanes).tiling()


def _split(shape: StepShape, rows: int) -> tuple[int, int, int]:
    """The axis that tiles cut through, the states of it in each, and the number of tiles."""
    axis, inner = len(shape.kept) - 1, 1
    while inner * shape.kept[axis][0] <= rows:
        axis, inner = axis - 1, inner * shape.kept[axis][0]
    count = shape.kept[axis][0]
    pieces = math.ceil(count / (rows // inner))
    return axis, math.ceil(count / pieces), pieces * shape.rows // (inner * count)


class _Tiler:
    def __init__(self, operations: Operations, leaves: int, lanes: int) -> None:
        self.operations, self.program = operations, operations.program
        program, steps = self.program, self.program.upward + self.program.downward
        self.shapes = {step.result: shape_of(program, step) for step in steps}
        # The length of the longest chain of steps that waits for each tensor.
        self.urgency: dict[int, int] = defaultdict(int)
        for left, right, result in reversed(steps):
            for operand in (left, right):
                self.urgency[operand] = max(self.urgency[operand], self.urgency[result] + 1)
        self.padded = self._padded_lengths()
        self.lengths = tuple(sorted(set(self.padded.values())))
        self.terms = self._terms_in_a_tile(lanes)
        self.patterns: list[np.ndarray] = []
        self.offsets = functools.cache(offsets)
        self.own_pattern = functools.cache(self._own_pattern)
        self.starts, self.end = {}, 0
        for leaf in range(ONE, leaves):
            self._place(leaf)

    def _padded_lengths(self) -> dict[int, int]:
        """Every length is a kernel to compile, so the rare ones are padded."""
        work: Counter[int] = Counter()
        for shape in self.shapes.values():
            work[shape.length] += shape.rows * shape.length
        kept, padded = [length for length, _ in work.most_common(_MOST_EXACT_LENGTHS)], {}
        for length in sorted(work, reverse=True):
            padded[length] = min((k for k in kept if length <= k <= 3 * length), default=length)
            kept.append(padded[length])
        return padded

    def _terms_in_a_tile(self, lanes: int) -> int:
        shapes, longest = Counter(self.shapes.values()), max(self.lengths, default=1)
        depth = max(self.urgency.values(), default=0)
        overhead = _CPU_TILE_OVERHEAD if jax.default_backend() == "cpu" else _TILE_OVERHEAD

        def cost(terms: int) -> float:
            tiles = packed = patterns = 0
            for shape, count in shapes.items():
                rows = terms // self.padded[shape.length]
                if shape.rows > rows:
                    tiles += count * _split(shape, rows)[2]
                    patterns += 1
                else:
                    packed += count * shape.rows / rows
            all_tiles = math.hypot(tiles + 1.2 * packed, 1.5 * depth)
            constants = _PATTERN_COST * terms * (all_tiles - tiles + patterns)
            return all_tiles * (overhead + terms * lanes) + constants

        bases = {2, 3, *(length for length in self.lengths if length > 1)}
        sizes = {m * base**power for base in bases for power in range(1, 17) for m in (1, 2, 3)}
        most = max(3 * longest, _TERMS_IN_CACHE // lanes)
        return min(sorted(size for size in sizes if longest <= size <= most), key=cost)

    def _place(self, tensor: int) -> None:
        self.starts[tensor] = self.end
        self.end += self.program.size(self.program.scope(tensor))

    def _origin(self, step: Step) -> np.ndarray:
        return np.array([[self.starts[step.left]], [self.starts[step.right]]], np.int32)

    def _new_pattern(self, length: int) -> tuple[int, np.ndarray]:
        """Its number, and a (2, length, rows) view to fill in."""
        self.patterns.append(pattern := np.full((2, self.terms), _NOWHERE, np.int32))
        view = pattern[:, : self.terms - self.terms % length].reshape(2, length, -1)
        return len(self.patterns) - 1, view

    def _own_pattern(self, kept: tuple[Axis, ...], summed: tuple[Axis, ...], length: int) -> int:
        (number, pattern), addresses = self._new_pattern(length), self._addresses(kept, summed)
        pattern[:, : addresses.shape[1], : addresses.shape[2]] = addresses
        return number

    def _addresses(self, kept: tuple[Axis, ...], summed: tuple[Axis, ...]) -> np.ndarray:
        return self.offsets(summed)[:, :, None] + self.offsets(kept)[:, None, :]

    def _shared_tile(self, steps: Sequence[Step], length: int) -> _Placed:
        (number, pattern), target = self._new_pattern(length), self.end
        for step in steps:
            shape, first = self.shapes[step.result], self.end - target
            addresses = self._addresses(shape.kept, shape.summed) + self._origin(step)[..., None]
            pattern[:, : shape.length, first : first + shape.rows] = addresses
            self._place(step.result)
        return number, np.zeros((1, 2), np.int32), np.array([target])

    def _own_tiles(self, step: Step, length: int) -> _Placed:
        shape = self.shapes[step.result]
        axis, piece, _ = _split(shape, self.terms // length)
        count, left, right = shape.kept[axis]
        kept = ((piece, left, right), *shape.kept[axis + 1 :])
        pieces, inner = math.ceil(count / piece), math.prod(own[0] for own in kept[1:])
        origins = offsets((*shape.kept[:axis], (pieces, piece * left, piece * right)))
        outer, number = np.divmod(np.arange(origins.shape[1]), pieces)
        targets = self.end + inner * (outer * count + number * piece)
        self._place(step.result)
        return (
            self.own_pattern(kept, shape.summed, length),
            (origins + self._origin(step)).T,
            targets,
        )

    def _batches(self, steps: Sequence[Step]) -> Iterator[tuple[int, int, list[Step]]]:
        """(length, sign, steps): the most urgent ready step, and others that fit with it."""
        ready: dict[tuple[int, int], list[tuple[int, Step]]] = defaultdict(list)
        waiting: dict[int, list[Step]] = defaultdict(list)

        def offer(step: Step) -> None:
            missing = next((tensor for tensor in step[:2] if tensor not in self.starts), None)
            if missing is not None:
                waiting[missing].append(step)
                return
            sign = -1 if step.result in self.operations.divisions else 1
            kind = (self.padded[self.shapes[step.result].length], sign)
            heapq.heappush(ready[kind], (-self.urgency[step.result], step))

        for step in steps:
            offer(step)
        while any(ready.values()):
            (length, sign), heap = min(
                (item for item in ready.items() if item[1]), key=lambda item: item[1][0]
            )
            batch, room = [], self.terms // length
            while heap and (not batch or self.shapes[heap[0][1].result].rows <= room):
                batch.append(heapq.heappop(heap)[1])
                room -= self.shapes[batch[-1].result].rows
            yield length, sign, batch
            for step in batch:
                for later in waiting.pop(step.result, ()):
                    offer(later)

    def _tiles(self, steps: Sequence[Step]) -> Tiles:
        rows = [np.zeros((0, 6), int)]
        for length, sign, batch in self._batches(steps):
            if self.shapes[batch[0].result].rows > self.terms // length:
                pattern, origins, targets = self._own_tiles(batch[0], length)
            else:
                pattern, origins, targets = self._shared_tile(batch, length)
            same = [self.lengths.index(length), pattern, sign]
            rows.append(
                np.column_stack([np.broadcast_to(same, (len(targets), 3)), origins, targets])
            )
        kind, pattern, sign, *origins, target = np.concatenate(rows).astype(np.int32).T
        results = np.diff(target, append=self.end).astype(np.int32)
        return Tiles(kind, pattern, np.stack(origins, axis=1), sign, target, results)

    def tiling(self) -> Tiling:
        program, starts = self.program, self.starts
        passes = (self._tiles(program.upward), self._tiles(program.downward))
        beliefs = [starts[t] + np.arange(program.size(program.scopes[t])) for t in program.beliefs]
        return Tiling(
            lengths=self.lengths,
            patterns=np.array(self.patterns, np.int32).reshape(-1, 2, self.terms),
            passes=passes,
            size=self.end + self.terms + 1,
            starts={old: starts[new] for old, new in self.operations.renamed.items()},
            roots=np.array([starts[root] for root in program.roots], np.int32),
            beliefs=np.concatenate([np.zeros(0, int), *beliefs]).astype(np.int32),
        )
