"""Expectation propagation for continuous variables: the models that `infer` takes."""

from alphamp.gaussian.custom import LogProb
from alphamp.gaussian.densities import Clutter, Gaussian, Poisson, StudentT
from alphamp.gaussian.factors import Coupling, GreaterThan, Linear, Projected, Within
from alphamp.gaussian.fields import gaussian_field
from alphamp.gaussian.graph import GaussianBeliefs, GaussianGraph
from alphamp.gaussian.latent import LatentGaussian
from alphamp.gaussian.posterior import LatentPosterior
from alphamp.gaussian.predictive import Predictive
from alphamp.gaussian.ratings import TrueSkill
from alphamp.gaussian.thresholds import Interval, Logistic, Probit

__all__ = [
    "Clutter",
    "Coupling",
    "Gaussian",
    "GaussianBeliefs",
    "GaussianGraph",
    "GreaterThan",
    "Interval",
    "LatentGaussian",
    "LatentPosterior",
    "Linear",
    "LogProb",
    "Logistic",
    "Poisson",
    "Predictive",
    "Probit",
    "Projected",
    "StudentT",
    "TrueSkill",
    "Within",
    "gaussian_field",
]
