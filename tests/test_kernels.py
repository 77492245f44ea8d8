"""A loop that is marked as one kernel compiles, whatever `vmap` and `grad` make of it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from alphamp.numerics.kernels import as_one_kernel

STEPS = {
    "short sum": lambda x: x / x.sum(),
    "product": lambda x: (jnp.outer(x, x) @ jnp.outer(x, x) / 64)[0],
    "scatter": lambda x: x.at[np.array([0, 0, 3])].add(x[:3] / 9),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_batch_of_gradients_is_that_of_the_plain_loop(step):
    def loop(x):
        return lax.scan(lambda x, _: (step(x), None), x, None, 3)[0]

    def gradients(function):
        return jax.jit(jax.vmap(jax.grad(lambda x: function(x)[1])))(batch)

    batch = np.random.default_rng(0).uniform(0.5, 1.5, (700, 8)).astype(np.float32)
    found = gradients(lambda x: as_one_kernel(loop, x))
    np.testing.assert_allclose(found, gradients(loop), rtol=1e-3, atol=1e-6)
