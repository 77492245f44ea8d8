"""Derivatives against finite differences of the plain float64 implementation."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import softmax

import alphamp as amp
from tests import models
from tests.oracles import central_difference, fixed_point, joint_scores, pass_messages

SOLVERS = {
    "implicit": (amp.Converge(), fixed_point),
    "unrolled": (amp.Unroll(4), lambda *args, **options: pass_messages(*args, 4, **options)),
}
TRIANGLE = [[0, 1], [1, 2], [2, 0], [2, 3]]
CASES = {
    "binary": (lambda: models.pairwise(TRIANGLE), [0.0, 1.3, -0.5, 0.01]),
    "shared": (lambda: models.pairwise(TRIANGLE, 13, shared=True), 0.0),
    "mixed": (models.mixed, 0.7),
    "zeros": (lambda: models.with_zeros(models.pairwise(TRIANGLE, 4), 0.25), [0.6, 1, 2, 0.2]),
}


class Experiment:
    """One scalar that involves every output, as a function of every input."""

    def __init__(self, case, solver):
        build, alpha = CASES[case]
        self.model = model = build()
        self.solver, self.oracle = SOLVERS[solver]
        self.group = "pair" if "pair" in model.groups else "of3"
        self.weights = np.random.default_rng(5).normal(size=model.unary.shape)
        self.inputs = {
            "unary": model.unary,
            "tables": {name: table for name, (_, table) in model.groups.items()},
            "alpha": {"pair": np.array(alpha)} if np.ndim(alpha) else np.array(alpha),
            "temperature": np.array(1.2),
        }

    def score(self, log_z, marginals, factor):
        return 0.3 * log_z + (self.weights * marginals).sum() + factor.ravel()[0]

    def ours(self, x):
        graph = self.model.graph().replace(unary=x["unary"], factors=x["tables"])
        found = amp.infer(graph, x["alpha"], temperature=x["temperature"], solver=self.solver)
        return self.score(found.log_z, found.marginals, found.factor_marginals[self.group][0])

    def plain(self, x):
        model = replace(self.model, unary=x["unary"])
        for name, table in x["tables"].items():
            model = model.with_table(name, table)
        found = self.oracle(model, x["alpha"], temperature=x["temperature"])
        return self.score(found.log_z, found.marginals, found.factor_marginals[self.group, 0])

    def directions(self):
        """For each kind of input, a direction and the plain derivative along it."""
        rng = np.random.default_rng(7)
        zeros = jax.tree.map(np.zeros_like, self.inputs)
        for kind, value in self.inputs.items():
            direction = zeros | {kind: jax.tree.map(lambda x: rng.normal(size=x.shape), value)}

            def along(t, direction=direction):
                return self.plain(jax.tree.map(lambda x, d: x + t * d, self.inputs, direction))

            yield kind, direction, central_difference(along, 0.0, 1.0, 1e-4)


def inner(a, b):
    return ravel_pytree(a)[0] @ ravel_pytree(b)[0]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("case", CASES)
def test_float32_gradients_of_every_input(case, solver):
    experiment = Experiment(case, solver)
    # Under jit both forms compile, and one case is enough to show that the right one runs.
    slopes = jax.grad(experiment.ours)
    gradient = (jax.jit(slopes) if case == "zeros" else slopes)(experiment.inputs)
    for kind, direction, expected in experiment.directions():
        np.testing.assert_allclose(inner(gradient, direction), expected, 5e-4, 2e-4, err_msg=kind)
    for found, value in zip(*map(jax.tree.leaves, (gradient, experiment.inputs)), strict=True):
        assert not np.asarray(found)[~np.isfinite(value)].any()  # padding and hard zeros


@pytest.mark.parametrize("solver", SOLVERS)
def test_float64_forward_mode_under_vmap(solver, float64):
    experiment = Experiment("binary", solver)
    _, directions, expected = zip(*experiment.directions(), strict=True)
    stacked = jax.tree.map(lambda *xs: np.stack(xs), *directions)
    slopes = jax.vmap(lambda d: jax.jvp(experiment.ours, (experiment.inputs,), (d,))[1])(stacked)
    np.testing.assert_allclose(slopes, expected, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_grad_and_vmap_commute(solver):
    model = models.pairwise(TRIANGLE, 3)
    graph, (solver, oracle) = model.graph(), SOLVERS[solver]
    alphas = jnp.array([0.0, 0.5, 1.0])

    def one(alpha):
        return amp.infer(graph, alpha, solver=solver).marginals[1, 0]

    def plain(alpha):
        return oracle(model, alpha).marginals[1, 0]

    expected = [central_difference(plain, float(alpha), 1, 1e-4) for alpha in alphas]
    np.testing.assert_allclose(jax.vmap(jax.grad(one))(alphas), expected, atol=5e-5)
    mapped = jax.grad(lambda a: jax.vmap(one)(a).sum())(alphas)
    np.testing.assert_allclose(mapped, expected, atol=5e-5)


def test_implicit_equals_long_unrolled_when_cold():
    model, temperature = models.grid((2, 3), 3), 0.02
    # Wide tables meet unaries that keep the beliefs from saturating.
    table = model.groups["pair"][1] * temperature - 3.0 * np.eye(3)
    graph = replace(model.with_table("pair", table), unary=model.unary * temperature).graph()

    def gradient(solver):
        def score(g, alpha):
            return amp.infer(g, alpha, temperature=temperature, solver=solver).marginals[2, 1]

        return jax.grad(score, (0, 1))(graph, 1.4)

    implicit, unrolled = (ravel_pytree(gradient(s))[0] for s in (amp.Converge(), amp.Unroll(210)))
    np.testing.assert_allclose(implicit, unrolled, atol=2e-4 * np.abs(unrolled).max())


@pytest.mark.parametrize(
    ("share", "solver", "outer", "jitted"),
    [
        (0, amp.Converge(), jax.jacfwd, True),
        (0.3, amp.Converge(), jax.jacrev, False),
        (0, amp.Unroll(6, 0.0), jax.jacfwd, False),
    ],
)
def test_the_hessian_of_log_z_on_a_tree_is_the_covariance(share, solver, outer, jitted):
    model = models.with_zeros(models.pairwise([[0, 1], [1, 2], [1, 3]], 3, scale=1), share)
    graph = model.graph()
    slope = jax.grad(lambda u: amp.infer(graph.replace(unary=u), solver=solver).log_z)
    hessian = (jax.jit(outer(slope)) if jitted else outer(slope))(graph.unary)
    indicators = np.eye(3)[np.indices(model.states).reshape(4, -1).T].reshape(-1, 12)
    covariance = np.cov(indicators.T, aweights=softmax(joint_scores(model)).ravel(), bias=True)
    np.testing.assert_allclose(hessian.reshape(12, 12), covariance, atol=2e-5)


def test_second_derivative_of_a_marginal_on_a_loop(float64):
    model = models.pairwise(TRIANGLE)
    graph = model.graph()
    found = jax.grad(jax.grad(lambda alpha: amp.infer(graph, alpha).marginals[0, 0]))(0.8)
    low, mid, high = (fixed_point(model, 0.8 + h).marginals[0, 0] for h in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(found, (low - 2 * mid + high) / 1e-6, atol=1e-6)


def test_second_derivative_through_unrolled_steps_in_float32():
    model = models.pairwise(TRIANGLE, scale=1.5)
    graph, solver = model.graph(), amp.Unroll(4)
    slope = jax.grad(lambda t: amp.infer(graph, temperature=t, solver=solver).marginals[0, 0])
    low, mid, high = (
        pass_messages(model, 1, 4, temperature=0.8 + h).marginals[0, 0] for h in (-1e-3, 0, 1e-3)
    )
    np.testing.assert_allclose(jax.grad(slope)(0.8), (low - 2 * mid + high) / 1e-6, atol=1e-4)


def test_the_gradient_of_log_z_needs_no_backward_solve(log_form):
    graph = models.grid().graph()

    def loops(function):
        return jax.jit(function).lower(graph).as_text().count("stablehlo.while")

    def log_z(g):
        return amp.infer(g).log_z

    assert loops(jax.grad(log_z)) == loops(log_z)
    assert loops(jax.grad(lambda g: amp.infer(g).marginals[0, 0])) > loops(log_z)
    gradient, beliefs = jax.grad(log_z)(graph), amp.infer(graph)
    np.testing.assert_allclose(gradient.unary, beliefs.marginals, atol=2e-5)
    by_factor = beliefs.factor_marginals["pair"]
    np.testing.assert_allclose(gradient.factors["pair"].log_table, by_factor, atol=2e-5)


def test_a_warm_start_carries_a_gradient_only_when_unrolled():
    graph = models.grid().graph()

    def through_start(solver):
        def score(unary):
            start = amp.infer(graph.replace(unary=unary), solver=amp.Unroll(2))
            return amp.infer(graph, solver=solver, init=start).marginals[4, 0]

        return np.abs(jax.grad(score)(graph.unary)).max()

    assert through_start(amp.Converge()) == 0 and through_start(amp.Unroll(2)) > 1e-4


def test_gradient_of_the_damping():
    model = models.grid()
    graph = model.graph()
    found = jax.grad(lambda d: amp.infer(graph, solver=amp.Unroll(3, d)).marginals[4, 0])(0.4)
    expected = central_difference(lambda d: pass_messages(model, 1, 3, d).marginals[4, 0], 0.4, 1)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_vanishing_cotangent_is_no_failure():
    graph = models.grid(states=3).graph()

    @jax.jit
    @jax.grad
    def slope(graph, weight):
        return weight * amp.infer(graph).marginals[4, 0]

    np.testing.assert_allclose(slope(graph.observe({4: 0}), 1.0).unary, 0, atol=1e-30)
    tiny, unit = (np.asarray(slope(graph, weight).unary, float) for weight in (1e-33, 1.0))
    np.testing.assert_allclose(1e33 * tiny, unit, atol=1e-4)
