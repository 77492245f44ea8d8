import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from alphamp.numerics import elementary, folding, means
from alphamp.solvers.loops import repeat


def test_exp_is_as_accurate_as_its_argument():
    x = np.linspace(-86, 86, 200_001, dtype=np.float32)
    error = np.abs(elementary.exp(jnp.asarray(x)) / np.exp(x.astype(float)) - 1)
    assert (error < 3e-7 + 1e-7 * np.abs(x)).all()
    assert elementary.exp(jnp.float32(0)) == 1
    assert 0 < elementary.exp(jnp.float32(-1e30)) < 1e-37


def test_log_keeps_its_relative_accuracy_near_one():
    x = np.concatenate([np.geomspace(1e-37, 1e37, 100_000), np.linspace(0.5, 2, 100_001)])
    x = x.astype(np.float32)
    np.testing.assert_allclose(elementary.log(jnp.asarray(x)), np.log(x.astype(float)), rtol=4e-7)


@pytest.mark.parametrize("y", [1e-30, 1e30])
def test_the_derivative_of_a_quotient_survives_extreme_divisors(y):
    slope = jax.grad(elementary.divide, 1)(jnp.float32(2 * y), jnp.float32(y))
    np.testing.assert_allclose(slope, -2 / y, rtol=1e-6)


@pytest.mark.parametrize("length", [1, 2, 7, 33, 1000])
def test_fold_reduces_axes_of_any_length(length):
    x = np.random.default_rng(0).normal(size=(3, length, 2)).astype(np.float32)
    total = folding.fold(jnp.add, jnp.asarray(x), 1)
    np.testing.assert_allclose(total, x.sum(1, keepdims=True), atol=1e-4)


def test_power_mean_is_smooth_through_zero():
    x, weights = np.array([-3.0, 0.5, 2.0]), np.array([0.2, 0.5, 0.3])

    @jax.jit
    @jax.value_and_grad
    def mean(alpha):
        return means.power_mean(jnp.asarray(x), jnp.log(weights), alpha, 0)[0]

    centre = weights @ x
    np.testing.assert_allclose(mean(0.0), [centre, weights @ (x - centre) ** 2 / 2], rtol=1e-5)
    for alpha in [-40, -1, -0.1, -1e-6, 1e-6, 1e-3, 0.3, 1, 40]:
        expected = logsumexp(alpha * x, b=weights) / alpha
        np.testing.assert_allclose(mean(float(alpha))[0], expected, atol=2e-6)


def test_a_batched_loop_equals_its_members():
    def run(x, matrix):
        def step(v):
            return jnp.tanh(jnp.concatenate([v[1:], jnp.ones(1)]) * matrix[0] + matrix @ v)

        return repeat(step, x, 4)

    rng = np.random.default_rng(0)
    xs, matrices = rng.normal(size=(2, 3)), rng.normal(size=(5, 3, 3))
    nested = jax.vmap(jax.vmap(run, (0, None)), (None, 0))(xs, matrices)
    expected = [[run(jnp.asarray(x), jnp.asarray(m)) for x in xs] for m in matrices]
    np.testing.assert_allclose(nested, expected, atol=1e-5)
