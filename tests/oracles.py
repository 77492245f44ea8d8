"""Slow, plain float64 NumPy, sharing no code with the library."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

import alphamp as amp


@dataclass
class Model:
    unary: np.ndarray  # (variables, K)
    states: np.ndarray
    groups: dict  # name -> (scopes, log_table)

    def graph(self):
        factors = {name: amp.Table(*group) for name, group in self.groups.items()}
        return amp.FactorGraph(unary=self.unary, states=self.states, factors=factors)

    def with_table(self, name, table):
        return replace(self, groups={**self.groups, name: (self.groups[name][0], table)})

    def factors(self):
        """(group, number, scope, unpadded table) of every factor."""
        for name, (scopes, table) in self.groups.items():
            for number, scope in enumerate(scopes):
                own = table if np.ndim(table) == len(scope) else table[number]
                yield name, number, list(scope), own[tuple(map(slice, self.states[scope]))]

    def padded(self, rows):
        return np.array([np.pad(row, (0, self.unary.shape[1] - len(row))) for row in rows])


@dataclass
class Answer:
    log_z: float
    marginals: np.ndarray
    factor_marginals: dict  # (group, number) -> unpadded array


def logsumexp(x, axes=None):
    """SciPy's takes twenty times as long on a small array."""
    peak = np.max(x, axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - peak).sum(axes)) + peak.squeeze(axes)


def _along(vector, axis, rank):
    return vector.reshape([-1 if k == axis else 1 for k in range(rank)])


def joint_scores(model):
    grid = np.indices(model.states)
    scores = sum(model.unary[i][grid[i]] for i in range(len(grid)))
    return scores + sum(table[tuple(grid[scope])] for _, _, scope, table in model.factors())


def enumerate_exactly(model, temperature=1.0):
    scores = joint_scores(model) / temperature
    p, axes = softmax(scores), list(range(scores.ndim))
    return Answer(
        logsumexp(scores),
        model.padded([np.einsum(p, axes, [i]) for i in axes]),
        {(name, f): np.einsum(p, axes, scope) for name, f, scope, _ in model.factors()},
    )


def _power_mean(values, log_weights, alpha, axes):
    """Over the configurations of positive weight."""
    values = np.where(log_weights > -np.inf, values, 0)
    if alpha == 0:
        return (np.exp(log_weights) * values).sum(axes)
    return logsumexp(alpha * values + log_weights, axes) / alpha


@np.errstate(invalid="ignore", divide="ignore")
def pass_messages(model, alpha=1.0, steps=2000, damping=0.5, temperature=1.0, tol=None):
    """Parallel damped updates, factor by factor, from uniform messages."""
    unary = [row[:k] / temperature for row, k in zip(model.unary, model.states, strict=True)]
    factors, constant = {}, 0.0
    for name, f, scope, table in model.factors():
        own = alpha[name] if isinstance(alpha, dict) else alpha
        if len(scope) > 1:
            factors[name, f] = scope, table / temperature, own[f] if np.ndim(own) else own
        elif scope:
            unary[scope[0]] = unary[scope[0]] + table / temperature
        else:
            constant += table / temperature
    messages = {(f, i): np.zeros(model.states[i]) for f in factors for i in factors[f][0]}

    def beliefs():
        totals = list(unary)
        for (_, i), message in messages.items():
            totals[i] = totals[i] + message
        return [t - logsumexp(t) for t in totals], sum(map(logsumexp, totals))

    def spread(vectors, scope, skip=None):
        return sum(_along(vectors(i), k, len(scope)) for k, i in enumerate(scope) if i != skip)

    for _ in range(steps):
        log_q, updated = beliefs()[0], {}
        for (f, i), old in messages.items():
            scope, table, a = factors[f]
            values = table - spread(lambda j, f=f, known=messages: known[f, j], scope, i)
            axes = tuple(k for k, j in enumerate(scope) if j != i)
            new = _power_mean(values, spread(log_q.__getitem__, scope, i), a, axes)
            new = damping * old + (1 - damping) * new if damping else new
            updated[f, i] = new - new.max()
        changes = [abs(updated[k] - old) for k, old in messages.items()]
        messages = updated
        if tol and not (np.concatenate([[0], *changes]) >= tol).any():
            break

    log_q, log_z = beliefs()
    factor_marginals = {}
    for f, (scope, table, a) in factors.items():
        values = table - spread(lambda j, f=f: messages[f, j], scope)
        weights = spread(log_q.__getitem__, scope)
        log_z += _power_mean(values, weights, a, None)
        factor_marginals[f] = softmax(np.where(weights > -np.inf, a * values + weights, -np.inf))
    return Answer(log_z + constant, model.padded(map(np.exp, log_q)), factor_marginals)


fixed_point = functools.partial(pass_messages, tol=1e-13)


def assert_agrees(beliefs, answer, atol=2e-5):
    np.testing.assert_allclose(beliefs.marginals, answer.marginals, atol=atol)
    np.testing.assert_allclose(beliefs.log_z, answer.log_z, atol=5 * atol, rtol=atol / 10)
    groups = dict(beliefs.factor_marginals)
    for (name, number), expected in answer.factor_marginals.items():
        found = np.asarray(groups[name][number])
        padding = [(0, have - real) for have, real in zip(found.shape, expected.shape, strict=True)]
        expected = np.pad(expected, padding) if padding else expected
        np.testing.assert_allclose(found, expected, atol=atol)


def central_difference(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
