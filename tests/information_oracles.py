"""Plain float64 NumPy that shares no code with alphamp.info."""

import numpy as np
from scipy.special import entr, softmax


def entropy(p):
    return entr(np.asarray(p, float)).sum()


def binary_entropy(p):
    return entropy([p, 1 - p])


def information(joint):
    joint = np.asarray(joint, float) / np.sum(joint)
    return entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint)


def plane(p_xy, encoder):
    """I(X;T) and I(T;Y)."""
    encoder = np.asarray(encoder, float)
    return information(p_xy.sum(1)[:, None] * encoder), information(encoder.T @ p_xy)


def plain_bottleneck(p_xy, beta, encoder, steps=300):
    p_xy = p_xy / p_xy.sum()
    for _ in range(steps):
        table = encoder.T @ p_xy + 1e-200
        masses = table.sum(1)
        fit = p_xy @ np.log(table / masses[:, None]).T / p_xy.sum(1)[:, None]
        encoder = softmax(np.log(masses) + beta * fit, axis=1)
    return encoder


def squared_distances(points, centres):
    return ((np.asarray(points, float)[:, None] - np.asarray(centres, float)) ** 2).sum(-1)


def soft_clusters(points, centres, temperature, steps=300):
    """Memberships and centres after mass-constrained steps."""
    masses = np.ones(len(centres))
    for _ in range(steps):
        members = softmax(np.log(masses) - squared_distances(points, centres) / temperature, axis=1)
        masses = members.sum(0)
        centres = members.T @ points / masses[:, None]
    return members, centres


def central_difference(function, arguments, directions, step=1e-5):
    def moved(size):
        return function(*(x + size * dx for x, dx in zip(arguments, directions, strict=True)))

    return (np.asarray(moved(step)) - np.asarray(moved(-step))) / (2 * step)


def directional(gradients, directions):
    """From the Jacobians of a vector, one for each argument."""
    pairs = zip(gradients, directions, strict=True)
    return sum(np.tensordot(np.asarray(g), dx, np.ndim(dx)) for g, dx in pairs)
