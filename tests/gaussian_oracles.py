"""Plain float64 versions of EP, which share no code with the library."""

import json
from pathlib import Path

import numpy as np
from scipy import special, stats

VALUES = json.loads(Path(__file__).with_name("ep_values.json").read_text())


def tilted(log_prob, mean, variance, alpha, landmark=0.0):
    """log E[f^alpha] / alpha, and the tilted mean and variance, on a fine grid."""
    sd = variance**0.5
    edges = np.r_[mean + sd * np.linspace(-12, 12, 200), np.linspace(mean, landmark, 200)]
    edges = np.unique(np.r_[edges, landmark + 0.01 * np.sinh(np.linspace(-10, 10, 201))])
    nodes, weights = np.polynomial.legendre.leggauss(5)
    half = np.diff(edges)[:, None] / 2
    u = (edges[:-1, None] + half * (nodes + 1)).ravel()
    logs = np.log(half * weights).ravel() + stats.norm.logpdf(u, mean, sd) + alpha * log_prob(u)
    p = special.softmax(logs)
    return special.logsumexp(logs) / alpha, p @ u, p @ (u - p @ u) ** 2


def sequential_games(games, mean, variance, noise, sweeps):
    """EP one game at a time, winner first, on independent beliefs."""
    belief = np.stack([1 / variance, mean / variance])
    messages = np.zeros((len(games), 2, 2))
    for _ in range(sweeps):
        for players, message in zip(games, messages, strict=True):
            cavity = belief[:, players] - message
            belief[:, players] = after_win(cavity, noise)
            message[:] = belief[:, players] - cavity
    return belief[1] / belief[0], 1 / belief[0]


def after_win(cavity, noise):
    """From the precisions and shifts of a winner and a loser to those after the game."""
    v, m = 1 / cavity[0], cavity[1] / cavity[0]
    spread = (noise + v.sum()) ** 0.5
    t = (m[0] - m[1]) / spread
    pull = np.exp(-t * t / 2 - special.log_ndtr(t)) / (2 * np.pi) ** 0.5
    m, v = m + v * pull * np.array([1, -1]) / spread, v * (1 - v * pull * (pull + t) / spread**2)
    return np.stack([1 / v, m / v])


def central_differences(function, x, step=1e-4):
    return np.array(
        [(function(x + d) - function(x - d)) / (2 * step) for d in step * np.eye(len(x))]
    )
