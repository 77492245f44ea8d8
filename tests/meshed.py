"""Checks that need several devices, and so a process of their own.

    python -m tests.meshed                   one process with four devices
    python -m tests.meshed PORT NUMBER       one of two processes, with two devices each

Each check that passes prints its name.
"""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P

import alphamp as amp
from alphamp import learn
from tests import conftest  # noqa: F401  (its flags make compilation quicker)

rng = np.random.default_rng(0)
EDGES = amp.grid_edges((3, 4))  # 17 factors, which four devices do not divide
UNARIES = rng.normal(size=(8, 12, 2)).astype(np.float32)
TABLES = 0.5 * rng.normal(size=(17, 2, 2)).astype(np.float32)
LABELS, STEPS = rng.integers(2, size=(8, 12)), amp.Unroll(3)


def automatic():
    return jax.sharding.Mesh(np.array(jax.devices()), ("all",))


def explicit():
    return jax.make_mesh((4,), ("all",), (jax.sharding.AxisType.Explicit,))


def sharded(x, mesh):
    return jax.make_array_from_callback(x.shape, jax.NamedSharding(mesh, P("all")), x.__getitem__)


def grid(unary=UNARIES[0], tables=TABLES):
    return amp.FactorGraph(unary, factors={"pair": amp.Table(EDGES, tables)})


def assert_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def is_shared_out(x):
    return 4 * x.addressable_shards[0].data.size == x.size


def compiled_without_gathers(function, *args):
    compiled = jax.jit(function).lower(*args).compile()
    assert not re.search(r" (all-gather|all-to-all|collective-permute)", compiled.as_text())
    return compiled


def a_stack_stays_sharded_and_its_failure_raises():
    stack = amp.stack(map(grid, UNARIES))
    spread = jax.device_put(stack, jax.NamedSharding(automatic(), P("all")))
    solve = compiled_without_gathers(lambda s: amp.infer(s, solver=STEPS).marginals, spread)
    assert is_shared_out(solve(spread))
    assert_close(solve(spread)[5, :12], amp.infer(grid(UNARIES[5]), solver=STEPS).marginals)
    spoilt = np.where(np.arange(8)[:, None, None] == 5, np.nan, stack.unary)
    spread = spread.replace(unary=sharded(spoilt, automatic()))
    with pytest.raises(Exception, match="invalid input"):
        jax.block_until_ready(solve(spread))


def a_sweep_in_chunks_stays_sharded():
    alphas = np.linspace(0, 2, 12, dtype=np.float32)
    with jax.set_mesh(explicit()):
        solve = jax.jit(lambda alphas: amp.sweep(grid(), alphas, solver=STEPS, max_bytes=15_000))
        found = solve(sharded(alphas, explicit()))
    assert is_shared_out(found.marginals)
    expected = [amp.infer(grid(), alpha, solver=STEPS).log_z for alpha in alphas]
    assert_close(found.log_z, np.array(expected))


def chain_loss(transition, batch):
    def nll(unary, labels):
        return learn.surrogate_nll(amp.chain(unary, transition), labels)

    return jax.vmap(nll)(*batch).sum()


def gradients_pass_through_shard_map():
    mesh = explicit()

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("all")), out_specs=P())
    def total(transition, batch):
        return jax.lax.psum(chain_loss(transition, batch), "all")

    args = TABLES[0], (sharded(UNARIES, mesh), sharded(LABELS, mesh))
    found = compiled_without_gathers(jax.grad(total), *args)(*args)
    assert_close(found, jax.jit(jax.grad(chain_loss))(TABLES[0], (UNARIES, LABELS)))


def implicit_gradients_stay_sharded():
    def loss(unary):
        return amp.infer(grid(unary)).marginals[:, 0].var()

    def total(unaries):
        return jax.vmap(loss)(unaries).sum()

    unaries = sharded(UNARIES, explicit())
    value, slope = compiled_without_gathers(jax.value_and_grad(total), unaries)(unaries)
    assert is_shared_out(slope)
    assert_close(value, sum(map(loss, UNARIES)))
    ahead, behind = (sum(map(loss, scale * UNARIES)) for scale in (1.01, 0.99))
    assert_close(np.vdot(slope, 0.01 * UNARIES), (ahead - behind) / 2)


def exact_answers_stay_sharded():
    def log_z(unary):
        return amp.exact(grid(unary)).log_z

    unaries = sharded(UNARIES.reshape(4, 2, 12, 2), automatic())
    found = compiled_without_gathers(jax.vmap(jax.vmap(log_z)), unaries)(unaries)
    assert is_shared_out(found)
    assert_close(found, np.reshape(list(map(log_z, UNARIES)), (4, 2)))


def a_split_graph_converges_and_differentiates():
    # The zero and the widest table are each on one device, and all must act on them.
    tables = TABLES.copy()
    tables[16, 0, 0], tables[6] = -np.inf, 4 * tables[6]
    alphas = np.linspace(0.4, 1.2, 17, dtype=np.float32)

    def loss(unary, graph):
        beliefs = amp.infer(graph.replace(unary=unary), {"pair": alphas})
        return beliefs.log_z + beliefs.marginals[:, 0].var(), beliefs.steps

    graph = grid(tables=tables)
    args = graph.unary, amp.shard(graph, automatic())
    (value, steps), slope = compiled_without_gathers(jax.value_and_grad(loss, has_aux=True), *args)(
        *args
    )
    assert_close((value, steps), loss(graph.unary, graph))
    direction = 0.03 * UNARIES[1]
    ahead, behind = (loss(graph.unary + step, graph)[0] for step in (direction, -direction))
    assert_close(jnp.vdot(slope, direction), (ahead - behind) / 2)


def a_split_graph_takes_every_sort_of_group():
    factors = {
        "pair": amp.Table(EDGES, rng.normal(size=(17, 3, 3))),
        "shared": amp.Table([[0, 5, 7], [1, 2, 9]], rng.normal(size=(3, 3, 3))),
        "single": amp.Table([[1], [4]], rng.normal(size=3)),
        "parity": amp.Parity([[2, 4, 6, 8, 10], [4, 8, 10, -1, -1]]),
    }
    graph = amp.FactorGraph(rng.normal(size=(12, 3)), [2, 3] * 6, factors)
    split, state = amp.shard(graph, explicit()), np.zeros(12, int)
    assert is_shared_out(split.factors["pair"].log_table)
    found, expected = (amp.infer(g, solver=STEPS) for g in (split, graph))
    assert is_shared_out(found.messages[0])
    assert_close(*((b.marginals, b.log_z, b.factor_marginals["pair"]) for b in (found, expected)))
    assert_close(split.log_potential(state), graph.log_potential(state))
    with pytest.raises(TypeError, match="not SplitGraph"):
        amp.exact(split)
    with pytest.raises(ValueError, match="split graph can start only"):
        amp.infer(split, init=expected)
    with pytest.raises(ValueError, match="no factor on two"):
        amp.shard(amp.FactorGraph(UNARIES[0]), explicit())


def sharded_tables_split_a_graph():
    def graph(tables, weights):
        factors = {"pair": amp.Table(EDGES[:16], tables), "like": amp.Potts(EDGES[:8], weights)}
        return amp.FactorGraph(UNARIES[0], factors=factors)

    parameters = TABLES[:16], TABLES[:8, 0, 0]
    found = amp.infer(graph(*(sharded(x, automatic()) for x in parameters)), solver=STEPS)
    expected = amp.infer(graph(*parameters), solver=STEPS)
    assert is_shared_out(found.messages[0]) and is_shared_out(found.factor_marginals["pair"])
    assert_close((found.marginals, found.log_z), (expected.marginals, expected.log_z))


def training_is_data_parallel():
    data = sharded(UNARIES, automatic()), sharded(LABELS, automatic())
    found = learn.fit(TABLES[0], chain_loss, data, steps=2, optimizer=optax.sgd(0.01))
    expected, slope = TABLES[0], jax.jit(jax.grad(chain_loss))
    for _ in range(2):
        expected = expected - 0.01 * slope(expected, (UNARIES, LABELS))
    assert_close(found.model, expected)


ONE_PROCESS = (
    a_stack_stays_sharded_and_its_failure_raises,
    a_sweep_in_chunks_stays_sharded,
    gradients_pass_through_shard_map,
    implicit_gradients_stay_sharded,
    exact_answers_stay_sharded,
    a_split_graph_converges_and_differentiates,
    a_split_graph_takes_every_sort_of_group,
)
TWO_PROCESSES = (sharded_tables_split_a_graph, training_is_data_parallel)

if __name__ == "__main__":
    is_distributed = len(sys.argv) > 1
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if is_distributed else 4)
    if is_distributed:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            coordinator_address=address,
            coordinator_bind_address=address,
            num_processes=2,
            process_id=int(sys.argv[2]),
            cluster_detection_method="deactivate",
        )
    for check in TWO_PROCESSES if is_distributed else ONE_PROCESS:
        check()
        print(check.__name__, flush=True)
