"""Losses and training."""

import jax
import numpy as np

import alphamp as amp
from alphamp import learn
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import normal, spin_glass, times


def _loss(rng, shape, loss, hidden: float = 0.0) -> Case:
    graph = spin_glass(rng, shape)
    labels = np.where(rng.random(shape) < hidden, -1, rng.integers(2, size=shape))
    return Case(
        f"{times(shape)} spins",
        lambda unary: loss(graph.replace(unary=unary), labels),
        np.asarray(graph.unary),
    )


@feature((13, 11), (131, 127), TRACED, "grad:large")
def surrogate_nll(rng, shape):
    return _loss(rng, shape, learn.surrogate_nll)


@feature((13, 11), (131, 127), TRACED)
def partial_nll(rng, shape):
    return _loss(rng, shape, learn.partial_nll, hidden=0.5)


@feature((13, 11), (131, 127), TRACED)
def alpha_network(rng, shape):
    network, solver = learn.AlphaNetwork(key=jax.random.key(1)), amp.Unroll(10)

    def loss(graph, labels):
        return learn.marginal_cross_entropy(amp.infer(graph, network(graph), solver=solver), labels)

    return _loss(rng, shape, loss)


@feature((19, 11, 3), (301, 53, 17))
def fit_50_steps(rng, shape):
    data = normal(rng, *shape), rng.integers(shape[2], size=shape[:2])
    crf = learn.CRF(amp.chain(np.zeros(shape[1:]), np.zeros(shape[2:] * 2)))

    def loss(crf, batch):
        return jax.vmap(crf.nll)(*batch).mean()

    return Case(f"chains, {times(shape)}", lambda _: learn.fit(crf, loss, data, steps=50).losses)


@feature((31, 29), (149, 131))
def segment(rng, shape):
    truth = np.add.outer(np.arange(shape[0]) // 11, np.arange(shape[1]) // 13) % 3
    image = 1.7 * truth + normal(rng, *shape)
    return Case(f"{times(shape)} pixels", lambda _: learn.segment(image, 3).marginals)
