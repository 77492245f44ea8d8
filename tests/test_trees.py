"""The two passes on chains and forests."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import alphamp as amp
from alphamp.discrete.trees import chains
from tests import models
from tests.oracles import Model, assert_agrees, enumerate_exactly, joint_scores, pass_messages

LONG = 20_011  # long enough to be cut into segments, and a prime, so that the last is short


def path(length, states, **options):
    return models.pairwise(amp.grid_edges((length,)), states, **options)


def odd_chain(seed=0):
    """Backward scopes in any order, mixed state counts, hard zeros, and small factors on top."""
    rng = np.random.default_rng(seed)
    scopes = [(), (0,), (3,), (3,), (3, 2), (1, 0), (4, 3), (2, 1)]
    return models.with_zeros(models.from_scopes(scopes, [2, 4, 1, 3, 4], rng, 2.0), 0.25, seed)


def fork():
    scopes = [(1, 0, 2), (3, 4, 2)]
    return models.from_scopes(scopes, [2, 3, 3, 3, 2], np.random.default_rng(0))


def by_recursion(model, reduce=logsumexp):
    """Log beliefs and their total in float64, for pairs (parent, child) with children 1, 2, .."""
    edges, tables = model.groups["pair"]
    tables = np.broadcast_to(tables, (len(edges), *tables.shape[-2:]))
    reduce = np.logaddexp.reduce if reduce is logsumexp else reduce
    beliefs, upward = model.unary.astype(float), {}
    for (parent, child), table in zip(edges[::-1], tables[::-1], strict=True):
        upward[child] = reduce(table + beliefs[child], axis=1)
        beliefs[parent] += upward[child]
    for (parent, child), table in zip(edges, tables, strict=True):
        cavity = beliefs[parent] - np.where(upward[child] > -np.inf, upward[child], 0)
        beliefs[child] += reduce(table + cavity[:, None], axis=0)
    return beliefs, reduce(beliefs[0])


def assert_exact(beliefs, model, atol=2e-5):
    expected, log_z = by_recursion(model)
    np.testing.assert_allclose(beliefs.marginals, softmax(expected, axis=1), atol=atol)
    np.testing.assert_allclose(beliefs.log_z, log_z, rtol=5e-7, atol=5 * atol)
    assert beliefs.is_exact and beliefs.steps == 1


def member(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def test_chains_are_recognised_however_they_are_spelt():
    def is_chain(edges):
        return chains.is_chain(models.pairwise(edges).graph().structure)

    assert is_chain([[0, 1]]) and is_chain([[2, 3], [0, 1], [1, 2]]) and is_chain([[1, 0], [2, 1]])
    assert chains.is_chain(odd_chain().graph().structure)
    for edges in ([[0, 1], [2, 1]], [[0, 1], [0, 2]], [[0, 1], [2, 3]], [[1, 2], [1, 2]]):
        assert not is_chain(edges)


@pytest.mark.parametrize("seed", range(3))
def test_an_odd_chain_equals_enumeration(seed):
    model = odd_chain(seed)
    graph, scores = model.graph(), joint_scores(model)
    beliefs = amp.infer(graph, temperature=0.7)
    assert_agrees(beliefs, enumerate_exactly(model, 0.7))
    assert scores[tuple(chains.best_assignment(graph))] == scores.max()
    found = chains.max_marginals(graph)
    for i, count in enumerate(model.states):
        expected = np.moveaxis(scores, i, 0).reshape(count, -1).max(axis=1)
        np.testing.assert_allclose(found[i, :count], expected, atol=1e-5)
        assert np.isneginf(found[i, count:]).all()

    samples = np.asarray(chains.sample(graph, jax.random.key(seed), 50_000))
    counts = np.zeros(scores.shape)
    np.add.at(counts, tuple(samples.T), 1)
    np.testing.assert_allclose(counts / len(samples), softmax(scores), atol=0.01)
    assert not counts[np.isneginf(scores)].any()


def test_the_messages_are_a_fixed_point_of_the_engine():
    model = odd_chain()
    again = amp.infer(model.graph(), solver=amp.Unroll(1, 0.0), init=amp.infer(model.graph()))
    assert_agrees(again, enumerate_exactly(model))


def test_ties_never_give_a_forbidden_assignment():
    differ = amp.Table(amp.grid_edges((6,)), np.where(np.eye(2), -np.inf, 0))
    graph = amp.FactorGraph(states=np.full((2, 3), 2), factors={"differ": differ})
    evidence = np.full((3, 6), -1)
    evidence[1, 5], evidence[2, 5] = 0, 1
    found = jax.vmap(lambda e: chains.best_assignment(graph.observe(e)))(evidence.reshape(3, 2, 3))
    assert found.dtype == jnp.int32 and (np.diff(found.reshape(3, 6)) != 0).all()
    assert found[1:, 1, 2].tolist() == [0, 1]


@pytest.mark.parametrize(("scale", "shared"), [(2.0, True), (100.0, False)])
def test_a_long_chain_keeps_its_digits(scale, shared):
    model = path(LONG, 3, scale=scale, shared=shared)
    model = model if shared else models.with_zeros(model)
    model.unary *= scale
    assert_exact(amp.infer(model.graph()), model, atol=2e-5 if shared else 2e-4)
    if not shared:
        expected, best = by_recursion(model, np.max)
        graph = model.graph()
        np.testing.assert_allclose(chains.max_marginals(graph), expected, rtol=1e-6)
        states = np.asarray(chains.best_assignment(graph))
        steps, tables = np.arange(LONG), model.groups["pair"][1]
        score = model.unary[steps, states].sum() + tables[steps[:-1], states[:-1], states[1:]].sum()
        assert score == pytest.approx(best, abs=1e-2)


def test_the_gradient_of_long_chains_counts_every_link():
    model = path(LONG, 3, shared=True)
    graph, unaries = model.graph(), np.stack([model.unary, -model.unary])

    def total(table):
        def one(unary):
            return amp.infer(graph.replace(unary=unary, factors={"pair": table}))

        beliefs = jax.vmap(one)(unaries)
        return beliefs.log_z @ jnp.array([1.0, 2.0]), beliefs.factor_marginals["pair"]

    gradient, pairs = jax.jit(jax.grad(total, has_aux=True))(graph.tables[0])
    expected = np.einsum("b,btxy->xy", [1, 2], np.asarray(pairs, float))
    np.testing.assert_allclose(gradient, expected, rtol=5e-6)


def test_a_batch_of_left_to_right_models_survives_underflow():
    # The late evidence is for a state that the early evidence has put 1,000 nats down.
    model = path(30, 12, shared=True)
    graph, (_, dense) = model.graph(), model.groups["pair"]
    unaries = np.random.default_rng(0).normal(size=(12, 30, 12))
    unaries[0, :10, 0], unaries[0, 10:, 0] = -100, 55
    solve = jax.jit(
        jax.vmap(lambda u, t: amp.infer(graph.replace(unary=u, factors={"pair": t})), (0, None))
    )
    banded = np.eye(12) + np.eye(12, k=1)
    with_zeros = [np.where(allowed, dense, -np.inf) for allowed in (banded, 1 - banded)]
    for table in (*with_zeros, 30 * banded):  # the last is as wide as probabilities may be
        beliefs = solve(unaries, table)
        for b in (0, 11):
            own = Model(unaries[b], model.states, model.with_table("pair", table).groups)
            assert_exact(member(beliefs, b), own, atol=1e-4)


@pytest.mark.parametrize("edges", [[[0, 1], [1, 2]], [[0, 1], [0, 2]]], ids=["chain", "tree"])
def test_failures_are_reported_member_by_member_with_zero_gradient(edges):
    model = models.pairwise(edges)
    graph = model.graph()
    unary, table = (np.stack([x] * 6) for x in (model.unary, model.groups["pair"][1]))
    unary[1, 2] = -np.inf
    unary[2, 0, 0] = table[2, 0, 1] = -np.inf
    unary[3, 1, 0], table[4, 1, 0, 0] = np.nan, np.inf

    def score(unary, table, temperature):
        own = graph.replace(unary=unary, factors={"pair": table})
        beliefs = amp.infer(own, temperature=temperature, throw=False)
        return beliefs.log_z + beliefs.marginals[0, 0], beliefs

    run = jax.jit(jax.vmap(jax.grad(score, (0, 1, 2), has_aux=True)))
    gradients, beliefs = run(unary, table, np.array([1, 1, 1, 1, 1, -1.0]))
    impossible, invalid = amp.Status.IMPOSSIBLE_EVIDENCE, amp.Status.INVALID_INPUT
    assert beliefs.status.tolist() == [amp.Status.OK, *[impossible] * 2, *[invalid] * 3]
    assert np.isneginf(beliefs.log_z[1:3]).all() and not beliefs.marginals[1:].any()
    assert_exact(member(beliefs, 0), model)
    for gradient in gradients:
        assert np.isfinite(gradient[0]).all() and gradient[0].any() and not gradient[1:].any()


@pytest.mark.parametrize(
    "model",
    [path(4, 3, shared=True), odd_chain(), models.with_zeros(fork(), 0.2)],
    ids=["chain", "odd chain", "forest"],
)
def test_first_and_second_derivatives_equal_differences_of_enumeration(model):
    rng, graph = np.random.default_rng(0), model.graph()
    names, start = list(model.groups), [model.unary, *(t for _, t in model.groups.values())]
    moves = [rng.normal(size=x.shape) for x in start]
    probe = np.where(np.isnan(model.unary), 0, rng.normal(size=model.unary.shape))

    def moved(s):
        unary, *tables = (x + s * move for x, move in zip(start, moves, strict=True))
        return unary, dict(zip(names, tables, strict=True))

    def exact(s):
        unary, tables = moved(s)
        groups = {name: (model.groups[name][0], table) for name, table in tables.items()}
        answer = enumerate_exactly(Model(unary, model.states, groups), 1.5 + s)
        return answer.log_z + (probe * answer.marginals).sum()

    def ours(s):
        unary, tables = moved(s)
        with_moves = jax.tree.unflatten(jax.tree.structure(graph), [unary, *tables.values()])
        beliefs = amp.infer(with_moves, temperature=1.5 + s, throw=False)
        return beliefs.log_z + (probe * beliefs.marginals).sum()

    slope, curvature = jax.jit(lambda s: jax.jvp(jax.grad(ours), (s,), (1.0,)))(0.0)
    low, middle, high = map(exact, (-1e-4, 0, 1e-4))
    assert slope == pytest.approx((high - low) / 2e-4, abs=1e-4)
    assert curvature == pytest.approx((high - 2 * middle + low) / 1e-8, abs=5e-4)


def test_deep_bushy_and_star_shaped_trees_are_exact_in_one_step():
    rng, children = np.random.default_rng(0), np.arange(1, 4001)
    deep = rng.integers(np.maximum(children - 3, 0), children)
    for parents in (deep, rng.integers(children)):
        model = models.with_zeros(models.pairwise(np.stack([parents, children], 1), 3, scale=100))
        beliefs = amp.infer(model.graph(), np.ones(()), solver=amp.Converge(max_steps=1))
        assert_exact(beliefs, model, atol=2e-4)

    # Half of the leaves pull each way, so the hub's belief is a small difference of large sums.
    star = models.pairwise(np.stack([0 * children, children], 1), shared=True)
    star = star.with_table("pair", np.eye(2))
    star.unary[1:] = np.repeat([[0.3, 0], [0, 0.3]], 2000, axis=0)
    assert_exact(amp.infer(star.graph()), star, atol=1e-4)


def test_a_traced_alpha_of_one_starts_at_the_answer():
    model = models.pairwise([[0, 1], [0, 2], *([k, k + 1] for k in range(2, 12))])
    beliefs = amp.sweep(model.graph(), [1.0, 0.5])
    assert beliefs.steps[0] == 0 and beliefs.is_exact.tolist() == [True, False]
    assert_agrees(member(beliefs, 0), enumerate_exactly(model))
    assert_agrees(member(beliefs, 1), pass_messages(model, 0.5, 100))


def test_a_ragged_stack_of_forests_is_exact():
    members = [path(2, 2), path(7, 3, scale=100), models.with_zeros(models.forest(1, 6, 3), 0.2)]
    beliefs = jax.vmap(amp.infer)(amp.stack([model.graph() for model in members]))
    assert beliefs.is_exact.all() and (beliefs.steps == 1).all()
    for b, model in enumerate(members):
        answer = enumerate_exactly(model)
        real = (b, *map(slice, answer.marginals.shape))
        np.testing.assert_allclose(beliefs.marginals[real], answer.marginals, atol=3e-5)
        np.testing.assert_allclose(beliefs.log_z[b], answer.log_z, rtol=1e-5)


def test_stacks_of_any_depth_have_one_shape():
    rng, shapes = np.random.default_rng(0), set()
    for reach in (1, 2, 5, 60):
        graphs = []
        for size in rng.integers(40, 64, 4):
            children = np.arange(1, size)
            parents = rng.integers(np.maximum(children - reach, 0), children)
            graphs.append(models.pairwise(np.stack([parents, children], 1)).graph())
        stack = amp.stack(graphs)
        shapes.add((jax.tree.structure(stack), *(x.shape for x in jax.tree.leaves(stack))))
    assert len(shapes) == 1
