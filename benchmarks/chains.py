"""Chains beside dynamax."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import alphamp as amp
from alphamp.discrete.trees.chains import best_assignment
from benchmarks.features.peers import dynamax_functions
from benchmarks.timing import best_seconds, seconds

CHAINS = ((256, 200, 26), (1, 100_000, 4))  # sequences, steps, states


class Task(NamedTuple):
    name: str
    ours: Callable
    theirs: list[Callable]  # the fastest counts
    score: Callable = lambda result: result  # what the two must agree on


def chain_tasks(steps: int, states: int, peer: dict[str, Any]) -> Iterator[Task]:
    """Functions of one sequence's log-likelihoods and of the log transition matrix."""
    edges, start = amp.grid_edges((steps,)), jnp.ones(states)

    def graph(unary: jax.Array, table: jax.Array) -> amp.FactorGraph:
        return amp.FactorGraph(unary, factors={"next": amp.Table(edges, table)})

    def smoothed(unary: jax.Array, table: jax.Array) -> tuple:
        beliefs = amp.infer(graph(unary, table))
        return beliefs.marginals, beliefs.log_z

    def peer_smoothed(smoother: Callable) -> Callable:
        def run(unary: jax.Array, table: jax.Array) -> tuple:
            found = smoother(start, jnp.exp(table), unary, compute_trans_probs=False)
            return found.smoothed_probs, found.marginal_loglik

        return run

    smoothers = [peer["hmm_smoother"].__wrapped__, peer["hmm_two_filter_smoother"].__wrapped__]
    yield Task("marginals, log Z", smoothed, list(map(peer_smoothed, smoothers)), lambda r: r[0])
    yield Task(
        "Viterbi",
        lambda unary, table: best_assignment(graph(unary, table)),
        [lambda unary, table: peer["hmm_posterior_mode"](start, jnp.exp(table), unary)],
    )
    yield Task(
        "gradient of log Z",
        lambda unary, table: amp.infer(graph(unary, table)).log_z,
        [lambda unary, table: peer["hmm_filter"](start, jnp.exp(table), unary).marginal_loglik],
        lambda gradients: gradients[0],
    )


def compiled(task: Task, function: Callable, sequences: int) -> Callable:
    batched = jax.vmap(function, (0, None)) if sequences > 1 else function
    if "gradient" in task.name:
        return jax.jit(jax.grad(lambda unary, table: batched(unary, table).sum(), (0, 1)))
    return jax.jit(batched)


def chain_rows(sequences: int, steps: int, states: int, peer: dict[str, Any]) -> Iterator[str]:
    rng = np.random.default_rng(0)
    shape = (sequences, steps, states) if sequences > 1 else (steps, states)
    unary = jnp.asarray(rng.normal(size=shape), jnp.float32)
    table = jax.nn.log_softmax(jnp.asarray(rng.normal(size=(states, states)), jnp.float32))

    for task in chain_tasks(steps, states, peer):
        calls = [
            functools.partial(compiled(task, function, sequences), unary, table)
            for function in (task.ours, *task.theirs)
        ]
        first, their_first, *_ = map(seconds, calls)
        # In turns, so that a busy spell costs both sides alike.
        ours, *peers = np.min([[best_seconds(c, 0.05) for c in calls] for _ in range(6)], axis=0)
        theirs, found, expected = min(peers), task.score(calls[0]()), task.score(calls[1]())
        # Rounding can tip a near tie in a long Viterbi path.
        assert np.isclose(found, expected, atol=1e-3).mean() > 0.99, task.name
        yield (
            f"| {sequences} x {steps:,} x {states} | {task.name} | {1e3 * ours:.1f} "
            f"| {1e3 * theirs:.1f} | {theirs / ours:.1f}x | {first:.1f} | {their_first:.1f} |"
        )


def report() -> None:
    peer = dynamax_functions()
    print(
        "| chains | task | alphamp, ms | dynamax, ms | speed-up | first call, s | dynamax's, s |\n"
        "|---|---|--:|--:|--:|--:|--:|"
    )
    for sizes in CHAINS:
        for row in chain_rows(*sizes, peer):
            print(row, flush=True)
