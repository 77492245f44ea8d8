"""The gradient of a marginal loss with respect to unaries and tables, beside PGMax."""

import jax
import jax.numpy as jnp
import numpy as np

import alphamp as amp
from benchmarks.peers import PGMax
from benchmarks.timing import best_seconds, seconds
from benchmarks.workloads import Workload, pairwise

TIMED_STEPS, MEMORY_STEPS = 20, 50
SIDES = {2: 100, 4: 50, 16: 32}


def _weights(work: Workload) -> jax.Array:
    return jnp.asarray(np.random.default_rng(1).standard_normal(work.unary.shape, np.float32))


def alphamp_gradient(work: Workload, solver) -> tuple:
    def loss(graph, weights):
        return (amp.infer(graph, solver=solver).marginals * weights).sum()

    return jax.jit(jax.grad(loss)), (work.graph(), _weights(work))


def pgmax_gradient(peer: PGMax, steps: int) -> tuple:
    def loss(unary, potentials, weights):
        return (peer.marginals(unary, potentials, steps) * weights).sum()

    arguments = (jnp.asarray(peer.work.unary), peer.potentials, _weights(peer.work))
    return jax.jit(jax.grad(loss, (0, 1))), arguments


def _working_bytes(program, arguments) -> int:
    return program.lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def _row(states: int, side: int) -> str:
    work = pairwise(amp.grid_edges((side, side)), states)
    peer = PGMax(work)
    ours, our_arguments = alphamp_gradient(work, amp.Unroll(TIMED_STEPS))
    theirs, their_arguments = pgmax_gradient(peer, TIMED_STEPS)
    implicit, _ = alphamp_gradient(work, amp.Converge(max_steps=MEMORY_STEPS))
    first_call = seconds(lambda: ours(*our_arguments))
    leaves = zip(jax.tree.leaves(ours(*our_arguments)), theirs(*their_arguments), strict=True)
    for found, expected in leaves:
        np.testing.assert_allclose(found.ravel(), expected.ravel(), atol=1e-4)

    their_time = best_seconds(lambda: theirs(*their_arguments))
    our_time = best_seconds(lambda: ours(*our_arguments))
    our_bytes = _working_bytes(implicit, our_arguments)
    their_bytes = _working_bytes(*pgmax_gradient(peer, MEMORY_STEPS))
    return (
        f"| {side}x{side}, {states} states | {our_time * 1e3:.3g} | {their_time * 1e3:.3g} "
        f"| {their_time / our_time:.1f}x | {first_call:.1f} | {our_bytes / 2**20:.1f} "
        f"| {their_bytes / 2**20:.1f} | {our_bytes / their_bytes:.2f} |"
    )


def report(scale: float) -> None:
    print(
        "| grid | unrolled, ms | PGMax, ms | speed-up | first call, s "
        "| implicit, MiB | PGMax, MiB | share |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for states, side in SIDES.items():
        print(_row(states, round(side * scale)), flush=True)
