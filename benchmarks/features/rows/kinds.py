"""Twenty steps of BP on each kind of factor."""

import numpy as np
from scipy.sparse import csr_matrix

import alphamp as amp
from benchmarks.features import peers
from benchmarks.features.feature import TRACED, Case, feature
from benchmarks.features.inputs import checks, normal, times

STEPS = 20


def _unrolled(label: str, graph: amp.FactorGraph) -> Case:
    solver = amp.Unroll(STEPS)
    return Case(
        label,
        lambda unary: amp.infer(graph.replace(unary=unary), solver=solver).marginals,
        np.asarray(graph.unary),
    )


def _gates(rng, size: tuple[int, int], make, states: int = 2, peer: str | None = None) -> Case:
    """`make(inputs, output)` is the group. An input feeds three gates, on average."""
    count, arity = size
    causes = count * arity // 3
    inputs = np.stack([rng.choice(causes, arity, replace=False) for _ in range(count)])
    output, unary = causes + np.arange(count), normal(rng, causes + count, states)
    unary[:causes, 0] += np.log(arity / 2)
    graph = amp.FactorGraph(unary, factors={"gate": make(inputs, output)})
    case = _unrolled(f"{count:,} of {arity} inputs", graph)
    if peer:
        case.jax_peers = {"PGMax": lambda: peers.pgmax_gates(peer, np.c_[inputs, output], STEPS)}
    return case


@feature((13, 11, 5), (131, 127, 37), TRACED, "grad:large")
def potts(rng, shape):
    return _unrolled(f"{times(shape)} states", amp.grid(normal(rng, *shape), amp.Potts, 0.7))


@feature((23, 17), (787, 501), TRACED)
def rbm(rng, shape):
    graph = amp.rbm(normal(rng, *shape) / shape[0] ** 0.5, *(normal(rng, side) for side in shape))
    return _unrolled(times(shape), graph)


@feature((101, 2), (43_003, 2), TRACED)
def and_gates(rng, size):
    return _gates(rng, size, amp.And, peer="ANDFactorGroup")


@feature((101, 7), (3001, 29), TRACED)
def or_gates(rng, size):
    return _gates(rng, size, amp.Or, peer="ORFactorGroup")


@feature((101, 7), (3001, 29), TRACED)
def noisy_or(rng, size):
    return _gates(
        rng, size, lambda *scopes: amp.NoisyOr(*scopes, rng.uniform(0.1, 0.9, size), 0.02)
    )


@feature((101, 5), (3001, 13), TRACED)
def max_gates(rng, size):
    return _gates(rng, size, amp.Max, states=3)


@feature((101, 7), (3001, 29), TRACED)
def cardinality(rng, size):
    return _gates(rng, size, lambda *scopes: amp.Cardinality(np.c_[scopes], at_most=3))


@feature((101, 3), (9001, 3), TRACED)
def equality(rng, size):
    return _gates(rng, size, lambda *scopes: amp.Equality(np.c_[scopes]), states=3)


@feature((101, 3), (3001, 5), TRACED)
def configurations(rng, size):
    allowed = np.unique(rng.integers(5, size=(53, size[1] + 1)), axis=0)
    return _gates(rng, size, lambda *scopes: amp.Configurations(np.c_[scopes], allowed), states=5)


@feature(402, 30_006, TRACED, "vmap:small")
def parity_code(rng, bits):
    scopes, flip, solver = checks(rng, bits), 0.05, amp.Unroll(STEPS, damping=0.0)
    matrix = csr_matrix(
        (np.ones(scopes.size, np.uint8), scopes.ravel(), 6 * np.r_[: bits // 2 + 1])
    )
    llr = np.where(rng.random(bits) < flip, -1, 1) * np.log((1 - flip) / flip)
    return Case(
        f"{bits:,} bits",
        lambda llr: amp.infer(amp.parity_code(matrix, llr), solver=solver).marginals,
        llr.astype(np.float32),
        peers={"ldpc": lambda: peers.ldpc_decoder(matrix, flip, STEPS)},
        agree=lambda ours, theirs: np.mean(ours.argmax(-1) == theirs) > 0.99,
    )
