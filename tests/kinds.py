"""Graphs of structured kinds, each beside the same model as tables made from plain formulas."""

import itertools

import jax
import numpy as np

import alphamp as amp
from tests.oracles import Model


class Quadratic(amp.Kind):
    """The least that a user's kind has to define."""

    weight: jax.Array
    statistic = "weight"

    def __init__(self, scopes, weight):
        super().__init__(scopes, weight=weight)

    def log_potential(self, states):
        return -self.weight * (states[0] - states[1]) ** 2


def only_if(test):
    return lambda _, x: 0.0 if test(x) else -np.inf


def paired(unary, states, groups):
    """`groups` maps a name to (kind, formula of the factor's number and its variables' states)."""
    tables = {}
    for name, (kind, formula) in groups.items():
        for number, scope in enumerate(kind.scopes):
            scope = scope[scope >= 0]
            rows = itertools.product(*map(range, states[scope]))
            table = np.reshape([formula(number, x) for x in rows], states[scope])
            tables[f"{name} {number}"] = scope[None], table[None]
    factors = {name: kind for name, (kind, _) in groups.items()}
    return amp.FactorGraph(unary, states, factors), Model(unary, states, tables)


def labellings(seed=0, scale=0.5, width=7):
    """Soft pairs with weights of both signs, on loops, beside a table."""
    rng = np.random.default_rng(seed)
    states = np.array([width, width, width - 2, width, 3])
    potts, slopes, caps = (
        scale * rng.normal(size=3),
        scale * np.array([1, -0.4, 0.7]),
        [1.7, 4.2, 9],
    )
    table = scale * rng.normal(size=(width, 3))
    linear = amp.TruncatedLinear([[0, 2], [3, 1], [3, 0]], slopes, caps)
    groups = {
        "potts": (
            amp.Potts([[0, 1], [1, 2], [2, 3]], potts),
            lambda f, x: potts[f] * (x[0] == x[1]),
        ),
        "linear": (linear, lambda f, x: -slopes[f] * min(abs(x[0] - x[1]), caps[f])),
        "table": (amp.Table([[0, 4]], table), lambda _, x: table[x]),
    }
    return paired(rng.normal(size=(5, width)), states, groups)


def noisy_or(strength, leak):
    def formula(_, x):
        off = (1 - leak) * np.prod([1 - p for p, on in zip(strength, x[1:], strict=False) if on])
        return np.log(1 - off if x[0] else off)

    return formula


def constraints(seed=0, scale=1.0):
    """One group of each hard kind, short scopes among them."""
    rng = np.random.default_rng(seed)
    states = np.array([2] * 9 + [3] * 3)
    rows, values = [(0, 1, 2), (1, 1, 0), (1, 0, 1), (0, 0, 0)], rng.normal(size=4)
    listed = dict(zip(rows, values, strict=True))
    groups = {
        "parity": (amp.Parity([[0, 1, 2], [3, -1, 4]]), only_if(lambda x: sum(x) % 2 == 0)),
        "or": (amp.Or([[0, 3]], [5]), only_if(lambda x: x[0] == any(x[1:]))),
        "and": (amp.And([[1, 5], [8, -1]], [6, 2]), only_if(lambda x: x[0] == all(x[1:]))),
        "max": (amp.Max([[9, 7]], [10]), only_if(lambda x: x[0] == max(x[1:]))),
        "equal": (amp.Equality([[10, 11]]), only_if(lambda x: x[0] == x[1])),
        "count": (amp.Cardinality([[0, 2, 4, 6, 7]], exactly=2), only_if(lambda x: sum(x) == 2)),
        "list": (
            amp.Configurations([[3, 7, 9]], rows, values),
            lambda _, x: listed.get(x, -np.inf),
        ),
        "noisy": (amp.NoisyOr([[4, 1]], [8], [0.3, 0.8], 0.1), noisy_or([0.3, 0.8], 0.1)),
    }
    return paired(scale * rng.normal(size=(12, 3)), states, groups)


def code(seed=0, scale=1.0):
    """Checks of two lengths, and couplings: all that runs in log-odds."""
    rng = np.random.default_rng(seed)
    checks = [[0, 1, 2, 3], [2, 4, 5, -1], [1, 5, 6, 7], [0, -1, 4, 7]]
    couplings = 0.3 * rng.normal(size=2)
    spins = amp.Ising([[0, 6], [3, 5]], couplings)
    groups = {
        "parity": (amp.Parity(checks), only_if(lambda x: sum(x) % 2 == 0)),
        "spins": (spins, lambda f, x: couplings[f] * (2 * x[0] - 1) * (2 * x[1] - 1)),
    }
    return paired(scale * rng.normal(size=(8, 2)), np.full(8, 2), groups)
