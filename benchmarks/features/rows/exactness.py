"""Exact answers, samples and most probable assignments."""

import jax
import numpy as np

import alphamp as amp
from benchmarks.features import peers
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import evidence, network, normal, saved, sparse, spin_glass, times


def _given_evidence(rng, variables: int, answer) -> tuple[amp.FactorGraph, Case]:
    graph = network(rng, variables)
    label, row = f"network of {variables:,}", evidence(rng, graph).astype(np.int32)
    return graph, Case(label, lambda row: answer(graph.observe(row)), row)


@feature(41, 701, "jit vmap command", "jit vmap command")
def exact(rng, variables):
    graph, case = _given_evidence(rng, variables, lambda seen: amp.exact(seen).marginals)
    case.peers = {"pyAgrum": lambda: peers.pyagrum_posteriors(graph)}
    case.agree = peers.same_posteriors
    case.command = lambda: f"infer {saved(graph, 'model.bif')} --observe v3=s1 --method exact"
    return case


@feature((7, 5), (29, 15), TRACED, "jit grad")
def exact_on_a_grid(rng, shape):
    graph = spin_glass(rng, shape)
    return Case(
        f"{times(shape)} spins",
        lambda unary: amp.exact(graph.replace(unary=unary)).marginals,
        np.asarray(graph.unary),
    )


@feature(41, 3001, "command")
def exact_cost(rng, variables):
    graph = network(rng, variables)
    return Case(
        f"network of {variables:,}",
        lambda _: amp.exact_cost(graph),
        command=lambda: f"describe {saved(graph)}",
    )


@feature(41, 701, "jit vmap", "jit:small")
def sample_1000(rng, variables):
    key = jax.random.key(1)
    return _given_evidence(rng, variables, lambda seen: amp.sample(seen, key, 1000))[1]


@feature(41, 701, "jit vmap")
def max_marginals(rng, variables):
    return _given_evidence(rng, variables, amp.max_marginals)[1]


@feature(41, 701, "jit vmap command", "vmap:small")
def most_probable(rng, variables):
    graph, case = _given_evidence(rng, variables, lambda seen: amp.most_probable(seen).assignment)
    case.command = lambda: f"infer {saved(graph)} --task map"
    return case


@feature((211, 19), (130_003, 5), "jit vmap", "jit vmap")
def viterbi(rng, shape):
    table = normal(rng, shape[1], shape[1])
    return Case(
        f"{times(shape)} states",
        lambda unary: amp.most_probable(amp.chain(unary, table)).assignment,
        normal(rng, *shape),
        jax_peers={"dynamax": lambda: peers.dynamax_viterbi(table)},
        agree=lambda ours, theirs: np.mean(ours == theirs) > 0.99,  # rounding tips near ties
    )


@feature(197, 9001, "jit vmap")
def search(rng, variables):
    work = sparse(rng, variables, 5, scale=1.0)
    graph = work.graph()
    return Case(
        f"{variables:,} x 5 states",
        lambda unary: amp.most_probable(graph.replace(unary=unary)).assignment,
        work.unary,
    )


@feature((43, 37, 7), (211, 193, 13), "jit vmap")
def labelling(rng, shape):
    rows, columns, labels = shape
    truth = np.add.outer(np.arange(rows) // 17, np.arange(columns) // 23) % labels
    noisy = truth + 1.5 * normal(rng, rows, columns)
    costs = np.minimum(np.abs(noisy[..., None] - np.arange(labels)), 3).astype(np.float32)
    jumps = np.minimum(np.abs(np.subtract.outer(*[np.arange(labels)] * 2)), 2.3)

    def model(costs):
        return amp.grid(-costs, amp.TruncatedLinear, 1.0, 2.3)

    def agree(ours, theirs):
        return model(costs).log_potential(ours) > 1.01 * model(costs).log_potential(theirs)

    return Case(
        f"{times(shape)} labels",
        lambda costs: amp.most_probable(model(costs)).assignment,
        costs,
        peers={"PyMaxflow": lambda: peers.alpha_expansion(jumps)},
        agree=agree,
    )
