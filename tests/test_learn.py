from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, logsumexp

import alphamp as amp
from alphamp import learn
from tests import models
from tests.oracles import enumerate_exactly, fixed_point, joint_scores

KEY = jax.random.key(0)


def test_the_losses_equal_their_definitions_on_a_tree():
    model = models.grid((4,), 3, scale=1)
    graph, logs = model.graph(), log_softmax(joint_scores(model) / 2)
    labels, partial = np.array([2, 0, 1, 1]), np.array([2, -1, -1, 1])
    found = learn.surrogate_nll(graph, labels, temperature=2.0)
    np.testing.assert_allclose(found, -logs[2, 0, 1, 1], atol=1e-5)
    found = learn.partial_nll(graph, partial, temperature=2.0)
    np.testing.assert_allclose(found, -logsumexp(logs[2, :, :, 1]), atol=1e-5)

    beliefs, truth = amp.infer(graph, temperature=2.0), enumerate_exactly(model, 2).marginals
    found = learn.marginal_cross_entropy(beliefs, partial)
    np.testing.assert_allclose(found, -np.log(truth[0, 2] * truth[3, 1]), atol=1e-5)
    found = learn.marginal_cross_entropy(beliefs, truth)
    np.testing.assert_allclose(found, -(truth * np.log(truth)).sum(), atol=1e-5)
    with pytest.raises(ValueError, match="targets must be"):
        learn.marginal_cross_entropy(beliefs, np.zeros(4))


def test_a_small_loss_on_a_large_graph_keeps_its_digits():
    count, margin = 20_000, 10.0
    pair = amp.Table(np.arange(count).reshape(-1, 2), np.full((2, 2), 3.0))
    graph = amp.FactorGraph(np.tile([5000.0, 5000 - margin], (count, 1)), factors={"pair": pair})
    found = learn.surrogate_nll(graph, np.zeros(count, int))
    np.testing.assert_allclose(found, count * np.log1p(np.exp(-margin)), rtol=5e-3)


def test_a_confidently_wrong_marginal_has_a_finite_loss_and_a_slope():
    graph = amp.FactorGraph(unary=[[0.0, -200.0]])
    value, slope = jax.value_and_grad(lambda g: learn.marginal_cross_entropy(amp.infer(g), [1]))(
        graph
    )
    assert value == pytest.approx(200)
    np.testing.assert_allclose(slope.unary, [[1, -1]], atol=1e-6)


def test_losses_on_a_stack_give_a_value_a_member_and_skip_failures():
    members = [models.grid((2,), 3), models.grid((3,), 2)]
    graphs = [model.graph() for model in members]
    stack = amp.stack([*graphs, graphs[0].observe({0: 0}).observe({0: 1})])
    labels = np.where(stack.mask, 1, -1)
    expected = [-log_softmax(joint_scores(m))[(1,) * len(m.states)] for m in members] + [0]
    for loss in (learn.surrogate_nll, learn.partial_nll):
        np.testing.assert_allclose(loss(stack, labels, throw=False), expected, atol=1e-5)
    expected = [-np.log(enumerate_exactly(m).marginals[:, 1]).sum() for m in members] + [0]
    found = learn.marginal_cross_entropy(amp.infer(stack, throw=False), labels)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("low", "high"), [(0, 4), (0.5, np.inf), (-np.inf, 2), (-np.inf, np.inf)])
def test_bounded_starts_at_its_value_and_stays_in_range(low, high):
    bounded = learn.Bounded([0.6, 1.9], low, high)
    np.testing.assert_allclose(bounded.value, [0.6, 1.9], atol=1e-6)
    extremes = bounded.shifted(jnp.array([-1e4, 1e4]))
    assert ((low <= extremes) & (extremes <= high)).all()


def test_bounded_refuses_a_start_on_its_edge():
    with pytest.raises(ValueError, match="strictly between"):
        learn.Bounded(0.0, 0, 1)


def test_maximum_likelihood_recovers_a_chain_with_a_hidden_variable():
    # Weighting every visible pattern by its true probability stands in for infinite data.
    truth = replace(models.grid((3,), 2, shared=True, scale=1.5), unary=np.zeros((3, 2)))
    visible = np.exp(logsumexp(log_softmax(joint_scores(truth)), axis=1)).ravel()
    rows = np.array([[a, -1, c] for a in range(2) for c in range(2)])
    pair = amp.Table(amp.grid_edges((3,)), [[0.3, 0.0], [0.1, 0.2]])
    crf = learn.CRF(amp.FactorGraph(states=[2] * 3, factors={"pair": pair}))

    def loss(crf, data):
        return jax.vmap(lambda row: crf.partial_nll(np.zeros((3, 2)), row))(data[0]) @ data[1]

    fitted = learn.fit(crf, loss, (rows, visible), steps=400, optimizer=optax.adam(0.1))
    assert fitted.losses[-1] == pytest.approx(-visible @ np.log(visible), abs=2e-3)
    assert fitted.losses[0] > fitted.losses[-1] + 0.05


def test_alpha_is_learned_within_its_range_and_survives_saving(tmp_path, log_form):
    model = models.grid((2, 2), scale=1)
    target = fixed_point(model, 1.7).marginals
    graph = amp.FactorGraph(states=model.states, factors=model.graph().factors)
    crf = learn.CRF(graph, {"pair": learn.Bounded(1.0, 0, 4)})
    only_alpha = eqx.tree_at(
        lambda c: c.alpha["pair"].unconstrained, jax.tree.map(lambda _: False, crf), True
    )

    def loss(crf, _):
        return 100 * learn.marginal_cross_entropy(crf(model.unary), target)

    fitted, _ = learn.fit(crf, loss, steps=200, optimizer=optax.adam(0.05), trainable=only_alpha)
    assert fitted.alpha["pair"].value == pytest.approx(1.7, abs=0.02)
    eqx.tree_serialise_leaves(tmp_path / "crf.eqx", fitted)
    assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "crf.eqx", crf), fitted)


def test_a_layer_applies_its_shared_table_to_other_graphs():
    own, other = (models.grid((n,), 3, shared=True, seed=n) for n in (2, 4))
    crf = learn.CRF(amp.FactorGraph(states=own.states, factors=own.graph().factors))
    truth = enumerate_exactly(other.with_table("pair", own.groups["pair"][1]))
    stack, bare = (
        amp.stack([own.graph(), other.graph()]),
        other.graph().replace(unary=0 * other.unary),
    )
    np.testing.assert_allclose(crf(other.unary, bare).log_z, truth.log_z, atol=1e-5)
    np.testing.assert_allclose(crf(0 * stack.unary, stack).log_z[1], truth.log_z, atol=1e-5)
    assert crf(other.unary, bare.observe({0: 1})).marginals[0, 1] == 1
    with pytest.raises(ValueError, match="no group 'pair'"):
        crf(other.unary, amp.FactorGraph(states=other.states))
    by_factor = amp.FactorGraph(states=[3] * 4, factors=models.grid((4,), 3).graph().factors)
    with pytest.raises(ValueError, match="a table a factor"):
        learn.CRF(by_factor)(other.unary, bare)


def test_a_plain_optax_loop_sees_only_trainable_arrays():
    graph = models.grid((2, 2)).graph()
    fixed = learn.CRF(graph, 0.5, temperature=2.0, solver=amp.Converge(1e-4, 100))
    assert len(jax.tree.leaves(fixed)) == 2
    crf = learn.CRF(graph, learn.AlphaNetwork(key=KEY), solver=amp.Unroll(3))
    slopes = jax.grad(lambda c: learn.marginal_cross_entropy(c(graph.unary), [0, 1, 1, 0]))(crf)
    assert slopes.alpha.mlp.layers[-1].weight.any() and slopes.graph.unary.any()


def test_labels_for_a_swept_stack_and_traced_labels_out_of_range():
    model = models.grid((2,), 3)
    swept = amp.sweep(amp.stack([model.graph()] * 2), [0.5, 1.0, 2.0])
    labels = np.ones((2, 16), int)
    found = learn.marginal_cross_entropy(swept, labels)
    np.testing.assert_allclose(
        found[1], -np.log(enumerate_exactly(model).marginals[:, 1]).sum(), 1e-5
    )
    labels[1, 0] = 3
    found = jax.jit(learn.marginal_cross_entropy)(swept, labels)
    assert np.isfinite(found[:, 0]).all() and (found[:, 1] == np.inf).all()


def test_the_alpha_network_ignores_numbering_and_padding():
    network = learn.AlphaNetwork(key=KEY, start=1.5)
    model = models.with_zeros(models.mixed(), 0.1)
    np.testing.assert_allclose(network(model.graph())["of2"], 1.5, atol=1e-6)
    network = jax.tree.map(lambda x: x + 0.01 if eqx.is_array(x) else x, network)
    alphas = network(model.graph())
    assert np.ptp(alphas["of2"]) > 1e-3

    scopes, table = model.groups["of2"]
    mirrored = replace(
        model, groups=model.groups | {"of2": (scopes[:, ::-1], table.swapaxes(1, 2))}
    )
    np.testing.assert_allclose(network(mirrored.graph())["of2"], alphas["of2"], atol=1e-5)
    stacked = network(amp.stack([model.graph(), models.forest(0, most_states=6).graph()]))
    np.testing.assert_allclose(stacked["of3"][0, :2], alphas["of3"], atol=1e-5)
    slopes = eqx.filter_grad(lambda n, g: n(g)["of2"].sum())(network, model.graph())
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slopes))


def test_fit_runs_line_searches_and_full_minibatches():
    x = np.arange(10, dtype=np.float32)

    def loss(w, batch):
        return jnp.mean((w[0] * batch + w[1] - (2 * batch - 1)) ** 2)

    fitted = learn.fit(jnp.zeros(2), loss, x, steps=15, optimizer=optax.lbfgs())
    np.testing.assert_allclose(fitted.model, [2, -1], atol=1e-3)
    # With this loss, plain descent counts how often each row was drawn.
    counts = learn.fit(
        jnp.zeros(10),
        lambda w, i: -w[i].sum(),
        np.arange(10),
        steps=5,
        batch_size=4,
        optimizer=optax.sgd(1.0),
    )
    np.testing.assert_array_equal(counts.model, 2)


def test_weight_decay_leaves_hard_zeros_alone():
    start = jnp.array([1.0, -jnp.inf])
    fitted = learn.fit(start, lambda w, _: jax.nn.logsumexp(w), steps=3, optimizer=optax.adamw(0.1))
    assert fitted.model[0] < 1 and fitted.model[1] == -np.inf


def test_a_failed_step_hands_back_the_last_good_model(log_form):
    with pytest.raises(learn.TrainingError, match="step 2") as caught:
        learn.fit(jnp.array(1.5), lambda w, _: jnp.log(w), steps=9, optimizer=optax.sgd(1.0))
    assert len(caught.value.fit.losses) == 2 and np.isfinite(caught.value.fit.model)

    def hasty(graph, _):
        return amp.infer(graph, solver=amp.Converge(max_steps=1)).log_z

    with pytest.raises(learn.TrainingError, match=r"^at step 0, message passing did not converge"):
        learn.fit(models.grid().graph(), hasty, steps=1)
