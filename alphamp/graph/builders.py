"""Common graphs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.factors.group import FactorGroup
from alphamp.factors.logic import Parity
from alphamp.factors.pairs import Bipartite
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import array_module


def grid_edges(shape: Sequence[int]) -> np.ndarray:
    """(F, 2) flat indices, in C order, of the neighbouring cells of a grid of any dimension.

    The edges along the first axis come first, and each edge names its lower cell first.

    >>> grid_edges((2, 2)).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    """
    sides = [operator.index(side) for side in np.atleast_1d(shape)]
    if not sides or min(sides) < 1 or math.prod(sides) >= 2**31:
        raise ValueError(f"a grid needs positive sides and under 2**31 cells, not shape {shape}")
    cells = np.arange(math.prod(sides), dtype=np.int32).reshape(sides)
    ends = [(np.delete(cells, -1, axis), np.delete(cells, 0, axis)) for axis in range(len(sides))]
    return np.concatenate([np.stack([low.ravel(), high.ravel()], axis=1) for low, high in ends])


def grid(
    unary: ArrayLike, kind: Callable[..., FactorGroup], *parameters: Any, **named: Any
) -> FactorGraph:
    """A grid of any dimension, with one group, "pair": `kind(grid_edges(shape), *parameters)`.

    >>> from alphamp import Potts
    >>> grid(np.zeros((4, 5, 3)), Potts, 0.5)
    FactorGraph(shape=(4, 5), states<=3, factors={'pair': 31 of arity 2})
    """
    unary = as_parameter(unary, "unary")
    if unary.ndim < 2:
        raise ValueError(f"unary must have shape (*sides, states), not {unary.shape}")
    if not callable(kind):
        raise TypeError("kind must be a class of factor, as in grid(unary, Potts, 0.5)")
    pair = kind(grid_edges(unary.shape[:-1]), *parameters, **named)
    return FactorGraph(unary, factors={"pair": pair})


def rbm(
    weight: ArrayLike, visible_bias: ArrayLike = 0.0, hidden_bias: ArrayLike = 0.0
) -> FactorGraph:
    """A restricted Boltzmann machine on 0 and 1: log p = v'Wh + a'v + b'h - log Z.

    `weight` is (V, H). The visible variables come first, and the one group is "weight".
    """
    weight = as_parameter(weight, "weight")
    if weight.ndim != 2:
        raise ValueError(f"weight must have shape (visible, hidden), not {weight.shape}")
    given = {"visible_bias": visible_bias, "hidden_bias": hidden_bias}
    biases = [as_parameter(bias, name) for name, bias in given.items()]
    for name, bias, count in zip(given, biases, weight.shape, strict=True):
        if bias.shape not in ((), (count,)):
            raise ValueError(f"{name} has shape {bias.shape}, but weight needs {(count,)}")
    xp, (visible, hidden) = array_module(biases), weight.shape
    odds = xp.concatenate(list(map(xp.broadcast_to, biases, [(visible,), (hidden,)])))
    block = Bipartite(np.arange(visible), visible + np.arange(hidden), weight)
    return FactorGraph(xp.stack([xp.zeros_like(odds), odds], axis=1), factors={"weight": block})


def parity_code(matrix: Any, llr: ArrayLike | None = None) -> FactorGraph:
    """The code of a (checks, bits) matrix of 0 and 1, dense or SciPy sparse.

    The one group, "parity", has a factor for each row. `llr` is (bits,): the channel's
    log P(received | 0) - log P(received | 1), which may be infinite.
    """
    from scipy.sparse import csr_array  # slow to import, which other models need not pay

    if np.ndim(matrix) != 2:
        raise ValueError(f"matrix must have shape (checks, bits), not {np.shape(matrix)}")
    checks: Any = csr_array(matrix, copy=True)
    checks.sum_duplicates()
    checks.eliminate_zeros()
    if (checks.data != 1).any():
        raise ValueError(f"matrix must hold 0 and 1, not {checks.data[checks.data != 1][0]}")
    degrees, bits = np.diff(checks.indptr), checks.shape[1]
    scopes = np.full((len(degrees), degrees.max(initial=1)), -1)
    scopes[np.arange(scopes.shape[1]) < degrees[:, None]] = checks.indices
    llr = as_parameter(np.zeros(bits) if llr is None else llr, "llr")
    if llr.shape != (bits,):
        raise ValueError(f"llr has shape {llr.shape}, not {(bits,)}; for a batch, use jax.vmap")
    xp = array_module(llr)
    odds = xp.asarray(llr)
    unary = xp.stack([xp.where(odds > 0, 0, odds), xp.where(odds > 0, -odds, 0)], axis=1)
    return FactorGraph(unary, factors={"parity": Parity(scopes)})
