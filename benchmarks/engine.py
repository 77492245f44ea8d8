"""Message passing beside PGMax and quimb: twenty parallel steps, and the time to a fixed point."""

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
TOLERANCE = 1e-5
DAMPINGS = (0.5, 0.25, 0.0)

Timed = tuple[str, float, Callable]  # a column, the share of the work that a call does, the call


def alphamp_program(work: Workload, solver=None) -> tuple[Callable, tuple]:
    """What a user would write, and its arguments. No parameter is a compile-time constant."""

    def marginals(graph, alpha=1.0):
        return amp.infer(graph, alpha, solver=solver or amp.Unroll(STEPS)).marginals

    def over_unaries(graph, batch):
        return jax.vmap(lambda unary: marginals(graph.replace(unary=unary)))(batch)

    if work.batch is not None:
        return jax.jit(over_unaries), (work.graph(), jnp.asarray(work.batch))
    if work.alphas is not None:
        return jax.jit(jax.vmap(marginals, (None, 0))), (work.graph(), jnp.asarray(work.alphas))
    return jax.jit(marginals), (work.graph(),)


def _as_bp(work: Workload, program: Callable, arguments: tuple) -> jax.Array:
    """The marginals for what the peers solve: in a sweep, alpha = 1 for every member."""
    return program(*(arguments if work.alphas is None else (arguments[0], jnp.ones(work.members))))


def _check(peer: str, ours, theirs) -> None:
    np.testing.assert_allclose(ours, theirs, atol=2e-3, err_msg=f"{peer} disagrees")


def _quimb_calls(work: Workload, steps: int) -> list[Timed]:
    together = min(work.members, 8)
    return [
        ("quimb", copies / work.members, functools.partial(Quimb(work, copies, threads).run, steps))
        for copies, threads in {(1, False), (together, False), (together, True)}
    ]


def _race(calls: list[Timed]) -> dict[str, float]:
    times = {}
    # In turns, so that a slow spell of the machine does not fall on one library alone.
    for name, share, call in calls * ROUNDS:
        times[name] = min(times.get(name, math.inf), best_seconds(call) / share)
    return times


def measure_steps(work: Workload) -> dict[str, float]:
    program, arguments = alphamp_program(work)
    first_call = seconds(lambda: program(*arguments))
    pgmax, quimb = PGMax(work).runs(STEPS), Quimb(work)
    _check("PGMax", _as_bp(work, program, arguments), next(iter(pgmax.values()))())
    # quimb damps probabilities, so it runs undamped.
    undamped = _as_bp(work, *alphamp_program(work, amp.Unroll(STEPS, 0.0)))
    quimb.run(STEPS)
    if not np.isnan(theirs := quimb.marginals()).any():  # it divides by hard zeros
        _check("quimb", undamped if work.members == 1 else undamped[0], theirs)
    calls = [("alphamp", 1, lambda: program(*arguments)), *_quimb_calls(work, STEPS)]
    calls += [("pgmax", 1, run) for run in pgmax.values()]
    return _race(calls) | {"first_call": first_call}


def measure_convergence(work: Workload) -> dict[str, float]:
    """The peers are told their best damping and how many steps it takes, and test nothing."""
    program, arguments = alphamp_program(work, amp.Converge())
    first_call = seconds(lambda: program(*arguments))
    pgmax = PGMax(work)
    steps = {damping: pgmax.steps_to(TOLERANCE, damping) for damping in DAMPINGS}
    best = min(steps, key=steps.get)
    calls = [("alphamp", 1, lambda: program(*arguments))]
    for name, damping in (("pgmax", best), ("default", 0.5)):
        if steps[damping] < math.inf:
            runs = pgmax.runs(steps[damping], damping)
            _check("PGMax", _as_bp(work, program, arguments), next(iter(runs.values()))())
            calls += [(name, 1, run) for run in runs.values()]
    if steps[best] < math.inf:
        calls += _quimb_calls(work, steps[best])
    unsolved = dict.fromkeys(("pgmax", "default", "quimb"), math.nan)
    times = unsolved | _race(calls)
    times["pgmax"] = np.fmin(times["pgmax"], times["default"])
    return times | {"first_call": first_call, "steps": steps[best]}


def _report(workloads: dict, measure: Callable, columns: dict[str, Callable]) -> None:
    print(f"| workload | alphamp, ms | PGMax, ms | quimb, ms | speed-up | {' | '.join(columns)} |")
    print("|---|" + "--:|" * (4 + len(columns)))
    ratios = []
    for name, build in workloads.items():
        times = measure(work := build())
        ratios.append(min(times["pgmax"], times["quimb"]) / times["alphamp"])
        cells = [f"{times[own] * 1e3:.3g}" for own in ("alphamp", "pgmax", "quimb")]
        cells += [f"{ratios[-1]:.1f}x", *(cell(work, times) for cell in columns.values())]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    mean = statistics.geometric_mean([r for r in ratios if not math.isnan(r)] or [math.nan])
    print(f"| geometric mean | | | | {mean:.1f}x |" + " |" * len(columns))


_FIRST_CALL = {"first call, s": lambda _, times: f"{times['first_call']:.1f}"}


def report(workloads: dict[str, Callable[[], Workload]]) -> None:
    def each_message(work, times):
        return f"{times['alphamp'] * 1e9 / STEPS / work.messages:.3g}"

    _report(workloads, measure_steps, {"ns a message": each_message} | _FIRST_CALL)


def report_convergence(workloads: dict[str, Callable[[], Workload]]) -> None:
    columns = {
        "peers' steps": lambda _, times: str(times["steps"]),
        "over PGMax's default": lambda _, times: f"{times['default'] / times['alphamp']:.1f}x",
    }
    _report(workloads, measure_convergence, columns | _FIRST_CALL)
