"""Contraction of a block of dense tables with the cavities of all slots but one.

A block's tables are a `Rows` array with a row a factor (one row, if shared) and the configurations,
in C order, as its states. Cavities are `Rows` arrays too, one for each slot.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.numerics.contraction import resize, summed_product
from alphamp.numerics.elementary import exp, larger, log
from alphamp.numerics.folding import LONGEST_UNROLLED, Combine, combine_all, fold, unstack
from alphamp.numerics.means import logsumexp
from alphamp.numerics.primitives import materialise, materialise_value
from alphamp.numerics.rows import Rows
from alphamp.numerics.sentinels import DEAD

# Slots that are contracted together, their rows one after the other.
Run = tuple[int, ...]

# Every exponential adds to the compilation, which on a small block outweighs the run.
_MOST_UNROLLED_EXPONENTIALS = 8
_SMALL_BLOCK = 100_000
_CHUNK = 8


def slot_runs(classes: Sequence[int], shared: bool) -> tuple[Run, ...]:
    """Neighbouring slots of one class share a kernel. Their rows cannot share a table."""
    if shared:
        return tuple((slot,) for slot in range(len(classes)))
    runs = itertools.groupby(range(len(classes)), classes.__getitem__)
    return tuple(tuple(run) for _, run in runs)


def arrange(
    tables: jax.Array, widths: Sequence[int], runs: Sequence[Run], rows: Rows
) -> tuple[jax.Array, ...]:
    """For each run, a stack of `Rows` over its states, one for each configuration of the others."""
    full = materialise_value(tables).reshape(
        (*widths, -1) if rows.state_axis == 0 else (-1, *widths)
    )

    def toward(slot: int) -> jax.Array:
        moved = jnp.moveaxis(full, (slot, -1) if rows.state_axis == 0 else (0, slot + 1), (-2, -1))
        return moved.reshape(-1, *moved.shape[-2:])

    joined = (jnp.concatenate([toward(slot) for slot in run], 1 + rows.row_axis) for run in runs)
    return tuple(map(materialise_value, joined))


def inputs_of(run: Run, slots: Sequence[jax.Array], rows: Rows) -> list[jax.Array]:
    """The other slots' arrays, lined up with the rows of a run."""
    places = range(len(slots) - 1)
    inputs = [rows.join([slots[k + (k >= slot)] for slot in run]) for k in places]
    return inputs if len(run) == 1 else list(map(materialise, inputs))


def outer(times: Combine, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The row-by-row outer product, flattened in C order."""
    axis = rows.state_axis

    def pair(a: jax.Array, b: jax.Array) -> jax.Array:
        product = times(jnp.expand_dims(a, axis + 1), jnp.expand_dims(b, axis))
        return lax.collapse(product, axis, axis + 2)

    return functools.reduce(pair, inputs)


def _broadcast_product(a: jax.Array, b: jax.Array) -> jax.Array:
    return summed_product(a, b, jnp.broadcast_shapes(a.shape, b.shape))


def _by_configuration(joint: jax.Array, rows: Rows) -> jax.Array:
    """An outer product, with its axes lined up against the weights'."""
    return jnp.expand_dims(jnp.moveaxis(joint, rows.state_axis, 0), 1 + rows.state_axis)


def sum_product(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The sum over configurations of the weights times the product of the inputs."""
    joint = _by_configuration(outer(_broadcast_product, inputs, rows), rows)
    shape = jnp.broadcast_shapes(weights.shape, joint.shape)
    return summed_product(weights, joint, (1, *shape[1:]))[0]


def log_sum_product(
    weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows, compiles_often: bool = False
) -> jax.Array:
    """`sum_product` with its arguments and result in logs, so that nothing underflows.

    A kernel that `compiles_often` in one program writes out less of a shared table's sum.
    """
    longest = 2 * _CHUNK if compiles_often else LONGEST_UNROLLED
    is_small = len(weights) * inputs[0].size < _SMALL_BLOCK
    if len(weights) > longest and not is_small and weights.shape[1 + rows.row_axis] == 1:
        return _log_sum_in_chunks(rows, weights, inputs)
    if len(weights) > (_MOST_UNROLLED_EXPONENTIALS if is_small else LONGEST_UNROLLED):
        return _log_sum_of_array(rows, weights, list(inputs))
    return _log_sum_written_out(rows, weights, list(inputs))


def _log_sum_in_chunks(rows: Rows, weights: jax.Array, inputs: Sequence[jax.Array]) -> jax.Array:
    """For a shared table, whose terms would take as much memory as a table a factor."""
    joint = jnp.moveaxis(outer(jnp.add, inputs, rows), rows.state_axis, 0)

    def chunked(x: jax.Array) -> jax.Array:
        padding = [(0, -len(x) % _CHUNK)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, constant_values=DEAD).reshape(-1, _CHUNK, *x.shape[1:])

    def add_chunk(total: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        part = _log_sum_written_out(rows, chunk[0], [jnp.moveaxis(chunk[1], 0, rows.state_axis)])
        return logsumexp(jnp.stack([total, materialise(part)]), 0)[0], None

    shape = jnp.broadcast_shapes(weights.shape[1:], rows.per_row(joint[0]).shape)
    nothing = jnp.full(shape, DEAD, joint.dtype)
    step = jax.checkpoint(add_chunk, prevent_cse=False)
    return lax.scan(step, nothing, (chunked(weights), chunked(joint)))[0]


def _log_sum_of_array(rows: Rows, weights: jax.Array, inputs: list[jax.Array]) -> jax.Array:
    joint = materialise(_by_configuration(outer(jnp.add, inputs, rows), rows))
    axis = 1 + rows.state_axis
    return logsumexp(weights + resize(joint, axis, weights.shape[axis]), 0)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_sum_written_out(rows: Rows, weights: jax.Array, inputs: list[jax.Array]) -> jax.Array:
    """The same value in one pass over the table, with no array of terms in memory."""
    columns = functools.reduce(
        lambda left, right: [a + b for a in left for b in right],
        [unstack(x, rows.state_axis) for x in inputs],
    )
    terms = [lax.index_in_dim(weights, k, keepdims=False) + c for k, c in enumerate(columns)]
    top = combine_all(larger, terms)
    return top + log(combine_all(lax.add, (exp(term - top) for term in terms)))


_log_sum_written_out.defjvp(
    lambda rows, primals, tangents: jax.jvp(
        functools.partial(_log_sum_of_array, rows), primals, tangents
    )
)


def max_sum(weights: jax.Array, inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """The maximum over configurations of the weights plus the inputs, all in logs."""
    joint = _by_configuration(_outer_sum(inputs, rows), rows)
    if len(weights) > LONGEST_UNROLLED:
        return jnp.max(weights + joint, axis=0)
    return combine_all(larger, map(jnp.add, unstack(weights, 0), unstack(joint, 0)))[0]


def _outer_sum(inputs: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """In stored halves: fused whole, each entry would add up every input again."""
    half = len(inputs) // 2
    if len(inputs) > 3:
        inputs = [_outer_sum(inputs[:half], rows), _outer_sum(inputs[half:], rows)]
    return materialise(outer(jnp.add, inputs, rows))


def any_reached(marked: jax.Array, allowed: Sequence[jax.Array], rows: Rows) -> jax.Array:
    """For each factor, whether a marked table entry has an allowed state in every slot."""
    if marked.shape[rows.row_axis] == 1:
        # One product with the shared table, in place of a copy of it for each factor.
        matrix = marked.reshape(allowed[0].shape[rows.state_axis], -1).astype(jnp.float32)
        rest = rows.oriented(outer(jnp.logical_and, allowed[1:], rows)).astype(jnp.float32)
        hits = jnp.matmul(rest, matrix.T, precision=lax.Precision.HIGHEST)
        reached = rows.oriented(hits > 0) & allowed[0]
    else:
        reached = marked & outer(jnp.logical_and, allowed, rows)
    return fold(jnp.logical_or, materialise(reached), rows.state_axis)
