import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import alphamp as amp
from alphamp.gaussian import GaussianGraph, GreaterThan, Linear, TrueSkill, Within, gaussian_field
from tests.gaussian_oracles import VALUES, after_win, central_differences, sequential_games


def test_gaussian_belief_propagation_at_every_alpha(float64):
    case = VALUES["gaussian_bp"]
    precision, shift, rows = np.array(case["J"]), np.array(case["h"]), case["by_alpha"]
    found = amp.sweep(gaussian_field(precision, shift), [row["alpha"] for row in rows])
    assert_allclose(found.mean, [case["exact_mean"]] * len(rows), atol=1e-8)
    assert_allclose(found.variance, [row["variances"] for row in rows], atol=1e-8)
    elbo = (shift @ case["exact_mean"] + np.log(2 * np.pi / np.diag(precision)).sum()) / 2
    assert_allclose(found.log_z[1], elbo)
    assert (np.diff(found.log_z) > 0).all()


@pytest.mark.parametrize("case", VALUES["trueskill"], ids=lambda case: case["outcome"])
def test_one_game(case, float64):
    before = case["before_mu1_sigma1_mu2_sigma2"]
    ranks = [[0, case["outcome"] != "draw"]]
    model = TrueSkill([[0, 1]], ranks, mu=before[::2], sigma=before[1::2])
    found = amp.infer(model)
    assert_allclose(
        np.ravel(model.ratings(found), "F"), case["after_mu1_sigma1_mu2_sigma2"], atol=1e-8
    )
    assert_allclose(np.exp(found.log_z), case["outcome_probability"], atol=1e-8)


def test_far_tail_in_float32():
    model = TrueSkill([[0, 1]], mu=[0, 300], sigma=1, drift=0, draw_probability=0)
    found = amp.infer(model)
    assert_allclose(np.array(model.ratings(found))[:, 0], [8.17277, 0.98630], atol=3e-5)
    assert found.far_tails == 1 and np.isfinite(found.log_z)


def test_many_games_between_two_players():
    wins, mean, variance = np.array([40_000, 20_000]), np.array([20.0, 31]), np.array([25.0, 64])
    games = np.repeat([[0, 1], [1, 0]], wins, 0)
    model = TrueSkill(games, mu=mean, sigma=variance**0.5, beta=1, drift=0, draw_probability=0)
    found = amp.infer(model)

    def belief(messages):
        return np.stack([1 / variance, mean / variance]) + np.tensordot(wins, messages, 1)

    def change(flat):
        """Every schedule has this fixed point, at which games with one result send one message."""
        messages = flat.reshape(2, 2, 2)
        first, second = belief(messages) - messages
        new = after_win(first, 2) - first, after_win(second[:, ::-1], 2)[:, ::-1] - second
        return np.ravel(new - messages)

    start = np.moveaxis(np.array(found.messages[0], float)[..., [0, -1]], -1, 0)
    start[1] = start[1, :, ::-1]
    precision, shift = belief(optimize.root(change, start.ravel(), method="lm").x.reshape(2, 2, 2))
    assert_allclose(found.variance, 1 / precision, 1e-4)
    assert_allclose(found.mean, shift / precision, atol=0.1 * precision[0] ** -0.5)


def test_leagues_that_never_meet_match_sequential_ep():
    rng = np.random.default_rng(0)
    games = np.array([rng.permutation(3)[:2] + 3 * (k % 2) for k in range(24)])
    mean, variance = rng.normal(size=7), rng.uniform(0.5, 2, 7)
    model = GaussianGraph(mean, variance, {"games": GreaterThan(games, variance=2)})
    expected = sequential_games(games, mean, variance, 2, 60)
    found = amp.infer(model, solver=amp.Converge(schedule="sequential"))
    assert_allclose([found.mean, found.variance], expected, atol=1e-4)


def test_teams_draws_and_drift():
    games = [[["a", "b"], "c", "d"], ["a", ["c", "d"]], ["b", "d", "a", "c"], ["c", "a"]]
    ranks, times = [[0, 1, 1], [1, 0], [0, 1, 2, 3], [0, 0]], [1, 2, 2, 9]
    model = TrueSkill(games, ranks, times, mu=0, sigma=35.75**0.5, beta=1, drift=0.5)
    found = amp.infer(model)
    # From trueskillthroughtime 1.1.0, run to convergence.
    expected = [[1, 2, 9], [0.835, 0.828, 0.778], [1.423, 1.348, 1.551]]
    assert_allclose(model.history(found, "a"), expected, atol=1e-3)
    (mean, sd), margin = model.ratings(found), 2**0.5 * stats.norm.ppf(0.55)
    lead = stats.norm(mean[0] - mean[2], (2 + sd[0] ** 2 + sd[2] ** 2) ** 0.5)
    chances = -np.diff(lead.cdf([np.inf, margin, -margin, -np.inf]))
    assert_allclose(model.outcome_probabilities(found, "a", "c"), chances, atol=1e-5)


def test_an_equation_defines_a_variable_without_a_prior():
    factors = {"sum": Linear([[0, 1, 2]], [1, 2, -1]), "window": Within([[2]], margin=0.5)}
    model = GaussianGraph([1, -2, 0], [1, 2, np.inf], factors)
    found, total = amp.infer(model, {"sum": 0.5, "window": 1}), stats.norm(-3, 3)
    cut = stats.truncnorm(2.5 / 3, 3.5 / 3, -3, 3)
    assert_allclose(found.log_z, np.log(total.cdf(0.5) - total.cdf(-0.5)), atol=1e-4)
    assert_allclose(found.mean[::2], [1 + (cut.mean() + 3) / 9, cut.mean()], atol=1e-4)
    assert_allclose(found.variance[2], cut.var(), 1e-4)
    with pytest.raises(amp.InferenceError, match="hard constraint has no answer at alpha <= 0"):
        amp.infer(model, {"sum": 0.0, "window": 1})


def test_contradictory_constraints_do_not_converge():
    found = amp.infer(
        GaussianGraph([0, 0], 1, {"cycle": GreaterThan([[0, 1], [1, 0]])}), throw=False
    )
    assert found.status == amp.Status.NOT_CONVERGED


def test_gradients_match_differences(float64):
    def loss(p):
        games = GreaterThan([[0, 1], [1, 2], [2, 0], [0, 2]], jnp.array([p[0], -1]), p[1], p[2])
        found = amp.infer(GaussianGraph(jnp.arange(3) * p[3], 4 * p[3], {"games": games}))
        return found.log_z + found.mean[0] + found.variance[1]

    point, both = np.array([1.0, 0.2, 1.5, 0.7]), jax.jit(jax.value_and_grad(loss))
    assert_allclose(both(point)[1], central_differences(lambda p: both(p)[0], point, 1e-3), 1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: GaussianGraph([0, 0], 1, {"f": Linear([[0, 2]])}),
            "variable 2, but there are only 2",
        ),
        (lambda: GaussianGraph([0, 0], np.inf), "without a prior must be in a factor"),
        (lambda: GreaterThan([[1, 1]]), "different variables"),
        (lambda: Linear([[0, 1, 2]]), "need weights"),
        (lambda: Linear([[0]], value=3), "needs a variance"),
        (lambda: gaussian_field([[1, 2], [0, 1]], [0, 0]), "symmetric"),
        (lambda: TrueSkill([["a", "b"], ["c", "c"]]), "game 1 has a player twice"),
        (lambda: TrueSkill([[0, 1]], [[0, 0]], draw_probability=0), "any game was drawn"),
        (lambda: TrueSkill([[0, 1]], times=[1, 2]), "one a game"),
        (lambda: TrueSkill([[0, 10**9]]), "as strings"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_predicting_one_variable_gives_its_own_belief():
    beliefs = amp.GaussianBeliefs(*[None] * 8, np.array([1.0, 5]), np.array([2.0, 3]), ())
    alone, lead = beliefs.predict([[1]]), beliefs.predict([[1, 0]])
    assert (alone.mean, alone.variance, lead.mean, lead.variance) == (5, 3, 4, 5)
