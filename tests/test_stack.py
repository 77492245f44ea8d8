import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import enumerate_exactly, fixed_point, pass_messages


def unlike_models():
    return [
        models.mixed(),
        models.with_zeros(models.grid((2, 2), 3)),
        models.grid((2, 3), 2, shared=True),
        models.forest(1),
    ]


def assert_member(beliefs, b, answer, atol=3e-5):
    variables, width = answer.marginals.shape
    found = np.asarray(beliefs.marginals[b])
    padding = [(0, found.shape[0] - variables), (0, found.shape[1] - width)]
    np.testing.assert_allclose(found, np.pad(answer.marginals, padding), atol=atol)
    np.testing.assert_allclose(beliefs.log_z[b], answer.log_z, atol=5 * atol)
    assert not found[variables:].any()


def test_each_member_equals_its_own_run():
    members = unlike_models()
    stack = amp.stack(model.graph() for model in members)
    assert list(stack.factors) == ["arity0", "arity1", "arity2", "arity3"]
    assert stack.mask.sum(1).tolist() == [7, 4, 6, 7]
    converged = jax.vmap(amp.infer)(stack)
    unrolled = amp.infer(stack, 0.6, temperature=1.5, solver=amp.Unroll(3))
    assert converged.is_exact.tolist() == [False, False, False, True]
    for b, model in enumerate(members):
        assert_member(converged, b, fixed_point(model))
        assert_member(unrolled, b, pass_messages(model, 0.6, 3, temperature=1.5))
    assert not amp.infer(stack, init=converged).steps.any()


def test_named_groups_keep_their_factors_and_alphas():
    members = [models.grid((2, 2), 3), models.grid((2, 3), 2)]
    stack = amp.stack([model.graph() for model in members])
    mask = stack.factors["pair"].mask
    alpha = np.where(mask, np.linspace(-0.5, 2, mask.shape[1]), 0)
    beliefs = amp.infer(stack, {"pair": alpha})
    pairs = beliefs.factor_marginals["pair"]
    np.testing.assert_allclose(pairs.sum((2, 3)), mask, atol=1e-6)
    for b, model in enumerate(members):
        answer, k = fixed_point(model, {"pair": alpha[b]}), model.states[0]
        assert_member(beliefs, b, answer)
        np.testing.assert_allclose(
            pairs[b, 3, :k, :k], answer.factor_marginals["pair", 3], atol=3e-5
        )


def test_padding_neither_leaks_nor_gets_a_gradient():
    members = [models.grid((2,), 2), models.grid((3,), 3)]
    stack = amp.stack([model.graph() for model in members])
    group = stack.factors["pair"]
    real = np.arange(3) < np.asarray(stack.states)[..., None]
    real_pairs = np.zeros(group.log_table.shape, bool)
    real_pairs[0, :1, :2, :2] = real_pairs[1, :2] = True

    def score(unary, table):
        beliefs = amp.infer(stack.replace(unary=unary, factors={"pair": table}))
        return beliefs.log_z.sum() + (beliefs.marginals**2).sum(), beliefs

    poisoned = (
        jnp.where(real, stack.unary, jnp.nan),
        jnp.where(real_pairs, group.log_table, jnp.nan),
    )
    gradients, beliefs = jax.grad(score, (0, 1), has_aux=True)(*poisoned)
    for b, model in enumerate(members):
        assert_member(beliefs, b, enumerate_exactly(model))
    for gradient, mask in zip(gradients, (real, real_pairs), strict=True):
        assert not gradient[~mask].any() and (np.abs(gradient[mask]) > 0).all()

    def alone(graph):
        beliefs = amp.infer(graph)
        return beliefs.log_z + (beliefs.marginals**2).sum()

    expected = jax.grad(alone)(members[1].graph()).unary
    np.testing.assert_allclose(gradients[0][1, :3], expected, atol=2e-5)


def test_sweeps_evidence_rows_and_stacks_nest():
    members = [models.grid((2, 2)), models.grid((2, 3), seed=1)]
    stack, alphas = amp.stack([model.graph() for model in members]), [0.0, 1.5]
    rows = np.full((3, 16), -1)
    rows[1, 0], rows[2, 3] = 1, 0

    def solve(member, row, alpha):
        return amp.infer(member.observe(row), alpha)

    for axes in ((0, None, None), (None, 0, None), (None, None, 0)):
        solve = jax.vmap(solve, axes)
    beliefs = solve(stack, rows, jnp.array(alphas))
    for a, r, b in np.ndindex(2, 3, 2):
        model = [models.grid((2, 2)), models.grid((2, 3), seed=1)][b]
        for variable in np.flatnonzero(rows[r] >= 0):
            model.unary[variable, 1 - rows[r, variable]] = -np.inf
        assert_member(
            jax.tree.map(lambda x, i=(a, r): x[i], beliefs), b, fixed_point(model, alphas[a])
        )


def test_a_stream_of_random_batches_has_few_shapes():
    rng, shapes = np.random.default_rng(0), set()
    for _ in range(40):
        sizes = zip(rng.integers(4, 15, (8, 2)), rng.integers(2, 7, 8), strict=True)
        stack = amp.stack([models.grid(shape, states).graph() for shape, states in sizes])
        shapes.add((jax.tree.structure(stack), *(x.shape for x in jax.tree.leaves(stack))))
    assert len(shapes) <= 6


def test_a_stack_built_inside_a_loss_passes_gradients_to_its_graphs():
    graphs = [models.grid((2,)).graph(), models.grid((3,)).graph()]
    gradients = jax.grad(lambda gs: amp.infer(amp.stack(gs)).log_z.sum())(graphs)
    for gradient, model in zip(gradients, (models.grid((2,)), models.grid((3,))), strict=True):
        np.testing.assert_allclose(gradient.unary, enumerate_exactly(model).marginals, atol=1e-5)


def test_log_potential_of_a_stack_ignores_padding():
    graphs = [model.graph() for model in unlike_models()]
    stack = amp.stack(graphs)
    labels = np.where(stack.mask, stack.states - 1, -1)
    expected = [graph.log_potential(graph.states - 1) for graph in graphs]
    np.testing.assert_allclose(stack.log_potential(labels), expected, atol=1e-5)


def test_a_failing_member_is_named():
    good = models.grid((2,)).graph()
    stack = amp.stack([good, good.observe({0: 0}).observe({0: 1})])
    with pytest.raises(amp.InferenceError, match="member 1: impossible evidence"):
        amp.infer(stack)


def test_bad_stacks_are_refused():
    wide = amp.FactorGraph(states=[2] * 8, factors={"f": amp.Table([range(8)], np.zeros([2] * 8))})
    with pytest.raises(ValueError, match="GiB, over max_bytes"):
        amp.stack([wide, amp.FactorGraph(states=[300])])
    with pytest.raises(TypeError, match="one or more"):
        amp.stack([])
    stack = amp.stack([wide])
    with pytest.raises(TypeError, match="as an array"):
        stack.observe({0: 1})
    with pytest.raises(ValueError, match="group 'f'"):
        stack.replace(factors={"f": np.zeros(2)})
