"""EM in a hidden Markov random field: Gaussian classes under a Potts prior."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.api.inference import infer
from alphamp.discrete.beliefs import Beliefs
from alphamp.factors.pairs import Potts
from alphamp.graph.builders import grid
from alphamp.graph.factor_graph import FactorGraph
from alphamp.numerics.primitives import materialise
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


def fit_classes(values: np.ndarray, classes: int, max_steps: int, tol: float) -> Segmentation:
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
    variances, index = np.maximum(variances, floor), 0
    beliefs, data, momentum = _no_beliefs(graph), jnp.asarray(pixels.T), _Momentum()
    log_evidence, change, converged = -np.inf, np.inf, False
    for step in range(1, max_steps + 1):
        beliefs, found = _expectations(graph, data, means, variances, _COUPLINGS[index], beliefs)
        log_z, agreement, sizes, first, second = (np.asarray(x, float) for x in found)
        earlier, change = change, log_z - prior[index] - log_evidence
        log_evidence = log_z - prior[index]
        # One small change may be the top of an overshoot.
        converged = bool(max(abs(earlier), abs(change)) < tol * len(pixels))
        if converged or step == max_steps:
            break
        shift = first / (sizes[:, None] + 1e-9)
        variances = np.maximum(second / (sizes[:, None] + 1e-9) - shift**2, floor)
        means, logs = momentum.ahead(np.stack([means + shift, np.log(variances)]), change > 0)
        variances = np.maximum(np.exp(logs), floor)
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


class _Momentum:
    """Nesterov's, on the M-steps' results. Overlapping classes would otherwise creep."""

    def __init__(self) -> None:
        self.last, self.streak = None, 0

    def ahead(self, point: np.ndarray, has_gained: bool) -> np.ndarray:
        self.streak = self.streak + 1 if has_gained and self.last is not None else 0
        move, self.last = point - self.last if self.streak else 0, point
        return point + self.streak / (self.streak + 3) * move


def _no_beliefs(graph: FactorGraph) -> Beliefs:
    """Uniform messages to start from, without compiling a solve."""
    shapes = jax.eval_shape(lambda graph: infer(graph, solver=_E_STEP), graph)
    return jax.tree.map(lambda x: 1.0 if x.weak_type else np.zeros(x.shape, x.dtype), shapes)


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
    """log Z, the number of neighbours that agree, and each class's moments about its mean.

    `pixels` is (channels, pixels): XLA sums fastest along a long last axis.
    """
    gaps, variances = pixels - means[..., None], variances[..., None]
    unary = -0.5 * (gaps**2 / variances + jnp.log(2 * jnp.pi * variances)).sum(1)
    graph = graph.replace(unary=unary.T.reshape(*graph.shape, -1), factors={"pair": coupling})
    beliefs = infer(graph, solver=_E_STEP, init=init)
    weights = materialise(beliefs.marginals.reshape(-1, len(means)).T)
    moments = [(weights[:, None] * gaps**power).sum(-1) for power in (1, 2)]
    agreement = beliefs.factor_marginals["pair"].sum()
    return beliefs, (beliefs.log_z, agreement, weights.sum(-1), *moments)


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
