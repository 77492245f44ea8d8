"""Rate-distortion, the information bottleneck and deterministic annealing, in nats."""

import importlib
from typing import TYPE_CHECKING, Any

from alphamp.extras import require
from alphamp.info.agglomeration import Hierarchy, agglomerative_bottleneck
from alphamp.info.annealing.clustering import (
    anneal,
    continuous_rate_distortion,
    entropy_constrained_quantiser,
)
from alphamp.info.annealing.noisy import noisy_channel_quantiser
from alphamp.info.annealing.outcome import Clustering
from alphamp.info.annealing.prototypes import Prototypes, prototype_classifier
from alphamp.info.annealing.trees import TreeQuantiser, tree_quantiser
from alphamp.info.bottlenecks import bottleneck, bottleneck_curve
from alphamp.info.channels import Capacity, channel_capacity
from alphamp.info.coding import RateDistortion
from alphamp.info.compression import Bottleneck
from alphamp.info.deterministic import deterministic_bottleneck
from alphamp.info.failures import InvalidInputError
from alphamp.info.onset import critical_beta
from alphamp.info.sources import rate_distortion, rate_distortion_curve
from alphamp.info.tables import Pairs, count_pairs

if TYPE_CHECKING:
    from alphamp.info.estimators import AnnealedKMeans as AnnealedKMeans
    from alphamp.info.estimators import EntropyConstrainedKMeans as EntropyConstrainedKMeans

__all__ = [
    "Bottleneck",
    "Capacity",
    "Clustering",
    "Hierarchy",
    "InvalidInputError",
    "Pairs",
    "Prototypes",
    "RateDistortion",
    "TreeQuantiser",
    "agglomerative_bottleneck",
    "anneal",
    "bottleneck",
    "bottleneck_curve",
    "channel_capacity",
    "continuous_rate_distortion",
    "count_pairs",
    "critical_beta",
    "deterministic_bottleneck",
    "entropy_constrained_quantiser",
    "noisy_channel_quantiser",
    "prototype_classifier",
    "rate_distortion",
    "rate_distortion_curve",
    "tree_quantiser",
]


def __getattr__(name: str) -> Any:
    # The estimators load on first use, because they need scikit-learn.
    if name in ("AnnealedKMeans", "EntropyConstrainedKMeans"):
        require("sklearn")
        return getattr(importlib.import_module("alphamp.info.estimators"), name)
    raise AttributeError(f"module 'alphamp.info' has no attribute {name!r}")
