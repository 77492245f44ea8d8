"""Segmenting an image without labels."""

import math
import operator
from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike

from alphamp.learn.hidden_fields import Segmentation, fit_classes

__all__ = ["Segmentation", "segment"]


def segment(
    image: ArrayLike,
    classes: int | Iterable[int],
    *,
    channel_axis: int | None = None,
    max_steps: int = 300,
    tol: float = 1e-5,
) -> Segmentation:
    """Fit Gaussian classes under a Potts prior on a grid of any dimension.

    Args:
        image: concrete, finite values.
        classes: how many; or several numbers, of which the best-scoring is returned.
        channel_axis: the axis of colours, if there is one. They are independent within a class.
        max_steps: the most EM steps for each number of classes.
        tol: EM stops when the log evidence changes by less than this for each pixel.
    """
    values = np.asarray(image, float)
    values = values[..., None] if channel_axis is None else np.moveaxis(values, channel_axis, -1)
    counts = sorted(
        set(map(operator.index, classes if isinstance(classes, Iterable) else [classes]))
    )
    if values.ndim < 2 or values[..., 0].size < 2 or not np.isfinite(values).all():
        raise ValueError("image must have two pixels or more, and finite values")
    if not counts or counts[0] < 1 or max_steps < 1:
        raise ValueError(f"classes and max_steps must be at least 1, not {classes} and {max_steps}")
    fits = {count: fit_classes(values, count, max_steps, tol) for count in counts}
    cost = math.log(values[..., 0].size) / 2
    scores = {k: f.log_evidence - cost * (2 * f.means.size + (k > 1)) for k, f in fits.items()}
    best = fits[max(scores, key=scores.__getitem__)]._replace(scores=scores)
    if channel_axis is None:
        return best._replace(means=best.means[:, 0], variances=best.variances[:, 0])
    return best
