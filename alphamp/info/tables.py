"""Joint tables of X and Y: dense, sparse, or counted from paired samples."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.typing import ArrayLike

from alphamp.info import inputs
from alphamp.info.arithmetic import ratio, safe_log
from alphamp.info.failures import InvalidInputError
from alphamp.numerics.modules import one_line
from alphamp.numerics.products import product

# A matrix product is so much faster than gathers that only a large, thin table stays sparse.
_ALWAYS_DENSE, _DENSE_SHARE = 2**20, 0.02


class Pairs(NamedTuple):
    """How often each value of X met each value of Y. The values are sorted."""

    counts: scipy.sparse.csr_array
    x_values: np.ndarray
    y_values: np.ndarray

    def __repr__(self) -> str:
        return one_line(self)


def count_pairs(x: ArrayLike, y: ArrayLike) -> Pairs:
    """Turn paired samples of any labels into a table that the bottleneck methods accept."""
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim != 1 or x.shape != y.shape or not x.size:
        raise ValueError(
            f"x and y must be vectors of one length, not empty; got shapes {x.shape} and {y.shape}"
        )
    for name, samples in (("x", x), ("y", y)):
        for place in np.flatnonzero(samples != samples):
            raise InvalidInputError(f"{name}[{place}] is NaN; drop the pairs that lack a value")
    (x_values, rows), (y_values, columns) = map(_numbered, (x, y))
    counts = scipy.sparse.csr_array((np.ones(len(x), np.int64), (rows, columns)))
    return Pairs(counts, x_values, y_values)


def _numbered(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each sample's place among them. Small integers need no sort."""
    if samples.dtype.kind != "i" or samples.min() < 0 or samples.max() > len(samples):
        return np.unique(samples, return_inverse=True)
    occurs = np.bincount(samples) > 0
    return np.flatnonzero(occurs).astype(samples.dtype), (np.cumsum(occurs) - 1)[samples]


class Sparse(eqx.Module):
    """The entries of a matrix that are not zero."""

    rows: Any
    columns: Any
    values: Any
    shape: tuple[int, int] = eqx.field(static=True)


def _checked_sparse(p_xy: Any, throw: bool) -> Any:
    """A SciPy COO array in float64 with a largest entry of 1, or None if `p_xy` is dense."""
    table: Any = p_xy.counts if isinstance(p_xy, Pairs) else p_xy
    if not scipy.sparse.issparse(table):
        return None
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(
            f"p_xy must have shape (X, Y) and not be empty; it has shape {table.shape}"
        )
    table = scipy.sparse.coo_array(table.astype(np.float64))
    table.sum_duplicates()
    if throw:
        inputs.check_masses(table.data, "p_xy.data")
    if 0 < (largest := table.data.max(initial=0)) < np.inf:
        table.data = table.data / largest
    return table


def joint_table(p_xy: Any, throw: bool) -> Any:
    """An array, or `Sparse`."""
    table = _checked_sparse(p_xy, throw)
    if table is None:
        return inputs.masses(p_xy, "p_xy", ("X", "Y"), throw)
    if table.shape[0] * table.shape[1] <= max(_ALWAYS_DENSE, table.nnz / _DENSE_SHARE):
        return inputs.narrowed(table.toarray())
    rows, columns, values = (np.append(v, v.dtype.type(0)) for v in (*table.coords, table.data))
    return Sparse(rows, columns, inputs.narrowed(values), table.shape)


class Joint(NamedTuple):
    """p(x, y), as the two products that the bottleneck needs."""

    p_x: jax.Array
    p_y: jax.Array
    conditional: Any  # p(y | x) as (Y, X), or `Sparse` as (X, Y); zero where p(x) is
    row_information: jax.Array  # KL(p(y | x) || p(y))
    is_valid: jax.Array

    @staticmethod
    def of(table: Any) -> "Joint":
        if not isinstance(table, Sparse):
            # A row or a column of zeros has no derivative.
            is_used = table.any(0) & table.any(1, keepdims=True)
            p, is_valid = inputs.distribution(jnp.where(is_used, table, 0).T)
            p_x, p_y = p.sum(0), p.sum(1)
            conditional = ratio(p, p_x)
            terms = conditional * safe_log(ratio(conditional, p_y[:, None]))
            return Joint(p_x, p_y, conditional, terms.sum(0), is_valid)
        p, is_valid = inputs.distribution(table.values)
        p_x = jax.ops.segment_sum(p, table.rows, table.shape[0])
        p_y = jax.ops.segment_sum(p, table.columns, table.shape[1])
        values = ratio(p, p_x[table.rows])
        terms = values * safe_log(ratio(values, p_y[table.columns]))
        information = jax.ops.segment_sum(terms, table.rows, table.shape[0])
        conditional = Sparse(table.rows, table.columns, values, table.shape)
        return Joint(p_x, p_y, conditional, information, is_valid)

    @property
    def entries(self) -> int:
        table = self.conditional
        return (table.values if isinstance(table, Sparse) else table).size

    def information(self) -> jax.Array:
        return (self.p_x * self.row_information).sum()

    def expected(self, values: jax.Array) -> jax.Array:
        """(K, Y) values, averaged under each p(y | x), as (K, X)."""
        if not isinstance(table := self.conditional, Sparse):
            return product(values, table)
        terms = table.values[:, None] * values.T[table.columns]
        return jax.ops.segment_sum(terms, table.rows, len(self.p_x)).T

    def mixed(self, members: jax.Array, weights: jax.Array) -> jax.Array:
        """The sums over x of members[k, x] * weights[x] * p(y | x), as (K, Y)."""
        if not isinstance(table := self.conditional, Sparse):
            return product(table * weights, members.T).T
        terms = (table.values * weights[table.rows])[:, None] * members.T[table.rows]
        return jax.ops.segment_sum(terms, table.columns, len(self.p_y)).T

    def rows(self, chosen: jax.Array) -> jax.Array:
        """p(y | x) for the chosen x."""
        if not isinstance(self.conditional, Sparse):
            return self.conditional.T[chosen]
        members = jax.nn.one_hot(chosen, len(self.p_x), dtype=self.p_x.dtype)
        return self.mixed(members, jnp.ones_like(self.p_x))
