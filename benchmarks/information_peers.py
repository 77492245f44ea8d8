"""The textbook iterations as matrix products in NumPy, and calls of embo and dit."""

import numpy as np

LN2 = np.log(2)


def plain_bottleneck(p_xy, betas, clusters, dtype, steps=200):
    """I(X;T) - beta I(T;Y) at each beta, after `steps` from a random encoder."""
    rng, p_xy = np.random.default_rng(0), (p_xy / p_xy.sum()).astype(dtype)
    p_x, p_y = p_xy.sum(1), p_xy.sum(0)
    rows, objectives = np.ascontiguousarray((p_xy / p_x[:, None]).T), []
    for beta in betas.astype(dtype):
        table = rng.dirichlet(np.ones(clusters), len(p_x)).astype(dtype).T @ p_xy
        for _ in range(steps):
            masses = table.sum(1, keepdims=True) + 1e-30
            scores = (beta * np.log(table / masses / p_y + 1e-30) + np.log(masses)) @ rows
            peaks = scores.max(0)
            scores -= peaks
            # The floor keeps subnormal numbers, which are slow, out of the products.
            terms = np.exp(np.maximum(scores, -50, out=scores), out=scores)
            totals = terms.sum(0)
            table = terms @ (p_xy / totals[:, None])
        objectives.append(-p_x @ (peaks + np.log(totals)))
    return np.array(objectives)


def plain_rate_distortion(p_x, distortion, betas, gap, dtype):
    """rate + beta * distortion at each beta."""
    p_x, distortion, objectives = p_x.astype(dtype), distortion.astype(dtype), []
    for beta in betas.astype(dtype):
        kernel = np.exp(-np.minimum(beta * distortion, 40))
        weights = np.full(kernel.shape[1], 1 / kernel.shape[1], dtype)
        while True:
            totals = kernel @ weights
            growth = (p_x / totals) @ kernel
            logs, weights = np.log(growth), np.maximum(weights * growth, 1e-18)
            if logs.max() - weights @ logs <= gap:
                break
        objectives.append(-p_x @ np.log(totals) - weights @ logs)
    return np.array(objectives)


def plain_agglomeration(p_xy):
    """The information that each merge loses."""

    def spread(table):
        masses = table.sum(-1)
        return masses * np.log(masses) - (table * np.log(table)).sum(-1)

    table, size = p_xy / p_xy.sum() + 1e-300, len(p_xy)
    spreads, losses, live = spread(table), np.full((size, size), np.inf), np.ones(size, bool)
    for i in range(1, size):
        losses[i, :i] = losses[:i, i] = spread(table[:i] + table[i]) - spreads[:i] - spreads[i]
    lost = []
    for _ in range(size - 1):
        i, j = divmod(losses.argmin(), size)
        lost.append(losses[i, j])
        table[i] += table[j]
        spreads[i], live[j], losses[j], losses[:, j] = spread(table[i]), False, np.inf, np.inf
        others = np.flatnonzero(live)
        merged = spread(table[others] + table[i]) - spreads[others] - spreads[i]
        losses[i, others] = losses[others, i] = np.where(others == i, np.inf, merged)
    return np.array(lost)


def embo_bottleneck(p_xy, betas):
    """One start a beta, where its default is three. It measures in bits, and beta with them."""
    from embo import InformationBottleneck

    p_xy = p_xy / p_xy.sum()
    p_x, p_y = p_xy.sum(1), p_xy.sum(0)
    np.random.seed(0)
    points = [
        InformationBottleneck.beta_iter(1, beta * LN2, p_x, p_y, p_xy.T / p_x, len(p_x), 1, 100)
        for beta in betas
    ]
    return np.array([LN2 * (x - beta * y) for (x, y, *_), beta in zip(points, betas, strict=True)])


def dit_rate_distortion(p_x, distortion, betas):
    """One start a beta, where its default is a hundred. It stops on no gap."""
    from dit.rate_distortion.blahut_arimoto import blahut_arimoto

    points = [
        blahut_arimoto(p_x, beta / LN2, lambda *_: distortion, max_iters=10_000, restarts=1)[0]
        for beta in betas
    ]
    return np.array([LN2 * r.rate + b * r.distortion for r, b in zip(points, betas, strict=True)])
