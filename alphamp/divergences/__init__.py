"""Entropies, divergences and global fits."""

from alphamp.divergences.entropies import (
    conditional_entropy,
    entropy,
    joint_entropy,
    mutual_information,
)
from alphamp.divergences.families import Factorised, GaussianMixture
from alphamp.divergences.fitting.results import GlobalFit
from alphamp.divergences.fitting.verbs import fit, stochastic_fit
from alphamp.divergences.measures import (
    alpha_divergence,
    chi_square_divergence,
    hellinger_distance,
    jensen_shannon_divergence,
    kl_divergence,
    renyi_divergence,
    reverse_kl_divergence,
)
from alphamp.divergences.monte_carlo import Estimate, f_divergence
from alphamp.divergences.normal import Gaussian

__all__ = [
    "Estimate",
    "Factorised",
    "Gaussian",
    "GaussianMixture",
    "GlobalFit",
    "alpha_divergence",
    "chi_square_divergence",
    "conditional_entropy",
    "entropy",
    "f_divergence",
    "fit",
    "hellinger_distance",
    "jensen_shannon_divergence",
    "joint_entropy",
    "kl_divergence",
    "mutual_information",
    "renyi_divergence",
    "reverse_kl_divergence",
    "stochastic_fit",
]
