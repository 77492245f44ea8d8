"""Shortcuts that must not change an answer: a reused training step, and a sweep taken in turn."""

import jax
import numpy as np
import optax

import alphamp as amp
from alphamp import learn
from alphamp.api import sweeping
from tests.solves import EXAMPLE, STEPS, wide


def test_a_training_step_is_reused_until_what_its_loss_reads_changes(compilations):
    reads, descent = {"scale": 1.0, "target": np.ones(3, np.float32)}, optax.sgd(0.5)

    def loss(x, _):
        return reads["scale"] * ((x - reads["target"]) ** 2).sum()

    def trained():
        return learn.fit(np.zeros(3, np.float32), loss, steps=1, optimizer=descent).model

    np.testing.assert_allclose(trained(), 1)
    compilations.clear()
    trained()
    assert not compilations
    reads["scale"] = 2.0
    np.testing.assert_allclose(trained(), 2)
    reads["target"] = 3 * reads["target"]
    np.testing.assert_allclose(trained(), 6)


def test_large_members_are_solved_in_turn(monkeypatch):
    monkeypatch.setattr(sweeping, "_LARGE_MEMBER", 0)
    graph, alphas = wide(EXAMPLE), np.float32([0, 1, 1.5])
    found = amp.sweep(graph, alphas, solver=STEPS)
    for number, alpha in enumerate(alphas):
        member = jax.tree.map(lambda x, k=number: x[k], found)
        expected = amp.infer(graph, alpha, solver=STEPS)
        np.testing.assert_allclose(member.marginals, expected.marginals, atol=1e-6)
        assert member.alphas == alpha
