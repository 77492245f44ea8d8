"""A Gaussian Markov random field as a graph."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from alphamp.factors.arrays import as_parameter
from alphamp.gaussian.checks import values_of
from alphamp.gaussian.factors import Coupling
from alphamp.gaussian.graph import GaussianGraph
from alphamp.numerics.primitives import is_traced


def gaussian_field(precision: Any, shift: ArrayLike) -> GaussianGraph:
    """exp(shift . x - x . precision @ x / 2), on which `infer` is Gaussian belief propagation.

    Args:
        precision: (n, n), symmetric and positive definite; dense or SciPy sparse. The group
            "couplings" has a factor for each non-zero entry above the diagonal, or for every entry
            there if the matrix is traced.
        shift: (n,).
    """
    shift = as_parameter(shift, "shift")
    if not (is_traced(precision) or sparse.issparse(precision)):
        precision = np.asarray(precision, float)
    if shift.ndim != 1 or precision.shape != 2 * shift.shape:
        raise ValueError(
            f"precision must be (n, n) and shift (n,), not {precision.shape} and {shift.shape}"
        )
    if is_traced(precision):
        rows, columns = np.triu_indices(len(shift), 1)
        weights = (precision[rows, columns] + precision[columns, rows]) / 2
        diagonal = jnp.diagonal(precision)
    else:
        matrix: Any = sparse.csr_array(precision, dtype=float)
        diagonal, upper = matrix.diagonal(), sparse.triu(matrix, 1, "coo")
        if not (diagonal > 0).all() or not abs(matrix - matrix.T).max() <= 1e-6 * diagonal.max():
            raise ValueError("precision must be finite and symmetric, with a positive diagonal")
        rows, columns, weights = upper.row, upper.col, upper.data
    with jax.ensure_compile_time_eval():
        xp, diagonal, shift = values_of(as_parameter(diagonal, "precision"), shift)
    log_scale = (shift * shift / diagonal + xp.log(2 * np.pi / diagonal)).sum() / 2
    couplings = Coupling(np.stack([rows, columns], axis=1), weights)
    return GaussianGraph(shift / diagonal, 1 / diagonal, {"couplings": couplings}, log_scale)
