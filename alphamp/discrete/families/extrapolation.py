"""Fixed-point iteration in NumPy, for updates so costly that each one counts.

Unlike the compiled solvers it can test after every step, and watch the clock.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alphamp.numerics.sentinels import DEAD, DEAD_BELOW

_MEMORY = 8
_FIRST_STEP, _SHORTEST_STEP = 0.8, 0.2
# After this many steps without a better iterate, it forgets the past and shortens its steps.
_STALL = 12
_LONGEST_LEAP = 2.0  # of an extrapolation, in logs


class Stop(NamedTuple):
    tol: float
    max_steps: float
    deadline: float = math.inf  # on the monotonic clock; it leaves time for two more updates
    patience: float = math.inf  # steps without a better iterate


def iterate(
    update: Callable, changes: Callable, residual: Callable, x: np.ndarray, stop: Stop
) -> tuple[np.ndarray, int, float]:
    """The best iterate, the steps taken and its residual, by Anderson's method.

    `changes` gives the step in each log belief and that belief, by which errors are weighed.
    """
    points, errors, step = [], [], _FIRST_STEP
    best, least, stalled, steps = (x, math.inf), math.inf, 0, 0
    while True:
        began = time.monotonic()
        updated = update(x)
        change, log_q = changes(x, updated)
        weights = np.exp(np.minimum(log_q + np.maximum(change, 0), 0) / 2)
        gap, error = float(residual(x, updated)), np.linalg.norm(weights * np.tanh(change))
        stalled = 0 if error < 0.9 * least else stalled + 1
        if error < least or gap <= stop.tol:
            best, least = (x, gap), error
        is_late = 3.5 * time.monotonic() - 2.5 * began > stop.deadline
        if gap <= stop.tol or steps >= stop.max_steps or stalled >= stop.patience or is_late:
            return best[0], steps, best[1]

        dead, was_dead = updated < DEAD_BELOW, x < DEAD_BELOW
        if (dead != was_dead).any():
            points, errors = [], []
        if stalled and stalled % _STALL == 0:
            points, errors, step = [], [], max(step / 2, _SHORTEST_STEP)
        x = np.where(dead | was_dead, 0, x + step * (updated - x))
        points, errors = [*points[-_MEMORY:], x], [*errors[-_MEMORY:], change]
        x = np.where(dead, DEAD, x + _leap(np.array(points), np.array(errors), weights))
        steps += 1


def _leap(points: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From the last point to the combination of all whose errors cancel best."""
    basis = ((errors[-1] - errors[:-1]) * weights).reshape(len(errors) - 1, weights.size)
    gram = basis @ basis.T
    gram += np.diag(1e-4 * gram.diagonal() + 1e-100)
    shares = np.linalg.solve(gram, basis @ (errors[-1] * weights).ravel())
    leap = np.tensordot(shares, points[:-1] - points[-1], 1)
    return leap * _LONGEST_LEAP / max(_LONGEST_LEAP, np.abs(leap).max())
