"""OR and AND factors beside PGMax's, and one wide factor."""

import jax
import numpy as np

import alphamp as amp
from benchmarks.features.peers import pgmax_gates
from benchmarks.timing import best_seconds, seconds

STEPS = 20


def report() -> None:
    rng = np.random.default_rng(0)
    print("| factors | PGMax | alphamp | ratio | largest difference |\n" + "|---" * 5 + "|")
    for kind, count, arity in [(amp.And, 50_000, 2), (amp.Or, 10_000, 10), (amp.Or, 500, 100)]:
        causes = count * arity // 3
        inputs = np.stack([rng.choice(causes, arity, replace=False) for _ in range(count)])
        output, odds = causes + np.arange(count), rng.normal(size=causes + count)
        odds[:causes] -= np.log(arity) if kind is amp.Or else 0
        unary = jax.numpy.stack([0 * odds, odds], axis=1)
        graph = amp.FactorGraph(unary, factors={"gate": kind(inputs, output)})
        ours = jax.jit(lambda g: amp.infer(g, solver=amp.Unroll(STEPS)).marginals)
        group = f"{kind.__name__.upper()}FactorGroup"
        theirs = jax.jit(*pgmax_gates(group, np.c_[inputs, output], STEPS))
        gap = np.abs(ours(graph) - theirs(unary)).max()
        peer, own = best_seconds(lambda: theirs(unary)), best_seconds(lambda: ours(graph))  # noqa: B023
        name = f"{count:,} {kind.__name__} of {arity}"
        print(
            f"| {name} | {1e3 * peer:.0f} ms | {1e3 * own:.1f} ms | {peer / own:.1f}x | {gap:.0e} |"
        )

    wide = amp.FactorGraph(states=[3] * 21, factors={"max": amp.Max([range(20)], [20])})
    for verb in (amp.infer, amp.exact):
        first, again = (seconds(lambda: verb(wide).marginals) for _ in range(2))  # noqa: B023
        ratio = verb(wide).marginals[20, :2].sum() / (2 / 3) ** 20
        times = f"{first:.2f} s, then {1e3 * again:.1f} ms"
        print(f"\nMax of 20, {verb.__name__}: {times}; {ratio:.6f} of the truth")
