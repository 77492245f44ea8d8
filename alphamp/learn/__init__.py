"""Training through inference: layers, losses, constraints and a small fitting loop."""

from alphamp.learn.alpha_network import AlphaNetwork
from alphamp.learn.constraints import Bounded
from alphamp.learn.crf import CRF
from alphamp.learn.fitting import Fit, TrainingError, fit
from alphamp.learn.losses import marginal_cross_entropy, partial_nll, surrogate_nll
from alphamp.learn.segmentation import Segmentation, segment

__all__ = [
    "CRF",
    "AlphaNetwork",
    "Bounded",
    "Fit",
    "Segmentation",
    "TrainingError",
    "fit",
    "marginal_cross_entropy",
    "partial_nll",
    "segment",
    "surrogate_nll",
]
