"""Running a program in JAX, in logs, as a loop over its tiles. Every array ends in a lane axis."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from alphamp.discrete.junction.program import Program
from alphamp.discrete.junction.tiling import Tiles, tile
from alphamp.discrete.potentials import below_top, is_forbidden
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import exp, larger, log
from alphamp.numerics.folding import combine_all, fold, unstack
from alphamp.numerics.means import logsumexp
from alphamp.numerics.primitives import materialise
from alphamp.numerics.sentinels import DEAD

_LONGEST_WRITTEN_OUT = 9
_ROWS_FROM = lax.ScatterDimensionNumbers((0, 1), (), (0,))


class Run:
    """The counterpart of the host's."""

    def __init__(
        self, program: Program, leaves: Sequence[jax.Array], sizes: np.ndarray, maximising: bool
    ) -> None:
        """`leaves` comes in parts, so that a part that all lanes share is shifted only once."""
        lanes, dtype = max(part.shape[-1] for part in leaves), leaves[0].dtype
        self.tiling, self.maximising = tile(program, len(sizes), lanes), maximising
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        owners = np.split(owners, np.cumsum([len(part) for part in leaves[:-1]], dtype=int))
        parts, tops = zip(*map(_shifted, leaves, owners), strict=True)
        first = [jnp.zeros((1, 1), dtype), *parts]
        first = jnp.concatenate([jnp.broadcast_to(x, (len(x), lanes)) for x in first])
        buffer = materialise(jnp.full((self.tiling.size, lanes), DEAD, dtype))
        buffer = self._pass(_written(buffer, materialise(first), 0), self.tiling.passes[0])
        roots = materialise(take(buffer, self.tiling.roots, 0))
        self.total = combine_all(jnp.add, (x.sum(0) for x in [*tops, roots]))
        # Writing a root back orders the next pass after this read, or XLA would copy the buffer.
        self.values = _written(buffer, roots[:1], self.tiling.roots[0])

    def beliefs(self) -> jax.Array:
        return take(self._pass(self.values, self.tiling.passes[1]), self.tiling.beliefs, 0)

    def buffer(self) -> tuple[jax.Array, dict[int, int]]:
        return self.values, self.tiling.starts

    def _pass(self, buffer: jax.Array, tiles: Tiles) -> jax.Array:
        loop = _Loop(self.tiling.lengths, self.tiling.patterns, tiles, self.maximising)
        return _run_pass(loop, buffer) if len(tiles.kind) else buffer


@dataclass(frozen=True, eq=False)
class _Loop:
    lengths: tuple[int, ...]
    patterns: np.ndarray
    tiles: Tiles
    maximising: bool

    def addresses(self, buffer: jax.Array, one: Tiles) -> jax.Array:
        pattern = take(jnp.asarray(self.patterns), one.pattern, 0)
        return materialise(jnp.minimum(pattern + one.origins[:, None], len(buffer) - 1))

    def run(self, buffer: jax.Array) -> jax.Array:
        """Each kind of tile has a loop of its own, in which gathering and totalling fuse."""
        tiles = jax.tree.map(jnp.asarray, self.tiles)

        def run_tile(length: int, number: jax.Array, buffer: jax.Array) -> jax.Array:
            one = jax.tree.map(lambda x: take(x, number, 0), tiles)
            runs = _in_runs(self.addresses(buffer, one).T, length)
            if length > _LONGEST_WRITTEN_OUT:
                runs = unstack(materialise(_terms(buffer, runs, one.sign)), 0)
            else:
                runs = [_terms(buffer, run, one.sign) for run in unstack(runs, 0)]
            return _written(buffer, self.totals(runs), one.target)

        kinds = np.unique(self.tiles.kind)

        def run_round(buffer: jax.Array, bounds: jax.Array) -> tuple[jax.Array, None]:
            for number, kind in enumerate(kinds):
                body = functools.partial(run_tile, self.lengths[kind])
                buffer = lax.fori_loop(bounds[number], bounds[number + 1], body, buffer)
            return buffer, None

        # A round takes the kinds in ascending order, and ends where the next tile's is lower.
        rounds = np.cumsum(np.diff(self.tiles.kind, prepend=0) < 0)
        keys = rounds * len(kinds) + np.searchsorted(kinds, self.tiles.kind)
        wanted = np.arange(rounds[-1] + 1)[:, None] * len(kinds) + np.arange(len(kinds) + 1)
        return lax.scan(run_round, buffer, np.searchsorted(keys, wanted).astype(np.int32))[0]

    def tangents(self, values: jax.Array, start: jax.Array) -> jax.Array:
        """The derivative of `run`, which gave `values`, in one loop that can be transposed.

        No entry is written twice, so each tile finds its terms in `values` and stores nothing.
        """

        def padded_totals(length: int, terms: jax.Array) -> jax.Array:
            totals = self.totals(unstack(_in_runs(terms, length), 0))
            return jnp.pad(totals, [(0, len(terms) - len(totals)), (0, 0)])

        def slope(length: int, terms: jax.Array, moves: jax.Array) -> jax.Array:
            return jax.jvp(functools.partial(padded_totals, length), [terms], [moves])[1]

        kinds = [functools.partial(slope, length) for length in self.lengths]

        def run_tile(moves: jax.Array, one: Tiles) -> tuple[jax.Array, None]:
            addresses = self.addresses(values, one).T
            terms = (_terms(x, addresses, one.sign) for x in (values, moves))
            found = lax.switch(one.kind, kinds, *terms)
            found = jnp.where(jnp.arange(len(found))[:, None] < one.results, found, 0)
            # The transpose of overwriting would make XLA copy the buffer for every tile.
            return lax.scatter_add(moves, one.target[None], found, _ROWS_FROM, mode="clip"), None

        return lax.scan(jax.checkpoint(run_tile, prevent_cse=False), start, self.tiles)[0]

    def totals(self, terms: Sequence[jax.Array]) -> jax.Array:
        if len(terms) > _LONGEST_WRITTEN_OUT:
            joined = jnp.concatenate(terms)
            total = fold(larger, joined, 0) if self.maximising else logsumexp(joined, 0)
        elif self.maximising or len(terms) == 1:
            total = combine_all(larger, terms)
        elif len(terms) == 2:
            first = terms[0] > terms[1]
            top, low = jnp.where(first, terms[0], terms[1]), jnp.where(first, terms[1], terms[0])
            total = top + log(1 + exp(low - top))
        else:
            top = lax.stop_gradient(combine_all(larger, terms))
            total = top + log(combine_all(lax.add, (exp(x - top) for x in terms)))
        # Sums of hard zeros must not overflow.
        return materialise(larger(total[0], DEAD))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run_pass(loop: _Loop, buffer: jax.Array) -> jax.Array:
    return loop.run(buffer)


@_run_pass.defjvp
def _run_pass_jvp(loop: _Loop, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    values = _run_pass(loop, *primals)
    return values, loop.tangents(values, *tangents)


def _in_runs(x: jax.Array, length: int) -> jax.Array:
    return x[: len(x) - len(x) % length].reshape(length, -1, x.shape[1])


def _terms(buffer: jax.Array, addresses: jax.Array, sign: ArrayLike) -> jax.Array:
    return take(buffer, addresses[..., 0], 0) + sign * take(buffer, addresses[..., 1], 0)


def _written(buffer: jax.Array, rows: jax.Array, start: ArrayLike) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(buffer, rows, start, 0, allow_negative_indices=False)


def _shifted(logs: jax.Array, owners: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The leaves less their maxima, and those."""
    owners = owners - owners[:1]
    usable = lax.stop_gradient(jnp.where(is_forbidden(logs), DEAD, logs))
    count = int(owners.max(initial=-1)) + 1
    tops = jax.ops.segment_max(usable, owners, count, indices_are_sorted=True)
    return materialise(below_top(logs, take(tops, owners, 0), None)), tops
