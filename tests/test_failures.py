"""No wrong answer is silent."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from tests import models
from tests.oracles import central_difference, fixed_point

HASTY = amp.Converge(max_steps=2)


def test_not_converging_raises_with_a_remedy():
    graph = models.grid().graph()
    with pytest.raises(
        amp.InferenceError, match=r"after 2 steps.*not converge.*max_steps"
    ) as caught:
        amp.infer(graph, solver=HASTY)
    assert caught.value.status == amp.Status.NOT_CONVERGED
    beliefs = amp.infer(graph, solver=HASTY, throw=False)
    assert beliefs.steps == 2 and not beliefs.converged and beliefs.residual > 1e-3
    np.testing.assert_allclose(beliefs.marginals.sum(-1), 1, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["jit", "jit(grad)"])
@pytest.mark.parametrize("field", ["log_z", "marginals"])
def test_a_traced_failure_raises(transform, field, log_form):
    run = jax.jit(
        transform(lambda graph: getattr(amp.infer(graph, solver=HASTY), field).ravel()[0])
    )
    with pytest.raises(Exception, match="did not converge"):
        jax.block_until_ready(run(models.grid().graph()))


def test_invalid_traced_inputs_are_reported_member_by_member_with_zero_gradient(log_form):
    graph = models.grid().graph()
    table = graph.factors["pair"].log_table
    unaries = jnp.stack([graph.unary] * 6).at[1, 0, 0].set(jnp.nan)
    tables = jnp.stack([table] * 6).at[2, 3, 1, 0].set(jnp.nan).at[3, 0, 0, 1].set(jnp.inf)
    alphas, temperatures = jnp.ones(6).at[4].set(jnp.nan), jnp.ones(6).at[5].set(-1)

    def score(unary, table, alpha, temperature):
        model = graph.replace(unary=unary, factors={"pair": table})
        beliefs = amp.infer(model, alpha, temperature=temperature, throw=False)
        return beliefs.log_z + beliefs.marginals[0, 0], beliefs

    run = jax.jit(jax.vmap(jax.grad(score, (0, 1, 2, 3), has_aux=True)))
    gradients, beliefs = run(unaries, tables, alphas, temperatures)
    assert beliefs.status.tolist() == [amp.Status.OK] + [amp.Status.INVALID_INPUT] * 5
    np.testing.assert_allclose(beliefs.marginals[0], amp.infer(graph).marginals, atol=1e-5)
    for gradient in gradients:
        assert np.isfinite(gradient[0]).all() and gradient[0].any() and not gradient[1:].any()


def test_an_unconverged_member_adds_no_gradient():
    model = models.grid()
    graph, direction = model.graph(), np.random.default_rng(0).normal(size=model.unary.shape)

    def total(unary):
        def one(limit):
            solver = amp.Converge(max_steps=limit)
            return amp.infer(graph.replace(unary=unary), solver=solver, throw=False).marginals[0, 0]

        return jax.vmap(one)(jnp.array([2, 500])).sum()

    def alone(unary):
        return fixed_point(replace(model, unary=unary)).marginals[0, 0]

    slope = (jax.grad(total)(graph.unary) * direction).sum()
    np.testing.assert_allclose(slope, central_difference(alone, model.unary, direction), atol=2e-5)


@pytest.mark.parametrize("alpha", [0.0, -0.5])
def test_hard_zeros_at_nonpositive_alpha_are_refused_not_nan(alpha):
    equal = amp.Table([[0, 1]], [[0, -np.inf], [-np.inf, 0]])
    graph = amp.FactorGraph(states=[2, 2], factors={"equal": equal})
    with pytest.raises(amp.InferenceError, match="alpha <= 0"):
        amp.infer(graph, alpha)
    for model in (graph, graph.observe({0: 1})):
        beliefs = amp.infer(model, alpha, throw=False)
        assert beliefs.status == amp.Status.NO_SUPPORT and not np.isnan(beliefs.marginals).any()
    # Zeros that no allowed state reaches are harmless.
    assert amp.infer(graph.observe({0: 1, 1: 1}), alpha).log_z == pytest.approx(0, abs=1e-6)


def test_a_failed_backward_solve_is_reported(log_form):
    # Without a field the uniform messages are a fixed point, and below the critical temperature
    # an unstable one.
    pair = amp.Table(amp.grid_edges((5, 5)), 2 * np.eye(2))
    graph = amp.FactorGraph(unary=np.zeros((25, 2)), factors={"pair": pair})

    def slope(throw):
        return jax.jit(jax.grad(lambda g: amp.infer(g, throw=throw).marginals[12, 1]))(graph)

    assert np.isnan(slope(False).unary).any()
    with pytest.raises(Exception, match="linear solve did not converge"):
        jax.block_until_ready(slope(True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": np.nan}, "alpha must be finite"),
        ({"alpha": np.ones(12)}, "pass a dict"),
        ({"alpha": {"pairs": 1.0}}, r"missing: \['pair'\], unknown: \['pairs'\]"),
        ({"alpha": {"pair": np.ones(3)}}, r"alpha\['pair'\] has shape \(3,\)"),
        ({"alpha": "1"}, "real numbers"),
        ({"temperature": 0}, "temperature must be one positive"),
        ({"solver": "fast"}, "solver must be"),
        ({"family": "trees"}, "unknown family"),
        ({"init": np.zeros(3)}, "init must be"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.infer(models.grid().graph(), **options)


def test_a_warm_start_must_fit_the_graph():
    earlier = amp.infer(models.grid().graph())
    with pytest.raises(ValueError, match="other scopes"):
        amp.infer(models.grid((9,)).graph(), init=earlier)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: amp.Unroll(-1), "steps"),
        (lambda: amp.Unroll(2.5), "steps"),
        (lambda: amp.Unroll(3, damping=1.0), "damping"),
        (lambda: amp.Converge(tol=-1.0), "tol"),
        (lambda: amp.Converge(max_steps=-1), "max_steps"),
    ],
)
def test_bad_solver_settings_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
