"""Twenty parallel steps of message passing, beside PGMax and quimb."""

import functools
import math
import statistics
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import alphamp as amp
from benchmarks.peers import PGMax, Quimb
from benchmarks.timing import best_seconds, seconds
from benchmarks.workloads import Workload

STEPS = 20
ROUNDS = 3


def alphamp_program(work: Workload, damping: float = 0.5) -> tuple[Callable, tuple]:
    """What a user would write, and its arguments. No parameter is a compile-time constant."""
    solver = amp.Unroll(STEPS, damping)

    def marginals(graph, alpha=1.0):
        return amp.infer(graph, alpha, solver=solver).marginals

    def over_unaries(graph, batch):
        return jax.vmap(lambda unary: marginals(graph.replace(unary=unary)))(batch)

    if work.batch is not None:
        return jax.jit(over_unaries), (work.graph(), jnp.asarray(work.batch))
    if work.alphas is not None:
        return jax.jit(jax.vmap(marginals, (None, 0))), (work.graph(), jnp.asarray(work.alphas))
    return jax.jit(marginals), (work.graph(),)


def check_agreement(work: Workload, pgmax_marginals, quimb: Quimb) -> None:
    """Each peer must give alphamp's marginals. quimb damps probabilities, so it runs undamped."""
    for peer, damping in (("PGMax", 0.5), ("quimb", 0.0)):
        program, (graph, *mapped) = alphamp_program(work, damping)
        ours = program(graph, *(mapped if work.alphas is None else [jnp.ones(work.members)]))
        if peer == "PGMax":
            theirs = pgmax_marginals
        else:
            quimb.run(STEPS)
            theirs, ours = quimb.marginals(), ours if work.members == 1 else ours[0]
            if np.isnan(theirs).any():  # it divides by hard zeros; its time still counts
                continue
        np.testing.assert_allclose(ours, theirs, atol=2e-3, err_msg=f"{peer} disagrees")


def measure(work: Workload) -> dict[str, float]:
    program, arguments = alphamp_program(work)
    first_call = seconds(lambda: program(*arguments))
    pgmax = PGMax(work).runs(STEPS)
    quimb = Quimb(work)
    check_agreement(work, next(iter(pgmax.values()))(), quimb)

    together = min(work.members, 8)
    calls = [("alphamp", 1, lambda: program(*arguments))]
    calls += [("pgmax", 1, run) for run in pgmax.values()]
    for copies, threads in {(1, False), (together, False), (together, True)}:
        run = functools.partial(Quimb(work, copies, threads).run, STEPS)
        calls.append(("quimb", work.members / copies, run))
    times = {"first_call": first_call}
    # In turns, so that a slow spell of the machine does not fall on one library alone.
    for name, repeats, call in calls * ROUNDS:
        times[name] = min(times.get(name, math.inf), repeats * best_seconds(call))
    return times


def report(workloads: dict[str, Callable[[], Workload]]) -> None:
    print(
        "| workload | alphamp, ms | ns a message | PGMax, ms | quimb, ms "
        "| speed-up | first call, s |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, build in workloads.items():
        work = build()
        times = measure(work)
        ratios.append(min(times["pgmax"], times["quimb"]) / times["alphamp"])
        print(
            f"| {name} | {times['alphamp'] * 1e3:.3g} "
            f"| {times['alphamp'] * 1e9 / STEPS / work.messages:.3g} "
            f"| {times['pgmax'] * 1e3:.3g} | {times['quimb'] * 1e3:.3g} "
            f"| {ratios[-1]:.1f}x | {times['first_call']:.1f} |",
            flush=True,
        )
    print(f"| geometric mean | | | | | {statistics.geometric_mean(ratios):.1f}x | |")
