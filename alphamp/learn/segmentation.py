"""Segmenting an image without labels: EM in a hidden Markov random field."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.inference import infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.factors.pairs import Potts
from alphamp.graph.builders import grid
from alphamp.graph.factor_graph import FactorGraph
from alphamp.solvers.unroll import Unroll

# Each E-step starts from the last one's messages, so a few updates will do.
_E_STEP = Unroll(4, damping=0.0)
_COUPLINGS = np.linspace(0, 8, 1601)
_LEAST_RELATIVE_VARIANCE = 1e-6


class Segmentation(NamedTuple):
    """Classes are in the order of their means in the first channel.

    Attributes:
        labels: (*shape,) each pixel's likeliest class.
        marginals: (*shape, K).
        means, variances: (K,), or (K, channels).
        coupling: the Potts weight between neighbours.
        log_evidence: the estimate of log p(image), at these parameters.
        converged: whether EM stopped before `max_steps`.
        scores: for each number of classes tried, `log_evidence` less the BIC penalty.
    """

    labels: np.ndarray
    marginals: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    coupling: float
    log_evidence: float
    converged: bool
    scores: dict[int, float]

    def __repr__(self) -> str:
        return (
            f"Segmentation(labels={self.labels.shape}, classes={len(self.means)}, "
            f"coupling={self.coupling:.3g}, log_evidence={self.log_evidence:.6g})"
        )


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
    fits = {count: _fit(values, count, max_steps, tol) for count in counts}
    cost = math.log(values[..., 0].size) / 2
    scores = {k: f.log_evidence - cost * (2 * f.means.size + (k > 1)) for k, f in fits.items()}
    best = fits[max(scores, key=scores.__getitem__)]._replace(scores=scores)
    if channel_axis is None:
        return best._replace(means=best.means[:, 0], variances=best.variances[:, 0])
    return best


def _fit(values: np.ndarray, classes: int, max_steps: int, tol: float) -> Segmentation:
    shape, pixels = values.shape[:-1], values.reshape(-1, values.shape[-1])
    centre, scale = pixels.mean(0), np.where(np.ptp(pixels, axis=0) > 0, pixels.std(0), 1)
    pixels = (pixels - centre) / scale
    # No class is narrower than the rounding of the values, or it could win by fitting one level.
    steps = np.array([np.diff(np.unique(channel)).min(initial=1) for channel in pixels.T])
    floor = np.maximum(steps**2 / 12, _LEAST_RELATIVE_VARIANCE)

    graph = grid(np.zeros((*shape, classes)), Potts, 0.0)
    prior = _prior_log_z(classes, len(pixels), len(graph.groups[0].scopes))
    along = pixels @ np.linalg.eigh(pixels.T @ pixels)[1][:, -1]
    means, variances = _starting_classes(pixels, along, classes)
    beliefs, index, log_evidence, data = (
        infer(graph, solver=_E_STEP),
        0,
        -np.inf,
        jnp.asarray(pixels),
    )
    converged = False
    for step in range(1, max_steps + 1):
        variances = np.maximum(variances, floor)
        beliefs, found = _expectations(graph, data, means, variances, _COUPLINGS[index], beliefs)
        log_z, agreement, sizes, first, second = (np.asarray(x, float) for x in found)
        earlier, log_evidence = log_evidence, log_z - prior[index]
        converged = bool(abs(log_evidence - earlier) < tol * len(pixels))
        if converged or step == max_steps:
            break
        shift = first / (sizes[:, None] + 1e-9)
        means, variances = means + shift, second / (sizes[:, None] + 1e-9) - shift**2
        index = int(np.argmax(_COUPLINGS * agreement - prior)) if classes > 1 else 0

    order = np.argsort(means[:, 0])
    marginals = np.asarray(beliefs.marginals)[..., order]
    parameters = (
        centre + scale * means[order],
        scale**2 * variances[order],
        _COUPLINGS[index].item(),
    )
    log_evidence = float(log_evidence - len(pixels) * np.log(scale).sum())
    return Segmentation(marginals.argmax(-1), marginals, *parameters, log_evidence, converged, {})


def _starting_classes(pixels: np.ndarray, along: np.ndarray, count: int) -> tuple[Any, Any]:
    """From Lloyd's algorithm along the principal axis, which also finds small classes."""
    ordered = np.sort(along)
    totals = np.append(0, np.cumsum(ordered))
    low, high = np.quantile(ordered, [0.001, 0.999])
    centres = np.linspace(low, high, 2 * count + 1)[1::2]
    for _ in range(100):
        ends = np.searchsorted(ordered, [-np.inf, *(centres[1:] + centres[:-1]) / 2, np.inf])
        sizes = np.diff(ends)
        centres = np.where(sizes > 0, np.diff(totals[ends]) / np.maximum(sizes, 1), centres)
    labels = np.searchsorted((centres[1:] + centres[:-1]) / 2, along)
    members = [pixels[labels == k] if (labels == k).any() else pixels for k in range(count)]
    return np.array([x.mean(0) for x in members]), np.array([x.var(0) for x in members])


@jax.jit
def _expectations(
    graph: FactorGraph, pixels: jax.Array, means: Any, variances: Any, coupling: Any, init: Beliefs
) -> tuple[Beliefs, tuple]:
    """log Z, the number of neighbours that agree, and each class's moments about its mean."""
    gaps = pixels[:, None] - means
    unary = -0.5 * (gaps**2 / variances + jnp.log(2 * jnp.pi * variances)).sum(-1)
    graph = graph.replace(unary=unary.reshape(*graph.shape, -1), factors={"pair": coupling})
    beliefs = infer(graph, solver=_E_STEP, init=init)
    weights = beliefs.marginals.reshape(unary.shape)
    moments = [(weights[..., None] * gaps**power).sum(0) for power in (1, 2)]
    return beliefs, (
        beliefs.log_z,
        beliefs.factor_marginals["pair"].sum(),
        weights.sum(0),
        *moments,
    )


def _prior_log_z(classes: int, cells: int, edges: int) -> np.ndarray:
    """At each coupling, the larger of the estimates for the mixed phase and for the ordered one.

    In the second, one class has the odds `ratio` against each other one in every cavity.
    """
    same, others, degree = np.exp(_COUPLINGS), classes - 1, max(2 * edges / cells, 1)
    mixed = cells * math.log(classes) + edges * np.log((same + others) / classes)
    # Unlike the image's, the prior's loops matter, and without them more classes would always win.
    mixed += (edges - cells + 1) * np.log1p(others * ((same - 1) / (same + others)) ** 4)
    ratio = leading = other = np.full_like(same, 1e9)
    for _ in range(300):
        leading, other = same + others / ratio, 1 + (same + others - 1) / ratio
        ratio = (leading / other) ** (degree - 1)
    at_cell = np.log(leading**degree + others * other**degree)
    return np.maximum(mixed, cells * at_cell - edges * np.log(leading + others * other / ratio))
