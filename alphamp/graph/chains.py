"""Chains, for hidden Markov models and linear-chain conditional random fields."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import as_parameter
from alphamp.factors.table import Table
from alphamp.graph.builders import grid_edges
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import array_module, is_traced


def chain(
    unary: ArrayLike, transition: ArrayLike, *, length: ArrayLike | None = None
) -> FactorGraph:
    """A chain of T variables, with one group, "transition", whose scopes are (t, t + 1).

    Args:
        unary: (T, K) log-potentials. For an HMM, the log-likelihoods of the observations, with
            the log of the initial distribution added to the first row.
        transition: (K, K) or (T - 1, K, K) log-potentials, indexed [from, to].
        length: how many of the variables are real, from 0 to T. It may be traced, for ragged
            batches. Every variable then has one more state, K, which means "past the end".
            What the arguments hold past the end is ignored, NaN included, and has no gradient.

    >>> chain(np.zeros((5, 3)), np.eye(3), length=2)
    FactorGraph(shape=(5,), states<=4, factors={'transition': 4 of arity 2})
    """
    unary, transition = as_parameter(unary, "unary"), as_parameter(transition, "transition")
    if unary.ndim != 2 or 0 in unary.shape:
        raise ValueError(
            f"unary must have shape (steps, states), both at least 1, not {unary.shape}; "
            "for a batch, use jax.vmap"
        )
    steps, width = unary.shape
    if transition.shape not in ((width, width), (steps - 1, width, width)):
        raise ValueError(
            f"transition has shape {transition.shape}, but unary needs {(width, width)} or "
            f"{(steps - 1, width, width)}"
        )
    if length is not None:
        length = _checked_length(length, steps)
        unary, transition = _ended_unary(unary, length), _ended_transition(transition, length)
    return FactorGraph(unary, factors={"transition": Table(grid_edges([steps]), transition)})


def _checked_length(length: Any, steps: int) -> Any:
    length = array_module(length).asarray(length)
    if length.ndim or length.dtype.kind not in "iu":
        raise TypeError(
            f"length must be one integer, not {length.dtype}{list(length.shape)}; "
            "for a batch, use jax.vmap"
        )
    if not is_traced(length) and not 0 <= length <= steps:
        raise ValueError(f"length is {length}, but must be from 0 to the {steps} rows of unary")
    return length.astype(np.int32)


def _ended_unary(unary: Any, length: Any) -> Any:
    xp, (steps, width) = array_module((unary, length)), unary.shape
    is_real, is_end = np.arange(steps)[:, None] < length, np.arange(width + 1) == width
    real = xp.pad(unary, [(0, 0), (0, 1)], constant_values=-np.inf)
    ended = xp.where(is_real, real, np.where(is_end, 0, -np.inf).astype(unary.dtype))
    # A traced length that is out of range fails the solve, and is not silently clipped.
    return xp.where((length >= 0) & (length <= steps), ended, np.nan)


def _ended_transition(transition: Any, length: Any) -> Any:
    """The unaries alone say where the end is, so a shared table stays shared and finite."""
    if transition.ndim == 3:
        is_real = np.arange(1, len(transition) + 1)[:, None, None] < length
        transition = array_module((transition, length)).where(is_real, transition, 0)
    padding = [(0, 0)] * (transition.ndim - 2) + [(0, 1), (0, 1)]
    return array_module(transition).pad(transition, padding)
